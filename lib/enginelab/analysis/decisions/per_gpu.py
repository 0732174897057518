"""Arms on different numbers of GPUs, compared by what each GPU gave. A demand compares their costs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from enginelab.analysis.cell import Cell
from enginelab.analysis.decisions.criteria import Criteria
from enginelab.analysis.decisions.decision import Decision, Ground, Recommendation
from enginelab.analysis.decisions.supply import Supply, supplies
from enginelab.analysis.finding import Finding
from enginelab.analysis.results import Results
from enginelab.store.metrics import THROUGHPUT


@dataclass(frozen=True)
class GpuYield:
    """An arm's best result within the SLO, for each of its GPUs."""

    cell: Cell
    gpus: int
    is_load: bool  # it is in users or requests a second, and not in tokens a second
    amount: float
    least_amount: float  # that every trial gave
    may_be_higher: bool  # it is a load, and no heavier one was missed


class OtherOrderPerGpu(Finding):
    """The arm that gives the most for each GPU is not among the leaders."""

    best: GpuYield
    leader: GpuYield
    is_clear: bool  # its worst trial beats the leader too


def gpu_yields(results: Results, decision: Decision[Recommendation]) -> list[GpuYield]:
    """The highest first. There are none unless two valid arms ran on different, known numbers of GPUs."""
    deciding = decision.point
    gpu_counts = {arm.gpu_count for arm in results.arms.values()} - {0}
    if results.study.demand or not (deciding and decision.recommendation.meets_slo and len(gpu_counts) > 1):
        return []
    points = [point for point in results.points if point.order[:3] == deciding.order[:3]]
    is_rate = deciding.axis == "request_rate"
    is_load = is_rate or results.study.kind.searches_load
    found = supplies(results, Criteria.of(results), points, counts_users=is_load and not is_rate)
    yields = [
        _yield_of(supply, held, is_load=is_load)
        for supply in found
        if (held := supply.evidence.held) and _takes_part(supply, decision)
    ]
    known = [found for found in yields if found.amount > 0]
    return sorted(known, key=lambda found: -found.amount) if len({found.gpus for found in known}) > 1 else []


def _takes_part(supply: Supply, decision: Decision[Recommendation]) -> bool:
    is_set_aside = decision.standings[supply.arm].ground is Ground.SET_ASIDE
    return bool(supply.replica.gpus) and supply.is_valid and not is_set_aside


def _yield_of(supply: Supply, held: Cell, *, is_load: bool) -> GpuYield:
    gpus_each = supply.replica.paid_gpus
    gpus = gpus_each * supply.replicas_run
    if is_load:
        load = supply.load.divided_by(gpus_each)
        return GpuYield(held, gpus, is_load, load.value, load.low, not supply.evidence.missed)
    least = min(held.values(THROUGHPUT), default=0)
    return GpuYield(held, gpus, is_load, held.figures[THROUGHPUT] / gpus, least / gpus, may_be_higher=False)


def per_gpu_caveats(results: Results, decision: Decision[Recommendation]) -> Iterator[Finding]:
    yields = gpu_yields(results, decision)
    leaders = [found for found in yields if found.cell.arm in decision.recommendation.leading_arms]
    if leaders and yields[0].amount > (1 + results.margin) * leaders[0].amount:
        yield OtherOrderPerGpu(yields[0], leaders[0], yields[0].least_amount > leaders[0].amount)


def has_other_order(yields: Sequence[GpuYield]) -> bool:
    """Whether the arms' totals come in another order."""
    totals = [found.amount * found.gpus for found in yields]
    return totals != sorted(totals, reverse=True)
