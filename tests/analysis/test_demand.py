"""A `demand` turns each arm's highest load into replicas, GPUs and cost, and the cheapest arm wins."""

import json

import pandas as pd
import pytest

from enginelab import load_run, show
from enginelab.common.errors import InputError
from enginelab.study.schema import Study
from helpers import cli
from made_up import compared, troubled
from made_up_fleet import SLO, Layout, fleet_run

BY_TP = {"tp1": Layout(4), "tp2": Layout(12, tp=2), "tp4": Layout(20, tp=4), "tp8": Layout(30, tp=8)}
DEMAND = {"request_rate": 40, "headroom_percent": 20}


def column(run, name, table="fleet"):
    frame = getattr(run, table)
    return {
        arm: None if pd.isna(value) else value for arm, value in zip(frame["arm"], frame[name], strict=True)
    }


def statuses(run):
    return column(run, "status", "decision")


def for_rate(run, rate):
    return run.rejudge(demand={"request_rate": rate})


def test_the_cheapest_arm_is_recommended_and_not_the_fastest(out):
    run = fleet_run(out, BY_TP, demand=DEMAND, gpu_price_per_hour=2.5)
    assert column(run, "replicas") == {"tp1": 12, "tp2": 4, "tp4": 3, "tp8": 2}
    assert column(run, "gpus") == {"tp1": 12, "tp2": 8, "tp4": 12, "tp8": 16}
    assert column(run, "cost_per_month")["tp2"] == 8 * 2.5 * 730
    assert set(run.fleet["origin"]) == {"predicted"}
    assert statuses(run) == {"tp1": "slower", "tp2": "recommended", "tp4": "slower", "tp8": "slower"}
    assert run.decided.fleets["tp2"].replicas == 4
    assert run.answer.headline.endswith(
        "8 GPUs, as 4 replicas on 2 each (predicted). That fleet costs 14,600 a month."
    )
    exported = json.loads(cli("export", out, "--table", "fleet", "--format", "json").stdout)
    assert [row["gpus"] for row in exported] == [12, 8, 12, 16]

    fastest = run.rejudge(demand={})
    assert (fastest.decided.recommendation.arms, fastest.decided.fleets) == (["tp8"], {})
    assert list(fastest.fleet.columns) == list(run.fleet.columns)
    assert fastest.fleet.empty


def test_a_fleet_is_measured_only_if_that_many_replicas_ran(out):
    run = for_rate(fleet_run(out, BY_TP), 4)
    assert run.answer.headline.endswith("1 replica on 1 GPU (measured).")
    assert column(run, "cost_per_month")["tp1"] is None
    assert column(for_rate(run, 4.01), "origin")["tp1"] == "predicted"


def test_equal_costs_tie_and_the_one_with_more_room_comes_first(out):
    run = for_rate(fleet_run(out, {"tp1": Layout(5), "tp2": Layout(12, tp=2), "tp8": Layout(19, tp=8)}), 20)
    assert statuses(run) == {"tp1": "tied", "tp2": "tied", "tp8": "slower"}
    assert run.decided.recommendation.arms == ["tp2", "tp1"]


@pytest.mark.parametrize(
    ("first", "second", "status"),
    [({}, {}, "slower"), ({}, {"lucky": 12}, "tied"), ({"unlucky": 10}, {}, "tied")],
)
def test_trials_that_disagree_make_a_tie_and_untried_loads_do_not(out, first, second, status):
    layouts = {"a": Layout(10, loads=(6, 10, 11), **first), "b": Layout(8, loads=(8, 12, 16), **second)}
    run = for_rate(fleet_run(out, layouts, levels=[1]), 60)
    assert (column(run, "replicas"), statuses(run)["b"]) == ({"a": 6, "b": 8}, status)


def test_a_sweep_gives_the_range_between_its_loads(out):
    run = for_rate(fleet_run(out, {"a": Layout(4), "b": Layout(2)}, levels=[2, 4, 8]), 16)
    # Two replicas would each need the 8 a second that were missed.
    assert run.fleet.loc[0, ["replicas_low", "replicas", "replicas_high"]].tolist() == [3, 4, 4]
    assert "allows 3 to 4 GPUs" in run.answer.margin


