"""What makes the library easy to extend: one table of kinds, one of metrics, and one place for a key."""

import ast
import sys
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest

from enginelab import InputError, load_run
from enginelab.analysis.decisions.decision import Decision, Recommendation, Standing, Status
from enginelab.analysis.tables.verdicts import judge
from enginelab.engines import ENGINES
from enginelab.report.controls import controls_of
from enginelab.report.text.verdicts import verdict_text
from enginelab.runner.main import run_study
from enginelab.runner.preflight.dry_run import describe
from enginelab.runner.strategies.base import Strategy
from enginelab.runner.strategies.steps import Stage, Visit
from enginelab.runner.task import Task
from enginelab.store.metrics import METRICS, Metric
from enginelab.study.files import load_study
from enginelab.study.kinds import KINDS, Kind
from enginelab.study.schema import Study
from helpers import ROOT, measure, study
from made_up import sweep

PACKAGE = ROOT / "lib" / "enginelab"


@pytest.fixture(scope="module")
def nodes():
    return [(path, node) for path in PACKAGE.rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]


@pytest.mark.xdist_group("nodes")
def test_no_two_classes_share_a_name(nodes):
    names = Counter(node.name for _, node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, uses in names.items() if uses > 1] == []


@pytest.mark.xdist_group("nodes")
def test_nothing_branches_on_the_name_of_an_engine_or_a_kind(nodes):
    compared = [
        (path.name, part.value)
        for path, node in nodes
        if isinstance(node, ast.Compare)
        for side in [node.left, *node.comparators]
        for part in getattr(side, "elts", [side])
        if isinstance(part, ast.Constant) and part.value in (*ENGINES, *KINDS)
    ]
    assert compared == []


def test_a_new_kind_is_a_strategy_and_a_row(serve, out, monkeypatch):
    class Once(Strategy):
        @staticmethod
        def check(study):
            if study.request_rate:
                raise InputError("it takes users")

        @staticmethod
        def conditions(study):
            return {"slo": study.slo}

        def describe(self, forecast):
            return ["One."]

        def steps(self):
            tasks = [Task(arm, self.study.points[0], 0) for arm in self.study.arms]
            yield Stage([Visit(task.arm, [task]) for task in tasks if self.history.is_pending(task)])

    monkeypatch.setitem(sys.modules, "enginelab.runner.strategies.once", SimpleNamespace(STRATEGY=Once))
    monkeypatch.setitem(KINDS, "once", Kind("once", "sweep", "a single trial"))
    parameters = study(out, {"a": serve()}, notebook="once", repeats=3)
    assert describe(Study.parse(parameters)).endswith("# One.")
    run = measure(parameters)
    assert (len(run.trials), list(run.decision["status"])) == (1, ["recommended"])
    for change, said in [
        ({"request_rate": 1}, "it takes users"),
        ({"slo": {"ttft_p50_ms": 1}}, "would invalidate: slo"),
        ({"users": 3}, "does not apply to a single trial"),
    ]:
        with pytest.raises(InputError, match=said):
            measure(parameters | change)


def test_a_kind_may_bring_its_own_decision_and_words(out, monkeypatch):
    def recommend(results, criteria):
        cells = [cell for cell in results.cells if criteria.admits(cell)]
        return Recommendation(leaders=cells[-1:])

    def decide(results, recommendation):
        standings = dict.fromkeys(results.arms, Standing(Status.SLOWER))
        standings |= dict.fromkeys(recommendation.arms, Standing(recommendation.status))
        return Decision(recommendation, standings, speeds={})

    words = SimpleNamespace(
        question=lambda *_: "Which is last?",
        headline=lambda _, recommendation: f"The last is {recommendation.arms}.",
        margin=lambda *_: "",
        details=lambda *_: [],
        reason=lambda *_: "That is its place.",
    )
    rule = SimpleNamespace(recommend=recommend, decide=decide)
    monkeypatch.setitem(sys.modules, "enginelab.analysis.decisions.last", rule)
    monkeypatch.setitem(sys.modules, "enginelab.report.text.last", words)
    monkeypatch.setitem(KINDS, "last", Kind("sweep", "last", "a study of the last arm"))
    run = load_run(sweep(out, {"a": 10, "b": 20}, tokens=4, notebook="last"))
    assert (run.answer.headline, list(run.decision["status"])) == (
        "The last is ['b'].",
        ["slower", "recommended"],
    )
    assert "The last is ['a']." in controls_of(run.results).data["sentences"]


@pytest.mark.parametrize(("better", "winner"), [("higher", "quick"), ("lower", "slow")])
def test_a_metrics_direction_comes_from_the_registry(monkeypatch, out, better, winner):
    monkeypatch.setitem(METRICS, "requests_per_s", Metric("request rate", "requests/s", better))
    run = load_run(sweep(out, {"slow": 30, "quick": 10}, levels=[1], tokens=4))
    verdict = judge(run.results.cells, "requests_per_s", 0.02)
    assert verdict.winner == winner
    assert f"times {better}" in verdict_text(verdict)


def test_every_metric_with_a_verdict_has_a_direction():
    assert [name for name, metric in METRICS.items() if metric.verdict and not metric.better] == []


def test_a_new_key_cannot_change_on_resume_unless_it_says_so(serve, out):
    class Extended(Study):
        shared_prefix: int = 0

    parameters = study(out, {"a": serve()})
    measure(parameters)
    run_study(Extended.parse(parameters), print)
    with pytest.raises(InputError, match="shared_prefix was unset and is now 5"):
        run_study(Extended.parse(parameters | {"shared_prefix": 5}), print)
    assert len(load_run(out).trials) == 1


@pytest.mark.usefixtures("no_gpu")
def test_a_new_engine_gets_gguf_behaviour_by_declaring_it(monkeypatch, tmp_path):
    monkeypatch.setenv("ENGINELAB_CACHE", str(tmp_path))  # a command depends on what is there already
    monkeypatch.setitem(ENGINES, "fork", replace(ENGINES["llama.cpp"], name="fork"))

    def command(engine):
        arms = {"a": {"engine": engine, "gguf": "/m-q6_k.gguf", "kv_dtype": "q8_0"}}
        return describe(load_study("h100-30-agents", {"arms": arms}))

    assert command("fork").replace("/fork", "/llama.cpp") == command("llama.cpp")
