"""The answers that a report's controls can show, and how they are stored in the page."""

from typing import Any, NamedTuple

from enginelab.analysis.decisions import recommend
from enginelab.analysis.decisions.criteria import Criteria
from enginelab.analysis.decisions.decision import Recommendation
from enginelab.analysis.decisions.fleet import FleetRecommendation
from enginelab.analysis.decisions.tree import Tree
from enginelab.analysis.results import Results
from enginelab.report.text import answer
from enginelab.report.text import controls as words
from enginelab.report.text.deploying import arms_with_commands, fleet_flags
from enginelab.report.text.fleet import monthly_cost
from enginelab.study.point import Point

_NEVER_MS = 1e100  # JSON has no infinity
Json = dict[str, Any]


class PageAnswer(NamedTuple):
    headline: str
    margin: str = ""
    arms: tuple[tuple[str, str], ...] = ()  # whose commands are shown, each with further flags for `deploy`
    point: Point | None = None  # whose close calls are shown
    cost: words.Cost | None = None
    monthly_cost: words.Cost | None = None  # of a fleet, which ends the headline


def page_answer(results: Results, criteria: Criteria) -> PageAnswer:
    if (results.study.kind.searches_load or results.study.demand) and not criteria.has_slo:
        return PageAnswer(words.NEEDS_A_LIMIT)
    return answer_for(results, recommend(results, criteria))


def answer_for(results: Results, recommendation: Recommendation) -> PageAnswer:
    leaders = recommendation.leaders
    if isinstance(recommendation, FleetRecommendation) and not is_priced_by_runs(results):
        headline = answer.headline_before_cost(results, recommendation)
        monthly = monthly_cost(recommendation)
    else:
        headline = answer.headline(results, recommendation)
        monthly = None
    has_one_load = not (results.study.kind.searches_load or results.study.demand)
    return PageAnswer(
        headline,
        answer.margin(results, recommendation),
        tuple((arm, fleet_flags(recommendation, arm)) for arm in arms_with_commands(recommendation)),
        recommendation.point if has_one_load else None,
        words.cost_of(results, leaders[0]) if leaders else None,
        monthly,
    )


def is_priced_by_runs(results: Results) -> bool:
    """Whether compared runs bring their own prices. One price for all could then change the order."""
    runs = results.comparison.runs.values() if results.comparison else ()
    return not results.study.gpu_price_per_hour and any(run.study.gpu_price_per_hour for run in runs)


class Packer:
    """Writes answers and trees as `templates/page.js` reads them. Each sentence is stored once."""

    def __init__(self, results: Results) -> None:
        self.arms = {name: place for place, name in enumerate(results.arms)}
        self.sentences: dict[str, int] = {}
        self._points = {point: place for place, point in enumerate(results.points)}

    def answer(self, found: PageAnswer) -> list[Any]:
        return [
            self._text(found.headline),
            self._text(found.margin),
            [[self.arms[arm], self._text(flags)] for arm, flags in found.arms],
            found.point and self._points[found.point],
            self._cost(found.cost),
            self._cost(found.monthly_cost),
        ]

    def branches(self, tree: Tree[Any]) -> Json:
        questions = [
            [self.arms[arm] if arm else None, [min(figure_ms, _NEVER_MS) for figure_ms in figures_ms]]
            for arm, figures_ms in tree.questions
        ]
        return {"questions": questions, "forks": list(tree.forks)}

    def _cost(self, cost: words.Cost | None) -> list[Any] | None:
        return [self._text(cost.before), cost.per_price, self._text(cost.after)] if cost else None

    def _text(self, text: str) -> list[int]:
        return [self.sentences.setdefault(sentence, len(self.sentences)) for sentence in text.split(". ")]
