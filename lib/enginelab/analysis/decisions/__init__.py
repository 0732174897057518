"""A run's one `Decision`, which the terminal, the notebooks, the report, `compare` and `deploy` all read.

`study/kinds.py` names a module of this package for each kind of study. It has the two functions of `Rule`.
A study with a `demand` is decided by `fleet.py`, whatever its kind.
"""

from dataclasses import replace
from importlib import import_module
from typing import Any, Protocol, cast

from enginelab.analysis.decisions import caveats
from enginelab.analysis.decisions.criteria import Criteria
from enginelab.analysis.decisions.decision import Decision, Recommendation
from enginelab.analysis.results import Results


class Rule(Protocol):
    def recommend(self, results: Results, criteria: Criteria) -> Recommendation:
        """Find the leaders. It must learn of the arms and the SLO from `criteria` alone."""

    def decide(self, results: Results, recommendation: Any) -> Decision[Recommendation]:
        """Place every arm, given what `recommend` found for the whole run."""


def rule_name(results: Results) -> str:
    if results.study.smoke:
        return "smoke"
    return "fleet" if results.study.demand else results.study.kind.decision


def recommend(results: Results, criteria: Criteria) -> Recommendation:
    recommendation = _rule(results).recommend(results, criteria)
    if results.study.demand:  # its arms lead at different loads, so that rule finds the loops itself
        return recommendation
    looping = caveats.leaders_that_loop(results, criteria, recommendation)
    return replace(recommendation, looping=looping) if looping else recommendation


def decide(results: Results) -> Decision[Recommendation]:
    decision = _rule(results).decide(results, recommend(results, Criteria.of(results)))
    return decision if results.study.smoke else caveats.with_shared_caveats(results, decision)


def decide_by_speed(results: Results) -> Decision[Recommendation]:
    """What the run would decide without its demand."""
    return decide(results.with_demand(None))


def _rule(results: Results) -> Rule:
    return cast(Rule, import_module(f"{__name__}.{rule_name(results)}"))
