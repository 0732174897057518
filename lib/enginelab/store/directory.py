"""The files of a run."""

import fcntl
import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from enginelab.common import files
from enginelab.common.errors import InputError
from enginelab.common.text import slug
from enginelab.store.trial import Trial, read_facts

FORMAT_VERSION = 1
_MANIFEST_KEYS = {"origin", "study", "arms", "cells"}
_LOCK_WAIT_S = 3  # a runner that was just killed takes a moment to let go


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.report_path = path / "report.html"
        self.notebook_path = path / "notebook.ipynb"
        self._manifest_path = path / "run.json"

    def holds_run(self) -> bool:
        return self._manifest_path.is_file()

    def manifest(self) -> dict[str, Any]:
        if not self.holds_run():
            raise InputError(f"{self.path} is not a run: it has no run.json")
        manifest = _read_object(self._manifest_path)
        if isinstance(version := manifest.get("format_version"), int) and version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {version}, and this enginelab reads up to "
                f"{FORMAT_VERSION}; upgrade enginelab"
            )
        if version != FORMAT_VERSION or not manifest.keys() >= _MANIFEST_KEYS:
            raise InputError(f"{self._manifest_path} is not the manifest of an enginelab run")
        return manifest

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        _write_object(self._manifest_path, {"format_version": FORMAT_VERSION} | manifest)

    def launches(self) -> list[dict[str, Any]]:
        return [_read_object(path) for path in sorted(self.path.glob("launches/[!.]*.json"))]

    def write_launch(self, launch: dict[str, Any]) -> None:
        _write_object(self.path / "launches" / f"{launch['id']}.json", launch)

    def log_path(self, launch_id: str) -> Path:
        return self.path / "logs" / f"{launch_id}.log"

    def trials(self) -> Iterator[Trial]:
        return map(Trial.read, self._trial_paths())

    def trial_facts(self) -> list[dict[str, Any]]:
        return [read_facts(path) for path in self._trial_paths()]

    def write_trial(self, trial: Trial) -> None:
        trial.write(self._trial_path(trial.facts))

    def set_aside(self, facts: dict[str, Any]) -> None:
        """Take a trial out of the run, and keep its file."""
        if (path := self._trial_path(facts)).exists():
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
        """The kernel lets go of the lock however its holder ends."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = (self.path / ".lock").open("a")
        except OSError as fault:
            raise InputError(f"cannot write to {self.path}: {fault.strerror}") from None
        with lock:
            deadline_s = time.monotonic() + wait_s
            while not _try_lock(lock.fileno()):
                if time.monotonic() > deadline_s:
                    raise InputError(
                        f"another runner is at work in {self.path}; wait, or choose another `out`"
                    )
                time.sleep(0.1)
            yield

    def _trial_paths(self) -> list[Path]:
        return sorted(self.path.glob("trials/[!.]*.parquet"))

    def _trial_path(self, facts: dict[str, Any]) -> Path:
        # Names that differ only in case or punctuation share a slug.
        digest = hashlib.sha256(facts["cell"].encode()).hexdigest()[:8]
        return self.path / "trials" / f"{slug(facts['cell'])}-{digest}-r{facts['repeat']}.parquet"


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return True  # some cluster file systems have no locks
    return True


def _read_object(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as fault:
        raise InputError(f"cannot read {path}: {fault}") from None


def _write_object(path: Path, document: dict[str, Any]) -> None:
    files.write_text(path, json.dumps(document, indent=1) + "\n")
