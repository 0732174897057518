"""Any card, and a format wherever a checkpoint declares it."""

import json

import pytest

from enginelab import sizing
from enginelab.common.errors import InputError
from enginelab.serving.weights.config import read_config
from enginelab.sizing.units import GIB, MIB
from helpers import LLAMA_8B, cli

LLAMA_70B = LLAMA_8B | {"num_hidden_layers": 80, "hidden_size": 8192, "intermediate_size": 28672}
LLAMA_70B |= {"num_attention_heads": 64}


@pytest.mark.parametrize(
    ("typed", "name", "gib"),
    [
        ("RTX 4090", "rtx-4090", 24),
        ("rtx5090", "rtx-5090", 32),
        ("L4", "l4", 22.5),
        ("l40s", "l40s", 45),
        ("A10", "a10", 22.5),
        ("RTX PRO 6000", "rtx-pro-6000", 96),
        ("b200", "b200", 179),
        ("48 GB, 0.768 TB/s", "48GB, 768GB/s", 48),
    ],
)
def test_a_card_is_found_and_marked_unvalidated(typed, name, gib):
    card = sizing.find_gpu(typed)
    assert (card.name, card.is_validated) == (name, False)
    assert gib - 1 < card.memory_gib < gib


@pytest.mark.parametrize("typed", ["768GB/s", "48GB, 24GB", "48GB, 0GB/s", "rtx-9090"])
def test_a_card_that_is_not_described_is_refused(typed):
    with pytest.raises(InputError, match=r"memory|48GB, 768GB/s"):
        sizing.find_gpu(typed)


def test_an_unlisted_card_has_nvmls_memory_and_the_users_speed():
    card = sizing.identify_gpu("NVIDIA RTX A5000", 24_564 * MIB, "48GB, 768GB/s")
    assert (card.memory_bytes / GIB, card.bandwidth_gb_per_s) == (23.5, 768)


def test_a_format_declared_beside_the_config(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_70B))
    declared = {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8", "exclude_modules": ["lm_head"]}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps({"quantization": declared}))
    for model in (tmp_path, tmp_path / "config.json"):
        deployment = sizing.deploy(read_config(str(model)).config, "h100-nvl")
        assert (round(deployment.weight_bytes / 1e9, 1), deployment.kv_bytes_per_token) == (72.7, 163_840)


@pytest.mark.parametrize(("engine", "per_token"), [("vllm", 163_840), ("tgi", 327_680)])
def test_only_an_engine_that_follows_a_declared_cache_format_is_planned_so(tmp_path, engine, per_token):
    declared = {"quant_method": "fp8", "kv_cache_scheme": {"num_bits": 8, "type": "float"}}
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_70B | {"quantization_config": declared}))
    words = ("--model", tmp_path, "--gpu", "b200", "--context", 8192, "--engine", engine, "--json")
    planned = json.loads(cli("plan", *words).stdout)
    assert (planned["kv_bytes_per_token"], planned["unvalidated"]) == (per_token, ["the b200"])


def test_a_key_that_is_left_out_has_its_architectures_default():
    gemma_3_4b = {"model_type": "gemma3_text", "hidden_size": 2560, "intermediate_size": 10240}
    gemma_3_4b |= {"num_hidden_layers": 34, "sliding_window": 1024}
    deployment = sizing.deploy({"model_type": "gemma3", "text_config": gemma_3_4b}, "l4")
    assert deployment.shape.parameters / 1e9 == pytest.approx(3.88, abs=0.01)
    assert deployment.kv_bytes_per_token == 5 * 4 * 512 * 2  # five of its layers have no window
