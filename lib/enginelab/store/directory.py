"""The files of a run."""

import errno
import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from enginelab.common import files
from enginelab.common.errors import InputError
from enginelab.common.strict import explain
from enginelab.common.text import slug
from enginelab.store.records import FORMAT_VERSION, Launch, Manifest, Stored, TrialMetadata
from enginelab.store.trial import Trial, read_metadata

_Stored = TypeVar("_Stored", bound=Stored)
_LOCK_WAIT_S = 3  # a runner that was just killed takes a moment to let go


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.report_path = path / "report.html"
        self.notebook_path = path / "notebook.ipynb"
        self._manifest_path = path / "run.json"

    def holds_run(self) -> bool:
        return self._manifest_path.is_file()

    def manifest(self) -> Manifest:
        if not self.holds_run():
            raise InputError(f"{self.path} is not a run: it has no run.json")
        document = _read_object(self._manifest_path)
        if isinstance(version := document.get("format_version"), int) and version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {version}, and this enginelab reads up to "
                f"{FORMAT_VERSION}; upgrade enginelab"
            )
        if version != FORMAT_VERSION:
            raise InputError(f"{self._manifest_path} is not the manifest of an enginelab run")
        return _parse(Manifest, document, self._manifest_path)

    def write_manifest(self, manifest: Manifest) -> None:
        _write_object(self._manifest_path, manifest.model_dump(by_alias=True))

    def launches(self) -> list[Launch]:
        paths = sorted(self.path.glob("launches/[!.]*.json"))
        return [_parse(Launch, _read_object(path), path) for path in paths]

    def write_launch(self, launch: Launch) -> None:
        _write_object(
            self.path / "launches" / f"{launch.id}.json", launch.model_dump(by_alias=True, exclude_none=True)
        )

    def log_path(self, launch_id: str) -> Path:
        return self.path / "logs" / f"{launch_id}.log"

    def trials(self) -> Iterator[Trial]:
        return map(Trial.read, self._trial_paths())

    def trial_metadata(self) -> list[TrialMetadata]:
        return [read_metadata(path) for path in self._trial_paths()]

    def write_trial(self, trial: Trial) -> None:
        trial.write(self._trial_path(trial.meta))

    def set_aside(self, meta: TrialMetadata) -> None:
        """Take a trial out of the run, and keep its file."""
        if (path := self._trial_path(meta)).exists():
            (self.path / "superseded").mkdir(exist_ok=True)
            path.rename(self.path / "superseded" / f"{path.stem}-{time.time_ns()}.parquet")

    def set_all_aside(self, name: str) -> None:
        folder = self.path / "superseded" / f"{name}-{time.time_ns()}"
        folder.mkdir(parents=True)
        for part in ("trials", "launches", "logs", "report.html", "notebook.ipynb", "run.json"):
            if (self.path / part).exists():
                (self.path / part).rename(folder / part)

    @contextmanager
    def locked(self, wait_s: float = _LOCK_WAIT_S) -> Iterator[None]:
        """Keep other runners out. The operating system releases the lock however its holder ends."""
        from filelock import FileLock, Timeout  # slow to import, and reading a run takes no lock

        with ExitStack() as stack:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(self.path / ".lock", timeout=wait_s))
            except Timeout:
                raise InputError(
                    f"another runner is at work in {self.path}; wait, or choose another `out`"
                ) from None
            except OSError as fault:
                if fault.errno not in (
                    errno.ENOLCK,
                    errno.ENOTSUP,
                ):  # some cluster file systems have no locks
                    raise InputError(f"cannot write to {self.path}: {fault.strerror}") from None
            yield

    def _trial_paths(self) -> list[Path]:
        return sorted(self.path.glob("trials/[!.]*.parquet"))

    def _trial_path(self, meta: TrialMetadata) -> Path:
        # Names that differ only in case or punctuation share a slug.
        digest = hashlib.sha256(meta.cell.encode()).hexdigest()[:8]
        return self.path / "trials" / f"{slug(meta.cell)}-{digest}-r{meta.repeat}.parquet"


def _read_object(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as fault:
        raise InputError(f"cannot read {path}: {fault}") from None


def _parse(kind: type[_Stored], document: dict[str, Any], path: Path) -> _Stored:
    try:
        return kind.model_validate(document)
    except ValidationError as invalid:
        raise InputError(f"{path} is damaged: {explain(invalid)}") from None


def _write_object(path: Path, document: dict[str, Any]) -> None:
    files.write_text(path, json.dumps(document, indent=1) + "\n")