def test_a_sweep_whose_heaviest_load_was_met_says_that_the_fleet_may_be_smaller(out):
    run = for_rate(fleet_run(out, {"a": Layout(100)}, levels=[2, 4]), 16)
    assert "at most 4 GPUs" in run.answer.headline
    assert "may be smaller" in run.answer.margin


def test_a_rate_counts_only_if_the_arm_kept_up(out):
    run = for_rate(fleet_run(out, {"a": Layout(100, queues_from=8)}, levels=[4, 8]), 16)
    assert all(cell.meets_slo for cell in run.results.cells)
    assert column(run, "load_per_replica") == {"a": 4}


def test_a_rate_is_sized_from_what_users_achieved_and_says_so(out):
    run = fleet_run(out, {"a": Layout(4)}, "concurrency", levels=[2, 4, 8], demand={"request_rate": 250})
    assert column(run, "load_per_replica") == {"a": pytest.approx(4 / 0.04)}
    assert any("each waiting for the last reply" in caveat for caveat in run.answer.caveats)
    assert column(run.rejudge(demand={"users": 9}), "replicas") == {"a": 3}


def test_a_demand_that_no_arm_can_carry(out):
    run = fleet_run(out, {"a": Layout(0), "b": Layout(0, tp=2)}, levels=[1, 2], demand=DEMAND)
    assert run.answer.headline == "No setup can carry this demand within the latency target."
    assert "down to 1 request/s" in run.answer.margin
    assert statuses(run) == {"a": "misses_slo", "b": "misses_slo"}
    assert column(run, "replicas") == {"a": None, "b": None}
    assert (run.decided.recommendation.arms, run.decided.fleets) == ([], {})


@pytest.mark.parametrize(
    ("together", "rate", "winner", "replicas", "origin", "other_status", "words"),
    [
        (20, 18, "two", 2, "measured", "slower", "confirms the 2 replicas predicted from a test of 1"),
        (14, 18, "two", 3, "predicted", "misses_slo", "only 14 requests/s, so that measurement overrules"),
        (24, 23, "two", 2, "measured", "slower", "overrules the 3 replicas"),
        (20, 50, "two", 5, "predicted", "slower", "agrees with the 5 replicas"),
        (20, 9, "one", 1, "measured", "slower", "1 replica carried 10 requests/s"),
        (24, 11, "two", 2, "measured", "slower", "confirms"),  # half of 24 would do, but one replica did not
    ],
)
def test_the_twin_that_ran_nearer_to_the_fleet_speaks_for_both(
    out, together, rate, winner, replicas, origin, other_status, words
):
    run = for_rate(fleet_run(out, {"one": Layout(10), "two": Layout(together, replicas=2)}), rate)
    assert statuses(run) == dict.fromkeys(run.arms, other_status) | {winner: "recommended"}
    assert (column(run, "replicas")[winner], column(run, "origin")[winner]) == (replicas, origin)
    assert column(run, "load_per_replica")["two"] == together / 2
    assert words in run.answer.margin
    assert run.answer.headline.startswith("Run" if origin == "measured" else "The demand needs")


def test_replicas_that_were_never_put_under_enough_load_overrule_nothing(out):
    run = fleet_run(out, {"one": Layout(8), "two": Layout(16, replicas=2)}, levels=[4, 8])
    assert statuses(for_rate(run, 16)) == {"one": "recommended", "two": "slower"}


def test_replicas_that_fall_short_are_a_catch_for_another_layouts_prediction(out):
    layouts = {"one": Layout(10), "two": Layout(10, replicas=2), "tp2": Layout(15, tp=2)}
    run = for_rate(fleet_run(out, layouts), 30)
    assert run.decided.recommendation.arms == ["tp2"]
    assert "other predicted fleets may be too small" in run.answer.caveats[0]


def test_on_a_cpu_the_replicas_are_compared_and_priced(out):
    layouts = {"a": Layout(4, tp=0), "b": Layout(2, tp=0)}
    run = fleet_run(out, layouts, demand={"request_rate": 8}, gpu_price_per_hour=1)
    assert (column(run, "gpus"), column(run, "cost_per_month")) == ({"a": 0, "b": 0}, {"a": 1460, "b": 2920})
    assert run.decided.recommendation.arms == ["a"]
    assert "GPU" not in run.answer.question + run.answer.headline + run.answer.margin


