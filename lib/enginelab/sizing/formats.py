"""How many bits a weight or a cached value takes, scales included."""

import fnmatch
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from enginelab.common.errors import InputError
from enginelab.common.text import unknown
from enginelab.sizing.keys import Keys, section
from enginelab.sizing.shape import Tensor


@dataclass(frozen=True)
class Format:
    name: str
    bits: float
    matmul: str = "16bit"  # or fp8, int8: the fastest arithmetic that its kernels may use
    gguf: bool = False


PLAIN = Format("16-bit", 16)
_INT4_BITS = 4 + 20 / 128  # a 16-bit scale and a 4-bit zero for each group of 128
# The k- and i-quants mix types; theirs are whole-file means for Llama-3.1-8B, from
# github.com/ggml-org/llama.cpp, tools/quantize/README.md. The rest follow from their block layouts.
_GGUF_BITS = {
    **{"q8_0": 8.5, "q5_1": 6.0, "q5_0": 5.5, "q4_1": 5.0, "q4_0": 4.5, "q6_k": 6.5633, "q2_k": 3.1593},
    **{"q5_k_m": 5.7036, "q5_k_s": 5.5704, "q4_k_m": 4.8944, "q4_k_s": 4.6672, "q3_k_l": 4.2979},
    **{"q3_k_m": 3.9960, "q3_k_s": 3.6429, "iq4_nl": 4.6818, "iq4_xs": 4.4597, "f16": 16, "bf16": 16},
}
FORMATS = {
    "fp8": Format("fp8", 8, "fp8"),
    "int8": Format("int8", 8, "int8"),
    "awq": Format("awq", _INT4_BITS),
    "gptq": Format("gptq", _INT4_BITS),
    "nvfp4": Format("nvfp4", 4 + 8 / 16),
    "mxfp4": Format("mxfp4", 4 + 8 / 32),
} | {name: Format(name, bits, "int8", gguf=True) for name, bits in _GGUF_BITS.items()}
UNQUANTIZED = ("none", "auto", "bfloat16", "float16", "fp16")

KV_BITS = {"auto": 16, "bfloat16": 16, "float16": 16, "fp8": 8, "int8": 8, "q8_0": 8.5, "q4_0": 4.5}
_KV_SPELLINGS = {
    "bf16": "bfloat16",
    "f16": "float16",
    "fp16": "float16",
    "fp8_e4m3": "fp8",
    "fp8_e5m2": "fp8",
}

Scheme = Callable[[Tensor], Format | None]  # None leaves a tensor unquantized


def kv_bits(kv_dtype: str) -> float:
    if (name := _KV_SPELLINGS.get(kv_dtype, kv_dtype)) not in KV_BITS:
        raise InputError(unknown("KV dtype", kv_dtype, KV_BITS))
    return KV_BITS[name]


def find_format(name: str) -> Format:
    if name not in FORMATS:
        raise InputError(unknown("quantization", name, FORMATS))
    return FORMATS[name]


def usual_scheme(chosen: Format) -> Scheme:
    """GGUF quantizes the embedding and the head too; the others only the layers' large matrices."""
    roles = ("linear", "experts", "embedding", "head") if chosen.gguf else ("linear", "experts")
    return lambda tensor: chosen if tensor.role in roles else None


def stored_scheme(config: Mapping[str, Any]) -> tuple[list[str], Scheme] | None:
    """The formats that a checkpoint is stored in, and which tensor has which."""
    stored = section(config, "quantization_config") or section(
        section(config, "text_config"), "quantization_config"
    )
    if not stored:
        return None
    skip_keys = ("modules_to_not_convert", "ignore", "ignored_layers", "exclude_modules")
    skipped = _matcher([name for key in skip_keys for name in _names(stored, key)])
    groups = []
    for name in (named := section(stored, "config_groups")):
        group = section(named, name)
        targets = _names(group, "targets") or ["Linear"]
        groups.append((_group_format(group), "Linear" in targets, _matcher(targets)))
    groups = groups or [(_method_format(stored), True, _matcher([]))]

    def scheme(tensor: Tensor) -> Format | None:
        if tensor.role not in ("linear", "experts", "head") or skipped(tensor.name):
            return None
        for chosen, all_linear, targeted in groups:
            if targeted(tensor.name) or (all_linear and tensor.role != "head"):
                return chosen
        return None

    return list(dict.fromkeys(chosen.name for chosen, _, _ in groups)), scheme


def _method_format(stored: Mapping[str, Any]) -> Format:
    method = str(stored.get("quant_algo") or stored.get("quant_method")).lower().removeprefix("fbgemm_")
    if method in ("awq", "gptq"):
        bits = Keys(stored).optional("bits", "w_bit") or 4
        return Format(method, bits + (16 + bits) / _group_size(stored))
    if method not in FORMATS or FORMATS[method].gguf:
        raise InputError(f"weights quantized with {method!r:.40} cannot be sized")
    return FORMATS[method]


def _group_format(group: Mapping[str, Any]) -> Format:
    weights = section(group, "weights")
    bits = Keys(weights).required("num_bits")
    if weights.get("type") == "float":
        return FORMATS["fp8" if bits == 8 else "mxfp4" if weights.get("group_size") == 32 else "nvfp4"]
    matmul = "int8" if group.get("input_activations") else "16bit"
    return Format(f"int{bits}", bits + 16 / _group_size(weights), matmul)


def _group_size(settings: Mapping[str, Any]) -> float:
    size = settings.get("group_size")
    return size if isinstance(size, int) and size > 0 else float("inf")  # one scale a row is nothing


def _names(settings: Mapping[str, Any], key: str) -> list[str]:
    names = settings.get(key) or []
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InputError(f"the config's `{key}` should list names of modules")
    return names


def _matcher(patterns: list[str]) -> Callable[[str], bool]:
    """Tools name modules in full, by a parent or a last part, by a glob, or by `re:` and an expression."""
    expressions = [pattern[3:] for pattern in patterns if pattern.startswith("re:")]
    short = {re.sub(r"^(model\.|language_model\.)+", "", name) for name in patterns if name[:3] != "re:"}
    globs = [fnmatch.translate(f"model.{name}{end}") for name in short if "*" in name for end in ("", ".*")]
    try:
        wild = [re.compile(expression) for expression in (*expressions, "|".join(globs) or "$^")]
    except re.error as fault:
        raise InputError(f"the config's `quantization_config` has a broken pattern: {fault}") from None

    def matches(name: str) -> bool:
        parts = name.split(".")
        runs = (".".join(parts[start:end]) for end in range(len(parts) + 1) for start in range(end))
        spellings = (f"model.{name}", f"model.language_model.{name}")
        return not short.isdisjoint(runs) or any(rule.match(full) for rule in wild for full in spellings)

    return matches
