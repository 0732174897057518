"""Arms that differ only in their number of replicas. The one that ran nearer to the fleet speaks for both."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import permutations
from typing import Any, NamedTuple

from enginelab.analysis.arms import ArmRecord, hardware_of
from enginelab.analysis.decisions.fleet_size import Fleet
from enginelab.analysis.decisions.supply import Supply
from enginelab.analysis.results import Results

_OF_THE_FLEET = ("replicas", "router", "gpus", "vary")


class Twins(NamedTuple):
    smaller: Supply
    larger: Supply  # it ran more replicas

    @property
    def promised_load(self) -> float:
        """What the larger would carry in all, going by the smaller."""
        return self.smaller.load.value * self.larger.replicas_run

    @property
    def falls_short(self) -> bool:
        """Whether the larger missed a load that multiplying the smaller promised."""
        promised = self.smaller.load.value
        # A load that only some of its trials met is missed too.
        is_unsteady = self.larger.load.value < promised <= self.larger.reached_load
        return is_unsteady or self.larger.load.high < promised


class Check(Enum):
    """What the twin that stands shows of the one that it sets aside."""

    CONFIRMED = auto()  # both come to the same number of replicas
    NEEDS_MORE = auto()
    NEEDS_FEWER = auto()
    NOT_NEEDED = auto()  # the smaller twin already ran as many replicas as the demand takes


@dataclass(frozen=True)
class Overruled:
    twins: Twins
    check: Check

    @property
    def by(self) -> str:
        return (self.twins.smaller if self.check is Check.NOT_NEEDED else self.twins.larger).arm

    @property
    def arm(self) -> str:
        return (self.twins.larger if self.check is Check.NOT_NEEDED else self.twins.smaller).arm


def find_twins(results: Results, supplies: Sequence[Supply]) -> list[Twins]:
    valid = [supply for supply in supplies if supply.is_valid]
    pairs = (Twins(*pair) for pair in permutations(valid, 2) if pair[0].replicas_run < pair[1].replicas_run)
    arms = results.stored_arms
    return [
        pair
        for pair in pairs
        if pair.smaller.evidence.held and _are_twins(arms[pair.smaller.arm], arms[pair.larger.arm])
    ]


def _are_twins(smaller: ArmRecord, larger: ArmRecord) -> bool:
    is_routed_alike = (
        smaller.replica_count == 1 or smaller.settings.router_policy == larger.settings.router_policy
    )
    return is_routed_alike and _layout(smaller) == _layout(larger)


def _layout(arm: ArmRecord) -> tuple[Any, ...]:
    settings = {key: value for key, value in arm.settings if key not in _OF_THE_FLEET}
    return settings, arm.gpus_per_replica, arm.version, hardware_of(arm.latest)


def overrulings(all_twins: Sequence[Twins], fleets: Mapping[str, Fleet]) -> Iterator[Overruled]:
    for twins in all_twins:
        if check := _check(twins, fleets[twins.smaller.arm], fleets.get(twins.larger.arm)):
            yield Overruled(twins, check)


def _check(twins: Twins, smaller: Fleet, larger: Fleet | None) -> Check | None:
    """None where both stand, as when the larger was never put under enough load to tell."""
    is_no_larger = larger is not None and larger.replicas <= smaller.replicas
    if smaller.replicas <= smaller.replicas_run:
        return Check.NOT_NEEDED if is_no_larger else None
    if larger and is_no_larger:
        return Check.CONFIRMED if larger.replicas == smaller.replicas else Check.NEEDS_FEWER
    return Check.NEEDS_MORE if twins.falls_short else None
