"""A time budget is kept, shared fairly, and refused if it cannot cover one pass."""

import random
import re
import time
from collections import Counter
from dataclasses import dataclass, field

import pytest
from made_up_arms import FixedTimes, MadeUpArms, play, study_of

from enginelab import InputError
from enginelab.runner.preflight.dry_run import describe
from enginelab.runner.strategies.history import History
from enginelab.runner.strategies.times import MeasuredTimes
from enginelab.runner.trial.session import ArmSession
from enginelab.serving.group import ServerGroup
from enginelab.store.directory import RunDirectory
from enginelab.study.schema import Study
from helpers import fake_engine, measure, processes_naming, study

LOADS = [1, 4, 16]
VARIED = {"vary": {"--one": ["x1", "x2", "x3"], "--two": ["y1", "y2"]}}
STUDIES = {
    "sweep": {"concurrency": LOADS, "repeats": 5},
    "one launch": {"concurrency": LOADS, "repeats": 9, "relaunch": False},
    "race": {"concurrency": LOADS, "repeats": "auto"},
    "search": {"concurrency": "auto"},
    "tuning": {"notebook": "tuning", "launches": 12},
}


def played(kind, budget_s, lanes=1, arms=None, times=None, **keys):
    settings = dict.fromkeys("abcd", VARIED if kind == "tuning" else {})
    asked = study_of(settings, time_budget=budget_s, **STUDIES[kind] | keys)
    history = History(asked, times or FixedTimes())
    history.lanes = lanes
    return play(asked, arms or MadeUpArms(), history)


def repeats(simulation, load):
    counts = Counter(task.arm for task in simulation.tasks if task.point.level == load)
    return [counts[arm] for arm in "abcd"]


@pytest.mark.parametrize("lanes", [1, 2, 4])
@pytest.mark.parametrize("kind", STUDIES)
def test_every_strategy_keeps_any_budget_that_covers_one_pass(kind, lanes):
    rng = random.Random(0)
    for seed in range(8):
        budget_s = rng.uniform(1120, 5000) / lanes
        arms = MadeUpArms({arm: rng.randint(4, 90) for arm in "abcd"}, noise=0.05, seed=seed)
        simulation, _ = played(kind, budget_s, lanes, arms)
        assert simulation.total_s <= 1.03 * budget_s
        assert {task.arm[0] for task in simulation.tasks} == set("abcd")
        if kind in ("sweep", "one launch"):
            assert all(len(set(repeats(simulation, load))) == 1 for load in LOADS)
            smallest_round_s = 4 * (160 if kind == "sweep" else 60) / lanes
            assert budget_s - simulation.total_s < smallest_round_s or min(repeats(simulation, 1)) == 9


def test_the_last_round_is_at_the_load_that_decides_and_running_again_completes_it():
    arms = MadeUpArms(dict.fromkeys("abcd", 5))
    simulation, history = played("sweep", 2 * 1120 + 700, arms=arms)
    assert [repeats(simulation, load)[0] for load in LOADS] == [2, 3, 2]
    history.time_left_s = 900
    rest, _ = play(study_of("abcd", time_budget=900, **STUDIES["sweep"]), arms, history)
    assert [repeats(rest, load) for load in LOADS] == [[1] * 4, [0] * 4, [1] * 4]


def test_one_launch_for_each_arm_leaves_time_for_every_arms_checks():
    quality = {"reference": "a", "max_time_s": 180}
    simulation, history = played("one launch", 4 * (100 + 3 * 180), quality=quality)
    assert repeats(simulation, 1) == [2] * 4
    assert [visit.arm for visit in simulation.visits[:4]] == list("abcd")
    assert all(history.quality_of(arm).has_passed for arm in "abcd")


@dataclass
class SlowArms(MadeUpArms):
    """Their trials take three times as long as predicted."""

    times: MeasuredTimes = field(default_factory=lambda: MeasuredTimes("a test", FixedTimes()))

    def trial(self, task, history):
        trial = super().trial(task, history)
        trial.meta.took_s *= 3
        self.times.learn_trial(task.arm, task.point, trial.meta.took_s)
        return trial


@pytest.mark.parametrize("kind", ["sweep", "one launch", "race"])
def test_a_first_pass_that_proves_too_long_still_gives_every_arm_the_heaviest_load(kind):
    arms = SlowArms()
    simulation, _ = played(kind, 1400, arms=arms, times=arms.times)
    assert (repeats(simulation, 16), simulation.total_s <= 1400) == ([1] * 4, True)


