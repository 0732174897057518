"""The answers to demands other than the study's own.

A tree leads from the arms and the limits to a table, which has the answer for each span of demand. Tables for
every choice may be too many. The tree then keeps to the study's own limits, and after that to all its arms.
"""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from enginelab.analysis.decisions.criteria import Criteria
from enginelab.analysis.decisions.demand_spans import DemandSpan, demand_spans
from enginelab.analysis.decisions.fleet import Offer, choose, offer_of
from enginelab.analysis.decisions.tree import Tree, TreeTooLargeError, grow_tree
from enginelab.analysis.results import Results
from enginelab.report.page_answers import Json, Packer, PageAnswer, answer_for, is_priced_by_runs
from enginelab.report.text import controls as words
from enginelab.stats.slo import INSTANT, Percentiles, is_within
from enginelab.study.demand import MAX_REQUEST_RATE, Demand

MOST_SPANS = 12_000  # in all the tables of a page
_MOST_SPANS_UNASKED = 200  # where the study has no demand, and most readers will give none
_MOST_SPANS_A_TABLE = 1000
_TIMES_THE_DEMAND = 10  # that a table reaches
_TIMES_THE_HIGHEST_LOAD = 16  # that it reaches without a demand


@dataclass
class _Tables:
    """Collects the offers that a tree comes upon, with their spans of demand."""

    demand: Demand
    reach: float | None
    spans_left: float
    found: dict[Hashable, tuple[Results, Offer, list[DemandSpan]]] = field(default_factory=dict)

    def key_for(self, results: Results, criteria: Criteria) -> Hashable:
        if not criteria.has_slo:
            return None
        offer = offer_of(results, criteria, self.demand)
        key = offer.signature
        if key not in self.found:
            spans = list(islice(demand_spans(offer, self.demand, self._reach(offer)), _MOST_SPANS_A_TABLE))
            self.found[key] = results, offer, spans
            self.spans_left -= len(spans)
        if self.spans_left < 0:
            raise TreeTooLargeError
        return key

    def _reach(self, offer: Offer) -> float:
        highest = max((supply.load.value for supply in offer.supplies.values()), default=0)
        return self.reach or _TIMES_THE_HIGHEST_LOAD * highest or MAX_REQUEST_RATE

    def answers(self, key: Hashable) -> list[tuple[float, PageAnswer]]:
        """Each with the largest demand that it holds for."""
        if key is None:
            return [(MAX_REQUEST_RATE, PageAnswer(words.NEEDS_A_LIMIT))]
        results, offer, spans = self.found[key]
        rows: list[tuple[float, PageAnswer]] = []
        for span in spans:
            found = answer_for(results, choose(offer, span.load))
            if rows and rows[-1][1] == found:
                rows.pop()
            rows.append((span.most, found))
        return rows


def demand_data(
    results: Results, keys: Sequence[str], scopes: Mapping[str, Results], packer: Packer
) -> Json | None:
    """None if the run cannot size a fleet."""
    own = results.study.demand
    demand = own or _in_the_runs_unit(results)
    if not demand:
        return None
    sized = [scope.with_demand(demand) for scope in scopes.values()]
    tables = partial(_Tables, demand, _TIMES_THE_DEMAND * own.level if own else None)
    most_spans = MOST_SPANS if own else _MOST_SPANS_UNASKED
    about = {"label": words.demand_label(demand), "value": own and own.level, "isWhole": demand.counts_users}
    for followed in [keys, []] if own else [[]]:
        with suppress(TreeTooLargeError):
            tree: Tree[Hashable] = Tree(followed, runs_left=most_spans)
            return about | _data(sized, tree, tables(most_spans), packer, follows_arms=True)
    tree = Tree([], runs_left=len(sized))
    return about | _data(sized, tree, tables(len(sized) * _MOST_SPANS_A_TABLE), packer, follows_arms=False)


def _in_the_runs_unit(results: Results) -> Demand | None:
    axes = {point.axis for point in results.points}
    demand = Demand(request_rate=1) if "request_rate" in axes else Demand(users=1)
    return None if demand.why_not_sizable(results.study.slo, axes) or is_priced_by_runs(results) else demand


def _data(
    scopes: Sequence[Results], tree: Tree[Hashable], tables: _Tables, packer: Packer, *, follows_arms: bool
) -> Json:
    def key_for(results: Results, criteria: Criteria) -> Hashable:
        return tables.key_for(results, criteria if tree.keys else _with_own_limits(results, criteria))

    always_chosen = frozenset(() if follows_arms else packer.arms)
    roots = [grow_tree(tree, partial(key_for, scope), always_chosen) for scope in scopes]
    answers: dict[PageAnswer, int] = {}
    leaves = [
        [[most, answers.setdefault(found, len(answers))] for most, found in tables.answers(key)]
        for key in tree.leaves
    ]
    return {
        "followsLimits": bool(tree.keys),
        "followsArms": follows_arms,
        "roots": roots,
        **packer.branches(tree),
        "leaves": leaves,
        "answers": list(map(packer.answer, answers)),
    }


def _with_own_limits(results: Results, criteria: Criteria) -> Criteria:
    def allows(arm: str | None, percentiles: Percentiles) -> bool:
        return is_within(results.study.slo, percentiles) and criteria.allows(arm, INSTANT)

    return Criteria(allows)
