"""The words for an answer that waits for missing evidence."""

from enginelab.analysis import stored_run
from enginelab.analysis.checks import failures, gpu, load, quality, streams
from enginelab.analysis.decisions.decision import Ground, Recommendation, Standing
from enginelab.analysis.decisions.fleet import FleetRecommendation
from enginelab.analysis.finding import Finding
from enginelab.analysis.results import Results
from enginelab.common.groups import group_by
from enginelab.quality.score import Gap
from enginelab.report.text.fleet_words import layout_words
from enginelab.report.text.standings import why_not_placed
from enginelab.report.text.words import all_named, few_arms_words, result_words

_MOST_CAUSES = 3
_RUN_AGAIN = "Run the study again, which measures only what is missing."
_ANEW = "and measure again into a new directory."


def headline(results: Results, recommendation: Recommendation) -> str:
    names = few_arms_words(results, list(recommendation.doubts))
    return f"No answer yet: the evidence on {names} is incomplete."


def margin(results: Results, recommendation: Recommendation) -> str:
    doubts = recommendation.doubts
    by_cause = list(group_by(doubts, lambda arm: _cause(results, arm, doubts[arm])).items())[:_MOST_CAUSES]
    causes = [f"For {all_named(arms)}{cause}." for cause, arms in by_cause]
    remedies = dict.fromkeys(_remedy(doubts[arms[0]]) for _, arms in by_cause)
    return " ".join([*causes, *remedies, _so_far(recommendation)])


def _cause(results: Results, arm: str, standing: Standing) -> str:
    cell = standing.cell
    where = f" at {cell.point.load}" if cell and cell.repeats and not cell.is_valid else ""
    return f"{where}, {why_not_placed(results, arm, standing, None)}"


def _so_far(recommendation: Recommendation) -> str:
    arms = recommendation.leading_arms
    if not arms:
        return "So far nothing has met the latency target."
    verb = "leads" if len(arms) == 1 else "lead"
    result = result_words(recommendation.leaders[0])
    if isinstance(recommendation, FleetRecommendation):
        result = layout_words(recommendation.fleets[arms[0]])
    return f"Of what could be ranked so far, {all_named(arms)} {verb}, with {result}."


def _remedy(standing: Standing) -> str:
    if standing.ground is Ground.SLO_UNKNOWN:
        return "Set limits that its records can show, or measure it again."
    if standing.ground is Ground.UNFINISHED:
        return "Run the study again to finish the search. Another latency target needs a new search."
    if standing.ground is Ground.NOT_RANKABLE:
        return "Measure it with two repeats or more."
    return _remedy_for(standing.findings[0]) if standing.findings else _RUN_AGAIN


def _remedy_for(finding: Finding) -> str:
    match finding:
        case load.ClientSaturated():
            return (
                "Give the load client idle cores, and run the study again, which repeats the spoiled trials."
            )
        case failures.NothingSent():
            return f"Set a longer `duration_s`, {_ANEW}"
        case gpu.GpuShared():
            return f"Free the GPU, {_ANEW}"
        case streams.UnknownTokens():
            return f"Name the model's `tokenizer`, {_ANEW}"
        case stored_run.MissingLaunch():
            return "Restore that file under `launches/`, or measure again into a new directory."
        case failures.UnfinishedImport():
            return "Import a benchmark that ran to its end."
        case failures.MissingRepeats(cause=str()) | failures.FailedToRelaunch():
            return "Fix that, and run the study again."
        case quality.QualityUnknown(gap=Gap.OUT_OF_TIME):
            return "Raise `quality.max_time_s`, and run the study again."
        case quality.QualityUnknown(gap=Gap.UNSETTLED | Gap.NOT_APPLICABLE):
            return "To decide without that check, leave it out of `quality.checks` and run the study again."
    return _RUN_AGAIN
