"""What only a real card can show. docs/gpu.md says how to run these tests."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from enginelab import sizing
from enginelab.engines import ENGINES
from enginelab.serving.runtimes import conda, gpus
from helpers import measure, study

BURN = """
import torch
matrix = torch.randn(8192, 8192, device="cuda", dtype=torch.float16)
held = torch.zeros(2 << 30, device="cuda", dtype=torch.uint8)
(matrix @ matrix).sum().item()
print(flush=True)
for _ in range(100_000):
    (matrix @ matrix).sum().item()
"""
RANDOM_MODEL = """
import sys, tokenizers, transformers
alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
vocabulary = {piece: number for number, piece in enumerate([*alphabet, "</s>"])}
tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
tokenizer.decoder = tokenizers.decoders.ByteLevel()
wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>")
wrapped.save_pretrained(sys.argv[1])
transformers.set_seed(0)
sizes = dict(hidden_size=256, intermediate_size=512, num_hidden_layers=2, num_attention_heads=4)
model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=257, eos_token_id=256, **sizes))
# It must say letters, since a lone byte of a longer character is streamed as no text.
model.lm_head.weight.data[[not piece.isascii() or not piece.isalpha() for piece in vocabulary]] = 0
model.save_pretrained(sys.argv[1])
"""


@pytest.fixture
def card():
    if not gpus.visible():
        pytest.skip("there is no NVIDIA GPU")
    return gpus.visible()[0]


@pytest.fixture
def python():
    if not (program := os.environ.get("ENGINELAB_TEST_PYTHON")):
        pytest.skip(
            "ENGINELAB_TEST_PYTHON should name a Python with a CUDA PyTorch and transformers[serving]"
        )
    return program


@pytest.mark.gpu
def test_nvml_follows_a_known_load(card, python):
    indexes, environment = (card.index,), os.environ | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    assert sizing.identify_gpu(card.name, card.memory_bytes).memory_bytes < card.memory_bytes
    idle = gpus.sample(indexes)
    with subprocess.Popen([python, "-c", BURN], stdout=subprocess.PIPE, env=environment) as load:
        try:
            assert load.stdout.readline()
            time.sleep(3)
            start_j, start_s, samples = gpus.energy_j(indexes), time.monotonic(), []
            for _ in range(20):
                time.sleep(0.25)
                samples.append(gpus.sample(indexes))
            counted_w = (gpus.energy_j(indexes) - start_j) / (time.monotonic() - start_s)
        finally:
            load.kill()
    mean = {name: sum(each[name] for each in samples) / len(samples) for name in idle}
    assert mean["gpu_utilization"] > 0.7
    assert mean["gpu_memory_bytes"] > idle["gpu_memory_bytes"] + (2 << 30)
    assert counted_w == pytest.approx(mean["gpu_power_w"], rel=0.15)
    assert counted_w > idle["gpu_power_w"]
    assert gpus.wait_until_free(indexes, idle["gpu_memory_bytes"], 30)


def sweep(python, out):
    subprocess.run([python, "-c", RANDOM_MODEL, model := out.with_name("model")], check=True)
    arm = {"engine": "transformers", "executable": [str(Path(python).with_name("transformers")), "serve"]}
    run = measure(study(out, {"a": arm}, model=str(model), concurrency=[1, 4], output_tokens=32, requests=8))
    assert (len(run.requests), run.requests["ok"].all()) == (16, True)
    assert set(run.requests["output_tokens"]) == {32}
    return run


@pytest.mark.gpu
def test_a_random_weight_model_is_swept_on_the_card(card, python, out):
    run = sweep(python, out)
    assert "--device cuda" in run.arms["a"].latest.command
    assert (run.cells["gpu_power_w"] > 0).all()
    assert run.cells["joules_per_token"].notna().all()


@pytest.mark.engine
@pytest.mark.usefixtures("no_gpu")
def test_the_same_sweep_on_a_cpu(out):
    if not conda.is_installed(specs := ENGINES["transformers"].conda_specs):
        conda.install(specs)
    assert sweep(str(conda.prefix(specs) / "bin" / "python"), out).cells["joules_per_token"].isna().all()
