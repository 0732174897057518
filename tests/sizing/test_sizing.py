"""Memory arithmetic against what engines logged, and configs that must be refused."""

import json
import subprocess
import sys

import pytest

from enginelab import sizing
from enginelab.common.errors import InputError
from enginelab.sizing.units import GIB, MIB
from helpers import LLAMA_8B

SMOLLM2 = {
    "num_hidden_layers": 30,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "vocab_size": 49152,
    "tie_word_embeddings": True,
}


@pytest.fixture
def config(shared_data):
    return lambda name: json.loads(next(shared_data.glob(f"model-configs/*{name}.json")).read_text())


@pytest.mark.parametrize(
    ("name", "billions", "per_token", "fixed_mib"),
    [
        ("Llama-3.1-8B", 8.03, 131_072, 0),
        ("Llama-3.1-70B", 70.55, 327_680, 0),
        ("Qwen3.5-27B", 26.90, 65_536, 149.625),  # ggml-org/llama.cpp#23792: 448.88 MiB for three
        ("Qwen3.6-27B-NVFP4", 26.90, 32_768, 149.625),  # these two declare an FP8 cache
        ("Gemma-4-31B-IT-NVFP4", 30.70, 40_960, 400),
        ("Qwen3-30B-A3B", 30.53, 98_304, 0),
        ("DeepSeek-V3", 671.03, 70_272, 0),
        ("gpt-oss-20b", 20.91, 24_576, 3),
    ],
)
def test_real_configs(config, name, billions, per_token, fixed_mib):
    deployment = sizing.deploy(config(name), "h200")
    assert deployment.shape.parameters / 1e9 == pytest.approx(billions, abs=0.005)
    assert deployment.kv_bytes_per_token == per_token
    assert deployment.sequence_bytes(8192) == 8192 * per_token + fixed_mib * MIB


@pytest.mark.parametrize(("kv_dtype", "logged_mib"), [("auto", 90.00), ("q8_0", 47.81), ("q4_0", 25.31)])
def test_llama_cpp_log(kv_dtype, logged_mib):
    # llama.cpp 9222 with -np 2 -c 4096: `llama_kv_cache: size = 90.00 MiB (2048 cells, 30 layers, 2/2 seqs)`
    deployment = sizing.deploy(SMOLLM2, "h100-sxm", quantization="q8_0", kv_dtype=kv_dtype)
    assert round(2 * deployment.sequence_bytes(2048) / MIB, 2) == logged_mib
    assert deployment.weight_bytes / MIB == pytest.approx(136.40, abs=0.1)  # its `file size`


def test_vllm_log():
    # vllm-project/vllm#10517: 14.9888 GiB of weights, and 1,952 blocks of 16 tokens in 3.81 GiB
    deployment = sizing.deploy(LLAMA_8B, "h100-sxm")
    assert deployment.weight_bytes / GIB == pytest.approx(14.9888, rel=0.005)
    assert round(1952 * 16 * deployment.kv_bytes_per_token / GIB, 2) == 3.81


def test_sglang_log(config):
    # vllm-project/vllm#21348: 367,404 tokens, with 8.23 GiB each of K and V on each of four GPUs
    deployment = sizing.deploy(config("Qwen3-235B-A22B-FP8"), "h100-sxm", tp=4)
    assert round(367_404 * deployment.kv_bytes_per_token / 4 / 2 / GIB, 2) == 8.23


def test_the_range_holds_what_vllm_logged_for_a_hybrid(config):
    deployment = sizing.deploy(config("Qwen3.5-27B"), "h100-sxm", quantization="fp8")
    assert deployment.weight_bytes / GIB == pytest.approx(28.54, rel=0.02)
    low, _, high = sizing.fit(deployment, 8192).sequences
    assert low <= 59.21 <= high


def test_a_checkpoint_keeps_its_unquantized_modules(config):
    plain, stored = config("gpt-oss-20b"), sizing.deploy(config("gpt-oss-20b"), "h200")
    del plain["quantization_config"]
    experts = 24 * 32 * 3 * 2880 * 2880
    assert sizing.deploy(plain, "h200").weight_bytes - stored.weight_bytes == experts * (16 - 4.25) / 8


@pytest.mark.parametrize("pattern", ["re:.*self_attn.*", "model.layers.*.self_attn", "self_attn"])
def test_ways_to_name_a_module(pattern):
    stored = {"quantization_config": {"quant_method": "fp8", "ignore": [pattern]}}
    saved = (
        sizing.deploy(LLAMA_8B, "h200").weight_bytes - sizing.deploy(LLAMA_8B | stored, "h200").weight_bytes
    )
    assert saved == 32 * 3 * 4096 * 14336


