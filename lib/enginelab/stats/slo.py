"""The one rule for whether requests meet an SLO."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from enginelab.load.record import Record
from enginelab.sizing.arrivals import LatencyLimit
from enginelab.stats.figures import Figures
from enginelab.stats.requests import Floats, Marks, Requests
from enginelab.study.keys import LATENCIES, PERCENTILES, SLO_KEYS

Limits = Mapping[str, float]  # in milliseconds, by keys such as `ttft_p95_ms`
Percentiles = Mapping[str, float]  # the same, with a value for every such key

INSTANT: Percentiles = dict.fromkeys(SLO_KEYS, 0)  # within any limit
NEVER: Percentiles = dict.fromkeys(SLO_KEYS, math.inf)  # over any limit
_UNTIMED_MS = 1e300  # a percentile cannot be interpolated towards infinity


def latency_of(key: str) -> str:
    return key.partition("_")[0]


def percentile_of(key: str) -> int:
    return int(key.split("_")[1].removeprefix("p"))


def latency_limits(limits: Limits) -> list[LatencyLimit]:
    """In the form that the sizing arithmetic takes."""
    return [LatencyLimit(latency_of(key), percentile_of(key), limit_ms) for key, limit_ms in limits.items()]


def is_within(limits: Limits, percentiles: Percentiles) -> bool:
    return all(percentiles[key] <= limit_ms for key, limit_ms in limits.items())


def counted_ms(requests: Requests | Record, latency: str) -> Floats:
    """Each request's time as an SLO counts it. One that failed or could not be timed misses every limit."""
    times_ms = np.array(getattr(requests, f"{latency}_ms"), float)
    has_one_token = requests.ok & (requests.output_tokens == 1) & np.logical_not(requests.miscounted)
    has_no_such_time = has_one_token & (latency == "tpot")
    return np.where(has_no_such_time, 0, np.fmin(times_ms, _UNTIMED_MS))


def good_requests(requests: Requests, limits: Limits) -> Marks:
    """Whether each request, taken alone, is within every limit."""
    within = [counted_ms(requests, latency_of(key)) <= limit_ms for key, limit_ms in limits.items()]
    return np.array(np.all(within, axis=0), bool)


@dataclass(frozen=True)
class LatencyBounds:
    """What the records show of each percentile that an SLO may limit. It lies between these two."""

    least_ms: Percentiles
    most_ms: Percentiles

    @classmethod
    def of_requests(cls, requests: Requests) -> Self:
        if not len(requests):
            return cls(INSTANT, NEVER)
        times_ms = [counted_ms(requests, latency) for latency in LATENCIES]
        by_latency = np.percentile(times_ms, PERCENTILES, axis=1).T
        percentiles = {}
        for latency, values_ms in zip(LATENCIES, by_latency, strict=True):
            for percentile, value_ms in zip(PERCENTILES, values_ms, strict=True):
                is_untimed = value_ms > math.sqrt(_UNTIMED_MS)
                percentiles[f"{latency}_p{percentile}_ms"] = math.inf if is_untimed else float(value_ms)
        return cls(percentiles, percentiles)

    @classmethod
    def of_summary(cls, figures: Figures) -> Self:
        """An imported file may lack a percentile, and leaves failed requests out of those that it has."""
        stated = {key: figures[key] for key in SLO_KEYS if figures[key] > 0}
        most_ms = {**NEVER, **stated} if figures["failed"] == 0 else NEVER
        return cls({**INSTANT, **stated}, most_ms)

    @property
    def is_exact(self) -> bool:
        return self.least_ms is self.most_ms

    def or_slower(self) -> Self:
        """For a trial that was ended early, and might have missed any limit had it gone on."""
        return type(self)(self.least_ms, NEVER)

    def meets(self, limits: Limits) -> bool | None:
        """None if there is no limit, or if the records cannot tell."""
        return self.judged_by(partial(is_within, limits)) if limits else None

    def judged_by(self, allows: Callable[[Percentiles], bool]) -> bool | None:
        if allows(self.most_ms):
            return True
        return None if not self.is_exact and allows(self.least_ms) else False

    def missed(self, limits: Limits) -> list[str]:
        return [key for key, limit_ms in limits.items() if self.least_ms[key] > limit_ms]


UNKNOWN_LATENCY = LatencyBounds(INSTANT, NEVER)
OVERLOADED = LatencyBounds(NEVER, NEVER)
