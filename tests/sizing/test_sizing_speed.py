"""The floor against every public result, and the packaged constants against a fresh fit."""

import importlib

import pytest

from enginelab import sizing
from enginelab.sizing import Load, speed
from helpers import LLAMA_8B

LLAMA_70B = LLAMA_8B | {
    "num_hidden_layers": 80,
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_attention_heads": 64,
}


@pytest.fixture
def script():
    return importlib.import_module


@pytest.mark.parametrize(("batch", "output"), [(1, 1024), (4, 16384), (16, 16384)])
def test_the_decode_ceiling_is_bandwidth_over_bytes(batch, output):
    limit = sizing.floor(sizing.deploy(LLAMA_70B, "h100-sxm", tp=4), Load(batch, 1, output, batch=True))
    step_bytes = 139.0e9 + batch * 327_680 * output / 2
    assert limit.output_tokens_per_s == pytest.approx(batch * 4 * 3350e9 / step_bytes, rel=1e-3)


def test_4_bit_weights_do_not_speed_up_a_long_prefill():
    limit = sizing.floor(sizing.deploy(LLAMA_70B, "a100-80-sxm", quantization="awq"), Load(1, 1000, 1))
    assert limit.ttft_ms == pytest.approx(440, rel=0.02)


def test_no_serving_result_beats_the_floor(script, shared_data):
    results = script("gpu_results").serving(shared_data / "gpu-results")
    assert len(results) > 400
    for result in results:
        limit = sizing.floor(result.deployment, result.load)
        assert result.tpot_ms > limit.tpot_ms and result.ttft_ms > limit.ttft_ms
        assert limit.share(result.output_tokens_per_s) < 1


def test_the_only_batches_that_beat_the_floor_did_not_run_in_full(script, shared_data):
    results = script("gpu_results").batches(shared_data / "gpu-results")
    too_good = [r for r in results if sizing.floor(r.deployment, r.load).share(r.output_tokens_per_s) > 1]
    assert too_good == script("gpu_results").cut_short(results)
    assert (len(too_good), len(results)) == (13, 1139)


def test_the_packaged_model_is_what_the_script_fits(script, shared_data):
    fresh = script("fit_speed_model").build(shared_data / "gpu-results")
    assert fresh["constants"] == pytest.approx(speed.fitted()["constants"], rel=0.02)
    assert fresh["evidence"] == speed.fitted()["evidence"]
    pooled = {
        row["split"]: row for row in fresh["errors"] if (row["group"], row["weights"]) == ("all", "fp8")
    }
    assert all(pooled[split]["median_error_percent"] < 10 for split in ("model", "GPU", "tp"))


@pytest.mark.parametrize("quantization", [None, "fp8", "awq", "q4_k_m"])
@pytest.mark.parametrize(
    "load", [Load(1, 1, 1), Load(64, 8000, 2), Load(4000, 10, 900, True), Load(9, 9e4, 99)]
)
@pytest.mark.parametrize("more", [{}, {"num_experts": 4, "num_experts_per_tok": 1}])
def test_a_prediction_never_beats_the_floor(quantization, load, more):
    deployment = sizing.deploy(LLAMA_8B | more, "a100-80-sxm", quantization=quantization)
    limit, guess = sizing.floor(deployment, load), sizing.predict(deployment, load)
    assert limit.tpot_ms <= guess.tpot_ms.low <= guess.tpot_ms.likely < guess.tpot_ms.high
    assert guess.output_tokens_per_s.likely <= guess.output_tokens_per_s.high
    assert limit.share(guess.output_tokens_per_s.high) <= 1 + 1e-9


def test_a_case_outside_the_evidence_says_how_and_has_a_wider_range():
    inside = sizing.predict(sizing.deploy(LLAMA_8B, "h200"), Load(8, 1024, 256))
    outside = sizing.predict(sizing.deploy(LLAMA_8B, "a100-80-sxm", quantization="awq"), Load(8, 1024, 256))
    assert (inside.unvalidated, outside.unvalidated) == ((), ("the a100-80-sxm", "awq weights"))
    assert outside.tpot_ms.high / outside.tpot_ms.likely > inside.tpot_ms.high / inside.tpot_ms.likely


def test_users_beyond_memory_wait():
    deployment = sizing.deploy(LLAMA_8B, "a100-40-sxm")
    full, double = (sizing.predict(deployment, Load(users, 8000, 256)) for users in (17, 34))
    assert (double.running, double.tpot_ms.likely) == (17, full.tpot_ms.likely)
    assert double.request_s.likely == pytest.approx(2 * full.request_s.likely)
