"""The words for the decision of a study with a `demand`: how many GPUs, in which layout, at what cost.

The headline and the margin never quote the demand, so each of them holds for a whole span of demands. That is
how a report's page can look one up for any number that the reader types.
"""

import math
from collections.abc import Iterator

from enginelab.analysis.decisions.decision import Decision, Ground, Status
from enginelab.analysis.decisions.fleet import FleetRecommendation
from enginelab.analysis.decisions.fleet_size import Fleet
from enginelab.analysis.decisions.twins import Check
from enginelab.analysis.results import Results
from enginelab.common.text import count
from enginelab.report.text import search, tuning
from enginelab.report.text.controls import Cost
from enginelab.report.text.fleet_details import fleet_details, twin_sentence, why_missed
from enginelab.report.text.fleet_words import cost_words, layout_words, load_words, range_words, size_words
from enginelab.report.text.words import arm_words, choice_noun, few_arms_words, model_words, named
from enginelab.sizing.fleet import HOURS_PER_MONTH

details = fleet_details


def question(results: Results, recommendation: FleetRecommendation) -> str:
    has_gpus = any(supply.replica.gpus for supply in recommendation.offer.supplies.values())
    needs = f"How many {'GPUs' if has_gpus else 'replicas'} does {model_words(results)} need"
    return f"{needs} for {results.study.demand}, within the latency target?"


def headline(results: Results, recommendation: FleetRecommendation) -> str:
    offer = recommendation.offer
    if offer.is_tuning:
        return tuning.STILL_SEARCHING
    if not recommendation.leaders:
        if not any(supply.is_valid for supply in offer.supplies.values()):
            return search.NO_VALID_ARM
        return f"No {choice_noun(results)} can carry this demand within the latency target."
    arms = recommendation.leading_arms
    fleet = recommendation.fleets[arms[0]]
    names = few_arms_words(results, arms)
    bound = "at most " if _may_be_smaller(recommendation, arms[0]) else ""
    needs = f"{bound}{_full_layout(fleet)}"
    if len(arms) > 1:
        text = f"{names} tie for the lowest cost. The first needs {needs}."
    elif results.stored_arms[arms[0]].settings.replicas and not fleet.is_measured:
        # Its name may hold another number of replicas than the one to run.
        text = f"The demand needs {needs}, set up as in the test of {names}."
    else:
        text = f"Run {names}. It needs {needs}."
    if any(gain.tuned_arm in arms for gain in offer.unchecked):
        text += f" {tuning.UNCHECKED}"
    return text


def _full_layout(fleet: Fleet) -> str:
    gpus_each = fleet.replica.gpus
    if not gpus_each or fleet.replicas == 1:
        return layout_words(fleet)
    gpus = size_words(fleet.replica, fleet.replicas)
    return f"{gpus}, as {fleet.replicas:,} replicas on {gpus_each} each ({fleet.origin})"


def _may_be_smaller(recommendation: FleetRecommendation, arm: str) -> bool:
    """Whether the arm's limit was not found, and a higher one would take fewer replicas."""
    fleet = recommendation.fleets[arm]
    is_open = fleet.load_per_replica.high == math.inf or bool(recommendation.offer.supplies[arm].evidence.gap)
    return is_open and fleet.fewest_replicas < fleet.replicas == fleet.most_replicas


def monthly_cost(recommendation: FleetRecommendation) -> Cost | None:
    """The sentence that ends the headline, if there is a price."""
    if not recommendation.arms:
        return None
    fleet = recommendation.fleets[recommendation.arms[0]]
    return Cost("That fleet costs ", fleet.paid_gpus * HOURS_PER_MONTH, " a month.")


def priced_sentence(recommendation: FleetRecommendation) -> str:
    cost = monthly_cost(recommendation)
    price = cost and recommendation.fleets[recommendation.arms[0]].replica.gpu_price_per_hour
    return cost.at(price) if cost and price else ""


