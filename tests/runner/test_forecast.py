"""One forecast serves the dry run, the first notice, the progress bar and the budgets."""

import json
import random
from pathlib import Path

import pytest
from made_up_arms import LAUNCH_S, TRIAL_S, FixedTimes, MadeUpArms, interrupted, new_strategy, play, study_of

from enginelab.common import resources
from enginelab.runner.main import run_study
from enginelab.runner.preflight.dry_run import describe
from enginelab.runner.preflight.forecast import Forecaster
from enginelab.runner.preflight.planning import plan_run
from enginelab.runner.preflight.readiness import set_up_all
from enginelab.runner.preflight.simulation import Simulation
from enginelab.runner.preflight.time_sources import Arithmetic
from enginelab.runner.preflight.validation import strategy_for
from enginelab.runner.progress import Progress
from enginelab.runner.run_state import RunState
from enginelab.runner.strategies.times import MeasuredTimes
from enginelab.serving.setup import set_up
from enginelab.store.location import directory_of
from enginelab.study.files import load_study
from enginelab.study.point import Point
from enginelab.study.schema import Study
from enginelab.workloads.sources import Sources
from enginelab.workloads.workload import Workload
from helpers import LLAMA_8B
from helpers import study as parameters_of

VARIED = {"vary": {"--one": list(range(1, 20))}}


def forecaster_of(study, history=None):
    return Forecaster(new_strategy(study, history), Arithmetic(study, {}))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("keys", [{"concurrency": [1, 2, 4]}, {"notebook": "tuning", "launches": 5}])
def test_at_any_moment_the_forecast_is_what_the_rest_of_the_run_then_takes(keys, seed):
    study = study_of({"a": VARIED, "b": VARIED} if "launches" in keys else "abc", **keys)
    arms = MadeUpArms(gains={1: 2})
    stopped_at = random.Random(seed).randrange(len(play(study, arms)[0].tasks))
    history = interrupted(study, arms, stopped_at)
    forecast = forecaster_of(study, history).forecast(if_unknown="")
    assert history.trial_count == stopped_at  # it played on a copy
    rest, _ = play(study, arms, history)
    assert (forecast.trials, forecast.total_s) == (len(rest.tasks), rest.total_s)


def test_a_searchs_forecast_spans_its_limits_and_narrows_with_its_trials():
    study = study_of("a", concurrency="auto", max_users=32)
    counts = [len(play(study, MadeUpArms({"a": limit}))[0].tasks) for limit in range(33)]
    forecast = forecaster_of(study).forecast(if_unknown="")
    assert (forecast.fewest_trials, forecast.most_trials) == (min(counts), max(counts))
    assert forecast.trials == sorted(counts)[16]
    late = interrupted(study, MadeUpArms({"a": 3}), trials=4)  # 1, 2, 4 and 3 users
    assert forecaster_of(study, late).forecast(if_unknown="").total_s == 2 * (LAUNCH_S + 2 * TRIAL_S)


def forecast_of(study):
    state = RunState(study, directory_of(study), strategy_for(study), reads_files=False)
    workload = Workload(study, state.seed, None, Sources.read(study, planning=True))
    plan = plan_run(strategy_for(study), state, workload, set_up_all(study, planning=True))
    return plan.forecaster.forecast(if_unknown="")


@pytest.mark.usefixtures("no_gpu")
def test_every_bundled_study_is_predicted_to_fit_its_budget_with_its_checks():
    studies = [load_study(name, {}) for name in resources.studies() if name != "published-claims"]
    budgeted = [study for study in studies if study.time_budget]
    assert "h100-30-agents" in [study.name for study in budgeted]
    for study in budgeted:
        assert forecast_of(study).total_s <= study.time_budget, study.name


@pytest.mark.usefixtures("no_gpu")
@pytest.mark.parametrize(
    ("engine", "card", "declared", "extra_s"),
    [
        ("sglang", "h100-sxm", {"weight_block_size": [128, 128]}, 900),
        ("sglang", "h100-sxm", {}, 0),
        ("sglang", "l40s", {"weight_block_size": [128, 128]}, 0),
        ("vllm", "h100-sxm", {"weight_block_size": [128, 128]}, 0),
    ],
)
def test_kernels_for_block_scaled_fp8_are_compiled_once(checkpoint, engine, card, declared, extra_s):
    config = LLAMA_8B | {"quantization_config": {"quant_method": "fp8"} | declared}
    Path(checkpoint, "config.json").write_text(json.dumps(config))
    arms = {"a": {"engine": engine}, "b": {"engine": engine, "kv_dtype": "fp8"}}
    keys = {"model": checkpoint, "plan_gpu": card, "runtime": "docker", "arms": arms, "repeats": 2}
    forecast = forecast_of(load_study(None, keys | {"concurrency": 1, "duration_s": 10, "output_tokens": 2}))
    # Each launch has a trial and a stop. There is a start, an interim report and a last one.
    assert forecast.total_s == pytest.approx(4 * (180 + 10 + 10) + 3 * 10 + extra_s, abs=15)
    assert ("to compile kernels" in forecast.sentence) == bool(extra_s)


