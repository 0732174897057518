"""The figures behind a fleet, and what could make it too small or too large."""

from collections.abc import Iterator

from enginelab.analysis.cell import Cell
from enginelab.analysis.decisions.fleet import (
    FleetRecommendation,
    FleetWithWorseAnswers,
    LongestRequestsDecide,
    RateFromUsers,
    RestsOnOneTrial,
    TwinFellShort,
)
from enginelab.analysis.decisions.supply import has_kept_up
from enginelab.analysis.decisions.twins import Check, Overruled, Twins
from enginelab.analysis.finding import Finding
from enginelab.analysis.results import Results
from enginelab.common.text import count, join, rounded
from enginelab.report.text.flags import flags_text
from enginelab.report.text.fleet_words import (
    PRICE_WITHOUT_GPUS,
    cost_words,
    layout_words,
    load_words,
    range_words,
)
from enginelab.report.text.quality import how_answers_differ
from enginelab.report.text.search import thin_percentile_advice
from enginelab.report.text.words import all_named, arm_words, lengths_sentences, lengths_words, named
from enginelab.sizing.fleet import HOURS_PER_MONTH
from enginelab.store.metrics import label


def fleet_details(results: Results, recommendation: FleetRecommendation) -> list[str]:
    if not recommendation.offer.supplies or recommendation.offer.is_tuning:
        return []
    lines = list(_assumptions(results, recommendation))
    for held in recommendation.leaders[:1]:
        lines += [*lengths_sentences(held.point), *thin_percentile_advice(results, held)]
    for arm in dict.fromkeys([*recommendation.ranked, *recommendation.offer.supplies]):
        if recommendation.offer.supplies[arm].is_valid and (
            sentences := list(_of_arm(results, recommendation, arm))
        ):
            lines.append(" ".join(sentences))
    return lines


def _assumptions(results: Results, recommendation: FleetRecommendation) -> Iterator[str]:
    demand = results.study.demand
    fleets = recommendation.fleets.values()
    if demand and demand.headroom_percent and fleets:
        sized_for = load_words(demand.with_headroom, counts_users=demand.counts_users)
        yield f"With the headroom, each fleet is sized for {sized_for}."
    if not all(fleet.is_measured for fleet in fleets):
        yield (
            "A predicted fleet is worked out from another number of replicas. That assumes an even load, and "
            "replicas that do not slow each other down. An arm with that many `replicas` would confirm it."
        )
    priced = [fleet.replica for fleet in fleets if fleet.replica.gpu_price_per_hour]
    if priced:
        prices = join(dict.fromkeys(f"{replica.gpu_price_per_hour:g}" for replica in priced))
        text = f"A month is {HOURS_PER_MONTH} hours, at {prices} a GPU hour."
        yield text if all(replica.gpus for replica in priced) else f"{text} {PRICE_WITHOUT_GPUS}"
    elif fleets:
        yield "For the cost of a month, set `gpu_price_per_hour`."


def _of_arm(results: Results, recommendation: FleetRecommendation, arm: str) -> Iterator[str]:
    over = recommendation.offer.supplies[arm].evidence.over
    fleet = recommendation.fleets.get(arm)
    if not fleet:
        if over:
            yield f"{named(arm)} carried no load: {why_missed(results, over)}."
        return
    load = load_words(fleet.load_per_replica.value, counts_users=recommendation.offer.counts_users)
    needs = ", for ".join(filter(None, [layout_words(fleet), cost_words(fleet)]))
    yield f"{named(arm)} carried {load} for each replica, so it needs {needs}."
    if span := range_words(fleet):
        yield f"The measurement allows {span}."
    if over:
        yield f"It carried no more because {why_missed(results, over)}."
    else:
        yield "It missed no heavier load, so its limit may be higher."
    if arm in recommendation.overruled:
        yield f"{named(recommendation.overruled[arm].by)} takes its place."


def why_missed(results: Results, cell: Cell) -> str:
    """A clause."""
    at = f"at {cell.point.load}"
    if not cell.is_valid:
        return f"{at} {flags_text(cell.disqualifiers)}"
    known = filter(cell.figures.knows, cell.slo_misses)
    misses = [f"{label(key)} is {rounded(cell.figures[key])} ms" for key in known]
    if not has_kept_up(cell):
        misses.append("it does not keep up with the arrivals")
    return f"{at} {join(misses or ['a trial missed the SLO'])}"


def twin_sentence(recommendation: FleetRecommendation, ruling: Overruled) -> str:
    smaller = ruling.twins.smaller
    if ruling.check is Check.NOT_NEEDED:
        return f"{named(smaller.arm)} carried the demand with {count(smaller.replicas_run, 'replica')}."
    carried = _carried_together(ruling.twins, counts_users=recommendation.offer.counts_users)
    predicted = count(recommendation.fleets[smaller.arm].replicas, "replica")
    prediction = f"the {predicted} predicted from a test of {smaller.replicas_run:,}"
    if ruling.check is not Check.CONFIRMED:
        return f"{carried}, so that measurement overrules {prediction}."
    is_measured = recommendation.fleets[ruling.by].is_measured
    return f"{carried}, which {'confirms' if is_measured else 'agrees with'} {prediction}."


def _carried_together(twins: Twins, *, counts_users: bool) -> str:
    larger = twins.larger
    load = larger.load.value * larger.replicas_run
    carried = load_words(load, counts_users=counts_users) if load else "no load that was tried"
    only = "only " if load and twins.falls_short else ""
    return f"In the test, {larger.replicas_run:,} replicas carried {only}{carried}"


def fleet_sentence(results: Results, finding: Finding) -> str | None:
    match finding:
        case FleetWithWorseAnswers(arm, fleet, is_cheaper):
            needs = f"{arm_words(results, arm)} would need {layout_words(fleet)}"
            return f"{needs}, {'but' if is_cheaper else 'and'} {how_answers_differ(results, arm)}."
        case RateFromUsers():
            return (
                "The rate is what a fixed number of users achieved, each waiting for the last reply. Real "
                "arrivals come in bursts and may need more replicas; `request_rate: auto` measures that."
            )
        case LongestRequestsDecide(loads):
            return f"The fleet is sized for the longest requests, with {lengths_words(loads.points[0])}."
        case RestsOnOneTrial(arms):
            return (
                f"The highest load of {all_named(arms)} rests on one trial, so the range may be too narrow."
            )
        case TwinFellShort(twins):
            counts_users = bool(results.study.demand and results.study.demand.counts_users)
            promised = load_words(twins.promised_load, counts_users=counts_users)
            return (
                f"{_carried_together(twins, counts_users=counts_users)} for {named(twins.larger.arm)}, where "
                f"{promised} were predicted. So other predicted fleets may be too small."
            )
    return None
