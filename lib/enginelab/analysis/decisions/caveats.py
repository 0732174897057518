"""The caveats that a decision has, whatever the kind of study."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from enginelab.analysis.checks.loops import DegenerateOutput
from enginelab.analysis.checks.quality import unjudged_checks
from enginelab.analysis.checks.setup import check_setup
from enginelab.analysis.decisions.budget import budget_caveats
from enginelab.analysis.decisions.criteria import Criteria
from enginelab.analysis.decisions.decision import Decision, Recommendation
from enginelab.analysis.decisions.fleet import FleetWithWorseAnswers
from enginelab.analysis.decisions.per_gpu import per_gpu_caveats
from enginelab.analysis.decisions.search import LoadWithWorseAnswers
from enginelab.analysis.decisions.tuning import UncheckedTuning
from enginelab.analysis.decisions.worse_answers import WorseAnswers
from enginelab.analysis.finding import Finding
from enginelab.analysis.results import Results
from enginelab.analysis.tables.labels import label_results

_LEAST_LABELLED_REQUESTS = 10


class Loops(Finding):
    """A model that loops may be faster for it, so that stands beside the ranking and not below it."""

    findings: Mapping[str, DegenerateOutput]  # by arm, at the deciding load


class HiddenMiss(Finding):
    """One kind of request misses the SLO on a leader that meets it as a whole."""

    arm: str
    label: str
    limits: Sequence[str]


def with_shared_caveats(results: Results, decision: Decision[Recommendation]) -> Decision[Recommendation]:
    recommendation = decision.recommendation
    caveats = [
        *budget_caveats(results, recommendation),
        *_loops(results, recommendation),
        *per_gpu_caveats(results, decision),
        *decision.caveats,
        *unjudged_checks(results.quality, recommendation.leading_arms),
        *_hidden_misses(results, recommendation),
        *check_setup(results),
    ]
    return replace(decision, caveats=sorted(caveats, key=_is_minor))


def is_about_a_loser(finding: Finding) -> bool:
    """Whether it concerns an arm with worse answers that would not have won on speed either."""
    if isinstance(finding, WorseAnswers):
        return not (finding.meets_slo_up_to or (finding.is_clear and finding.speedup > 1))
    if isinstance(finding, FleetWithWorseAnswers):
        return not finding.is_cheaper
    return isinstance(finding, LoadWithWorseAnswers) and not finding.is_higher


def _is_minor(finding: Finding) -> bool:
    return is_about_a_loser(finding) or (isinstance(finding, UncheckedTuning) and not finding.gained)


def leaders_that_loop(results: Results, criteria: Criteria, recommendation: Recommendation) -> list[str]:
    """There are none where every arm loops, since the workload is then the likely cause."""
    leaders = [cell.arm for cell in recommendation.leaders if cell.has(DegenerateOutput)]
    if not (leaders and recommendation.point):
        return []
    looping = {cell.arm for cell in results.points[recommendation.point] if cell.has(DegenerateOutput)}
    return leaders if any(criteria.includes(arm) for arm in results.arms if arm not in looping) else []


def _loops(results: Results, recommendation: Recommendation) -> Iterator[Finding]:
    findings = {}
    for cell in results.points[recommendation.point] if recommendation.point else ():
        for finding in cell.findings:
            if isinstance(finding, DegenerateOutput):
                findings[cell.arm] = finding
    if findings:
        yield Loops(findings)


def _hidden_misses(results: Results, recommendation: Recommendation) -> Iterator[Finding]:
    passing = [cell for cell in recommendation.leaders if cell.meets_slo]
    for kind in label_results(results, passing):
        if kind.slo_misses and kind.requests >= _LEAST_LABELLED_REQUESTS:
            yield HiddenMiss(kind.cell.arm, kind.label, kind.slo_misses)
