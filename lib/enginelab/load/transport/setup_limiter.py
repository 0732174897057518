"""Lets a few tasks through on each pass of the event loop."""

import asyncio
from collections import deque


class SetupLimiter:
    """Limits the requests set up in one pass of the loop. A thousand would delay reads by almost a second."""

    def __init__(self, per_pass: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._per_pass = self._free = per_pass
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def enter(self) -> None:
        if self._free == self._per_pass:
            self._loop.call_soon(self._next_pass)
        if self._free:
            self._free -= 1
        else:
            self._waiting.append(turn := self._loop.create_future())
            await turn

    def _next_pass(self) -> None:
        self._free = self._per_pass
        while self._waiting and self._free:
            if not (turn := self._waiting.popleft()).done():
                turn.set_result(None)
                self._free -= 1
        if self._free < self._per_pass:
            self._loop.call_soon(self._next_pass)
