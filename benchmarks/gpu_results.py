"""Read the public GPU results that the speed model is fitted to and checked against.

- aiconfigurator-llama.csv: serving runs, from github.com/ai-dynamo/aiconfigurator at 095f58a
- argonne-2024.csv: static batches, from github.com/argonne-lcf/LLM-Inference-Bench at 4211f5d
"""

import csv
import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from enginelab import sizing

_KEYS = ("num_hidden_layers", "hidden_size", "num_attention_heads", "num_key_value_heads")
_KEYS += ("intermediate_size", "vocab_size")
_LLAMA_8B, _LLAMA_70B = (32, 4096, 32, 8, 14336, 128256), (80, 8192, 64, 8, 28672, 128256)
_UNGATED = {"hidden_act": "gelu"}
# Shapes other than Llama 3.1, Mistral and Mixtral are recalled, not read from their configs.
# No constant is fitted to them.
_SHAPES = {
    "Llama-3.1-8B": (_LLAMA_8B, {}),
    "Llama-3.1-70B": (_LLAMA_70B, {}),
    "Meta-Llama-3-8B": (_LLAMA_8B, {}),
    "Meta-Llama-3-70B": (_LLAMA_70B, {}),
    "Mistral-7B-v0.1": ((32, 4096, 32, 8, 14336, 32000), {"sliding_window": 4096}),
    "Mixtral-8x7B-v0.1": ((32, 4096, 32, 8, 14336, 32000), {"num_experts": 8, "num_experts_per_tok": 2}),
    "Llama-2-7b-hf": ((32, 4096, 32, 32, 11008, 32000), {}),
    "Llama-2-70b-hf": ((80, 8192, 64, 8, 28672, 32000), {}),
    "llama-7b": ((32, 4096, 32, 32, 11008, 32000), {}),
    "Qwen2-7B": ((28, 3584, 28, 4, 18944, 152064), {}),
    "Qwen2-72B": ((80, 8192, 64, 8, 29568, 152064), {}),
    "Qwen1.5-7B": ((32, 4096, 32, 32, 11008, 151936), {}),
    "Aquila-7B": ((32, 4096, 32, 32, 11008, 100008), {}),
    "DeciLM-7B": ((32, 4096, 32, 2, 14336, 32000), {}),  # its layers have 1, 2 or 4 KV heads
    "bloom-7b1": ((30, 4096, 32, 32, 16384, 250880), _UNGATED),
    "gpt-j-6b": ((28, 4096, 16, 16, 16384, 50400), _UNGATED),
    "opt-6.7b": ((32, 4096, 32, 32, 16384, 50272), _UNGATED),
}


@dataclass(frozen=True)
class Result:
    model: str
    engine: str
    deployment: sizing.Deployment
    load: sizing.Load
    latency_s: float
    ttft_ms: float = math.nan
    tpot_ms: float = math.nan

    @property
    def output_tokens_per_s(self) -> float:
        return self.load.users * self.load.output_tokens / self.latency_s


@cache
def _deploy(model: str, gpu: str, tp: int, precision: str | None) -> sizing.Deployment:
    shape, more = _SHAPES[model]
    config = dict(zip(_KEYS, shape, strict=True)) | more
    return sizing.deploy(config, gpu, tp=tp, quantization=precision, kv_dtype=precision)


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def serving(folder: Path) -> list[Result]:
    """The file gives no KV dtype. It is taken to be the weights', and both 16-bit where those are unstated.

    With a 16-bit cache, some FP8 rows would run at over 90% of the hardware ceiling.
    """
    results = []
    for row in _rows(folder / "aiconfigurator-llama.csv"):
        model = Path(row["model_path"]).name.removesuffix("-FP8").removesuffix("-Instruct")
        deployment = _deploy(model, row["system"], int(float(row["tp_size"])), row["precision"] or None)
        load = sizing.Load(int(float(row["batch_size"])), int(row["isl"]), int(row["osl"]))
        ttft_ms, tpot_ms = float(row["silicon_ttft_ms"]), float(row["silicon_tpot_ms"])
        latency_s = (ttft_ms + load.steps * tpot_ms) / 1e3
        results.append(Result(model, row["backend"], deployment, load, latency_s, ttft_ms, tpot_ms))
    return results


def batches(folder: Path) -> list[Result]:
    """The file gives no GPU variant or dtype; A100 40 GB, H100 SXM and 16 bits are assumed."""
    results = []
    for row in _rows(folder / "argonne-2024.csv"):
        model, length = Path(row["Model"]).name, int(row["Input Output Length"])
        gpu = "h100-sxm" if "H100" in row["Hardware"] else "a100-40-sxm"
        deployment = _deploy(model, gpu, int(row["Num of Hardware"]), None)
        load = sizing.Load(int(row["Batch Size"]), length, length, batch=True)
        results.append(Result(model, row["Framework"], deployment, load, float(row["Latency"])))
    return results


def cut_short(results: list[Result]) -> list[Result]:
    """Batches that finished sooner than the same batch at half the length: they cannot have run in full."""

    def key(result: Result, length: float) -> tuple[object, ...]:
        deployment = result.deployment
        return result.model, result.engine, deployment.gpu.name, deployment.tp, result.load.users, length

    latency_s = {key(result, result.load.output_tokens): result.latency_s for result in results}
    return [
        result
        for result in results
        if result.latency_s < latency_s.get(key(result, result.load.output_tokens / 2), 0)
    ]
