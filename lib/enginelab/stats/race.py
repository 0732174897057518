"""Which cells of a sweep could still change its decision.

A race measures those cells next, and its report says what they leave open.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from enginelab.common.groups import group_by
from enginelab.stats.race_ranking import MOST_REPEATS, ONE_REPEAT_FACTOR, RaceSample, rank_race
from enginelab.stats.ranking import as_speed, deciding_metric, most_throughput
from enginelab.stats.slo import LatencyBounds, Limits
from enginelab.stats.trial import Pool
from enginelab.study.point import Point

_FAR_FROM_LIMIT = 1.25  # a latency that is over or under its limit by this factor needs no repeat
_CLEAR_MAJORITY = 3  # nearer to it, the repeats that agree must outnumber the others by this many
_REPEATS_TO_SHOW_NOISE = 3


@dataclass(frozen=True, eq=False)
class Entrant:
    """A cell that has trials, and that no check has disqualified."""

    arm: str
    pool: Pool

    @property
    def point(self) -> Point:
        return self.pool.trials[0].point

    @property
    def repeats(self) -> int:
        return len(self.pool.trials)

    @property
    def may_repeat(self) -> bool:
        return self.repeats < MOST_REPEATS

    @cached_property
    def sample(self) -> RaceSample | None:
        """None if its speed is unknown."""
        metric = deciding_metric(self.point)
        trials = [trial for trial in self.pool.trials if trial.figures.knows(metric)]
        speeds = [as_speed(trial.figures[metric], metric) for trial in trials]
        pooled_speed = as_speed(self.pool.figures[metric], metric)
        if not (speeds and all(speed > 0 for speed in (*speeds, pooled_speed))):
            return None
        return RaceSample(speeds, [trial.meta.round_number for trial in trials], pooled_speed)

    def meets(self, limits: Limits) -> bool:
        return not limits or bool(self.pool.latency.meets(limits))

    def is_near(self, limits: Limits) -> bool:
        """Whether further repeats might put it on the other side of the limits."""
        verdict = self.pool.latency.meets(limits)
        if verdict is None:
            return False
        latencies = [trial.latency for trial in self.pool.trials]
        if all(_is_far(latency, limits, meets=verdict) for latency in latencies):
            return False
        agreeing = sum(latency.meets(limits) is verdict for latency in latencies)
        return agreeing - (self.repeats - agreeing) < _CLEAR_MAJORITY


def _is_far(latency: LatencyBounds, limits: Limits, *, meets: bool) -> bool:
    factor = 1 / _FAR_FROM_LIMIT if meets else _FAR_FROM_LIMIT
    return latency.meets({key: factor * limit_ms for key, limit_ms in limits.items()}) is meets


class Race:
    """The state of a race, from its entrants alone."""

    def __init__(self, entrants: Iterable[Entrant], limits: Limits, margin: float) -> None:
        self._limits = limits
        self._margin = margin
        ordered = sorted(entrants, key=lambda entrant: entrant.point.weight, reverse=True)
        self._by_point = group_by(ordered, lambda entrant: entrant.point)
        self._samples = {entrant: entrant.sample for entrant in self._contenders() if entrant.sample}
        # At the deciding load, the fastest first.
        self.contenders = sorted(self._samples, key=lambda entrant: -self._samples[entrant].pooled_speed)
        self.leader = self.contenders[0] if self.contenders else None
        self.ranking = rank_race({entrant.arm: sample for entrant, sample in self._samples.items()}, margin)

    def _contenders(self) -> Sequence[Entrant]:
        """The rule of `analysis/decisions/deciding_load.py`. A test holds the two together."""
        if self._limits:
            passing = (
                [entrant for entrant in entrants if entrant.meets(self._limits)]
                for entrants in self._by_point.values()
            )
            return next(filter(None, passing), [])
        by_lengths = group_by(self._by_point, lambda point: point.order[:2])
        longest = next(iter(by_lengths.values()), [])
        return max((self._by_point[point] for point in reversed(longest)), key=_first_throughput, default=[])

    @cached_property
    def rivals(self) -> list[Entrant]:
        """The contenders that are neither beaten nor known to be within the margin, the nearest first."""
        if not self.ranking:
            return self.contenders[1:]
        unsettled = set(self.ranking.leaders) - set(self.ranking.equals(self._margin))
        return [entrant for entrant in self.contenders[1:] if entrant.arm in unsettled]

    @cached_property
    def near_a_limit(self) -> list[Entrant]:
        """The cells that could change the decision by crossing a limit of the SLO."""
        leader = self.leader
        near = []
        for point, entrants in self._by_point.items():
            near += [entrant for entrant in entrants if entrant.is_near(self._limits)]
            if leader and point == leader.point:
                break
        if not leader or leader in near:
            return near
        near = [entrant for entrant in near if not self._is_beaten(entrant, leader)]
        is_tied = bool(self.rivals or (self.ranking and len(self.ranking.leaders) > 1))
        # A heavier load could only add to the lead of an arm that leads alone.
        return near if is_tied or any(entrant.arm != leader.arm for entrant in near) else []

    def _is_beaten(self, entrant: Entrant, leader: Entrant) -> bool:
        if entrant.point != leader.point or not entrant.sample:
            return False
        if self._is_distant(entrant):
            return True
        ranking = rank_race({leader.arm: self._samples[leader], entrant.arm: entrant.sample}, self._margin)
        return ranking is not None and entrant.arm not in ranking.leaders

    def _is_distant(self, entrant: Entrant) -> bool:
        """Whether its one repeat was so far behind that it may never need another."""
        if not (self.leader and entrant.sample and entrant.repeats == 1):
            return False
        return self._samples[self.leader].pooled_speed > ONE_REPEAT_FACTOR * entrant.sample.pooled_speed

    def next_round(self) -> list[Entrant]:
        """The cells to measure next, the most telling first. There are none once the race is over."""
        leader = self.leader
        wanted = []
        if leader:
            rivals = self._rivals_to_repeat(leader)
            wanted = [leader, *rivals] if rivals or leader.repeats < 2 else []
        return [entrant for entrant in dict.fromkeys([*wanted, *self.near_a_limit]) if entrant.may_repeat]

    def _rivals_to_repeat(self, leader: Entrant) -> list[Entrant]:
        rivals = [rival for rival in self.rivals if self._can_learn_more(leader, rival)]
        if leader.repeats >= _REPEATS_TO_SHOW_NOISE:
            return rivals
        # Once the nearer arms have shown how small the noise is, the distant ones may be beaten as they are.
        return [rival for rival in rivals if not self._is_distant(rival)] or rivals[:1]

    def _can_learn_more(self, leader: Entrant, rival: Entrant) -> bool:
        """Only the rounds that both run in count, unless one came so late that there are none."""
        if self._samples[leader].shares_a_round(self._samples[rival]):
            return leader.may_repeat and rival.may_repeat
        return leader.may_repeat or rival.may_repeat


def cells_that_size_a_fleet(entrants: Iterable[Entrant], limits: Limits, repeats: int) -> list[Entrant]:
    """What a race with a demand measures next: both sides of each arm's limit, until that is settled."""
    entrants = sorted(entrants, key=lambda entrant: entrant.point.weight)
    longest = [entrant for entrant in entrants if entrant.point.order[:2] == entrants[-1].point.order[:2]]
    edges = []
    for of_arm in group_by(longest, lambda entrant: entrant.arm).values():
        carried = [
            place
            for place, entrant in enumerate(of_arm)
            if entrant.meets(limits) and not entrant.pool.queue_grows
        ]
        edges += of_arm[carried[-1] : carried[-1] + 2] if carried else of_arm[:1]
    return [edge for edge in edges if edge.repeats < repeats or (edge.may_repeat and edge.is_near(limits))]


def _first_throughput(entrants: Sequence[Entrant]) -> float:
    return most_throughput(entrant.pool.trials[0].figures for entrant in entrants)
