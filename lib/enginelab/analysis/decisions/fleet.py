"""Which arm carries a study's `demand` at the lowest cost. With a demand, this decides every kind of study.

`offer_of` gathers what the arms were seen to carry, and is all that asks `Criteria`. `choose` then sizes the
fleets for one demand, so a report can answer many demands from one offer.
"""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from enginelab.analysis.checks.design import check_design
from enginelab.analysis.checks.loops import DegenerateOutput
from enginelab.analysis.decisions import load_search, tuning
from enginelab.analysis.decisions.criteria import Criteria
from enginelab.analysis.decisions.decision import Decision, Ground, LeftOut, Recommendation, Standing, Status
from enginelab.analysis.decisions.fleet_size import Fleet, replicas_for
from enginelab.analysis.decisions.gains import Gain, gains
from enginelab.analysis.decisions.supply import Loads, Supply, loads_of, supplies
from enginelab.analysis.decisions.twins import Check, Overruled, Twins, find_twins, overrulings
from enginelab.analysis.finding import Finding
from enginelab.analysis.results import Results
from enginelab.stats.intervals import Estimate
from enginelab.study.demand import Demand


@dataclass(frozen=True)
class Offer:
    counts_users: bool  # as the demand does
    loads: Loads
    supplies: Mapping[str, Supply]
    twins: Sequence[Twins]
    gains: Sequence[Gain]  # of a tuning study
    unchecked: Sequence[Gain]  # those whose tuned arm had no check of its answers
    is_tuning: bool  # the tuner has yet to choose

    @cached_property
    def entrants(self) -> list[Supply]:
        """A tuned arm and its untuned twin take part as one."""
        set_aside = {gain.set_aside for gain in self.gains}
        return [supply for supply in self.supplies.values() if supply.arm not in set_aside]

    @property
    def signature(self) -> Hashable:
        """Offers that share it give the same recommendation for every demand."""
        gains = tuple((gain.arm, gain.ground) for gain in self.gains)
        return tuple(supply.signature for supply in self.supplies.values()), gains

    @cached_property
    def _weights(self) -> dict[str, float]:
        """Compared runs may each have a price. Unless all do, the GPUs are counted."""
        replicas = {arm: supply.replica for arm, supply in self.supplies.items()}
        prices = {replica.gpu_price_per_hour for replica in replicas.values()}
        if None in prices or len(prices) == 1:
            return {arm: replica.paid_gpus for arm, replica in replicas.items()}
        return {arm: replica.cost_per_month_of(1) for arm, replica in replicas.items()}

    def cost(self, arm: str, replicas: float) -> float:
        """By which fleets are compared."""
        return round(replicas * self._weights[arm], 6)


@dataclass(frozen=True, kw_only=True)
class FleetRecommendation(Recommendation):
    offer: Offer
    fleets: Mapping[str, Fleet]  # of each arm that carried a load, even with worse answers
    ranked: Sequence[str]  # the arms that may be recommended, the cheapest first
    overruled: Mapping[str, Overruled]  # the arms for which a twin speaks

    def cost(self, arm: str) -> float:
        return self.offer.cost(arm, self.fleets[arm].replicas)


class FleetWithWorseAnswers(Finding):
    """An arm that only its answers keep out of the ranking."""

    arm: str
    fleet: Fleet
    is_cheaper: bool


class RateFromUsers(Finding):
    """The demand is a rate, and the arms were measured with users who each wait for their last reply."""


class LongestRequestsDecide(Finding):
    loads: Loads


class RestsOnOneTrial(Finding):
    arms: Sequence[str]


class TwinFellShort(Finding):
    """Replicas carried less together than one promised, so other multiplied figures may be off too."""

    twins: Twins


def recommend(results: Results, criteria: Criteria) -> FleetRecommendation:
    demand = results.study.demand
    assert demand
    return choose(offer_of(results, criteria, demand), demand.with_headroom)


def offer_of(results: Results, criteria: Criteria, demand: Demand) -> Offer:
    """Only the demand's unit matters here."""
    loads = loads_of(results, criteria, demand.axes)
    found = supplies(results, criteria, loads.points, counts_users=demand.counts_users)
    tuned = list(gains(results, criteria))
    return Offer(
        demand.counts_users,
        loads,
        {supply.arm: supply for supply in found},
        find_twins(results, found),
        tuned,
        tuning.unchecked_gains(results, tuned),
        tuning.is_searching(results),
    )


