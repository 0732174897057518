"""Write a plan as a folder that can be copied to another host."""

import filecmp
import hashlib
import math
import os
import re
import shutil
import textwrap
from datetime import UTC, datetime
from pathlib import Path

import yaml

from enginelab.common import files
from enginelab.common.errors import InputError, WriteError
from enginelab.common.text import strip_controls
from enginelab.deploy.plan import DeployPlan
from enginelab.deploy.service import PUBLIC_PORT

_SEAL = "# enginelab replaces this file only while it is unedited. Its checksum: "
_COPY_LIMIT_BYTES = 2 << 30
_LIMIT_BYTES = 64 << 20


class _Dumper(yaml.SafeDumper):
    """Text is quoted if Compose or Kubernetes might read it otherwise, as with `1e3`, `0o7` and `y`."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        is_plain = re.match("-{0,2}[a-zA-Z/]", text) and text.lower() not in ("y", "n")
        style = "|" if "\n" in text else None if is_plain else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def summary(plan: DeployPlan, width: int | None = None) -> list[str]:
    """The lines that both the terminal and the file's comments show."""
    client = f"Point an OpenAI client at http://127.0.0.1:{PUBLIC_PORT}/v1, with the model {plan.model}"
    sections = {
        "How it differs from what was measured:": plan.differences,
        "Before you rely on it:": plan.warnings,
        "To run it:": [*plan.steps, *plan.start, client],
    }
    lines = [_one_line(plan.title)]
    if plan.size:
        lines += textwrap.wrap(plan.size, width) if width else [plan.size]
    for heading, items in sections.items():
        lines += ["", heading]
        for item in (f"- {_one_line(item)}" for item in items):
            # A step may hold a command, which must stay on one line to be pasted.
            if width and items is not sections["To run it:"]:
                lines += textwrap.wrap(
                    item, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
                )
            else:
                lines.append(item)
    return lines


def _one_line(text: str) -> str:
    """A line break in a name or an error would end the comment that it stands in."""
    return " ".join(strip_controls(text).split())


def file_text(plan: DeployPlan) -> str:
    comments = "".join(f"# {line}".rstrip() + "\n" for line in summary(plan, width=108))
    content = yaml.dump_all(
        plan.documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=math.inf
    )
    return _sealed(f"{comments}\n{content}\n")


def _sealed(text: str) -> str:
    return f"{text}{_SEAL}{hashlib.sha256(text.encode()).hexdigest()[:16]}\n"


def write_folder(plan: DeployPlan, folder: Path) -> list[str]:
    """Returns a sentence about each file that was written, or that the user has yet to provide."""
    file = folder / plan.file_name
    try:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"--out names a folder, and {folder} is a file")
        if existed := file.exists():
            text = files.read_text(file, _LIMIT_BYTES)
            if text != _sealed(text.rpartition(_SEAL)[0]):
                raise _edited(file)
        for name, text in plan.option_files.items():
            if (folder / name).exists() and files.read_text(folder / name, _LIMIT_BYTES) != text:
                raise _edited(folder / name)
        lines = [*_provide_own_files(plan, folder), *_provide_models(plan, folder)]
        for name, text in plan.option_files.items():
            files.write_text(folder / name, text)
            lines.append(f"Wrote {folder / name}, which holds more of the engine's settings.")
        files.write_text(file, file_text(plan))
    except WriteError as fault:
        raise InputError(str(fault)) from None
    except OSError as fault:
        raise InputError(f"cannot write to {folder}: {fault.strerror}") from None
    return [*lines, f"Replaced {file}, which had not been edited." if existed else f"Wrote {file}."]


def _edited(file: Path) -> InputError:
    return InputError(f"{file} was edited, or is not enginelab's; remove it, or choose another `--out`")


def _provide_own_files(plan: DeployPlan, folder: Path) -> list[str]:
    """They are copied and not linked, since the engine may write to one. What is there already stays."""
    lines = []
    for source, name in plan.own_files.items():
        target = folder / "files" / name
        can_copy = source.is_file() and source.stat().st_size <= _COPY_LIMIT_BYTES
        if target.exists():
            if can_copy and not filecmp.cmp(source, target, shallow=False):
                lines.append(f"Kept {target}, though it differs from {source}.")
        elif can_copy:
            _copy(source, target)
            changed = (
                ", which has changed since it was measured," if _is_newer(source, plan.measured_at) else ""
            )
            lines.append(f"Copied {source}{changed} to {target}.")
        else:
            lines.append(f"{target} is still missing. If the engine reads it, copy it from {source}.")
    return lines


def _is_newer(file: Path, measured_at: str | None) -> bool:
    modified_at = datetime.fromtimestamp(file.stat().st_mtime, UTC).isoformat(timespec="milliseconds")
    return measured_at is not None and modified_at > measured_at


def _copy(source: Path, target: Path) -> None:
    with files.atomic_path(target) as scratch:
        shutil.copy2(source, scratch)


def _provide_models(plan: DeployPlan, folder: Path) -> list[str]:
    lines = []
    for source in plan.sources:
        if source.hub_revision:
            continue
        target = folder / source.weights.removeprefix("/")
        provided = [_provide(path, folder / "models" / name) for name, path in source.files.items()]
        if provided and all(provided):
            lines.append(f"The model is in {target}.")
        elif not target.exists():
            how = f"Copy it from {source.origin}." if source.origin else "The steps above say how to get it."
            lines.append(f"{target} is still missing. {how}")
    return lines


def _provide(source: Path, target: Path) -> bool:
    """A hard link takes no room. Where there can be none, a large file is left to the user."""
    if target.exists():
        if not filecmp.cmp(source, target):
            raise InputError(
                f"{target} is not the model that was measured; remove it, or choose another `--out`"
            )
        return True
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source.resolve(), target)
    except OSError:
        if source.stat().st_size > _COPY_LIMIT_BYTES:
            return False
        _copy(source, target)
    return True
