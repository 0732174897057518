"""The words for a tuning study's decision, and for what each arm gained."""

import math
from collections.abc import Iterator

from enginelab.analysis.decisions.decision import Decision, Ground
from enginelab.analysis.decisions.gains import Gain, GainGround
from enginelab.analysis.decisions.tuning import TuningRecommendation
from enginelab.analysis.results import Results
from enginelab.common.text import count, join
from enginelab.report.text import sweep
from enginelab.report.text.candidates import outcome_of
from enginelab.report.text.flags import flags_text
from enginelab.report.text.words import (
    NO_USEFUL_INTERVAL,
    all_named,
    arm_words,
    arms_words,
    model_words,
    named,
    result_words,
)
from enginelab.study.vary import in_words

STILL_SEARCHING = "No answer yet: the search has not ended. Run the study again to go on."
UNCHECKED = "The tuned settings were not checked for answer quality."
_GROUNDS = {
    GainGround.FASTER: "it is faster in fresh repeats",
    GainGround.MEETS_SLO_ONLY_TUNED: "it meets the latency target only when tuned",
    GainGround.UNTUNED_CRASHES: "the untuned arm is not ranked",
    GainGround.NO_CHANGE: "no change did clearly better in the search",
    GainGround.TUNED_INVALID: "the tuned arm is not ranked",
    GainGround.UNTUNED_INVALID: "the untuned arm is not ranked",
    GainGround.LOSES_SLO: "the tuned arm misses the latency target, which the untuned one meets",
    GainGround.TOO_FEW_REPEATS: "showing a gain takes two repeats or more",
    GainGround.NOT_CLEARLY_FASTER: "the tuned arm was not clearly faster",
    GainGround.TUNED_LOOPS: "the tuned arm's replies loop, and the untuned one's do not",
    GainGround.SEARCH_FAILED: "its search gave no usable result",
    GainGround.TUNED_INCONCLUSIVE: "the tuned arm is not ranked",
    GainGround.TUNED_UNCHECKED: "a quality check could not judge the tuned arm",
    GainGround.REPEATS_LOST: "a fresh repeat is missing or damaged",
}


def gain_reason(gain: Gain) -> str:
    cause = flags_text(gain.findings) if gain.findings else gain.cause
    return _GROUNDS[gain.ground] + (f": {cause}" if cause else "")


def question(results: Results, recommendation: TuningRecommendation) -> str:
    fastest = f"{model_words(results)} fastest{sweep.within_words(results)}"
    entrants = len(results.arms) - sum(bool(gain.tuned_arm) for gain in recommendation.gains)
    if entrants == 1:
        return f"Which settings serve {fastest}?"
    return f"Which engine serves {fastest}, once each is tuned?"


def headline(results: Results, recommendation: TuningRecommendation) -> str:
    if recommendation.is_searching:
        return STILL_SEARCHING
    text = sweep.headline(results, recommendation)
    if any(gain.tuned_arm in recommendation.arms for gain in recommendation.unchecked):
        text += f" {UNCHECKED}"
    return text


def margin(results: Results, recommendation: TuningRecommendation) -> str:
    if recommendation.is_searching:
        return ""
    sentences = [sweep.margin(results, recommendation)]
    sentences += [_gain_text(results, gain) for gain in recommendation.gains if gain.is_gain]
    if unchanged := [gain.arm for gain in recommendation.gains if gain.outcome == "no_gain"]:
        sentences.append(f"Tuning gave {arms_words(results, unchanged)} no clear gain.")
    if unknown := [gain.arm for gain in recommendation.gains if gain.outcome == "unknown"]:
        sentences.append(f"What tuning would gain {arms_words(results, unknown)} is unknown.")
    if recommendation.untuned_leaders and recommendation.leaders:
        sentences.append(_change_of_lead(results, recommendation))
    return " ".join(filter(None, sentences))


def details(results: Results, recommendation: TuningRecommendation) -> list[str]:
    lines = sweep.details(recommendation.among_entrants(results), recommendation)
    return lines if recommendation.is_searching else [*lines, *_searches(results, recommendation)]


def reason(results: Results, decision: Decision[TuningRecommendation], arm: str) -> str:
    standing = decision.standings[arm]
    if standing.ground is not Ground.SET_ASIDE:
        return sweep.reason(results, decision, arm)
    assert standing.cell
    gain = next(gain for gain in decision.recommendation.gains if gain.set_aside == arm)
    twin = gain.tuned_arm if gain.is_gain else named(gain.arm)
    return f"It gave {result_words(standing.cell)}, but {twin} takes its place, since {gain_reason(gain)}."


def _gain_text(results: Results, gain: Gain) -> str:
    name = arm_words(results, gain.arm)
    if gain.ratio.low > 1:
        return f"Tuning made {name} {gain.ratio.value - 1:.0%} faster ({_interval(gain)})."
    return f"Tuning helped {name}, since {gain_reason(gain)}."


def _interval(gain: Gain) -> str:
    if gain.ratio.is_uninformative:
        return NO_USEFUL_INTERVAL
    return f"95% interval {gain.ratio.low - 1:+.0%} to {gain.ratio.high - 1:+.0%}"


def _change_of_lead(results: Results, recommendation: TuningRecommendation) -> str:
    if not recommendation.changes_the_lead:
        return "That did not change which engine leads."
    before = recommendation.untuned_leaders
    verb = "led" if len(before) == 1 else "tied for the lead"
    return f"That changed the ranking: untuned, {arms_words(results, before)} {verb}."


def _searches(results: Results, recommendation: TuningRecommendation) -> Iterator[str]:
    for gain in recommendation.gains:
        of_arm = [tried for tried in results.candidates if tried.candidate.arm == gain.arm]
        launches = sum(tried.launches for tried in of_arm)
        search = f"For {named(gain.arm)}, a search of {launches:,} launch{'' if launches == 1 else 'es'}"
        if gain.cause:
            yield f"{search} gave no usable result: {gain.cause}. Running the study again starts it anew."
            continue
        if unjudged := sum(outcome_of(tried)[0] == "unknown" for tried in of_arm):
            search += f", which could not judge {count(unjudged, 'candidate')},"
        if not gain.settings:
            yield f"{search} chose no change."
            continue
        text = f"{search} chose {join(f'`{words}`' for words in in_words(gain.settings))}."
        if not math.isnan(gain.ratio.value):
            text += (
                " In fresh repeats, "
                f"that changed its speed by {gain.ratio.value - 1:+.1%} ({_interval(gain)})."
            )
        verdict = "Its gain is unknown" if gain.outcome == "unknown" else "That is no gain"
        yield text if gain.is_gain else f"{text} {verdict}, because {gain_reason(gain)}."
    searched = {tried.candidate.arm for tried in results.candidates}
    searched.update(results.manifest.tuning.tuned_arms.values() if results.manifest.tuning else ())
    if untouched := [arm for arm in results.arms if arm not in searched]:
        yield f"{all_named(untouched)} had no search, which favours the others."
