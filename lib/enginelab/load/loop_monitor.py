"""The client watches itself, since a client that falls behind sends less load than was asked."""

import asyncio
import gc
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

_TICK_S = 0.02
_OBJECTS_A_COLLECTION = 1_000_000


@dataclass
class LoopStats:
    cpu_share: float = 0.0  # of one core
    loop_lag_p95_ms: float = 0.0
    loop_lag_max_ms: float = 0.0


@asynccontextmanager
async def monitor_loop() -> AsyncIterator[LoopStats]:
    """Measure the event loop's CPU use and lag. The yielded object is filled when the block ends."""
    stats, lags_s = LoopStats(), []

    async def tick() -> None:
        while True:
            before_s = time.monotonic()
            await asyncio.sleep(_TICK_S)
            lags_s.append(time.monotonic() - before_s - _TICK_S)

    # A collection stalls the loop for as long as there are live objects, so make them rare and small.
    thresholds = gc.get_threshold()
    gc.freeze()
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    ticker = asyncio.create_task(tick())
    wall_s, cpu_s = time.monotonic(), time.thread_time()
    try:
        yield stats
    finally:
        ticker.cancel()
        gc.set_threshold(*thresholds)
        gc.unfreeze()
    stats.cpu_share = (time.thread_time() - cpu_s) / (time.monotonic() - wall_s)
    if lags_s:
        lags_s.sort()
        stats.loop_lag_p95_ms = 1e3 * lags_s[int(0.95 * (len(lags_s) - 1))]
        stats.loop_lag_max_ms = 1e3 * lags_s[-1]
