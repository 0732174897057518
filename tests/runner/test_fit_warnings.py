"""What does not fit in memory is warned of, under every kind of load."""

import json

import pytest

from enginelab.runner.preflight.dry_run import describe
from enginelab.study.schema import Study

pytestmark = pytest.mark.usefixtures("no_gpu", "offline")
# Its weights leave room for 1,700 tokens, or for 6,600 at the very most.
TIGHT = {"model": "meta-llama/Llama-3.1-70B-Instruct", "quantization": "fp8"}
ROOMY = {"model": "meta-llama/Llama-3.1-8B-Instruct"}  # for 430,000 tokens
SLO = {"slo": {"ttft_p95_ms": 2000}}
LOADS = [
    {"request_rate": 40},
    {"request_rate": 0.01},
    {"request_rate": "auto"} | SLO,
    {"concurrency": 1},
    {"concurrency": "auto"} | SLO,
    {"batch_size": 1},
]


def dry_run(keys, **arm):
    study = {"plan_gpu": "h100-sxm", "runtime": "docker", "arms": {"a": {"engine": "vllm"} | arm}}
    return describe(Study.parse(study | keys))


def lengths_from(source, input_tokens, folder):
    file = folder / "requests.jsonl"
    if source == "mix":
        return {"mix": [{"share": 1, "input_tokens": input_tokens, "output_tokens": 500}]}
    if source == "input_file":
        file.write_text(json.dumps({"text": "word " * input_tokens}))
        return {"input_file": str(file), "output_tokens": 500}
    if source == "trace":
        rows = [{"timestamp": at_ms, "input_length": input_tokens, "output_length": 500} for at_ms in (0, 99)]
        file.write_text("\n".join(map(json.dumps, rows)))
        return {"trace": str(file)}
    return {"input_tokens": input_tokens, "output_tokens": 500}


@pytest.mark.parametrize("load", LOADS, ids=str)
def test_one_request_that_may_not_fit(load):
    assert "may not start: one sequence of 2,560 tokens" in dry_run(TIGHT | load | {"input_tokens": 2000})
    assert "by arithmetic" not in dry_run(ROOMY | load | {"input_tokens": 2000})


@pytest.mark.parametrize("source", ["input_tokens", "mix", "input_file", "trace"])
def test_one_request_that_cannot_fit(source, tmp_path):
    assert "cannot start" in dry_run(TIGHT | lengths_from(source, 8000, tmp_path))


@pytest.mark.parametrize("source", ["input_tokens", "mix", "input_file", "trace"])
@pytest.mark.parametrize(("axis", "light", "heavy"), [("concurrency", 40, 80), ("request_rate", 10, 40)])
def test_more_requests_than_fit(source, axis, light, heavy, tmp_path):
    said = dry_run(ROOMY | lengths_from(source, 8000, tmp_path) | {axis: [light, heavy]})
    (warning,) = [line for line in said.splitlines() if "will wait for memory" in line]
    assert warning.startswith(f"#   at {heavy} ")


def test_a_shared_prefix_is_held_once():
    load = ROOMY | {"input_tokens": 8000, "prefix_tokens": 7000, "concurrency": 80}
    assert "will wait" not in dry_run(load)
    assert "will wait" in dry_run(load, prefix_caching=False)


def test_a_slot_needs_only_the_longest_request():
    load = ROOMY | {"plan_gpu": "l4", "context": "128k"}
    assert "cannot start" in dry_run(load)
    assert "cannot start" not in dry_run(load, engine="llama.cpp", gguf="o/r/m-f16.gguf")


def test_more_recorded_sessions_than_fit(shared_data):
    keys = ROOMY | SLO | {"notebook": "capacity", "context": "128k"}
    keys["trace"] = str(min(shared_data.glob("traces/weka-*.json")))
    assert "of the 100 sessions wanted" in dry_run(keys | {"users": 100})
    assert "sessions wanted" not in dry_run(keys | {"users": 2})


def test_replicas_divide_the_requests_that_must_fit():
    load = ROOMY | {"input_tokens": 8000, "concurrency": 80}
    assert "will wait" in dry_run(load)
    assert "will wait" not in dry_run(load, replicas=2)


def test_replicas_divide_the_sessions_only_if_the_router_keeps_them_apart():
    agents = ROOMY | SLO | {"notebook": "capacity", "context": "128k", "users": 20}
    assert "of the 20 sessions wanted" in dry_run(agents, replicas=8)
    assert "sessions wanted" not in dry_run(agents, replicas=8, router="cache_aware")
