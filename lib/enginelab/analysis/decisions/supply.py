"""The load that each arm was seen to carry within the SLO, from a search or from fixed loads."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from enginelab.analysis.cell import Cell, Repeat
from enginelab.analysis.checks.load import LoadNotReached, RateNotOffered
from enginelab.analysis.checks.quality import has_valid_speed
from enginelab.analysis.decisions import search
from enginelab.analysis.decisions.criteria import Criteria
from enginelab.analysis.decisions.decision import Ground, Standing, Status
from enginelab.analysis.decisions.doubts import is_open
from enginelab.analysis.decisions.fleet_size import Footprint
from enginelab.analysis.finding import Finding, Severity
from enginelab.analysis.results import Results
from enginelab.common.groups import group_by
from enginelab.stats.intervals import Estimate
from enginelab.study.point import Point

_JUST_UNDER = 1 - 1e-5  # a rate that was missed bounds the range, and is no part of it
_LEAST_SERVED_SHARE = 0.9  # of an arrival rate, where the records cannot show a growing queue


@dataclass(frozen=True, kw_only=True)
class LoadEvidence:
    """The cells that bound an arm's highest load."""

    held: Cell | None = None  # the heaviest load within the SLO
    sure: Cell | None = None  # the heaviest that was within it in every trial
    reached: Cell | None = None  # the heaviest that was within it in some trial
    missed: Cell | None = None  # the lightest above those, which no trial met
    over: Cell | None = None  # the load that ends its range, though one of its trials may have met the SLO
    findings: Sequence[Finding] = ()  # that keep the arm out of the ranking
    gap: Standing | None = None  # the arm's standing, if what it lacks turns out to matter
    surely_missed: Cell | None = None  # bounds the load, however that gap is filled
    is_held_in_doubt: bool = False  # the gap could also lower the load


@dataclass(frozen=True)
class Supply:
    """What an arm offers, whatever the size of the demand. Its loads are for one replica."""

    arm: str
    replica: Footprint
    replicas_run: int
    evidence: LoadEvidence
    load: Estimate  # from what every trial carried to just under what none did
    reached_load: float  # by its best trial
    possible_load: float  # if its missing evidence were as good as it can be

    @property
    def is_valid(self) -> bool:
        return not self.evidence.findings

    @property
    def signature(self) -> Hashable:
        """All that its fleet and its words depend on. Cells go by name, since other peers make them anew."""
        evidence = self.evidence
        gap = evidence.gap
        cells = (evidence.held, evidence.reached or evidence.missed, evidence.over, gap and gap.cell)
        lack = gap and (gap.ground, repr(gap.findings), evidence.is_held_in_doubt)
        loads = (self.load, self.reached_load, self.possible_load)
        return self.arm, tuple(cell and cell.name for cell in cells), loads, self.is_valid, lack


class Loads(NamedTuple):
    """The points that a fleet is sized from. They have one pair of lengths, and one kind of load."""

    points: list[Point]
    has_shorter_requests: bool


def loads_of(results: Results, criteria: Criteria, axes: Sequence[str]) -> Loads:
    """The longest requests decide, with the first of `axes` that they were measured on."""
    usable = [point for point in results.heaviest_first if point.axis in axes and point.level]
    groups = group_by(usable, lambda point: point.order[:3])
    in_order = sorted(groups, key=lambda group: (group[:2], -axes.index(group[2])), reverse=True)

    def has_entrant(group: tuple[int, int, str]) -> bool:
        return any(criteria.includes(cell.arm) for point in groups[group] for cell in results.points[point])

    chosen = next(filter(has_entrant, in_order), None)
    if not chosen:
        return Loads([], has_shorter_requests=False)
    return Loads(groups[chosen][::-1], any(group[:2] != chosen[:2] for group in groups))


def supplies(
    results: Results, criteria: Criteria, points: Sequence[Point], *, counts_users: bool
) -> list[Supply]:
    """Of each arm that takes part and was planned at those points."""
    cells = (cell for point in points for cell in criteria.cells_at(results, point))
    by_arm = group_by(cells, lambda cell: cell.arm)
    is_search = results.study.kind.searches_load
    searched = {found.arm: found for found in search.capacities(results, criteria)} if is_search else {}
    found = []
    for arm in results.arms:
        if not (arm in by_arm and criteria.includes(arm)):
            continue
        if arm in searched:
            evidence = _of_search(searched[arm])
        elif is_search:
            evidence = _without_trials(by_arm[arm])
        else:
            evidence = _FixedLoads(by_arm[arm], criteria, counts_users).evidence()
        found.append(_supply(results, arm, evidence, counts_users=counts_users))
    return found


def _supply(results: Results, arm: str, evidence: LoadEvidence, *, counts_users: bool) -> Supply:
    replicas = results.arms[arm].replica_count
    load_of = partial(_load_of, counts_users=counts_users)
    held = load_of(evidence.held).value
    reached = max(held, load_of(evidence.reached).high)

    def under(missed: Cell | None) -> float:
        if not missed:
            return math.inf
        if counts_users:
            return max(reached, missed.point.level - 1)
        is_offered = missed.point.axis == "request_rate"
        return max(reached, _JUST_UNDER * missed.point.level if is_offered else load_of(missed).high)

    sure = min(held, load_of(evidence.sure).low)
    load = Estimate(held, sure, under(evidence.missed)).divided_by(replicas)
    possible = under(evidence.surely_missed) / replicas
    return Supply(arm, Footprint.of(results, arm), replicas, evidence, load, reached / replicas, possible)


