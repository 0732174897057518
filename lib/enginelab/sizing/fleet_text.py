"""What `plan` says of a fleet."""

from collections.abc import Iterator, Sequence

from enginelab.common.groups import group_by
from enginelab.common.text import count, join, rounded
from enginelab.sizing.fleet_plan import FleetPlan, PlannedFleet
from enginelab.sizing.memory import why_not_fit
from enginelab.sizing.speed import time_factors


def fleet_text(plan: FleetPlan) -> str:
    target = plan.target
    lengths = f"{target.input_tokens:,} tokens in, {target.output_tokens:,} out"
    title = f"Fleet, predicted: {target.request_rate:,g} requests/s, {lengths}"
    table = _table(plan.fleets, has_price=bool(target.gpu_price_per_hour)) if plan.fleets else []
    return "\n".join([title, *table, "", *fleet_notes(plan)])


def fleet_notes(plan: FleetPlan) -> list[str]:
    if not plan.fleets:
        return [_nothing_fits(plan)]
    notes = list(_answer(plan, plan.cheapest)) if plan.cheapest else [_nothing_meets_the_slo(plan)]
    planned = {fleet.tp for fleet in plan.fleets}
    tried = [server.deployment.tp for server in plan.servers]
    if too_small := [str(tp) for tp in tried if tp not in planned]:
        notes.append(f"With tp {join(too_small)}, a sequence of {plan.context:,} tokens does not fit.")
    return [*notes, *_error_notes(plan.fleets)]


def _nothing_fits(plan: FleetPlan) -> str:
    largest = plan.servers[-1].deployment
    why = why_not_fit(largest, plan.context) or "it would leave too little room for the engine's overhead"
    return (
        f"No fleet is predicted, since the model does not fit even with tp {largest.tp}: {why}. "
        "Try --quantization, a shorter --context, a larger --tp or another GPU."
    )


def _nothing_meets_the_slo(plan: FleetPlan) -> str:
    said = "No number of replicas is predicted to carry this demand, since even one request misses the SLO."
    if hopeful := [str(fleet.tp) for fleet in plan.fleets if fleet.load_per_replica.high]:
        return f"{said} With tp {join(hopeful)}, the miss is within the speed model's error, so measure it."
    return f"{said} Loosen the SLO, or try --quantization or a faster GPU."


def _answer(plan: FleetPlan, cheapest: PlannedFleet) -> Iterator[str]:
    replicas = cheapest.replicas or 0
    gpus = count(replicas * cheapest.tp, "GPU")
    cost = cheapest.cost_of(replicas)
    price = f", at {cost:,.0f} a month" if cost else ""
    yield f"The cheapest is {count(replicas, 'replica')} with tp {cheapest.tp}, which is {gpus}{price}."
    if rivals := [str(fleet.tp) for fleet in plan.fleets if _may_match(fleet, cheapest)]:
        yield f"Within the speed model's error, tp {join(rivals)} could be as cheap. Measure before you buy."
    if not plan.target.limits:
        yield "Without --slo, each replica is taken to run flat out, however long its requests wait."
    if not cost:
        yield "For the cost, give --gpu-price-per-hour."


def _may_match(fleet: PlannedFleet, cheapest: PlannedFleet) -> bool:
    fewest_gpus = fleet.gpus_of(fleet.replicas_range[0])
    most_gpus = cheapest.gpus_of(cheapest.replicas_range[1])
    if fleet is cheapest or not fewest_gpus:
        return False
    return not most_gpus or fewest_gpus <= most_gpus


def _error_notes(fleets: Sequence[PlannedFleet]) -> Iterator[str]:
    for is_validated, group in group_by(fleets, lambda fleet: not fleet.unvalidated).items():
        low, _, high = time_factors(is_validated=is_validated)
        layouts = join(str(fleet.tp) for fleet in group)
        yield f"The ranges for tp {layouts} allow real times of {low} to {high} times the predicted ones."
        if not is_validated:
            reasons = dict.fromkeys(reason for fleet in group for reason in fleet.unvalidated)
            yield f"They are that wide because the speed model was not fitted to {join(reasons)}."
    yield "This assumes random arrivals, an evenly spread load, a well-tuned engine and no cache hits."


def _table(fleets: Sequence[PlannedFleet], *, has_price: bool) -> list[str]:
    rows = [["tp", "Requests/s a replica", "Replicas", "GPUs", "Cost a month"], *map(_row, fleets)]
    rows = rows if has_price else [row[:-1] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _row(fleet: PlannedFleet) -> list[str]:
    if not fleet.replicas:
        return [str(fleet.tp), "misses the SLO", "-", "-", "-"]
    low, likely, high = map(rounded, fleet.load_per_replica)
    counts = [fleet.replicas, *fleet.replicas_range]
    return [
        str(fleet.tp),
        f"{likely} ({low} to {high})",
        _with_range(*counts),
        _with_range(*map(fleet.gpus_of, counts)),
        _with_range(*map(fleet.cost_of, counts)),
    ]


def _with_range(likely: float | None, low: float | None, high: float | None) -> str:
    if likely is None or low is None:
        return "-"
    if high is None:
        return f"{likely:,.0f} ({low:,.0f} or more)"
    return f"{likely:,.0f}" if low == high else f"{likely:,.0f} ({low:,.0f} to {high:,.0f})"