def choose(offer: Offer, load: float) -> FleetRecommendation:
    """`load` includes the headroom."""
    fleets = _size_fleets(offer, load)
    entrants = {supply.arm: supply for supply in offer.entrants}
    twins = [pair for pair in offer.twins if pair.smaller.arm in entrants and pair.larger.arm in entrants]

    def order(arm: str) -> tuple[float, bool, float, float]:
        """At equal cost, a measured fleet comes first, then more room to spare, and then faster replies."""
        fleet = fleets[arm]
        carried = fleet.replicas * fleet.load_per_replica.value
        held = offer.supplies[arm].evidence.held
        assert held
        reply_ms = held.figures.get("latency_p50_ms", math.inf)
        return offer.cost(arm, fleet.replicas), not fleet.is_measured, -carried, reply_ms

    by_cost = sorted(fleets, key=order)
    places = {arm: place for place, arm in enumerate(by_cost)}
    # Where several twins could speak for an arm, the cheapest comes last, and so does.
    found = sorted(overrulings(twins, fleets), key=lambda ruling: -places.get(ruling.by, len(places)))
    overruled = {ruling.arm: ruling for ruling in found}
    standing = {arm: supply for arm, supply in entrants.items() if arm not in overruled}
    ranked = [arm for arm in by_cost if arm in standing and standing[arm].is_valid]
    leaders = [arm for arm in ranked if _ties(offer, fleets, load, arm, best=ranked[0])]
    held = [cell for arm in leaders if (cell := offer.supplies[arm].evidence.held)]
    return FleetRecommendation(
        leaders=held,
        point=held[0].point if held else None,
        meets_demand=bool(held),
        looping=_looping(offer, ranked, leaders),
        doubts=dict(_doubts(offer, list(standing.values()), fleets, load, leaders)),
        offer=offer,
        fleets=fleets,
        ranked=ranked,
        overruled=overruled,
    )


def _size_fleets(offer: Offer, load: float) -> dict[str, Fleet]:
    """Dividing a larger twin's load never gives a number of replicas that a smaller one found too few."""
    at_least: dict[str, int] = {}
    for smaller, larger in offer.twins:
        if replicas_for(load, smaller.load.high) > smaller.replicas_run:
            at_least[larger.arm] = max(at_least.get(larger.arm, 1), smaller.replicas_run + 1)
    return {
        arm: Fleet.sized(load, supply.replica, supply.load, supply.replicas_run, at_least.get(arm, 1))
        for arm, supply in offer.supplies.items()
        if supply.load.value
    }


def _ties(offer: Offer, fleets: Mapping[str, Fleet], load: float, arm: str, best: str) -> bool:
    """It costs the same, or its best trial gives a cheaper fleet than the best arm's worst trial does.

    Loads that were never tried make no tie, or a sweep with wide steps could never choose.
    """
    if offer.cost(arm, fleets[arm].replicas) == offer.cost(best, fleets[best].replicas):
        return True
    at_its_best = max(fleets[arm].fewest_replicas, replicas_for(load, offer.supplies[arm].reached_load))
    return offer.cost(arm, at_its_best) < offer.cost(best, fleets[best].most_replicas)


def _doubts(
    offer: Offer, standing: Sequence[Supply], fleets: Mapping[str, Fleet], load: float, leaders: Sequence[str]
) -> Iterator[tuple[str, Standing]]:
    for supply in standing:
        gap = supply.evidence.gap
        if not gap:
            continue
        if supply.arm in leaders and supply.evidence.is_held_in_doubt:
            could_change = True
        elif not leaders:
            could_change = gap.ground is not Ground.UNFINISHED and supply.possible_load > 0
        else:
            least_cost = offer.cost(supply.arm, replicas_for(load, supply.possible_load))
            is_cheaper = least_cost < offer.cost(leaders[0], fleets[leaders[0]].replicas)
            could_change = is_cheaper and list(leaders) != [supply.arm]  # which could only add to its lead
        if could_change:
            yield supply.arm, gap