def _load_of(cell: Cell | None, *, counts_users: bool) -> Estimate:
    """The load that a cell was really under, with the span of its repeats."""
    if not cell:
        return Estimate(0, 0, 0)
    if not counts_users and cell.point.axis != "request_rate":
        rates = cell.values("requests_per_s")
        return (
            Estimate(cell.figures["requests_per_s"], min(rates), max(rates)) if rates else Estimate(0, 0, 0)
        )
    level = cell.point.level
    for finding in cell.findings:
        if isinstance(finding, LoadNotReached):
            level = min(level, finding.peak_in_flight)
        elif isinstance(finding, RateNotOffered):
            level = min(level, finding.offered_per_s)
    return Estimate(level, level, level)


def _of_search(capacity: search.Capacity) -> LoadEvidence:
    bracket = capacity.bracket
    cells = capacity.cells
    if not capacity.has_valid_speed:
        evidence = LoadEvidence(findings=capacity.findings)
    else:
        evidence = LoadEvidence(
            held=capacity.held,
            sure=cells.get(bracket.low),
            reached=cells.get(max((load for load, met in bracket.trials.items() if any(met)), default=0)),
            missed=_cell_above(capacity, bracket.high),
            over=capacity.over,
            findings=capacity.findings,
        )
    if any(finding.severity is Severity.FAILS for finding in capacity.findings):
        return evidence
    if open_cells := capacity.open_cells:
        gap = Standing.with_gaps(open_cells[0], is_ranked=capacity.is_valid)
        surely_missed = _cell_above(capacity, search.most_load(capacity))
        return replace(evidence, gap=gap, surely_missed=surely_missed, is_held_in_doubt=True)
    if capacity.is_narrowed or capacity.record.failure:
        return evidence
    gap = Standing(Status.UNKNOWN, Ground.UNFINISHED, capacity.held)
    return replace(evidence, gap=gap, surely_missed=evidence.missed)


def _cell_above(capacity: search.Capacity, steps: float) -> Cell | None:
    return capacity.cells[int(steps) + 1] if steps < math.inf else None


def _without_trials(cells: Sequence[Cell]) -> LoadEvidence:
    """For a searched arm that has no trial which can be judged."""
    is_waiting = all(is_open(cell) and not cell.repeats for cell in cells)
    gap = Standing.with_gaps(cells[0], is_ranked=False) if is_waiting else None
    return LoadEvidence(findings=cells[0].disqualifiers, gap=gap)


def has_kept_up(cell: Cell, repeat: Repeat | None = None) -> bool:
    """Whether the arm served an arrival rate as fast as it came, in the whole cell or in one repeat."""
    queue_grows = repeat.trial.queue_grows if repeat else cell.queue_grows
    if cell.point.axis != "request_rate" or queue_grows is not None:
        return not queue_grows
    return (repeat or cell).figures["requests_per_s"] >= _LEAST_SERVED_SHARE * cell.point.level


@dataclass(frozen=True)
class _FixedLoads:
    """One arm's cells, the lightest first. It asks from the top down, which keeps a report's tree small."""

    cells: Sequence[Cell]
    criteria: Criteria
    counts_users: bool

    def evidence(self) -> LoadEvidence:
        by_load = sorted(filter(self._load, self.cells), key=self._load)
        held = next(filter(self._carries, reversed(by_load)), None)
        lighter = self.cells[: self.cells.index(held) + 1] if held else []
        heavier = self.cells[len(lighter) :]
        reached = next((cell for cell in reversed(heavier) if any(self._trials_carry(cell))), held)
        above = self.cells[self.cells.index(reached) + 1 :] if reached else self.cells
        missed = next(filter(self._misses, above), None)
        sure = (cell for cell in reversed(lighter) if has_valid_speed(cell) and all(self._trials_carry(cell)))
        evidence = LoadEvidence(
            held=held,
            sure=next(sure, None),
            reached=reached,
            missed=missed,
            over=missed if reached is held else reached,
            surely_missed=missed,
            findings=held.disqualifiers if held else self._why_none_counts(),
        )
        if held and is_open(held):
            return replace(evidence, gap=Standing.with_gaps(held, is_ranked=True), is_held_in_doubt=True)
        in_range = heavier[: heavier.index(missed)] if missed else heavier
        return replace(evidence, gap=next(filter(None, map(self._lack_of, in_range)), None))

    def _load(self, cell: Cell) -> float:
        return _load_of(cell, counts_users=self.counts_users).value

    def _carries(self, cell: Cell) -> bool:
        return has_valid_speed(cell) and has_kept_up(cell) and self.criteria.admits(cell)

    def _trials_carry(self, cell: Cell) -> Iterable[bool]:
        for repeat in cell.repeats if has_valid_speed(cell) else ():
            yield has_kept_up(cell, repeat) and self.criteria.allows(cell.arm, repeat.latency.most_ms)

    def _misses(self, cell: Cell) -> bool:
        if not has_valid_speed(cell):
            return cell.has_failed
        return not has_kept_up(cell) or self.criteria.meets(cell.arm, cell.latency) is False

    def _why_none_counts(self) -> Sequence[Finding]:
        return () if any(cell.is_valid for cell in self.cells) else self.cells[0].disqualifiers

    def _lack_of(self, cell: Cell) -> Standing | None:
        if is_open(cell):
            return Standing.with_gaps(cell, is_ranked=cell.is_valid)
        is_unclear = cell.is_valid and not cell.latency.is_exact and self.criteria.has_slo
        if is_unclear and self.criteria.meets(cell.arm, cell.latency) is None:
            return Standing(Status.UNKNOWN, Ground.SLO_UNKNOWN, cell)
        return None
