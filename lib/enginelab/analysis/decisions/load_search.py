"""Which arm takes the highest load within the SLO, according to a search with `auto`."""

from collections.abc import Iterator

from enginelab.analysis.cell import Cell
from enginelab.analysis.decisions import search
from enginelab.analysis.decisions.criteria import Criteria
from enginelab.analysis.decisions.decision import Decision
from enginelab.analysis.decisions.search import SearchRecommendation
from enginelab.analysis.finding import Finding
from enginelab.analysis.results import Results

_REQUEST_TIMES = 3  # that a trial must last, for a growing queue to show


class SearchCapped(Finding):
    most_users: int


class ShortTrials(Finding):
    sending_s: float
    request_s: float


def recommend(results: Results, criteria: Criteria) -> SearchRecommendation:
    return search.recommend(results, criteria)


def decide(results: Results, recommendation: SearchRecommendation) -> Decision[SearchRecommendation]:
    if not recommendation.leaders:
        lightest_tried = (min(capacity.bracket.trials) for capacity in recommendation.ranked)
        return search.decide(results, recommendation, max(lightest_tried, default=1))
    best = recommendation.ranked[0]
    limits = list(limits_of(results, recommendation.leaders[0]))
    return search.decide(results, recommendation, best.bracket.holds, limits)


def limits_of(results: Results, held: Cell) -> Iterator[Finding]:
    """What limits the evidence on an arm's highest load."""
    if held.point.axis != "request_rate":
        if results.study.kind.searches_load and held.point.level >= results.study.most_users:
            yield SearchCapped(results.study.most_users)
        return
    sending_s = held.figures["requests"] / len(held.repeats) / held.point.level
    request_s = held.figures["latency_p50_ms"] / 1e3
    if sending_s < _REQUEST_TIMES * request_s:
        yield ShortTrials(sending_s, request_s)
