"""What a report's controls need. `templates/page.js` walks this tree, and has no rule of its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from enginelab.analysis.cell import Cell
from enginelab.analysis.decisions.criteria import Criteria
from enginelab.analysis.decisions.tree import Tree, TreeTooLargeError, grow_tree
from enginelab.analysis.results import Results
from enginelab.common.groups import group_by
from enginelab.report.demand_control import demand_data
from enginelab.report.page_answers import Json, Packer, PageAnswer, is_priced_by_runs, page_answer
from enginelab.report.text import controls as words
from enginelab.report.text.deploying import deploy_command
from enginelab.report.text.sweep_details import close_call
from enginelab.report.text.words import named
from enginelab.stats.slo import latency_of

MOST_RUNS = 60_000  # of the rule, for one page; 12 arms at 20 load points take a quarter of that
_RUNS_A_SUBSET = 2  # at least: without limits, and with limits that nothing meets
# A fleet's rule sizes every arm, where a sweep's stops at the deciding load. It needs more and longer runs.
_MOST_CELLS_SIZED = 600_000  # over all its runs
_RUNS_A_SUBSET_OF_FLEETS = 100
_USUAL_LIMIT_MS = 1000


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
    runs_a_subset = _RUNS_A_SUBSET_OF_FLEETS if results.study.demand else _RUNS_A_SUBSET
    if runs_a_subset * 2 ** len(results.arms) * len(scopes) <= _most_runs(results):
        try:
            return Controls(_data(results, keys, scopes, frozenset()), can_hide_arms=True)
        except TreeTooLargeError:
            pass
    return Controls(_data(results, keys, scopes, frozenset(results.arms)), can_hide_arms=False)


def _most_runs(results: Results) -> int:
    return _MOST_CELLS_SIZED // len(results.cells) if results.study.demand else MOST_RUNS


def _limit_keys(results: Results) -> list[str]:
    """The SLO's own, and for a sweep with no demand one for each usual latency that the SLO leaves out."""
    keys = list(results.study.slo)
    if results.study.kind.searches_load or results.study.demand:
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
    tree: Tree[PageAnswer] = Tree(keys, runs_left=_most_runs(results))
    roots = {
        name: grow_tree(tree, partial(page_answer, scope), always_chosen) for name, scope in scopes.items()
    }
    packer = Packer(results)
    arms = packer.arms
    return {
        "arms": [_arm(results, name) for name in arms],
        "limits": [_limit(results, key) for key in keys],
        "price": results.study.gpu_price_per_hour,
        "takesPrice": _takes_price(results),
        "scopes": [{"name": name, "root": root} for name, root in roots.items()],
        **packer.branches(tree),
        "leaves": list(map(packer.answer, tree.leaves)),
        "demand": demand_data(results, keys, scopes, packer),
        "sentences": list(packer.sentences),
        "closeCalls": [_close_calls(cells, keys, arms) for cells in results.points.values()],
        "slo": _slo_outcomes(results, keys, packer),
        "words": words.FIXED,
    }


def _slo_outcomes(results: Results, keys: list[str], packer: Packer) -> Json:
    """A small tree for each cell, which gives the word in its SLO column."""

    def outcome(cell: Cell, criteria: Criteria) -> str:
        return words.SLO_WORDS[criteria.meets(cell.arm, cell.latency)]

    tree: Tree[str] = Tree(keys, runs_left=MOST_RUNS)
    roots = {
        cell.name: grow_tree(tree, partial(outcome, cell), frozenset(packer.arms)) for cell in results.cells
    }
    return {"roots": roots, **packer.branches(tree), "leaves": list(tree.leaves)}


def _takes_price(results: Results) -> bool:
    """An imported file does not say how many GPUs it had, so a price would give a made-up cost."""
    if results.study.demand and is_priced_by_runs(results):
        return False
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
    shown_ms = limit_ms and float(f"{limit_ms:.12g}")  # as its box has it
    return {"key": key, "label": words.limit_label(key), "value": shown_ms} | span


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
