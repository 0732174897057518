"""With a `demand`, the repeats go to the arms that could be cheapest, which need not be the fastest."""

from collections import Counter

import pytest
from made_up_arms import MadeUpArms, play, study_of

ARMS = {"tp1": {"tp": 1}, "tp2": {"tp": 2}, "tp8": {"tp": 8}}
LIMITS = {"tp1": 4, "tp2": 12, "tp8": 24}
DEMAND = {"users": 48}


def repeated_loads(arms, **keys):
    study = study_of(arms, repeats="auto", **keys)
    _, history = play(study, MadeUpArms(LIMITS | {"twice": 8, "four": 48}))
    trials = Counter((arm, trial.point.level) for arm in arms for trial in history.trials_of(arm))
    return {cell for cell, number in trials.items() if number > 1}


@pytest.mark.parametrize("budget", [{}, {"time_budget": "10h"}], ids=["unbounded", "budget"])
def test_a_search_confirms_the_cheapest_arm(budget):
    assert {arm for arm, _ in repeated_loads(ARMS, concurrency="auto", **budget)} == {"tp8"}
    assert repeated_loads(ARMS, concurrency="auto", demand=DEMAND, **budget) == {("tp2", 12), ("tp2", 13)}


def test_a_search_confirms_replicas_that_could_overrule_a_prediction():
    arms = {"tp2": {"tp": 2}, "twice": {"tp": 2, "replicas": 2}}
    assert {arm for arm, _ in repeated_loads(arms, concurrency="auto", demand=DEMAND)} == set(arms)


def test_replicas_rule_out_an_arm_that_surely_costs_more():
    arms = ARMS | {"four": {"tp": 2, "replicas": 4}}
    repeated = {arm for arm, _ in repeated_loads(arms, concurrency="auto", demand=DEMAND)}
    assert repeated == {"tp2", "four"}


def test_a_race_repeats_both_sides_of_each_arms_limit():
    repeated = repeated_loads(ARMS, concurrency=[1, 4, 8, 16], demand=DEMAND)
    assert repeated == {("tp1", 4), ("tp1", 8), ("tp2", 8), ("tp2", 16), ("tp8", 16)}
