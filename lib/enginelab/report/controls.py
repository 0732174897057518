"""What a report's controls need. `templates/page.js` walks this tree, and has no rule of its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from enginelab.analysis.cell import Cell
from enginelab.analysis.decisions import recommend
from enginelab.analysis.decisions.criteria import Criteria
from enginelab.analysis.decisions.tree import Tree, TreeTooLargeError, grow_tree
from enginelab.analysis.results import Results
from enginelab.common.groups import group_by
from enginelab.report.text import answer
from enginelab.report.text import controls as words
from enginelab.report.text.deploying import arms_with_commands, deploy_command
from enginelab.report.text.sweep_details import close_call
from enginelab.report.text.words import named
from enginelab.stats.slo import latency_of
from enginelab.study.point import Point

MOST_RUNS = 60_000  # of the rule, for one page; 12 arms at 20 load points take a quarter of that
_RUNS_A_SUBSET = 2  # at least: without limits, and with limits that nothing meets
_NEVER_MS = 1e100  # JSON has no infinity
_USUAL_LIMIT_MS = 1000
Json = dict[str, Any]


class PageAnswer(NamedTuple):
    headline: str
    margin: str = ""
    arms: tuple[str, ...] = ()  # whose commands are shown
    point: Point | None = None  # whose close calls are shown
    cost: words.Cost | None = None


@dataclass(frozen=True)
class Controls:
    data: Json
    can_hide_arms: bool


def controls_of(results: Results) -> Controls | None:
    """None if there is nothing to ask. Raises TreeTooLargeError if the limits alone are too much."""
    if results.study.smoke or not any(cell.has_successes for cell in results.cells):
        return None
    keys = _limit_keys(results)
    scopes = _scopes(results)
    if _RUNS_A_SUBSET * 2 ** len(results.arms) * len(scopes) <= MOST_RUNS:
        try:
            return Controls(_data(results, keys, scopes, frozenset()), can_hide_arms=True)
        except TreeTooLargeError:
            pass
    return Controls(_data(results, keys, scopes, frozenset(results.arms)), can_hide_arms=False)


def page_answer(results: Results, criteria: Criteria) -> PageAnswer:
    if results.study.kind.searches_load and not criteria.has_slo:
        return PageAnswer(words.NEEDS_A_LIMIT)
    recommendation = recommend(results, criteria)
    leaders = recommendation.leaders
    return PageAnswer(
        answer.headline(results, recommendation),
        answer.margin(results, recommendation),
        tuple(arms_with_commands(recommendation)),
        None if results.study.kind.searches_load else recommendation.point,
        words.cost_of(results, leaders[0]) if leaders else None,
    )


def _limit_keys(results: Results) -> list[str]:
    """The SLO's own, and for a sweep one for each usual latency that the SLO leaves out."""
    keys = list(results.study.slo)
    if results.study.kind.searches_load:
        return keys
    for key in ("ttft_p95_ms", "tpot_p95_ms"):
        if latency_of(key) not in map(latency_of, keys) and any(
            cell.figures.knows(key) for cell in results.cells
        ):
            keys.append(key)
    return keys


def _scopes(results: Results) -> dict[str, Results]:
    """The whole run, and each pair of lengths alone if it has several."""
    in_order = sorted(results.cells, key=lambda cell: cell.point.order)
    by_lengths = group_by(in_order, lambda cell: cell.point.lengths)
    if len(by_lengths) == 1:
        return {words.ALL_LENGTHS: results}
    return {words.ALL_LENGTHS: results} | {name: results.keeping(cells) for name, cells in by_lengths.items()}


