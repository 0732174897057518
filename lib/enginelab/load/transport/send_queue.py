"""Requests that are connected and serialized, and wait only for their time.

A task that wakes at its time must queue behind whatever else the event loop has to do, for several
passes. Instead, the loop's other work calls `send_due` as it goes.
"""

import asyncio
import heapq
from collections.abc import Callable
from itertools import count
from time import monotonic_ns

# The loop's timers fire up to a millisecond late, so the last half is spent yielding.
_YIELD_S = 5e-4


class SendQueue:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiting: list[tuple[int, int, Callable[[], None]]] = []
        self._order = count()
        self._timer: asyncio.Handle | None = None

    def add(self, due_ns: int, write: Callable[[], None]) -> None:
        heapq.heappush(self._waiting, (due_ns, next(self._order), write))
        if self._waiting[0][2] is write:
            self._set_timer()

    def send_due(self) -> None:
        while self._waiting and self._waiting[0][0] <= monotonic_ns():
            heapq.heappop(self._waiting)[2]()

    def close(self) -> None:
        self._waiting.clear()
        self._set_timer()

    def _wake(self) -> None:
        self.send_due()
        self._set_timer()

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._waiting:
            wait_s = (self._waiting[0][0] - monotonic_ns()) / 1e9 - _YIELD_S
            self._timer = self._loop.call_later(max(0, wait_s), self._wake)
