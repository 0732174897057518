"""Which arm holds the highest load within the SLO. A capacity study and a search with `auto` both ask."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from enginelab.analysis.arms import ArmRecord
from enginelab.analysis.cell import Cell
from enginelab.analysis.checks import failures
from enginelab.analysis.checks.quality import QualityFailed
from enginelab.analysis.decisions.criteria import Criteria
from enginelab.analysis.decisions.decision import Decision, Ground, LeftOut, Recommendation, Standing, Status
from enginelab.analysis.decisions.doubts import is_open
from enginelab.analysis.finding import Finding, Severity
from enginelab.analysis.results import Results
from enginelab.analysis.stored_run import DamagedTrial, MissingTrial
from enginelab.common.groups import group_by
from enginelab.stats.bracket import Bracket, LoadLatency
from enginelab.stats.intervals import Estimate
from enginelab.study.load_scale import LoadScale

# These are how too much load shows, so they end an arm's range and do not disqualify the arm.
_SIGNS_OF_OVERLOAD = (
    failures.FailedRequests,
    failures.EngineFailed,
    failures.LaunchFailed,
    failures.NotMeasured,
)


@dataclass(frozen=True)
class Capacity:
    """What the search found of one arm."""

    arm: str
    record: ArmRecord
    scale: LoadScale
    bracket: Bracket
    cells: Mapping[int, Cell]  # by the load, in steps
    findings: Sequence[Finding]  # that keep it out of the ranking; those about its speed come first

    @property
    def is_valid(self) -> bool:
        return not self.findings

    @property
    def has_valid_speed(self) -> bool:
        return all(isinstance(finding, QualityFailed) for finding in self.findings)

    @property
    def open_cells(self) -> list[Cell]:
        """Those that bear on its range, and whose evidence is missing or spoiled."""
        bearing = (cell for load, cell in self.cells.items() if load <= self.bracket.fails_at)
        return [cell for cell in bearing if is_open(cell) and not self._can_do_without(cell)]

    def _can_do_without(self, cell: Cell) -> bool:
        """A search needs no load that it only planned, and repeats only the two loads at its limit."""
        if not cell.repeats:
            return not cell.has(DamagedTrial)
        return cell not in (self.held, self.over) and all(isinstance(gap, MissingTrial) for gap in cell.gaps)

    @property
    def is_narrowed(self) -> bool:
        """Whether the search has closed in on the arm's limit, or has reached the heaviest load allowed."""
        return self.bracket.next_load(self.scale.start, self.scale.most) is None

    @property
    def held(self) -> Cell | None:
        """The cell of the heaviest load that the arm holds."""
        return self.cells.get(self.bracket.holds)

    @property
    def over(self) -> Cell | None:
        """The cell of the lightest load that it does not hold."""
        return self.cells.get(int(self.bracket.fails_at)) if self.bracket.fails_at < math.inf else None

    @property
    def load(self) -> Estimate:
        return Estimate(*map(self.scale.level, (self.bracket.holds, self.bracket.low, self.bracket.high)))


@dataclass(frozen=True, kw_only=True)
class SearchRecommendation(Recommendation):
    capacities: Sequence[Capacity]  # of each arm with a trial that can be judged, the highest first
    ranked: Sequence[Capacity]  # the valid ones
    level_with_best: Sequence[Capacity]  # the others of those that may hold as much as the best
    wanted: int  # the load that an arm must hold to be recommended, in steps
    is_only_arm: bool

    @property
    def is_out_of_reach(self) -> bool:
        """Whether every valid arm was seen to fail at the wanted load, or below it."""
        return all(capacity.bracket.fails_at <= self.wanted for capacity in self.ranked)


class LoadWithWorseAnswers(Finding):
    """An arm that only its answers keep out of the ranking."""

    capacity: Capacity
    is_higher: bool  # than the best valid arm's


def capacities(results: Results, criteria: Criteria) -> list[Capacity]:
    scale = results.study.load_scale
    searched = [point for point in results.points if point.axis == scale.axis]
    cells = (cell for point in searched for cell in criteria.cells_at(results, point))
    by_arm = group_by(cells, lambda cell: cell.arm)
    found = []
    for arm, record in results.arms.items():
        if arm in by_arm and criteria.includes(arm):
            by_load = {scale.steps(cell.point.level): cell for cell in by_arm[arm]}
            latencies = {load: _latency_of(cell) for load, cell in by_load.items() if cell.repeats}
            bracket = Bracket.of(latencies, partial(criteria.meets, arm))
            found.append(Capacity(arm, record, scale, bracket, by_load, _disqualifiers(by_load, bracket)))
    found.sort(key=lambda capacity: (capacity.bracket.holds, capacity.bracket.low), reverse=True)
    return [capacity for capacity in found if capacity.bracket.trials]


def _latency_of(cell: Cell) -> LoadLatency:
    return LoadLatency(cell.latency, [repeat.latency for repeat in cell.repeats])


