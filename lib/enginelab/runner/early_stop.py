"""Reasons to send no more requests in a trial."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from enginelab.load.record import Record
from enginelab.study import slo


@dataclass
class ServerWatchdog:
    """Notices that the server has died or hung, so that no more requests wait out their timeout."""

    is_running: Callable[[], bool]
    users: int
    cause: str | None = None
    _silent: int = 0

    def see(self, record: Record) -> None:
        self._silent = 0 if record.ok else self._silent + record.timed_out
        if not record.ok and not self.is_running():
            self.cause = "crash"
        elif self._silent >= max(2, self.users):
            self.cause = "hang"


def slo_columns(records: Sequence[Record]) -> dict[str, Any]:
    names = ("output_tokens", "ttft_ms", "tpot_ms", "latency_ms")
    columns = {name: np.array([getattr(record, name) for record in records], dtype=float) for name in names}
    columns["sent_s"] = np.array([record.sent_ns / 1e9 for record in records])
    marks = ("ok", "miscounted")
    return columns | {name: np.array([getattr(each, name) for each in records], dtype=bool) for name in marks}


@dataclass
class SloBreach:
    """Notices that a trial has missed a limit so often that the rest of it could not make that up."""

    limits: Mapping[str, float]
    expected_requests: float  # generously: what a whole trial would send with no waiting at all
    lost: bool = False
    _misses: dict[str, int] = field(default_factory=dict)

    def see(self, record: Record) -> None:
        for key, over in slo.over_limit(slo_columns([record]), self.limits).items():
            self._misses[key] = self._misses.get(key, 0) + int(over[0])
            allowed = (1 - slo.percentile_of(key) / 100) * self.expected_requests
            self.lost |= self._misses[key] > math.ceil(allowed) + 5
