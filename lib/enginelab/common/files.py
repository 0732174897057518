"""Read the user's files with a size limit, and write ours so that they appear whole or not at all."""

import errno
import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from enginelab.common.errors import InputError, WriteError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)  # only a write gives these


@contextmanager
def open_bytes(path: Path, limit_bytes: int) -> Iterator[io.BufferedReader]:
    try:
        if path.stat().st_size > limit_bytes:
            raise InputError(f"{path} is over the limit of {limit_bytes >> 20:,} MiB")
        if not path.is_file():
            raise InputError(f"{path} is not a plain file")
        with path.open("rb") as file:
            yield file
    except OSError as fault:
        raise InputError(f"cannot read {path}: {fault.strerror}") from None


def read_bytes(path: Path, limit_bytes: int) -> bytes:
    with open_bytes(path, limit_bytes) as file:
        return file.read()


def read_lines(path: Path, limit_bytes: int, piece_chars: int = -1) -> Iterator[str]:
    """Like `read_text`, but by lines, each with its ending. One over `piece_chars` comes in pieces."""
    with open_bytes(path, limit_bytes) as file:
        try:
            with io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), newline="") as text:
                yield from iter(lambda: text.readline(piece_chars), "")
        except UnicodeDecodeError:
            read_text(path, limit_bytes)  # which names the line
            raise


def read_text(path: Path, limit_bytes: int) -> str:
    """Read UTF-8 or UTF-16. Any other encoding is refused, because a wrong guess would change the text."""
    data = read_bytes(path, limit_bytes)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as fault:
        line = data.count(b"\n", 0, fault.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text; save the file as UTF-8") from None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Make the folder for a block that writes `path`, and turn the system's errors into a WriteError."""
    try:
        make_folder(path.parent)
        yield
    except OSError as fault:
        raise WriteError(f"cannot write {path}: {_cause(fault)}") from None


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except FileExistsError as fault:
        raise WriteError(f"cannot write to {fault.filename}: it is not a folder") from None
    except OSError as fault:
        raise WriteError(f"cannot write to {path}: {_cause(fault)}") from None


def _cause(fault: OSError) -> str:
    # PyArrow puts its own account in `strerror`.
    return os.strerror(fault.errno) if fault.errno else str(fault)


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block succeeds."""
    scratch = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    with writing(path):
        try:
            yield scratch
            with scratch.open("rb") as written:
                os.fsync(written.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
