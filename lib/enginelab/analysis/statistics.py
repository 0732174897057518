"""Intervals and rankings, with the repeat as the unit.

Requests in one trial share a batch, a queue and a launch, so they are not independent; repeats are.
Everything is done on logs, where noise is about symmetric and a difference is a ratio.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import fmean


def _t95(degrees: float, intervals: int = 1) -> float:
    """The critical value at which all of that many intervals hold together, by Bonferroni's rule."""
    from scipy.special import stdtrit  # slow to import, and a run of one repeat never needs it

    return float(stdtrit(degrees, 1 - 0.025 / intervals))


def _variance(values: Sequence[float]) -> float:
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values) / (len(values) - 1)


def interval(pooled: float, repeats: Iterable[float]) -> tuple[float, float]:
    """A 95% interval around the pooled figure; unknown with fewer than two repeats."""
    values = [value for value in repeats if not math.isnan(value)]
    if len(values) < 2 or math.isnan(pooled):
        return math.nan, math.nan
    scale = _t95(len(values) - 1) / math.sqrt(len(values))
    if min(values) <= 0:  # goodput can be zero, which has no log
        half = scale * math.sqrt(_variance(values))
        return max(0, pooled - half), pooled + half
    factor = math.exp(scale * math.sqrt(_variance([math.log(value) for value in values])))
    return pooled / factor, pooled * factor


@dataclass(frozen=True)
class Gap:
    """How many times better the best arm is than `arm`, with a 95% interval."""

    arm: str
    ratio: float
    low: float
    high: float


@dataclass(frozen=True)
class Ranking:
    best: str
    gaps: tuple[Gap, ...]  # the runner-up first
    leaders: tuple[str, ...]  # the best, and every arm that it does not clearly beat


def rank(
    values: Mapping[str, Sequence[float]],
    *,
    higher_is_better: bool,
    margin: float,
    shown: Mapping[str, float] | None = None,
) -> Ranking:
    """Needs two arms or more, each with two positive values or more.

    Three repeats say little of one arm's variance, so it is pooled over the arms. A pair that is noisier
    than the pool is judged by its own variance, and Satterthwaite's degrees of freedom fall when a few
    arms hold most of the noise. With two arms this is Welch's test.

    `shown` has the pooled figures that a reader sees. The order and the ratios are then theirs, and an
    interval widens to hold for the repeats' mean too.
    """
    sign = 1 if higher_is_better else -1
    logs = {arm: [sign * math.log(value) for value in each] for arm, each in values.items()}
    means = {arm: fmean(each) for arm, each in logs.items()}
    variances = {arm: _variance(each) + 1e-30 for arm, each in logs.items()}
    repeats = {arm: len(each) for arm, each in logs.items()}
    pooled = sum(variances[arm] * (repeats[arm] - 1) for arm in logs) / sum(n - 1 for n in repeats.values())
    centres = {arm: sign * math.log(shown[arm]) for arm in logs} if shown else means
    best, *others = sorted(means, key=lambda arm: -centres[arm])
    errors = {arm: variances[arm] / repeats[arm] for arm in logs}
    degrees = sum(errors.values()) ** 2 / sum(errors[arm] ** 2 / (repeats[arm] - 1) for arm in logs)
    critical = _t95(degrees)
    gaps = []
    for arm in others:
        error = max(pooled * (1 / repeats[best] + 1 / repeats[arm]), errors[best] + errors[arm])
        leads, half = (centres[best] - centres[arm], means[best] - means[arm]), critical * math.sqrt(error)
        gaps.append(Gap(arm, math.exp(leads[0]), math.exp(min(leads) - half), math.exp(max(leads) + half)))
    close = [gap.arm for gap in gaps if gap.low <= 1 or gap.ratio < 1 + margin]
    return Ranking(best, tuple(gaps), (best, *close))


def contrast(changed: Sequence[Sequence[float]], unchanged: Sequence[Sequence[float]]) -> tuple[float, float]:
    """The geometric mean ratio of some arms to as many others, and the factor of its 95% interval.

    Each arm has its repeats. Their variance is pooled, and the factor is unknown without two repeats.
    """
    sides = [[list(map(math.log, arm)) for arm in side] for side in (changed, unchanged)]
    arms = [*sides[0], *sides[1]]
    ratio = math.exp(fmean(map(fmean, sides[0])) - fmean(map(fmean, sides[1])))
    if not (degrees := sum(len(arm) - 1 for arm in arms)):
        return ratio, math.nan
    pooled = sum(_variance(arm) * (len(arm) - 1) for arm in arms if len(arm) > 1) / degrees
    error = math.sqrt(pooled * sum(1 / len(arm) for arm in arms)) / len(changed)
    return ratio, math.exp(_t95(degrees) * error)


Pair = tuple[Sequence[float], Sequence[float]]  # one cell's repeats in two runs
_BORROWED_DEGREES = 2  # a pair has at most this many times its own degrees of freedom


def change_factors(pairs: Sequence[Pair], intervals: int) -> list[float]:
    """The factor by which each pair's ratio is uncertain, so that all of `intervals` hold together at 95%.

    The pairs are of one metric. As in `rank`, each has the larger of its own variance and the pool's.
    """
    errors = [[_variance(list(map(math.log, side))) / len(side) + 1e-30 for side in pair] for pair in pairs]
    own_degrees = [[len(side) - 1 for side in pair] for pair in pairs]
    parts = list(zip(chain(*errors), chain(*own_degrees), strict=True))
    total = sum(error for error, _ in parts)
    degrees = total**2 / sum(error**2 / own for error, own in parts)
    factors = []
    for error, own in zip(errors, own_degrees, strict=True):
        critical = _t95(min(degrees, _BORROWED_DEGREES * sum(own)), intervals)
        factors.append(math.exp(min(50, critical * math.sqrt(max(sum(error), total / len(pairs))))))
    return factors
