"""An engine's log, as a run stores it: without secrets, and with only its start and end if it is long."""

import re
from collections import deque
from pathlib import Path

from enginelab.common import files
from enginelab.common.secrets import Secrets
from enginelab.common.text import strip_controls
from enginelab.engines.base import Engine
from enginelab.serving.runtimes.output import KEPT_BYTES, Output

_TAIL_LINES = 200
_MARGIN_CHARS = 4096  # cut on both sides of a gap, where half of a secret could not be recognised


class EngineLog:
    def __init__(self, path: Path, output: Output, engine: Engine | None, secrets: Secrets) -> None:
        self.facts: dict[str, str] = {}
        self.notes: list[str] = []
        self._path = path
        self._output = output
        self._fact_patterns = engine.log_facts if engine else {}
        self._note_patterns = engine.log_notes if engine else {}
        self._secrets = secrets
        self._start = b""
        self._end = b""
        self._dropped_bytes = 0
        self._tail: deque[str] = deque(maxlen=_TAIL_LINES)

    def copy(self, *, to_the_end: bool = False) -> None:
        """Bring the stored log up to date, in whole lines, so that no secret is cut in two."""
        excerpt = self._output.take(whole_lines=not to_the_end)
        if not excerpt.start and self._path.exists():
            return
        text = self._text(excerpt.start)
        if excerpt.dropped_bytes:
            margin = _MARGIN_CHARS + self._secrets.longest_chars
            self._add(text[:-margin])
            self._dropped_bytes += len(self._end) + excerpt.dropped_bytes + 2 * margin
            text = self._text(excerpt.end)[margin:]
            self._end = b""
        self._add(text)
        gap = (
            f"\n[enginelab left out about {self._dropped_bytes:,} bytes here]\n"
            if self._dropped_bytes
            else ""
        )
        with files.writing(self._path):
            self._path.write_text(
                self._start.decode(errors="ignore") + gap + self._end.decode(errors="ignore")
                if gap
                else (self._start + self._end).decode(),
                encoding="utf-8",
            )

    def tail(self, lines: int = _TAIL_LINES) -> str:
        return "\n".join(list(self._tail)[-lines:])

    def forget_tail(self) -> None:
        """Forget the recent lines, so that they are not taken for the cause of a later fault."""
        self.copy()
        self._tail.clear()

    def _text(self, data: bytes) -> str:
        text = data.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")
        return self._secrets.blank(strip_controls(text))

    def _add(self, text: str) -> None:
        data = text.encode()
        room = 0 if self._dropped_bytes else KEPT_BYTES - len(self._start)
        self._start = self._start + data[:room]
        end = self._end + data[room:]
        self._dropped_bytes += max(0, len(end) - KEPT_BYTES)
        self._end = end[-KEPT_BYTES:]
        self._tail.extend(line[:500] for line in text.splitlines()[-_TAIL_LINES:])
        for name, pattern in self._fact_patterns.items():
            if found := re.findall(pattern, text):
                self.facts[name] = found[-1]
        notes = self._note_patterns.items()
        self.notes += [note for pattern, note in notes if note not in self.notes and re.search(pattern, text)]
