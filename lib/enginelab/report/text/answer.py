"""A run's decision in words."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol, cast

from enginelab.analysis.decisions import rule_name
from enginelab.analysis.decisions.causes import causes_of
from enginelab.analysis.decisions.decision import Decision, Ground, Recommendation
from enginelab.analysis.decisions.fleet import FleetRecommendation
from enginelab.analysis.results import Results
from enginelab.common.text import join
from enginelab.quality.score import PASSES, QualityScore
from enginelab.report.text import doubts
from enginelab.report.text.causes import cause_sentences
from enginelab.report.text.caveats import caveat_sentences
from enginelab.report.text.fleet import priced_sentence
from enginelab.report.text.limitations import limitations
from enginelab.report.text.per_gpu import per_gpu_details
from enginelab.report.text.standings import why_not_placed
from enginelab.report.text.words import all_named, named

_SCORES = {
    "kl": "has a KL divergence of at least {:.2g} nats",
    "top1_agreement": "picks the same token {:.1%} of the time",
    "needle_recall": "recalls {:.0%} of the needles",
    "tool_call_success": "gets {:.0%} of the tool tasks right",
}


class Wording(Protocol):
    """The words for one module of `analysis/decisions/`, in the module of the same name here.

    A report's controls show the headline and the margin, so those two must go by the recommendation alone,
    and use `results` only for names.
    """

    def question(self, results: Results, recommendation: Any) -> str: ...

    def headline(self, results: Results, recommendation: Any) -> str: ...

    def margin(self, results: Results, recommendation: Any) -> str: ...

    def details(self, results: Results, recommendation: Any) -> list[str]: ...

    def reason(self, results: Results, decision: Decision[Any], arm: str) -> str:
        """Why an arm whose figures placed it has its status."""


@dataclass(frozen=True)
class Answer:
    question: str
    headline: str
    margin: str  # by how much the answer wins, and how sure that is
    caveats: list[str]  # whatever could reverse the decision, the biggest first
    details: list[str]
    limitations: list[str]
    causes: list[str]  # why the runner-up lost, and what holds the winner back


def answer_of(results: Results, decision: Decision[Recommendation]) -> Answer:
    recommendation = decision.recommendation
    wording = _wording(results)
    return Answer(
        question=wording.question(results, recommendation),
        headline=headline(results, recommendation),
        margin=margin(results, recommendation),
        caveats=[text for finding in decision.caveats for text in caveat_sentences(results, finding)],
        details=[
            *wording.details(results, recommendation),
            *per_gpu_details(results, decision),
            *_passed_checks(results, recommendation),
        ],
        limitations=limitations(results, decision),
        causes=cause_sentences(causes_of(results, decision)),
    )


def headline(results: Results, recommendation: Recommendation) -> str:
    text = headline_before_cost(results, recommendation)
    if isinstance(recommendation, FleetRecommendation) and (cost := priced_sentence(recommendation)):
        return f"{text} {cost}"
    return text


def headline_before_cost(results: Results, recommendation: Recommendation) -> str:
    """A report's page adds a fleet's cost itself, since the reader sets the price."""
    if recommendation.doubts:
        return doubts.headline(results, recommendation)
    text = _wording(results).headline(results, recommendation)
    if looping := recommendation.looping:
        text += f" But {all_named(looping)} {'loops' if len(looping) == 1 else 'loop'} on this workload."
    return text


def margin(results: Results, recommendation: Recommendation) -> str:
    if recommendation.doubts:
        return doubts.margin(results, recommendation)
    return _wording(results).margin(results, recommendation)


def reason(results: Results, decision: Decision[Recommendation], arm: str) -> str:
    """The `reason` column of the `decision` table."""
    standing = decision.standings[arm]
    if standing.ground in (Ground.COMPARED, Ground.SET_ASIDE):
        return _wording(results).reason(results, decision, arm)
    point = None if results.study.kind.searches_load or results.study.demand else decision.point
    cause = why_not_placed(results, arm, standing, point)
    if standing.ground is Ground.FLAGGED:
        return f"It is not ranked: {cause}."
    return f"{cause[0].upper()}{cause[1:]}."


def score_words(score: QualityScore) -> str:
    """What follows the arm's name."""
    return _SCORES[score.metric].format(score.value)


def _wording(results: Results) -> Wording:
    return cast(Wording, import_module(f"{__package__}.{rule_name(results)}"))


def _passed_checks(results: Results, recommendation: Recommendation) -> Iterator[str]:
    reference = results.study.quality.reference if results.study.quality else None
    for arm in recommendation.leading_arms:
        passed = [score for score in results.quality if score.arm == arm and score.outcome == PASSES]
        if arm == reference:
            yield f"{named(arm)} is the reference that the other arms' answers were checked against."
        elif passed:
            scores = join(map(score_words, passed))
            yield f"Checked against {named(reference or 'its reference')}, {named(arm)} {scores}."
