"""An engine's output. It goes to a nameless file first, so that no secret ever reaches the run."""

import os
import re
import tempfile
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from enginelab.common.text import redact, strip_controls
from enginelab.engines.base import Engine

_TAIL_LINES = 200
_READ_BYTES = 4 << 20


class EngineLog:
    def __init__(self, path: Path, engine: Engine, secrets: Iterable[str]) -> None:
        self.raw = tempfile.TemporaryFile()  # noqa: SIM115  `close` closes it
        self.facts: dict[str, str] = {}
        self.notes: list[str] = []
        self._path, self._engine, self._secrets = path, engine, list(secrets)
        self._copied_bytes = 0
        self._tail: deque[str] = deque(maxlen=_TAIL_LINES)
        path.parent.mkdir(parents=True, exist_ok=True)

    def copy(self, *, to_the_end: bool = False) -> None:
        """Bring the stored log up to date, in whole lines, so that no secret is cut in two."""
        with self._path.open("a", encoding="utf-8") as stored:
            while data := os.pread(self.raw.fileno(), _READ_BYTES, self._copied_bytes):
                whole = data[: data.rfind(b"\n") + 1]
                if not whole and not to_the_end and len(data) < _READ_BYTES:
                    break
                self._copied_bytes += len(whole or data)
                text = (whole or data).decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")
                stored.write(text := redact(strip_controls(text), self._secrets))
                self._read(text)

    def tail(self, lines: int = _TAIL_LINES) -> str:
        return "\n".join(list(self._tail)[-lines:])

    def forget_tail(self) -> None:
        """Forget the recent lines, so that they are not taken for the cause of a later fault."""
        self.copy()
        self._tail.clear()

    def close(self) -> None:
        self.copy(to_the_end=True)
        self.raw.close()

    def _read(self, text: str) -> None:
        self._tail.extend(line[:500] for line in text.splitlines())
        for name, pattern in self._engine.log_facts.items():
            if found := re.findall(pattern, text):
                self.facts[name] = found[-1]
        notes = self._engine.log_notes.items()
        self.notes += [note for pattern, note in notes if note not in self.notes and re.search(pattern, text)]