@pytest.mark.parametrize(("loads", "arms"), [((2,), []), ((2, 16), []), ((2, 4), ["done"])])
def test_an_unfinished_search_is_a_doubt_only_if_it_could_be_cheaper(out, loads, arms):
    run = for_rate(fleet_run(out, {"done": Layout(12, tp=2), "open": Layout(2, loads=loads)}), 48)
    assert run.decided.recommendation.arms == arms
    assert list(run.decided.recommendation.doubts) == ([] if arms else ["open"])
    assert arms or "done leads, with 4 replicas on 8 GPUs (predicted)" in run.answer.margin


@pytest.mark.parametrize("levels", [None, [4, 12, 20]], ids=["search", "sweep"])
def test_a_damaged_trial_of_the_cheapest_arm_leaves_no_answer(out, levels):
    fleet_run(out, {"cheap": Layout(12), "dear": Layout(4)}, levels=levels, demand=DEMAND)
    next(path for path in out.rglob("*.parquet") if "cheap" in str(path) and "r12-" in str(path)).write_text(
        "x"
    )
    run = load_run(out)
    assert (run.decided.recommendation.arms, statuses(run)["cheap"]) == ([], "unknown")
    assert run.answer.headline.startswith("No answer yet")


@pytest.mark.parametrize("levels", [None, [4, 12]], ids=["search", "sweep"])
def test_an_arm_that_fails_a_check_is_not_recommended(out, levels):
    layouts = {"short": Layout(12, fields=(("max_tokens", 8),)), "fair": Layout(4)}
    run = fleet_run(out, layouts, levels=levels, demand=DEMAND)
    assert statuses(run) == {"short": "excluded", "fair": "recommended"}
    assert "left out" in run.answer.caveats[0]


def test_a_cheaper_arm_with_worse_answers_is_the_first_catch():
    run = load_run("example-quantization")
    failed = {score.arm for score in run.results.quality if score.outcome == "fails"}
    judged = run.rejudge(slo={"latency_p50_ms": 1e6}, demand={"request_rate": 100})
    assert {arm for arm, status in statuses(judged).items() if status == "excluded"} == failed != set()
    assert ", but " in judged.answer.caveats[0]
    assert "would need" in judged.answer.caveats[0]


def test_a_capacity_study_and_a_tuning_study_keep_their_own_tables():
    agents = load_run("example-capacity")
    sized = agents.rejudge(demand={"users": 30})
    assert column(sized, "load_per_replica") == column(agents, "highest_passing", "capacity")
    assert sized.capacity.equals(agents.capacity)
    tuned = load_run("example-tuning").rejudge(slo={"latency_p50_ms": 1e6})
    sized = tuned.rejudge(demand={"request_rate": 100})
    assert sized.tuning.equals(tuned.tuning)
    assert sized.decided.recommendation.arms
    assert not {gain.set_aside for gain in sized.gains} & set(sized.decided.recommendation.arms)


def test_compared_runs_are_ranked_at_their_own_prices(tmp_path):
    fleet_run(tmp_path / "new", {"a": Layout(12)}, demand=DEMAND, gpu_price_per_hour=4)
    fleet_run(tmp_path / "old", {"a": Layout(8)}, gpu_price_per_hour=1)
    run = compared([tmp_path / "new", tmp_path / "old"])
    assert run.decided.recommendation.arms == ["a (old)"]
    assert run.rejudge(gpu_price_per_hour=2).decided.recommendation.arms == ["a (new)"]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "keys", [{}, {"tuned": True}, {"concurrency": "auto"}], ids=["sweep", "tuning", "search"]
)
def test_a_troubled_run_never_recommends_an_arm_without_sound_evidence(out, seed, keys):
    run = load_run(troubled(out, seed, slo={"tpot_p95_ms": 15}, demand={"users": 9}, **keys))
    assert run.answer.headline
    assert all(run.decision["reason"])
    for arm in run.decided.recommendation.arms:
        cell = run.decided.standings[arm].cell
        assert (cell.is_valid, cell.meets_slo, cell.gaps) == (True, True, ())


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"demand": DEMAND}, "within an `slo`, so it needs one"),
        ({"demand": {"users": 9}, "slo": SLO, "request_rate": "auto"}, "cannot be sized from arrival rates"),
        ({"demand": DEMAND, "slo": SLO, "batch_size": [1]}, "cannot be sized from `batch_size`"),
    ],
)
def test_a_demand_that_cannot_be_sized_is_refused_before_anything_runs(keys, words):
    with pytest.raises(InputError, match=words):
        Study.parse({"model": "m", "arms": {"a": {"engine": "vllm"}}} | keys)