def _data(
    results: Results, keys: list[str], scopes: dict[str, Results], always_chosen: frozenset[str]
) -> Json:
    tree: Tree[PageAnswer] = Tree(keys, runs_left=MOST_RUNS)
    roots = {
        name: grow_tree(tree, partial(page_answer, scope), always_chosen) for name, scope in scopes.items()
    }
    arms = {name: place for place, name in enumerate(results.arms)}
    points = {point: place for place, point in enumerate(results.points)}
    texts: dict[str, int] = {}  # most sentences come many times

    def text(sentence: str) -> int:
        return texts.setdefault(sentence, len(texts))

    leaves = []
    for leaf in tree.leaves:
        cost = leaf.cost and [text(leaf.cost.before), leaf.cost.per_price, text(leaf.cost.after)]
        point = leaf.point and points[leaf.point]
        leaves.append([text(leaf.headline), text(leaf.margin), [arms[arm] for arm in leaf.arms], point, cost])
    return {
        "arms": [_arm(results, name) for name in arms],
        "limits": [_limit(results, key) for key in keys],
        "price": results.study.gpu_price_per_hour,
        "takesPrice": _takes_price(results),
        "scopes": [{"name": name, "root": root} for name, root in roots.items()],
        "questions": _questions(tree, arms),
        "forks": list(tree.forks),
        "leaves": leaves,
        "texts": list(texts),
        "closeCalls": [_close_calls(cells, keys, arms) for cells in results.points.values()],
        "slo": _slo_outcomes(results, keys, arms),
        "words": words.FIXED,
    }


def _questions(tree: Tree[Any], arms: dict[str, int]) -> list[Any]:
    return [
        [arms[arm] if arm else None, [min(figure_ms, _NEVER_MS) for figure_ms in figures_ms]]
        for arm, figures_ms in tree.questions
    ]


def _slo_outcomes(results: Results, keys: list[str], arms: dict[str, int]) -> Json:
    """A small tree for each cell, which gives the word in its SLO column."""

    def outcome(cell: Cell, criteria: Criteria) -> str:
        return words.SLO_WORDS[criteria.meets(cell.arm, cell.latency)]

    tree: Tree[str] = Tree(keys, runs_left=MOST_RUNS)
    roots = {cell.name: grow_tree(tree, partial(outcome, cell), frozenset(arms)) for cell in results.cells}
    nodes = {"forks": list(tree.forks), "leaves": list(tree.leaves)}
    return {"roots": roots, "questions": _questions(tree, arms), **nodes}


def _takes_price(results: Results) -> bool:
    """An imported file does not say how many GPUs it had, so a price would give a made-up cost."""
    is_measured = all(arm.origin != "imported" for arm in results.arms.values())
    return is_measured or bool(results.study.gpu_price_per_hour)


def _arm(results: Results, name: str) -> Json:
    command = results.arms[name].latest.script or ""
    deploy = deploy_command(results, name) or ""
    return {"name": name, "label": named(name), "command": command, "deploy": deploy}


def _limit(results: Results, key: str) -> Json:
    """A slider spans what was measured."""
    limit_ms = results.study.slo.get(key)
    figures_ms = [*(cell.latency.least_ms[key] for cell in results.cells), limit_ms or 0]
    known_ms = [figure_ms for figure_ms in figures_ms if 0 < figure_ms < math.inf] or [_USUAL_LIMIT_MS]
    span = {"min": min(known_ms) / 2, "max": max(known_ms) * 2}
    return {"key": key, "label": words.limit_label(key), "value": limit_ms} | span


def _close_calls(cells: Sequence[Cell], keys: list[str], arms: dict[str, int]) -> list[Json]:
    """The warning for each cell, with the intervals in which a limit brings it up."""
    calls = []
    for cell in cells:
        estimates = [cell.estimate(key) for key in keys]
        ranges_ms = [
            [estimate.low, estimate.high] if estimate.has_interval else None for estimate in estimates
        ]
        if cell.is_valid and any(ranges_ms):
            calls.append(
                {"arm": arms[cell.arm], "ranges": ranges_ms, "text": close_call(cell.point, [cell.arm])}
            )
    return calls
