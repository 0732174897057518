"""Launching, probing and watching an engine, with a stand-in that fails on cue."""

import os
import subprocess
import sys

import pandas as pd
import pytest

from enginelab.engines import ENGINES
from enginelab.runner.trial.engine_metrics import parse_metrics
from enginelab.serving import checks
from enginelab.serving.runtimes import gpus
from enginelab.serving.runtimes.program import OWNER_VARIABLE, owner
from enginelab.serving.setup import set_up
from enginelab.study.schema import Study
from helpers import DATA, cell, cli, everything_in, fake_engine, measure, processes_naming, saved, study

PROBES = 7  # requests before the first cell's


@pytest.mark.usefixtures("blank_figures")
def test_an_arm_that_cannot_start_is_a_row_and_the_study_goes_on(checkpoint, out, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret123")
    arms = {
        "starved": fake_engine(die_after=-1, last_words="torch.OutOfMemoryError: CUDA out of memory"),
        "absent": {"engine": "vllm", "executable": "/no/such/program"},
        "sound": fake_engine(),
    }
    done = cli("run", saved(study(out, arms, model=checkpoint), tmp_path), status=1)
    run = measure(study(out, {"sound": arms["sound"]}, model=checkpoint))
    assert "ran out of memory while starting; lower" in done.stderr
    assert "no such program" in done.stderr
    assert "torch.OutOfMemoryError" in (out / "report.html").read_text()
    assert (cell(run, "sound")["requests"], run.arms["sound"].latest.log_facts.get("kv_cache_tokens")) == (
        6,
        "12,345",
    )
    assert b"token ***" in everything_in(out)
    assert b"hf_secret123" not in everything_in(out) + done.stderr.encode()


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ({"die_after": PROBES + 4, "last_words": "CUDA out of memory"}, "ran out of memory at 1 user"),
        ({"die_after": PROBES + 4, "last_words": "Segmentation fault"}, "crashed at 1 user"),
        ({"hang_after": PROBES + 4}, "hung at 1 user"),
    ],
)
def test_a_fault_in_mid_sweep_is_named_and_the_engine_restarted(checkpoint, out, fault, named):
    run = measure(
        study(out, {"a": fake_engine(**fault)}, model=checkpoint, concurrency=[1, 2], timeout_s=0.5)
    )
    first, second = run.cells.to_dict("records")
    assert named in first["not_ranked_because"]
    assert (second["requests"], second["failed"]) == (6, 0)
    assert not processes_naming(checkpoint)


def test_an_engine_whose_wrapper_ends_late_has_crashed_and_not_hung(checkpoint, out, monkeypatch):
    monkeypatch.setattr("enginelab.serving.group._DYING_S", 0)
    arm = fake_engine(die_after=PROBES + 4)
    arm["executable"] = ["sh", "-c", '"$@" || { sleep 1; exit 1; }', "sh", *arm["executable"]]
    run = measure(study(out, {"a": arm}, model=checkpoint))
    assert "crashed at 1 user" in run.cells["not_ranked_because"][0]


@pytest.mark.parametrize(("relaunch", "order"), [(True, "abba"), (False, "ab")])
def test_repeats_rotate_and_relaunch_or_the_report_says_so(checkpoint, out, relaunch, order):
    run = measure(
        study(out, {"a": fake_engine(), "b": fake_engine()}, model=checkpoint, repeats=2, relaunch=relaunch)
    )
    assert "".join(run.trials.sort_values("started").drop_duplicates("launch")["arm"]) == order
    assert any("not relaunched" in line for line in run.answer.limitations) != relaunch
    assert any("interleaved" in line for line in run.answer.limitations) != relaunch


