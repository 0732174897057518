"""Which arm to run once each is tuned, and whether tuning changed that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from enginelab.analysis.checks.failures import NotMeasured
from enginelab.analysis.decisions import sweep
from enginelab.analysis.decisions.criteria import Criteria
from enginelab.analysis.decisions.decision import Decision, Ground, Standing, Status
from enginelab.analysis.decisions.gains import Gain, gains, why_not_tuned
from enginelab.analysis.decisions.sweep import SweepRecommendation
from enginelab.analysis.finding import Finding
from enginelab.analysis.results import Results
from enginelab.analysis.tables.verdicts import judge
from enginelab.stats.ranking import deciding_metric


@dataclass(frozen=True, kw_only=True)
class TuningRecommendation(SweepRecommendation):
    """That of a sweep in which each arm takes part once, tuned or untuned."""

    gains: Sequence[Gain]
    untuned_leaders: Sequence[str]  # the arms that would lead untuned, where several take part and one gained
    is_searching: bool  # the tuner has begun, and no fresh repeat has run
    unchecked: Sequence[Gain]  # those whose tuned arm had no check of its answers

    @property
    def changes_the_lead(self) -> bool:
        untuned_names = {gain.tuned_arm: gain.arm for gain in self.gains}
        return {untuned_names.get(arm, arm) for arm in self.leading_arms} != set(self.untuned_leaders)

    def among_entrants(self, results: Results) -> Results:
        set_aside = {gain.set_aside for gain in self.gains}
        return results.keeping(cell for cell in results.cells if cell.arm not in set_aside)


class UncheckedTuning(Finding):
    """Settings were changed, and nothing compared the answers before and after."""

    gained: Sequence[str]  # the arms whose tuned twin takes their place


def recommend(results: Results, criteria: Criteria) -> TuningRecommendation:
    found = list(gains(results, criteria))
    entrants = criteria.without(gain.set_aside for gain in found if gain.set_aside)
    untuned = criteria.without(gain.tuned_arm for gain in found if gain.tuned_arm)
    has_gain = any(gain.is_gain for gain in found)
    is_contest = has_gain and sum(map(entrants.includes, results.arms)) > 1
    return TuningRecommendation(
        **vars(sweep.recommend(results, entrants)),
        gains=found,
        untuned_leaders=sweep.recommend(results, untuned).leading_arms if is_contest else [],
        is_searching=is_searching(results),
        unchecked=unchecked_gains(results, found),
    )


def unchecked_gains(results: Results, found: Sequence[Gain]) -> list[Gain]:
    checked = {score.arm for score in results.quality}
    return [gain for gain in found if gain.tuned_arm and gain.tuned_arm not in checked]


def is_searching(results: Results) -> bool:
    """An arm that failed to launch, or whose search failed, waits for nothing."""
    if not results.candidates or any(cell.repeats for cell in results.cells):
        return False
    ended = results.manifest.tuning.chosen if results.manifest.tuning else {}
    waiting = (cell.arm for cell in results.cells if cell.has(NotMeasured))
    return any(not (arm in ended and why_not_tuned(results, arm)) for arm in waiting)


def decide(results: Results, recommendation: TuningRecommendation) -> Decision[TuningRecommendation]:
    of_entrants = sweep.decide(recommendation.among_entrants(results), recommendation)
    standings = {
        arm: of_entrants.standings.get(arm) or _set_aside(results, arm, recommendation)
        for arm in results.arms
    }
    unchecked = unchecked_caveats(recommendation.unchecked)
    caveats = [] if recommendation.is_searching else [*of_entrants.caveats, *unchecked]
    return Decision(recommendation, standings, of_entrants.speeds, caveats, of_entrants.limitations)


def unchecked_caveats(unchecked: Sequence[Gain]) -> list[Finding]:
    gained = [gain.arm for gain in unchecked if gain.is_gain]
    return [UncheckedTuning(gained)] if unchecked else []


def _set_aside(results: Results, arm: str, recommendation: TuningRecommendation) -> Standing:
    if not recommendation.point:
        return Standing.undecided(results.cells_of(arm))
    standing = sweep.standing(results, arm, recommendation)
    if standing.ground is not Ground.NOT_RANKABLE:
        return standing
    assert standing.cell
    # A tuned arm with no proven gain may still be as fast as the leader, and is then not called slower.
    pair = [standing.cell, *recommendation.leaders[:1]]
    winner = judge(pair, deciding_metric(recommendation.point), results.margin).winner
    status = Status.SLOWER if winner not in (None, arm) else Status.UNKNOWN
    return replace(standing, status=status, ground=Ground.SET_ASIDE)
