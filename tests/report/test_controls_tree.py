"""Whatever a reader chooses, the tree that a page holds gives the answer of `select` and `rejudge`.

`test_controls.py` puts the same questions to the page itself, in a browser.
"""

import json

import pytest

from enginelab import load_run, show
from enginelab.common import resources
from enginelab.report import controls, demand_control
from made_up import compared, sweep, troubled
from made_up_fleet import Layout, fleet_run
from readers import look_up, pythons_answer, questions, questions_on_demand

SLO = {"ttft_p95_ms": 50, "tpot_p95_ms": 15}


def distinct_answers(run, number, demands=0):
    """Holds the tree against Python, and returns how many different headlines that covered."""
    data = json.loads(json.dumps(controls.controls_of(run.results).data, allow_nan=False))
    keys = [limit["key"] for limit in data["limits"]]
    headlines = set()
    on_demand = questions_on_demand(run, data, demands) if demands else ()
    for asked in (*questions(run, keys, [scope["name"] for scope in data["scopes"]], number), *on_demand):
        expected = pythons_answer(run, asked)
        assert look_up(data, asked) == expected, asked
        headlines.add(expected[0])
    return len(headlines)


@pytest.mark.parametrize("name", sorted(resources.examples()))
def test_a_bundled_run(name):
    assert distinct_answers(load_run(name), 40) >= 5


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "keys",
    [{}, {"tuned": True}, {"concurrency": "auto"}, {"repeats": "auto"}],
    ids=["sweep", "tuning", "search", "race"],
)
def test_a_run_with_failures_loops_and_unequal_work(out, seed, keys):
    assert distinct_answers(load_run(troubled(out, seed, slo=SLO, **keys)), 25) >= 3


@pytest.mark.parametrize(
    "keys", [{}, {"tuned": True}, {"concurrency": "auto"}], ids=["sweep", "tuning", "search"]
)
def test_a_troubled_run_with_a_demand(out, keys):
    run = load_run(troubled(out, 1, slo={"tpot_p95_ms": 15}, demand={"users": 2}, **keys))
    assert distinct_answers(run, 15, demands=25) >= 3


@pytest.mark.parametrize(
    ("most_spans", "follows"), [(12_000, (True, True)), (400, (False, True)), (5, (False, False))]
)
def test_any_demand_for_as_many_choices_as_fit_in_the_page(out, monkeypatch, most_spans, follows):
    layouts = {"one": Layout(10, lucky=10.05), "two": Layout(17, replicas=2), "tp2": Layout(19, tp=2)}
    run = fleet_run(out, layouts, demand={"request_rate": 15, "headroom_percent": 20})
    monkeypatch.setattr(demand_control, "MOST_SPANS", most_spans)
    control = controls.controls_of(run.results).data["demand"]
    assert (control["followsLimits"], control["followsArms"]) == follows
    assert distinct_answers(run, 5, demands=25) >= 5


def test_a_run_without_a_demand_takes_one():
    assert distinct_answers(load_run("example"), 0, demands=10) >= 3


def test_compared_runs(tmp_path):
    other = sweep(tmp_path / "other", {"a": 9}, levels=(2, 4, 8), tokens=4)
    assert distinct_answers(compared([troubled(tmp_path / "one", 0, slo=SLO), other]), 30) >= 5


def test_a_run_with_too_many_answers_keeps_its_limits_and_then_says_that_it_has_no_controls(out, monkeypatch):
    run = load_run(sweep(out, {"a": 10, "b": 11, "c": 12, "d": 13}, tokens=4))
    assert 'type="checkbox"' in show.answer(run)._repr_html_()
    monkeypatch.setattr(controls, "MOST_RUNS", 40)
    page = show.answer(run)._repr_html_()
    assert "too many arms to hide them" in page
    assert 'type="checkbox"' not in page
    assert 'name="ttft_p95_ms"' in page
    monkeypatch.setattr(controls, "MOST_RUNS", 2)
    assert "too large for the page" in show.answer(run)._repr_html_()