def grid(out, **keys):
    """Two engines, two models and four values of `tp`."""
    arms = {
        f"{engine}-{size}": {"engine": engine, "model": f"Qwen/Qwen2.5-{size}-Instruct"}
        | {"vary": {"tp": [1, 2, 4, 8]}}
        for engine in ("vllm", "sglang")
        for size in ("14B", "32B")
    }
    load = {"concurrency": [1, 10, 50, 100], "duration_s": 60}
    return Study.parse({"out": str(out), "plan_gpu": "h100-sxm", "arms": arms} | load | keys)


@pytest.mark.usefixtures("no_gpu")
def test_a_dry_run_says_what_to_cut_and_the_cut_is_enough(out):
    text = describe(grid(out, time_budget="75min"))
    assert "The run will be refused: the `time_budget` of 1 h 15 min cannot cover one trial of every" in text
    minutes = re.search(r"raise it to (\d+min), or keep \d+ of the 16 arms", text)[1]
    duration_s = int(re.search(r"lower `duration_s` to (\d+)", text)[1])
    assert "keep 1 of the 4 load points" in text
    for cut in (
        {"time_budget": minutes},
        {"duration_s": duration_s},
        {"concurrency": 100},
        {"cluster": "local"},
    ):
        assert "cover one trial" not in describe(grid(out, **{"time_budget": "75min"} | cut))
    assert "Warning: the `time_budget` of 1 h 40 min may not" in describe(grid(out, time_budget="100min"))


def test_a_refusal_sends_and_writes_nothing_and_a_stored_first_pass_is_never_refused(serve, out):
    server = serve()
    timed = study(out, {"a": server}, requests=None, duration_s=0.2, repeats=2, time_budget=0.1)
    with pytest.raises(InputError, match="cannot cover one trial of every cell"):
        measure(timed)
    assert (server.seen, out.exists()) == ([], False)
    measure(timed | {"repeats": 1, "time_budget": 60})
    assert len(measure(timed).trials) >= 1


def test_a_trial_that_the_deadline_cuts_is_not_counted(serve, out):
    arms = {"a": serve(), "b": serve(gap_s=0.05)}
    run = measure(study(out, arms, requests=12, time_budget=3))
    assert (set(run.trials["arm"]), run.manifest.work_left.trials) == ({"a"}, 1)
    assert run.answer.caveats[0].startswith("The time budget of 3 s ended the run. More time would show how")
    assert not [launch.error for launch in RunDirectory(out).launches() if launch.error]


def test_a_launch_that_is_given_up_is_no_failure_of_the_arm(checkpoint, out, monkeypatch):
    parameters = study(out, {"a": fake_engine()}, model=checkpoint, time_budget=0.5)
    with monkeypatch.context() as patch:
        patch.setattr(ServerGroup, "_wait_for", lambda *_: time.sleep(60))
        run = measure(parameters)
    assert (RunDirectory(out).launches(), list(run.cells["flags"][0])) == ([], ["not_measured"])
    assert not processes_naming(checkpoint)
    run = measure(parameters | {"time_budget": 60})
    assert (len(run.trials), run.manifest.work_left) == (1, None)


def test_a_cluster_stops_at_the_deadline(checkpoint, out):
    arms = {"a": fake_engine(gap_s=0.1)}
    run = measure(study(out, arms, model=checkpoint, cluster="local", requests=300, time_budget=4))
    assert (run.manifest.work_left.trials, list(run.cells["flags"][0])) == (1, ["not_measured"])
    assert not processes_naming(checkpoint)


def test_a_round_that_the_deadline_cuts_still_leaves_an_answer(serve, out, monkeypatch):
    measure_trial = ArmSession.measure

    def stalling(session, assignment):
        time.sleep(60 if (assignment.task.arm, assignment.task.repeat) == ("b", 2) else 0)
        return measure_trial(session, assignment)

    parameters = study(out, {"a": serve(), "b": serve(gap_s=0.01)}, requests=3)
    measure(parameters | {"repeats": 2})
    monkeypatch.setattr(ArmSession, "measure", stalling)
    run = measure(parameters | {"repeats": 3, "time_budget": 2})
    assert Counter(run.trials["arm"]) == {"a": 3, "b": 2}
    assert not run.decided.recommendation.doubts
    assert "Running the study again adds 1 trial" in run.answer.caveats[0]
