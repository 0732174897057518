"""The words for a capacity study's decision: how many users each arm holds, and what would change that."""

import math

from enginelab.analysis.decisions.prefix_cache import remedies
from enginelab.analysis.decisions.search import Capacity, SearchRecommendation
from enginelab.analysis.results import Results
from enginelab.common.text import count, rounded
from enginelab.report.text import search
from enginelab.report.text.search import range_text, supported
from enginelab.report.text.words import arm_words, choice_noun, few_arms_words, model_words, named

margin = search.margin
reason = search.reason


def question(results: Results, recommendation: SearchRecommendation) -> str:
    agents = f"{count(recommendation.wanted, 'user')} of coding agents"
    return (
        f"Which {choice_noun(results)} serves {model_words(results)} to {agents} within the latency target?"
    )


def headline(results: Results, recommendation: SearchRecommendation) -> str:
    if not recommendation.ranked:
        return search.NO_VALID_ARM
    best = recommendation.ranked[0]
    wanted = recommendation.wanted
    if recommendation.arms:
        names = few_arms_words(results, recommendation.arms)
        relation = "more than" if best.bracket.holds > wanted else "which is"
        load = f"{supported(best)}, {relation} the {wanted:,} that were wanted"
        return (
            f"Run {names}. It supports {load}."
            if len(recommendation.arms) == 1
            else f"{names} tie for the lead, with {load}."
        )
    supports = f"{arm_words(results, best.arm)} supports {supported(best)}"
    if recommendation.is_out_of_reach:
        return f"No engine supports the {count(wanted, 'user')} that were wanted. At best, {supports}."
    return f"No engine has been seen to support {count(wanted, 'user')} yet. So far, {supports}."


def details(results: Results, recommendation: SearchRecommendation) -> list[str]:
    if not recommendation.ranked:
        return []
    best, *others = recommendation.ranked
    lines = [f"For {named(best.arm)}: {range_text(best)}"] if others else []
    if best.over:
        lines.append(f"It supports no more because {search.why_no_more(best)}.")
    if recommendation.is_out_of_reach:
        lines.append(
            "Predicted, not measured: the cheapest change that would "
            f"support {recommendation.wanted:,} is {_cheapest_remedy(best, recommendation.wanted)}."
        )
    if best.held:
        figures = best.held.figures
        lines.append(
            f"With {best.held.point.load} connected, {rounded(figures['in_flight_mean'])} requests were in "
            f"flight on average, and {figures['in_flight_peak']:,.0f} at most."
        )
        lines += search.thin_percentile_advice(results, best.held)
    return lines + [
        f"{named(other.arm)} supports {supported(other)}. {range_text(other)}" for other in others
    ]


def _cheapest_remedy(capacity: Capacity, users: int) -> str:
    for remedy in remedies(capacity, users):
        where = " of host memory" if remedy.setting == "kv_offload_gb" else ""
        return (
            f"`{remedy.setting}: {remedy.value}`{where}, so that the sessions fit; "
            "whether it is then fast enough has not been measured"
        )
    if capacity.bracket.holds:
        servers = math.ceil(users * capacity.record.replica_count / capacity.bracket.holds)
        return f"{servers} such servers, with each user kept on one of them"
    return "a looser SLO or faster hardware, since it was not seen to hold any load"