def test_the_real_size_counts_only_for_weights_served_as_stored():
    def weight_bytes(config=LLAMA_8B, **settings):
        return sizing.deploy(config, "h200", checkpoint_bytes=17 * 10**9, **settings).weight_bytes

    fp8 = LLAMA_8B | {"quantization_config": {"quant_method": "fp8"}}
    assert weight_bytes() == weight_bytes(fp8, quantization="fp8") == 17 * 10**9
    assert weight_bytes(quantization="fp8") < 10**10
    assert weight_bytes(LLAMA_8B | {"torch_dtype": "float32"}) == 2 * 8_030_261_248
    assert weight_bytes(gguf_bytes=5 * 10**9) == 5 * 10**9


def test_gpus_beyond_the_kv_heads_hold_copies():
    assert [sizing.deploy(LLAMA_8B, "h200", tp=tp).kv_bytes_per_token for tp in (8, 16)] == [131_072, 262_144]


def test_a_window_caps_the_cache_unless_it_is_switched_off():
    windowed = LLAMA_8B | {"sliding_window": 4096}
    deployment = sizing.deploy(windowed, "h200")
    assert [deployment.sequence_bytes(tokens) // 131_072 for tokens in (100, 32768)] == [100, 4096]
    assert sizing.deploy(windowed | {"use_sliding_window": False}, "h200").kv_bytes_per_token == 131_072


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"layer_types": ["full_attention"] * 31 + ["mamba"]}, "'mamba'"),
        ({"layer_types": ["full_attention"]}, "32 layers"),
        ({"hybrid_override_pattern": "M-M*"}, "state-space"),
        ({"attention_chunk_size": 8192}, "chunked"),
        ({"sliding_window": 4096, "cache_implementation": "hybrid"}, "layer_types"),
        ({"quantization_config": {"quant_method": "aqlm"}}, "aqlm"),
        ({"num_experts_per_tok": 2}, "num_experts"),
        ({"hidden_size": "4096"}, "whole number"),
        ({"vocab_size": None}, "vocab_size"),
        ({"num_hidden_layers": 10**9}, "limit"),
        ({"text_config": [1]}, "text_config"),
    ],
)
def test_what_is_not_understood_is_refused(change, said):
    with pytest.raises(InputError, match=said):
        sizing.deploy(LLAMA_8B | change, "h200")


def test_why_not_fit():
    deployment = sizing.deploy(LLAMA_8B, "a100-40-sxm")
    assert sizing.why_not_fit(deployment, 8192, users=19) is None
    assert "enough for 19" in sizing.why_not_fit(deployment, 8192, users=20)
    assert "weights take" in sizing.why_not_fit(sizing.deploy(LLAMA_8B, "h200", memory_share=0.1), 1)


@pytest.mark.parametrize(
    ("nvml_name", "mib", "name"),
    [
        ("NVIDIA H100 80GB HBM3", 81559, "h100-sxm"),
        ("NVIDIA H100 NVL", 95830, "h100-nvl"),
        ("NVIDIA H100 PCIe", 81559, "h100-pcie"),
        ("NVIDIA A100-SXM4-40GB", 40960, "a100-40-sxm"),
        ("NVIDIA A100 80GB PCIe", 81920, "a100-80-pcie"),
        ("NVIDIA H200", 143771, "h200"),
        ("NVIDIA GeForce RTX 4090", 24564, "rtx-4090"),
        ("NVIDIA L40S", 46068, "l40s"),
        ("NVIDIA L40", 46068, None),
        ("NVIDIA H200 NVL", 143771, None),
        ("NVIDIA GH200 144G HBM3e", 146831, None),
        ("NVIDIA A100-SXM4-80GB MIG 3g.40gb", 40192, None),
    ],
)
def test_identify_gpu(nvml_name, mib, name):
    card = sizing.identify_gpu(nvml_name, mib * MIB)
    assert (card.name, card.bandwidth_gb_per_s is None) == (name or nvml_name, name is None)
    assert card.memory_bytes / MIB == pytest.approx(mib - 512, abs=60)


def test_nothing_heavy_is_imported():
    code = "import sys, enginelab.sizing.plan, enginelab.serving.weights.config; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"pandas", "matplotlib", "scipy", "aiohttp", "huggingface_hub"} & set(modules.split())