def _looping(offer: Offer, ranked: Sequence[str], leaders: Sequence[str]) -> list[str]:
    """There are none where every arm loops, since the workload is then the likely cause."""
    cells = (offer.supplies[arm].evidence.held for arm in ranked)
    looping = [cell.arm for cell in cells if cell and cell.has(DegenerateOutput)]
    return [arm for arm in looping if arm in leaders] if len(looping) < len(ranked) else []


def decide(results: Results, recommendation: FleetRecommendation) -> Decision[FleetRecommendation]:
    offer = recommendation.offer
    standings = {arm: _standing(arm, recommendation) for arm in results.arms}
    speeds = {
        arm: Estimate(1 / recommendation.cost(arm)) for arm in recommendation.fleets
    }  # the cheapest leads
    caveats = [] if offer.is_tuning else list(_caveats(results, recommendation, standings))
    limitations = [] if results.study.kind.searches_load else list(check_design(results))
    return Decision(recommendation, standings, speeds, caveats, limitations, recommendation.fleets)


def _standing(arm: str, recommendation: FleetRecommendation) -> Standing:
    if in_doubt := recommendation.standing_in_doubt(arm):
        return in_doubt
    supply = recommendation.offer.supplies.get(arm)
    if not supply:
        return Standing(Status.UNKNOWN, Ground.NOT_MEASURED)
    evidence = supply.evidence
    held = evidence.held
    if evidence.findings:
        return Standing.flagged(evidence.findings[:1], held)
    if ruling := recommendation.overruled.get(arm):
        status = Status.MISSES_SLO if ruling.check is Check.NEEDS_MORE else Status.SLOWER
        return Standing(status, Ground.SET_ASIDE, held)
    if arm in recommendation.arms:
        return Standing(recommendation.status, cell=held)
    if arm in recommendation.ranked:
        return Standing(Status.SLOWER, cell=held)
    if held:  # its tuned or untuned twin stands for it
        leaders = recommendation.leading_arms
        costs_more = bool(leaders) and recommendation.cost(arm) > recommendation.cost(leaders[0])
        return Standing(Status.SLOWER if costs_more else Status.UNKNOWN, Ground.SET_ASIDE, held)
    if evidence.gap and evidence.gap.ground is not Ground.UNFINISHED and supply.possible_load:
        return evidence.gap
    if evidence.missed or evidence.reached:
        return Standing(Status.MISSES_SLO, cell=evidence.reached or evidence.missed)
    return Standing(Status.UNKNOWN, Ground.NOT_MEASURED)


def _caveats(
    results: Results, recommendation: FleetRecommendation, standings: Mapping[str, Standing]
) -> Iterator[Finding]:
    offer = recommendation.offer
    leaders = recommendation.leading_arms
    worse = [arm for arm in recommendation.fleets if not offer.supplies[arm].is_valid]
    for arm in worse:
        is_cheaper = not leaders or recommendation.cost(arm) < recommendation.cost(leaders[0])
        yield FleetWithWorseAnswers(arm, recommendation.fleets[arm], is_cheaper)
    left_out = {
        arm: placed
        for arm, placed in standings.items()
        if placed.ground not in (Ground.COMPARED, Ground.SET_ASIDE, Ground.WAITING)
        and arm not in (*worse, *recommendation.doubts)
    }
    if left_out:
        yield LeftOut(left_out, point=None)
    yield from tuning.unchecked_caveats(offer.unchecked)
    if leaders:
        yield from _of_the_leaders(results, recommendation)


def _of_the_leaders(results: Results, recommendation: FleetRecommendation) -> Iterator[Finding]:
    offer = recommendation.offer
    held = recommendation.leaders[0]
    if not recommendation.fleets[held.arm].is_measured:
        short = (twins for twins in offer.twins if twins.falls_short and twins.larger.arm != held.arm)
        yield from map(TwinFellShort, short)
    if not offer.counts_users and held.point.axis != "request_rate":
        yield RateFromUsers()
    if offer.loads.has_shorter_requests:
        yield LongestRequestsDecide(offer.loads)
    if once := [cell.arm for cell in recommendation.leaders if len(cell.repeats) == 1]:
        yield RestsOnOneTrial(once)
    yield from load_search.limits_of(results, held)
