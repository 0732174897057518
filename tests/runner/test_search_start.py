"""Where a load search starts, and which arms `repeats: auto` confirms."""

from dataclasses import replace

import pytest
from made_up_arms import TRIAL_S, FixedTimes, MadeUpArms, interrupted, play, study_of

from enginelab.analysis.compare import remarks
from enginelab.analysis.compare.capacities import compare_searches
from enginelab.analysis.compare.pairs import Pair
from enginelab.analysis.tables.derive import read_results
from enginelab.runner.main import run_study
from enginelab.runner.preflight.load_limits import predicted_limits
from enginelab.runner.preflight.readiness import set_up_all
from enginelab.runner.preflight.simulation import made_up_trial
from enginelab.runner.preflight.time_sources import Arithmetic
from enginelab.runner.strategies.bisection import bracket_of
from enginelab.runner.strategies.history import History, Review
from enginelab.store.directory import RunDirectory
from enginelab.study.files import load_study
from enginelab.study.schema import Study
from enginelab.workloads.sources import Sources
from enginelab.workloads.workload import Workload
from helpers import study as parameters_of


def search(study, arms, predicted=None, history=None):
    history = history or History(study, FixedTimes())
    history.predicted_limits = predicted or {}
    return play(study, arms, history)


def levels(simulation, arm):
    return [task.point.level for task in simulation.tasks if task.arm == arm]


def launches(simulation):
    return "".join(sorted(visit.arm for visit in simulation.visits))


@pytest.mark.parametrize("keys", [{"concurrency": "auto", "max_users": 200}, {"request_rate": "auto"}])
@pytest.mark.parametrize("error", [0.1, 0.5, 1, 2, 10])
def test_wherever_a_search_starts_it_ends_at_the_same_loads(keys, error):
    study = study_of("a", repeats=1, **keys)
    scale = study.load_scale
    for limit in [0, 1, 3, 7, 19, 20, 64, 100, 150, 199, 250]:
        arms = MadeUpArms({"a": scale.level(limit)})
        plain = bracket_of(study, search(study, arms, {"a": scale.start})[1], "a")
        found = bracket_of(study, search(study, arms, {"a": max(1, round(error * limit))})[1], "a")
        assert (found.holds, found.fails_at) == (plain.holds, plain.fails_at), limit


def test_a_prediction_skips_the_light_loads_unless_the_study_gives_users():
    arms = MadeUpArms({"a": 100})
    simulation, _ = search(study_of("a", concurrency="auto", repeats=1), arms, {"a": 90})
    assert levels(simulation, "a") == [64, 128, 96, 112, 104]
    simulation, _ = search(study_of("a", concurrency="auto", repeats=1, users=3), arms, {"a": 90})
    assert levels(simulation, "a")[:2] == [3, 6]


def test_a_search_that_began_at_one_user_resumes_near_the_prediction():
    study = study_of("a", concurrency="auto", repeats=1)
    arms = MadeUpArms({"a": 100})
    simulation, _ = search(study, arms, {"a": 90}, interrupted(study, arms, trials=2))
    assert levels(simulation, "a") == [64, 128, 96, 112, 104]


def test_without_a_prediction_it_goes_by_the_first_trial_and_then_by_the_other_arm():
    class Linear(MadeUpArms):
        def trial(self, task, history):
            return made_up_trial(task, TRIAL_S, 1, {"ttft_p95_ms": 2 * task.point.level})

    simulation, _ = search(study_of("ab", concurrency="auto", repeats=1), Linear())
    assert levels(simulation, "a")[:3] == [1, 8, 16]
    assert levels(simulation, "b")[:2] == [32, 64]


@pytest.mark.usefixtures("no_gpu")
def test_arithmetic_predicts_less_load_for_a_stricter_slo(checkpoint):
    def predicted(tpot_ms, **keys):
        given = {"model": checkpoint, "plan_gpu": "h100-sxm", "runtime": "docker", "concurrency": "auto"}
        given |= {"arms": {"a": {"engine": "vllm"}}, "slo": {"tpot_p95_ms": tpot_ms}}
        given |= {"input_tokens": 32, "output_tokens": 8}
        study = load_study(None, given | keys)
        workload = Workload(study, 0, None, Sources.read(study, planning=True))
        return predicted_limits(study, workload, Arithmetic(study, set_up_all(study, planning=True)))

    assert 1 == predicted(1)["a"] < predicted(10)["a"] < predicted(15)["a"] < predicted(1000)["a"] == 256
    assert predicted(10, users=4) == {}
    steps = [predicted(tpot_ms, concurrency=None, request_rate="auto")["a"] for tpot_ms in (1, 10, 15)]
    assert 1 == steps[0] < steps[1] < steps[2]


def test_a_run_has_no_row_for_a_load_that_its_search_skipped(serve, out):
    keys = {"concurrency": "auto", "max_users": 2, "slo": {"ttft_p50_ms": 5000}}
    study = Study.parse(parameters_of(out, {"a": serve(), "b": serve()}, **keys))
    for _ in range(2):
        cells = RunDirectory(run_study(study, print)).manifest().cells
        assert [(cell.arm, cell.concurrency) for cell in cells] == [("a", 1), ("a", 2), ("b", 2)]


@pytest.mark.parametrize(
    "keys", [{"concurrency": "auto"}, {"notebook": "capacity", "users": 64, "context": 65536}]
)
def test_only_the_arms_that_could_lead_are_confirmed(keys):
    arms = MadeUpArms({"a": 20, "b": 100, "c": 93})
    simulation, _ = play(study_of("abc", repeats="auto", **keys), arms)
    assert launches(simulation) == "abbbccc"
    assert not simulation.entries  # such as a note that time ran out
    assert launches(play(study_of("abc", repeats=3, **keys), arms)[0]) == "aaabbbccc"


def test_an_arm_that_cannot_be_recommended_leaves_no_other_behind():
    study = study_of("ab", concurrency="auto", repeats="auto", quality="a")
    assert launches(play(study, MadeUpArms({"a": 20, "b": 100}, worse=("b",)))[0]) == "aaab"
    history = History(study, FixedTimes())
    history.review = Review(unranked=frozenset("b"))
    assert launches(play(study, MadeUpArms({"a": 20, "b": 100}), history)[0]).startswith("aaa")


def test_a_leader_that_falls_brings_the_runner_up_back():
    class LuckyAtFirst(MadeUpArms):
        def trial(self, task, history):
            is_lucky = task.arm == "b" and len(history.trials_of("b")) < 6
            return MadeUpArms.trial(replace(self, limits={"b": 100}) if is_lucky else self, task, history)

    study = study_of("ab", concurrency="auto", repeats="auto")
    _, history = play(study, LuckyAtFirst({"a": 40, "b": 0}))
    assert bracket_of(study, history, "b").low < 40
    assert bracket_of(study, history, "a").unconfirmed_load(3) is None


def test_the_gate_says_that_a_limit_was_not_confirmed(serve, out):
    keys = {"concurrency": "auto", "max_users": 4, "slo": {"ttft_p50_ms": 700}, "repeats": "auto"}
    arms = {"fast": serve(), "slow": serve(ttft_s=0.8)}
    parameters = parameters_of(out, arms, **keys) | {"users": 1, "requests": 2}
    results = read_results(run_study(Study.parse(parameters), print))

    def unconfirmed(arm):
        found = compare_searches(results, results, Pair(arm, arm), ())
        return [remark for remark in found if isinstance(remark, remarks.UnconfirmedLimit)]

    assert (len(unconfirmed("fast")), len(unconfirmed("slow"))) == (0, 2)
