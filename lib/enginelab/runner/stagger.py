"""How long a closed loop's users take to start. At one load point, it is the same for every arm.

It is half of a request's time on the fastest arm. A longer ramp would leave that arm under less load than
was asked, and a ramp of each arm's own would give some a head start.
"""

import math
from collections.abc import Iterable

from enginelab import sizing
from enginelab.serving.fitting import timed_deployment_of
from enginelab.serving.setup import set_up
from enginelab.study.point import Point
from enginelab.study.schema import Study

Speed = tuple[float, float]  # TTFT and TPOT in milliseconds, on the low side
_FAST: Speed = (10, 5)  # assumed of an engine that has not been launched and cannot be predicted


def is_staggered(study: Study, point: Point) -> bool:
    return study.stagger and point.axis == "concurrency" and point.users > 1 and not study.has_sessions


def best_case(study: Study, arm: str, point: Point) -> Speed:
    if not (point.input_tokens and (deployment := timed_deployment_of(study, set_up(study, arm)))):
        return _FAST
    floor = sizing.floor(deployment, sizing.Load(point.users, point.input_tokens, point.output_tokens or 1))
    return floor.ttft_ms, floor.tpot_ms


def stagger_s(study: Study, point: Point, speeds: Iterable[Speed]) -> float:
    steps = (point.output_tokens or 1) - 1 if study.forces_length else 0
    request_s = min(ttft_ms + tpot_ms * steps for ttft_ms, tpot_ms in speeds) / 1e3
    return min(request_s / 2, (study.duration_s or math.inf) / 4)
