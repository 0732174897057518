"""A run replays a gateway's log, and shows none of its text."""

import json
import math

import pytest

from enginelab.analysis.compare.conditions import changed_workload
from enginelab.report.run import load_run
from helpers import cli, everything_in, measure, saved, study

MARK = "zqmark"
FROM_LOG = {"input_tokens": None, "output_tokens": None, "requests": None}


@pytest.fixture
def log(tmp_path):
    """Six calls in half a second, between two lone ones. Every text in it has the mark."""
    rows = [
        {
            "id": f"{MARK}-{number}",
            f"{MARK}_time": 1_796_115_600 + at_s,
            "prompt_tokens": 20 + number,
            "completion_tokens": 3,
            "model": f"{MARK}-model-{number % 2}",
            "model_group": f"{MARK}-group" if number else f"{MARK}-other",
            "status": f"{MARK}-status",
            "call_type": f"{MARK}-type",
            "messages": [{"role": "user", "content": f"{MARK} question"}],
            "metadata": {"user_api_key_hash": f"{MARK}-key", "requester_ip_address": f"{MARK}.example"},
            f"{MARK}_user": f"{MARK}-user",
        }
        for number, at_s in enumerate([0, 30, 30.1, 30.2, 30.3, 30.4, 30.5, 90])
    ]
    (file := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return {"trace": str(file), "trace_columns": {"time": f"{MARK}_time"}, "trace_peak": 2} | FROM_LOG


def test_the_peak_is_replayed_and_no_text_of_the_log_is_published(serve, out, tmp_path, log):
    file = saved(study(out, {"a": serve()}, **log, trace_model=f"{MARK}-group"), tmp_path)
    demand = "`demand: {request_rate: 0.6, headroom_percent: 20}`"
    assert demand in cli("run", file, "--dry-run").stdout
    assert demand in cli("run", file).stderr
    run = load_run(out)
    assert list(run.requests["input_tokens"]) == [21, 22, 23, 24, 25, 26]
    assert run.study.request_rate == [10]
    assert "already stored" in cli("run", file).stderr

    cli("publish", out, "--out", tmp_path / "site")
    published = b"".join(path.read_bytes() for path in (tmp_path / "site").rglob("*") if path.is_file())
    assert b"The log has 7 requests" in published
    assert MARK.encode() not in published
    assert b"2026-12-01 09:00" not in published


def test_a_run_and_its_report_hold_only_the_names_that_the_study_gives(serve, out, tmp_path, log):
    cli("run", saved(study(out, {"a": serve()}, **log), tmp_path))
    stored = everything_in(out)
    assert b"The log mixes 2 models" in (out / "report.html").read_bytes()
    assert MARK.encode() not in stored.replace(f"{MARK}_time".encode(), b"")


def test_another_part_of_a_log_is_another_workload(serve, tmp_path, log):
    keys = log | {"concurrency": 1, "requests": 1}
    arms = {"a": serve()}
    runs = [measure(study(tmp_path / str(peak), arms, **keys | {"trace_peak": peak})) for peak in (2, 40)]
    assert changed_workload(*(run.results for run in runs)) == ["trace_peak"]


def test_a_log_with_its_demand_gives_a_fleet(serve, out, log):
    keys = log | {"trace_peak": None, "request_rate": "auto", "requests": 2, "slo": {"ttft_p95_ms": 60_000}}
    run = measure(study(out, {"a": serve()}, **keys, demand={"request_rate": 3000}))
    (fleet,) = run.fleet.itertuples()
    assert fleet.replicas == math.ceil(3000 / fleet.load_per_replica)
    assert {20, 21} != set(run.requests["input_tokens"]) <= set(range(20, 28))  # not merely its first calls
