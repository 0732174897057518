"""The real model on real engines, from conda-forge."""

import json
import re
import shutil

import pytest

from enginelab import load_run
from enginelab.common import web
from enginelab.runner.preflight.doctor import planned_workload
from enginelab.runner.preflight.readiness import make_ready
from enginelab.runner.trial.session import ArmSession
from enginelab.serving.weights import convert, hub
from enginelab.store.directory import RunDirectory
from enginelab.study.files import load_study
from enginelab.workloads.sources import Sources
from enginelab.workloads.workload import Workload
from helpers import MODEL, cli, measure, processes_naming, study

pytestmark = pytest.mark.engine


def test_the_quick_starts_three_engines_do_equal_work(out):
    cli(
        "run",
        "--out",
        out,
        *(f"--set={each}" for each in ("repeats=1", "concurrency=2", "output_tokens=12", "requests=4")),
    )
    run = load_run(out)
    assert (list(run.cells["arm"]), list(run.cells["ranked"])) == (
        ["llama.cpp", "ollama", "transformers"],
        [True] * 3,
    )
    assert set(
        zip(run.requests["ok"], run.requests["input_tokens"], run.requests["output_tokens"], strict=True)
    ) == {(True, 32, 12)}
    assert run.requests.groupby("prompt_hash")["arm"].nunique().tolist() == [3] * 4
    assert all("Paris" in arm.probe.answers[0].text and arm.version for arm in run.arms.values())
    assert not any(
        processes_naming(arm.latest.command.partition("--port ")[2] or "no port") for arm in run.arms.values()
    )
    for arm in run.arms.values():  # Ollama's port is in its environment, not in its arguments
        port = re.search(r"(?:--port |127\.0\.0\.1:)(\d+)", arm.latest.command)[1]
        assert web.call(f"http://127.0.0.1:{port}/").status is None


def test_ollama_serves_a_file_that_it_already_holds_under_another_name(out, tmp_path):
    keys = {"model": MODEL, "runtime": "conda", "input_tokens": 8, "output_tokens": 2, "requests": 2}
    measure(study(out, {"a": {"engine": "ollama"}}, concurrency=1, **keys))
    converted = convert.path_of(hub.checkpoint(MODEL, None), "q8_0")
    copy = shutil.copy(converted, tmp_path)
    run = measure(study(tmp_path / "again", {"a": {"engine": "ollama", "gguf": copy}}, concurrency=1, **keys))
    assert list(run.requests["ok"]) == [True, True]


def test_the_planner_matches_llamacpps_own_log(out, tokenizer):
    study = load_study(None, {"arms": {"a": {"engine": "llama.cpp", "args": ["-lv", "4"]}}, "out": str(out)})
    prepared = make_ready(study, ["a"], planned_workload(study), {}, {}, print).prepared["a"]
    workload = Workload(study, 1, tokenizer, Sources.read(study))
    with ArmSession(
        study, "a", workload, prepared, RunDirectory(out), print, thorough=False, facts={}
    ) as session:
        text = "The 3 ferries, «née» 2024!"
        assert web.call(session.start().url + "/tokenize", {"content": text}).json()[
            "tokens"
        ] == tokenizer.ids(text)
    planned = json.loads(
        cli(
            "plan",
            "--model",
            study.model,
            "--gpu",
            "h200",
            "--context",
            1024,
            "--quantization",
            "q8_0",
            "--json",
        ).stdout
    )
    assert (
        f"size = {planned['sequence_bytes'] / 2**20:7.2f} MiB (   256 cells"
        in next(out.glob("logs/*")).read_text()
    )


def test_sessions_fall_off_llamacpps_cache(out):
    keys = {
        "out": str(out),
        "arms.host-cache": None,
        "max_sequences": 2,
        "users": 2,
        "max_users": 4,
        "repeats": 1,
        "duration_s": 6,
        "seed": 1,
        "sessions.new_tokens": 720,  # a rare turn that adds over a fifth misses its slot
    }
    run = measure(load_study("cpu-agents", keys | {"slo": {"ttft_p90_ms": 60_000}}).parameters())
    held, over = (run.capacities[0].cells[users].figures for users in (2, 4))
    assert held["cached_share"] > 0.9 * held["ideal_cached_share"]
    assert over["cached_share"] < 0.7 * over["ideal_cached_share"]
    assert not {"warm_cache", "prompt_mismatch", "failed_requests"} & set(run.checks["flag"])


@pytest.mark.timed  # beside another test, the engines' threads would crawl, and run out of time
def test_divergence_between_real_engines(out):
    arms = {
        "q8": {"engine": "llama.cpp"},
        "q4": {"engine": "llama.cpp", "quantization": "q4_0"},
        "ollama": {"engine": "ollama"},
        "transformers": {"engine": "transformers", "dtype": "float32"},
    }
    quality = {"reference": "q8", "checks": ["divergence"], "positions": 100}
    keys = {"model": MODEL, "runtime": "conda", "input_tokens": 8, "output_tokens": 2, "requests": 2}
    found = measure(study(out, arms, concurrency=2, quality=quality, **keys)).quality.query("metric == 'kl'")
    assert list(found["outcome"]) == ["passes", "fails", "passes", "unknown"]
    assert found["samples"].iloc[:3].min() > 70