def test_times_come_from_the_most_alike_trials():
    one, two, three = (Point("concurrency", users, 8, 8) for users in (1, 2, 3))
    times = MeasuredTimes("this run", FixedTimes())
    assert (times.source, times.trial_s("a", one), times.launch_s("a")) == ("a test", TRIAL_S, LAUNCH_S)
    for arm, point, took_s in [("a", one, 1), ("a", one, 3), ("b", one, 8), ("b", two, 20)]:
        times.learn_trial(arm, point, took_s)
    asked = [("a", one), ("c", one), ("b", three), ("c", three)]
    assert [times.trial_s(arm, point) for arm, point in asked] == pytest.approx([2, 4, 14, 8])
    for arm, took_s in [("a", 50), ("a", 10), ("b", 20), ("c", 0)]:
        times.learn_launch(arm, took_s)
    assert (times.source, times.launch_s("a"), times.launch_s("b")) == ("this run", 10, 20)


def test_the_bar_of_a_long_run_counts_down_with_few_forecasts():
    study = study_of("ab", concurrency=list(range(1, 251)), repeats=2)
    strategy = new_strategy(study)
    forecaster = Forecaster(strategy, Arithmetic(study, {}))
    plays = []
    play_once = forecaster.play
    forecaster.play = lambda running: plays.append(running) or play_once(running)
    updates = []
    progress = Progress(strategy.history, forecaster, updates.append)

    class Watched(MadeUpArms):
        def trial(self, task, history):
            progress.say("")
            return super().trial(task, history)

    Simulation(strategy, Watched()).run()
    assert [(update.done, update.total) for update in updates] == [(done, 1000) for done in range(1000)]
    for update in updates:
        assert 0 <= update.remaining_s - (1000 - update.done) * TRIAL_S <= 4 * LAUNCH_S + 1e-6
    assert len(plays) < 60


def test_the_dry_run_and_the_notice_both_go_by_the_stored_trials(serve, out):
    parameters = parameters_of(out, {"a": serve()})
    assert "No time is predicted" in describe(Study.parse(parameters))
    run_study(Study.parse(parameters), print)
    assert describe(Study.parse(parameters)).endswith("nothing is measured again.")
    assert "No time is predicted" in describe(Study.parse(parameters | {"requests": 7}))  # it cannot resume

    longer = Study.parse(parameters | {"repeats": 3})
    predicted = describe(longer).splitlines()[-1].removeprefix("# ")
    updates = []
    run_study(longer, updates.append)
    (notice,) = (update.text for update in updates if update.is_notice)
    assert predicted.startswith("Predicted from this run's stored trials")
    assert notice == f"This measures 2 trials. It needs no download. {predicted}"
    assert [(update.done, update.total) for update in updates[-2:]] == [(2, 3), (3, 3)]


@pytest.mark.usefixtures("no_gpu")
@pytest.mark.parametrize("name", ["cpu-quickstart", "cpu-agents", "cpu-tuning"])
def test_a_bundled_run_predicts_its_own_study_and_no_other(name, out):
    assert "Predicted from the bundled run" in describe(load_study(name, {"out": str(out)}))
    assert "the bundled run" not in describe(load_study(name, {"out": str(out), "model": "a/b"}))


@pytest.mark.usefixtures("no_gpu", "offline")
def test_four_replicas_are_predicted_to_take_as_long_as_one_with_a_quarter_of_the_load():
    def trial_s(replicas, users):
        keys = {"model": "meta-llama/Llama-3.1-8B-Instruct", "plan_gpu": "h100-sxm", "runtime": "docker"}
        arms = {"a": {"engine": "vllm", "replicas": replicas}}
        study = Study.parse(keys | {"arms": arms, "concurrency": users, "requests": 4 * users})
        return Arithmetic(study, {"a": set_up(study, "a", planning=True)}).trial_s("a", study.points[0])

    assert trial_s(4, 256) == pytest.approx(trial_s(1, 64))
    assert trial_s(4, 256) < trial_s(1, 256)
