"""The bottlenecks behind a decision: the winner's, and that of the best arm which it beat."""

from dataclasses import dataclass

from enginelab.analysis.cell import Cell
from enginelab.analysis.decisions.decision import Decision, Ground, Recommendation, Status
from enginelab.analysis.decisions.fleet import FleetRecommendation
from enginelab.analysis.decisions.search import SearchRecommendation
from enginelab.analysis.results import Results
from enginelab.analysis.tables.bottlenecks import Bottleneck, bottleneck_of
from enginelab.stats.bottlenecks.diagnoses import NoCause
from enginelab.stats.ranking import as_speed, deciding_metric


@dataclass(frozen=True)
class Causes:
    winner: Bottleneck
    runner_up: Bottleneck | None
    is_of_a_twin: bool = False  # `winner` is the winner's engine as it ran alone, without replicas


def causes_of(results: Results, decision: Decision[Recommendation]) -> Causes | None:
    """None while the run has no leader, or its lead is in doubt."""
    recommendation = decision.recommendation
    if not recommendation.leaders or recommendation.doubts:
        return None
    if isinstance(recommendation, FleetRecommendation):
        # The others lost on cost, which no bottleneck explains.
        limit = _limit_of_a_fleet(results, recommendation)
        return Causes(limit, None, is_of_a_twin=limit.cell.arm != recommendation.leading_arms[0])
    if isinstance(recommendation, SearchRecommendation):
        # What limits an arm shows at the first load that it does not hold.
        cells = [capacity.over or capacity.held for capacity in recommendation.ranked]
        in_order = [cell for cell in cells if cell]
    else:
        in_order = [*recommendation.leaders, *_others_by_speed(results, decision)]
    winner = next((cell for cell in in_order if cell.arm in recommendation.leading_arms), None)
    runner_up = next((cell for cell in in_order if _was_beaten(decision, cell.arm)), None)
    if not winner:
        return None
    arms = results.stored_arms
    return Causes(
        bottleneck_of(winner, arms[winner.arm]),
        bottleneck_of(runner_up, arms[runner_up.arm]) if runner_up else None,
    )


def _limit_of_a_fleet(results: Results, recommendation: FleetRecommendation) -> Bottleneck:
    """A router hides some causes, which the same engine shows where it also ran alone."""
    offer = recommendation.offer
    leader = offer.supplies[recommendation.leading_arms[0]]
    alone = [one for one, many in offer.twins if many.arm == leader.arm and one.replicas_run == 1]
    cells = (supply.evidence.over or supply.evidence.held for supply in (leader, *alone))
    found = [bottleneck_of(cell, results.stored_arms[cell.arm]) for cell in cells if cell]
    known = (bottleneck for bottleneck in found if not isinstance(bottleneck.diagnosis, NoCause))
    return next(known, found[-1])


def _others_by_speed(results: Results, decision: Decision[Recommendation]) -> list[Cell]:
    """At the deciding load, with those that meet the SLO first."""
    point = decision.recommendation.leaders[0].point
    metric = deciding_metric(point)
    cells = [cell for cell in results.points[point] if cell.is_valid and cell.figures.knows(metric)]
    return sorted(cells, key=lambda cell: (cell.meets_slo is False, -as_speed(cell.figures[metric], metric)))


def _was_beaten(decision: Decision[Recommendation], arm: str) -> bool:
    standing = decision.standings[arm]
    is_behind = standing.status in (Status.SLOWER, Status.MISSES_SLO) and standing.ground is Ground.COMPARED
    return is_behind and arm not in decision.recommendation.leading_arms
