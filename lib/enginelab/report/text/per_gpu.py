"""The words for what each GPU gave, where the arms ran on different numbers of them."""

from enginelab.analysis.decisions.decision import Decision, Recommendation
from enginelab.analysis.decisions.per_gpu import GpuYield, OtherOrderPerGpu, gpu_yields, has_other_order
from enginelab.analysis.results import Results
from enginelab.common.text import count, join, rounded
from enginelab.report.text.fleet_words import load_words
from enginelab.report.text.words import arm_words, named


def per_gpu_details(results: Results, decision: Decision[Recommendation]) -> list[str]:
    yields = gpu_yields(results, decision)
    if not yields:
        return []
    gave = join(
        f"{_amount(found)} with {named(found.cell.arm)} ({count(found.gpus, 'GPU')})" for found in yields
    )
    within = " within the SLO" if results.study.slo else ""
    order = "another order than" if has_other_order(yields) else "the same order as"
    return [f"At each arm's best load{within}, each GPU gave {gave}. That is {order} by their totals."]


def other_order_sentence(results: Results, finding: OtherOrderPerGpu) -> str:
    best = finding.best
    leader = finding.leader
    changes = "changes" if finding.is_clear and not leader.may_be_higher else "may change"
    return (
        f"For each GPU, the order {changes}: {arm_words(results, best.cell.arm)} gave {_amount(best)} a GPU, "
        f"against {_amount(leader)} for {arm_words(results, leader.cell.arm)}. "
        "Give a `demand` to find the cheapest."
    )


def _amount(found: GpuYield) -> str:
    if not found.is_load:
        return f"{rounded(found.amount)} tokens/s"
    load = load_words(found.amount, counts_users=found.cell.point.axis != "request_rate")
    return f"at least {load}" if found.may_be_higher else load
