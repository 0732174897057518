"""95% intervals, with the repeat as the unit.

Requests in one trial share a batch, a queue and a launch, so they are not independent; repeats are.
Everything is done on logs, where noise is about symmetric and a difference is a ratio.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

Repeats = Sequence[float]
RISK = 0.05  # that an interval misses the truth
_BORROWED_DEGREES = 2  # a cell has at most this many times its own degrees of freedom
_NO_VARIANCE = 1e-30  # identical repeats must not divide by zero
_MOST_LOG_FACTOR = 50
_WIDEST_TELLING_SPAN = 100  # from the low end of a ratio's interval to its high end


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval. NaN is unknown."""

    value: float
    low: float = math.nan
    high: float = math.nan

    @classmethod
    def within_factor(cls, value: float, factor: float) -> Self:
        return cls(value, value / factor, value * factor)

    @property
    def has_interval(self) -> bool:
        return not math.isnan(self.low)

    @property
    def is_uninformative(self) -> bool:
        """Whether a ratio could be almost anything, as it can after two noisy repeats."""
        return self.low < 1 < self.high and self.high > _WIDEST_TELLING_SPAN * self.low

    def divided_by(self, divisor: float) -> Self:
        return type(self)(self.value / divisor, self.low / divisor, self.high / divisor)

    def inverted(self) -> Self:
        return type(self)(1 / self.value, 1 / self.high, 1 / self.low)


@dataclass(frozen=True)
class LogSample:
    """The logs of two repeats or more."""

    mean: float
    variance: float
    size: int

    @classmethod
    def of(cls, repeats: Repeats) -> Self:
        logs = [math.log(value) for value in repeats]
        return cls(fmean(logs), _variance(logs) + _NO_VARIANCE, len(logs))

    @property
    def degrees(self) -> int:
        return self.size - 1

    @property
    def squared_error(self) -> float:
        return self.variance / self.size


def critical_t(degrees: float, intervals: int = 1, risk: float = RISK) -> float:
    """The critical value at which all of that many intervals hold together, by Bonferroni's rule."""
    from scipy.special import stdtrit  # slow to import, and a run of one repeat never needs it

    return float(stdtrit(degrees, 1 - risk / 2 / intervals))


def pooled_variance(samples: Sequence[LogSample]) -> float:
    squares = sum(sample.variance * sample.degrees for sample in samples)
    return squares / sum(sample.degrees for sample in samples)


def satterthwaite_degrees(samples: Sequence[LogSample]) -> float:
    """The degrees of freedom, which fall when a few samples hold most of the noise."""
    total = sum(sample.squared_error for sample in samples)
    return total**2 / sum(sample.squared_error**2 / sample.degrees for sample in samples)


def interval(pooled: float, repeats: Iterable[float], risk: float = RISK) -> Estimate:
    """Student's interval around the pooled figure. It is unknown with fewer than two repeats."""
    values = [value for value in repeats if not math.isnan(value)]
    if len(values) < 2 or math.isnan(pooled):
        return Estimate(pooled)
    critical = critical_t(len(values) - 1, risk=risk)
    if min(values) <= 0:  # goodput can be zero, which has no log
        half_width = critical * math.sqrt(_variance(values) / len(values))
        return Estimate(pooled, max(0, pooled - half_width), pooled + half_width)
    return Estimate.within_factor(pooled, math.exp(critical * math.sqrt(LogSample.of(values).squared_error)))


def contrast(changed: Sequence[Repeats], unchanged: Sequence[Repeats]) -> Estimate:
    """The geometric mean ratio of some arms to as many others. The variance is pooled over them all."""
    ratio = math.exp(_mean_log(changed) - _mean_log(unchanged))
    arms = [*changed, *unchanged]
    samples = [LogSample.of(repeats) for repeats in arms if len(repeats) > 1]
    if not samples:
        return Estimate(ratio)
    error = math.sqrt(pooled_variance(samples) * sum(1 / len(repeats) for repeats in arms)) / len(changed)
    critical = critical_t(sum(sample.degrees for sample in samples))
    return Estimate.within_factor(ratio, math.exp(critical * error))


def change_factors(pairs: Sequence[tuple[Repeats, Repeats]], intervals: int) -> list[float]:
    """The factor by which each pair's ratio is uncertain, so that all of `intervals` hold together at 95%.

    A pair is one cell's repeats in two runs, and the pairs are of one metric. Each has the larger of its own
    variance and the average.
    """
    samples = [(LogSample.of(before), LogSample.of(after)) for before, after in pairs]
    every_side = [side for pair in samples for side in pair]
    shared_degrees = satterthwaite_degrees(every_side)
    average_squared_error = sum(side.squared_error for side in every_side) / len(pairs)
    factors = []
    for before, after in samples:
        degrees = min(shared_degrees, _BORROWED_DEGREES * (before.degrees + after.degrees))
        error = math.sqrt(max(before.squared_error + after.squared_error, average_squared_error))
        factors.append(math.exp(min(_MOST_LOG_FACTOR, critical_t(degrees, intervals) * error)))
    return factors


def noise_factors(pairs: Sequence[tuple[Repeats, Repeats]], intervals: int) -> list[float]:
    """As `change_factors`, but as if the later run were no noisier than the earlier one."""
    samples = [LogSample.of(before) for before, _ in pairs]
    shared_degrees = satterthwaite_degrees(samples)
    average_variance = pooled_variance(samples)
    factors = []
    for sample, (before, after) in zip(samples, pairs, strict=True):
        degrees = min(shared_degrees, _BORROWED_DEGREES * sample.degrees)
        error = math.sqrt(max(sample.variance, average_variance) * (1 / len(before) + 1 / len(after)))
        factors.append(math.exp(min(_MOST_LOG_FACTOR, critical_t(degrees, intervals) * error)))
    return factors


def _variance(values: Sequence[float]) -> float:
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values) / (len(values) - 1)


def _mean_log(arms: Sequence[Repeats]) -> float:
    return fmean(fmean(map(math.log, repeats)) for repeats in arms)