def _disqualifiers(cells: Mapping[int, Cell], bracket: Bracket) -> list[Finding]:
    """A load above the first that fails does not bear on the arm's range."""
    bearing = (cell for load, cell in cells.items() if load <= bracket.fails_at)
    findings = [finding for cell in bearing for finding in cell.disqualifiers]
    findings = [finding for finding in findings if not isinstance(finding, _SIGNS_OF_OVERLOAD)]
    return sorted(findings, key=lambda finding: isinstance(finding, QualityFailed))


def recommend(results: Results, criteria: Criteria, wanted: int = 1) -> SearchRecommendation:
    found = capacities(results, criteria)
    ranked = [capacity for capacity in found if capacity.is_valid]
    level = [rival for rival in ranked[1:] if rival.bracket.high >= max(1, ranked[0].bracket.low)]
    tied = [
        rival for rival in level if rival.bracket.holds >= wanted and not _is_unfinished(rival, ranked[0])
    ]
    leaders = [capacity.held for capacity in (*ranked[:1], *tied) if capacity.held]
    return SearchRecommendation(
        leaders=leaders,
        doubts=dict(_find_doubts(results, criteria, found, ranked[0])) if ranked else {},
        point=leaders[0].point if leaders else None,
        meets_demand=bool(leaders) and ranked[0].bracket.holds >= wanted,
        capacities=found,
        ranked=ranked,
        level_with_best=level,
        wanted=wanted,
        is_only_arm=sum(map(criteria.includes, results.arms)) == 1,
    )


def _is_unfinished(rival: Capacity, best: Capacity) -> bool:
    """Whether the rival may match the best arm only because its search stopped short."""
    return rival.bracket.holds < best.bracket.low <= rival.bracket.high and not rival.is_narrowed


def _find_doubts(
    results: Results, criteria: Criteria, found: Sequence[Capacity], best: Capacity
) -> Iterator[tuple[str, Standing]]:
    for capacity in found:
        if any(finding.severity is Severity.FAILS for finding in capacity.findings):
            continue
        open_cells = capacity.open_cells
        if open_cells and most_load(capacity) >= max(1, best.bracket.low):
            yield capacity.arm, Standing.with_gaps(open_cells[0], is_ranked=capacity.is_valid)
        elif capacity.is_valid and _is_unfinished(capacity, best) and not capacity.record.failure:
            yield capacity.arm, Standing(Status.UNKNOWN, Ground.UNFINISHED, capacity.held)
    for arm in results.arms:
        cells = results.cells_of(arm)
        if cells and all(is_open(cell) and not cell.repeats for cell in cells) and criteria.includes(arm):
            yield arm, Standing.with_gaps(cells[0], is_ranked=False)


def most_load(capacity: Capacity) -> float:
    """The most that the arm may hold, going only by the loads that it surely missed."""
    missed = [
        load
        for load, cell in capacity.cells.items()
        if load > capacity.bracket.high and cell.repeats and (cell.is_valid or cell.has_failed)
    ]
    return min(missed, default=math.inf) - 1


def decide(
    results: Results, recommendation: SearchRecommendation, deciding_load: int, limits: Sequence[Finding] = ()
) -> Decision[SearchRecommendation]:
    """An arm that cannot hold `deciding_load` misses the SLO. `limits` follow the other caveats."""
    found = {capacity.arm: capacity for capacity in recommendation.capacities}
    standings = {}
    for arm, record in results.arms.items():
        if in_doubt := recommendation.standing_in_doubt(arm):
            standings[arm] = in_doubt
        elif arm in found:
            standings[arm] = _standing(found[arm], recommendation, deciding_load)
        elif record.latest.error:
            standings[arm] = Standing.flagged([failures.LaunchFailed(record.latest.error)])
        else:
            standings[arm] = Standing(Status.UNKNOWN, Ground.NOT_MEASURED)
    speeds = {arm: capacity.load for arm, capacity in found.items() if capacity.has_valid_speed}
    caveats = [*_with_worse_answers(recommendation)]
    explained = {*speeds, *recommendation.doubts}
    if left_out := {arm: placed for arm, placed in standings.items() if arm not in explained}:
        caveats.append(LeftOut(left_out, point=None))
    return Decision(recommendation, standings, speeds, [*caveats, *limits])


def _standing(capacity: Capacity, recommendation: SearchRecommendation, deciding_load: int) -> Standing:
    if not capacity.is_valid:
        return Standing.flagged(capacity.findings[:1], capacity.held)
    if capacity.arm in recommendation.arms:
        return Standing(recommendation.status, cell=capacity.held)
    if capacity.bracket.holds >= deciding_load:
        return Standing(Status.SLOWER, cell=capacity.held)
    if capacity.bracket.fails_at <= deciding_load:
        return Standing(Status.MISSES_SLO, cell=capacity.held)
    return Standing(Status.UNKNOWN, cell=capacity.held)


def _with_worse_answers(recommendation: SearchRecommendation) -> Iterator[Finding]:
    best_load = recommendation.ranked[0].bracket.holds if recommendation.ranked else 0
    for capacity in recommendation.capacities:
        if capacity.has_valid_speed and not capacity.is_valid:
            yield LoadWithWorseAnswers(capacity, capacity.bracket.holds > best_load)
