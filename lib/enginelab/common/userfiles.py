"""Text files as people save them: with or without a BOM, in UTF-8 or UTF-16."""

import codecs
from pathlib import Path

from enginelab.common.errors import InputError


def read_bytes(path: Path, limit_bytes: int) -> bytes:
    try:
        if path.stat().st_size > limit_bytes:
            raise InputError(f"{path} is over the limit of {limit_bytes >> 20:,} MiB")
        if not path.is_file():
            raise InputError(f"{path} is not a plain file")
        return path.read_bytes()
    except OSError as fault:
        raise InputError(f"cannot read {path}: {fault.strerror}") from None


def read_text(path: Path, limit_bytes: int) -> str:
    data = read_bytes(path, limit_bytes)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif 0 in data[:2]:  # UTF-16 with no BOM; these files start with an ASCII character
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    else:
        encoding = "utf-8-sig"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as fault:
        # Guessing a legacy code page would change the text without a word.
        line = data.count(b"\n", 0, fault.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text; save the file as UTF-8") from None