def test_rejudge_refuses_the_same(out):
    run = fleet_run(out, {"a": Layout(4)}, levels=[4], demand=DEMAND)
    with pytest.raises(InputError, match="cannot be sized from arrival rates"):
        run.rejudge(demand={"users": 9})
    with pytest.raises(InputError, match="removes the demand"):
        run.rejudge(slo={})


def test_the_view_marks_what_is_predicted_and_the_report_repeats_a_new_demand(out, tmp_path):
    run = for_rate(fleet_run(out, {"tp1": Layout(4), "tp8": Layout(30, tp=8)}, gpu_price_per_hour=1), 30)
    view = show.fleet(run)
    assert view.data.equals(run.fleet)
    assert ">≈5,840<" in view._repr_html_()
    assert ">5,840<" in view._repr_html_()
    assert not show.fleet(run.rejudge(demand={})).applies
    assert not any("different hardware" in caveat for caveat in run.answer.caveats)
    page = run.write_report(tmp_path / "report.html").read_text()
    assert "Cost a month against demand" in page
    assert "demand: {request_rate: 30.0}" in page


@pytest.mark.parametrize(
    ("axis", "levels", "best", "leader"),
    [
        ("request_rate", None, "6 requests/s", "3.75 requests/s"),
        ("request_rate", [4, 12, 30, 40], "6 requests/s", "3.75 requests/s"),
        ("concurrency", None, "6 users", "3.75 users"),
        ("concurrency", [4, 12, 30, 40], "600 tokens/s", "375 tokens/s"),
    ],
)
def test_without_a_demand_the_answer_says_when_each_gpu_gives_another_order(out, axis, levels, best, leader):
    run = fleet_run(out, {name: BY_TP[name] for name in ("tp1", "tp2", "tp8")}, axis, levels)
    assert run.decided.recommendation.arms == ["tp8"]
    assert (
        f"the order changes: vLLM with 2 GPUs (tp2) gave {best} a GPU, against {leader}"
        in run.answer.caveats[0]
    )
    assert "another order" in run.answer.details[-1]


def test_the_same_order_for_each_gpu_is_no_catch(out):
    run = fleet_run(out, {"tp1": Layout(4), "tp2": Layout(12, tp=2)})
    assert not any("each GPU" in caveat for caveat in run.answer.caveats)
    assert "the same order" in run.answer.details[-1]
    assert "each GPU" not in " ".join(run.select(arm="tp2").answer.details)


def test_the_load_that_ends_a_range_is_named_even_if_one_trial_met_a_heavier_one(out):
    run = for_rate(fleet_run(out, {"a": Layout(4, loads=(4, 4.2, 6, 8), lucky=6)}), 20)
    assert "It carried no more because at 4.2 requests/s" in " ".join(run.answer.details)


def test_the_cause_of_a_fleet_comes_from_the_same_engine_alone():
    run = load_run("example-fleet")
    known = run.bottlenecks.query("bottleneck != 'unknown'")
    assert set(known.arm) == {"single"}
    assert run.decided.recommendation.arms == ["pair"]
    assert "single" in run.answer.causes[0]


def test_one_lucky_trial_at_the_heaviest_load_does_not_count_as_meeting_it(out):
    run = for_rate(fleet_run(out, {"a": Layout(2, lucky=4)}, levels=[2, 4]), 16)
    assert run.answer.margin.endswith("carried 2 requests/s. The measurement allows 1 to 8 GPUs.")
