"""Over how many processes a trial's load is spread."""

import math
import statistics
from collections.abc import Sequence

from enginelab.load.loop_monitor import LoopStats, is_saturated
from enginelab.load.record import Record
from enginelab.serving.runtimes import machine
from enginelab.study.point import Point

_EVENTS_A_PROCESS = 40_000  # a second; about half of what one can read singly


def at_first(point: Point, tpot_s: float) -> int:
    """A guess from the warm-up's pace, up to half the cores."""
    each_per_s = (point.output_tokens or 1) if point.axis == "request_rate" else 1 / max(tpot_s, 2e-3)
    return min(math.ceil(point.level * each_per_s / _EVENTS_A_PROCESS), machine.cores() // 2)


def more(
    records: Sequence[Record], strain: LoopStats, processes: int, idle_cores: float, most: int
) -> int | None:
    """How many to try next, or None if the client kept up or no more would help."""
    wanted = min(2 * processes, processes + math.floor(idle_cores + 0.5), most, machine.cores())
    if wanted <= processes or not (answered := [record for record in records if record.ok]):
        return None
    first_ms = statistics.median(each.ttft_ms or each.latency_ms or 0 for each in answered)
    late_ms = statistics.fmean(max(0, each.sent_ns - each.due_ns) / 1e6 for each in answered)
    latency_ms = statistics.fmean(each.latency_ms or 0 for each in answered)
    return wanted if is_saturated(strain, first_ms, late_ms, latency_ms) else None