def margin(results: Results, recommendation: FleetRecommendation) -> str:
    if recommendation.offer.is_tuning:
        return ""
    if not recommendation.leaders:
        return _why_none(results, recommendation)
    best = recommendation.leading_arms[0]
    rulings = [
        ruling
        for ruling in recommendation.overruled.values()
        if ruling.by == best and ruling.check is not Check.NOT_NEEDED
    ]
    checks = [twin_sentence(recommendation, ruling) for ruling in rulings[-1:]]
    basis = checks or [_basis(recommendation, best)]
    return " ".join([*basis, *_how_sure(recommendation, best), *_rivals(results, recommendation)])


def _why_none(results: Results, recommendation: FleetRecommendation) -> str:
    if recommendation.overruled:
        return " ".join(twin_sentence(recommendation, ruling) for ruling in recommendation.overruled.values())
    supplies = [supply for supply in recommendation.offer.entrants if supply.is_valid]
    missed = [cell for supply in supplies if (cell := supply.evidence.reached or supply.evidence.missed)]
    if not missed:
        return ""
    lightest = min((cell.point for cell in missed), key=lambda point: point.level)
    return (
        f"The target was missed at every load that was tried, down to {lightest.load}, so more replicas are "
        "not known to help. Try a looser target, a smaller model or faster hardware."
    )


def _basis(recommendation: FleetRecommendation, arm: str) -> str:
    fleet = recommendation.fleets[arm]
    load = fleet.load_per_replica.value * fleet.replicas_run
    ran = count(fleet.replicas_run, "replica")
    return f"In the test, {ran} carried {load_words(load, counts_users=recommendation.offer.counts_users)}."


def _how_sure(recommendation: FleetRecommendation, arm: str) -> Iterator[str]:
    fleet = recommendation.fleets[arm]
    evidence = recommendation.offer.supplies[arm].evidence
    met_the_heaviest = not evidence.missed and evidence.reached is evidence.held
    if met_the_heaviest and fleet.fewest_replicas < fleet.replicas:
        yield "It met the target at the heaviest load that was measured, so the fleet may be smaller."
        if fleet.most_replicas == fleet.replicas:
            return
    if span := range_words(fleet):
        yield f"The measurement allows {span}."


def _rivals(results: Results, recommendation: FleetRecommendation) -> Iterator[str]:
    best, *others = recommendation.ranked
    if not others:
        return
    rival = others[0]
    needs = f"{arm_words(results, rival)} needs {layout_words(recommendation.fleets[rival])}"
    if rival not in recommendation.leading_arms:
        yield f"Next, {needs}."
    elif recommendation.cost(rival) == recommendation.cost(best):
        yield f"At the same cost, {needs}."
    else:
        yield f"{needs}, but the trials varied enough that it may be the cheaper one."
    for arm in others:
        fleet = recommendation.fleets[arm]
        least_cost = recommendation.offer.cost(arm, fleet.fewest_replicas)
        if arm not in recommendation.leading_arms and least_cost < recommendation.cost(best):
            fewest = size_words(fleet.replica, fleet.fewest_replicas)
            yield f"Loads that were not tried could bring {named(arm)} down to {fewest}."
            return


def reason(results: Results, decision: Decision[FleetRecommendation], arm: str) -> str:
    recommendation = decision.recommendation
    standing = decision.standings[arm]
    if arm in recommendation.overruled:
        ruling = recommendation.overruled[arm]
        return f"{named(ruling.by)} takes its place. {twin_sentence(recommendation, ruling)}"
    if arm not in recommendation.fleets:
        assert standing.cell
        return f"It carried no load within the latency target: {why_missed(results, standing.cell)}."
    fleet = recommendation.fleets[arm]
    needs = f"It needs {', for '.join(filter(None, [layout_words(fleet), cost_words(fleet)]))}"
    if standing.ground is Ground.SET_ASIDE:
        gain = next(gain for gain in recommendation.offer.gains if gain.set_aside == arm)
        twin = gain.tuned_arm if gain.is_gain else named(gain.arm)
        return f"{needs}, but {twin} takes its place, since {tuning.gain_reason(gain)}."
    if standing.status is Status.RECOMMENDED:
        return f"{needs}, and no valid arm was seen to cost less."
    if standing.status is Status.TIED:
        return f"{needs}, and the other leaders cost the same or are too close to call."
    best = recommendation.ranked[0]
    return f"{needs}, where {named(best)} needs {layout_words(recommendation.fleets[best])}."