def test_gpu_figures_are_derived_from_nvml(checkpoint, out, nvml):
    nvml.throttle = 0x40
    run = measure(
        study(out, {"a": fake_engine(gap_s=0.0005)}, model=checkpoint, gpus=[1], gpu_price_per_hour=3.6)
    )
    row = cell(run, "a")
    assert (row["joules_per_token"], row["gpu_power_w"], row["gpu_utilization"]) == pytest.approx(
        (1, 400, 0.8)
    )
    assert (row["kv_use_max"], row["acceptance_length"]) == (0.25, 2.5)
    assert row["cost_per_million_tokens"] == pytest.approx(1000 / row["output_tokens_per_s"])
    assert row["hardware_share"] > 0
    assert ("too_good" in row["flags"]) == (row["hardware_share"] > 1.02)
    assert "gpu_throttled" in row["flags"]
    assert "CUDA_VISIBLE_DEVICES=1 " in run.arms["a"].latest.command


@pytest.mark.usefixtures("no_gpu")
def test_without_nvml_they_are_absent(checkpoint, out):
    row = cell(measure(study(out, {"a": fake_engine()}, model=checkpoint)), "a")
    assert pd.isna(
        row[["joules_per_token", "gpu_power_w", "cost_per_million_tokens", "hardware_share"]]
    ).all()


def test_a_gpu_in_use_is_skipped_or_flagged(checkpoint, out, nvml):
    nvml.pids = [4242]
    run = measure(
        study(out, {"whole": fake_engine(), "part": fake_engine() | {"memory_share": 0.3}}, model=checkpoint)
    )
    assert "in use by process 4242" in cell(run, "whole")["error"]
    assert "gpu_shared" in cell(run, "part")["flags"]
    assert not cell(run, "part")["ranked"]


def test_the_next_arm_waits_for_the_memory(nvml):
    nvml.used = 40 << 30
    assert not gpus.wait_until_free((0,), 0, timeout_s=0.01)
    nvml.used = 1 << 20
    assert gpus.wait_until_free((0,), 0, timeout_s=0.01)


def test_an_older_driver_gets_a_way_out_for_each_arm(nvml):
    nvml.driver, nvml.cuda = "570.86", 12080
    parsed = Study.parse(
        {"model": "m", "arms": {name: {"engine": name} for name in ("vllm", "sglang", "tgi")}}
    )
    vllm, sglang, tgi = (set_up(parsed, name) for name in parsed.arms)
    assert vllm.env == {"VLLM_ENABLE_CUDA_COMPATIBILITY": "1"}
    assert (sglang.problem, "compatibility mode" in sglang.notes[0]) == (None, True)
    assert [finding.level for finding in checks.check_gpus(tgi)] == ["ok"]
    nvml.driver = "525.60"
    assert "built for CUDA 12" in set_up(parsed, "sglang").problem


@pytest.mark.parametrize(
    ("engine", "expected"),
    [
        ("vllm", {"running": 0, "waiting": 0, "kv_use": 0, "preemptions": 0, "prefix_hit_tokens": 128}),
        ("llama.cpp", {"running": 0, "waiting": 0}),
    ],
)
def test_real_metrics_pages_give_common_names(engine, expected):
    page = (DATA / "captures" / f"{engine.replace('.', '')}-metrics.txt").read_text()
    readings = parse_metrics(page, ENGINES[engine].metrics)
    assert {name: readings[name] for name in expected} == expected


def test_clean_removes_only_what_an_ended_run_left():
    def sleeper(env):
        return subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"], env=os.environ | env)

    host, pid, _ = owner().split("/")
    left, live, stranger = map(
        sleeper, [{OWNER_VARIABLE: f"{host}/{pid}/-99"}, {OWNER_VARIABLE: owner()}, {}]
    )
    try:
        assert str(left.pid) in cli("clean").stdout
        assert (left.wait(10), live.poll(), stranger.poll()) == (-9, None, None)
    finally:
        for each in (left, live, stranger):
            each.kill()
            each.wait()


@pytest.mark.usefixtures("short_selftest")
def test_doctor_names_what_fails(checkpoint, out, tmp_path):
    arms = {"a": fake_engine(), "b": fake_engine() | {"gpus": [99]}}
    said = cli("doctor", saved(study(out, arms, model=checkpoint), tmp_path), status=1).stdout
    assert said.count("failed ") == 1
    assert " streams" in said
