"""TensorRT-LLM's trtllm-serve. Flags: tensorrt_llm/commands/serve.py; options: llmapi/llm_args.py."""

import hashlib
import json
from typing import Any

from enginelab.engines.base import (
    ANY,
    PREFILL_TOKENS,
    BottleneckRules,
    Command,
    DeployRules,
    Engine,
    Image,
    MemoryRules,
    ServerConfig,
)
from enginelab.engines.knobs import (
    KV_CACHE,
    TPOT,
    Knob,
    Workplace,
    kv_dtype_knob,
    sequences_knob,
    step_knob,
)
from enginelab.engines.parallel import ParallelFlags
from enginelab.engines.parsers import OFF, Parsers, flag_value
from enginelab.engines.router import REFUSES_ADDED_FIELDS

# Names: serve/tool_parser and llmapi/reasoning_parser.py, without those that came after the pinned release.
# `deepseek-r1` is for any template that opens the thought itself, as Qwen3.5's does.
_PARSERS = {
    "qwen2.5": Parsers("qwen3"),
    "qwen3": Parsers("qwen3", "qwen3"),
    "qwen3-instruct": Parsers("qwen3"),
    "qwen3-thinking": Parsers("qwen3", "deepseek-r1"),
    "qwen3-coder": Parsers("qwen3_coder"),
    "qwen3.5": Parsers("qwen3_coder", "deepseek-r1"),
    "deepseek-r1-distill": Parsers(reasoning="deepseek-r1"),
    "deepseek-r1": Parsers("deepseek_v3", "deepseek-r1"),
    "deepseek-v3": Parsers("deepseek_v3"),
    "deepseek-v3.1": Parsers("deepseek_v31"),
    "deepseek-v3.2": Parsers("deepseek_v32"),
    "kimi-k2": Parsers("kimi_k2"),
    "kimi-k2-thinking": Parsers("kimi_k2"),
    "gpt-oss": Parsers(OFF, OFF),  # the server reads this format by itself
}


def _speculation(config: ServerConfig) -> dict[str, Any] | None:
    if not (speculation := config.arm.speculation):
        return None
    if speculation.method == "mtp":
        return {"decoding_type": "MTP", "num_nextn_predict_layers": speculation.tokens}
    if speculation.method == "ngram":
        return {"decoding_type": "NGram", "max_draft_len": speculation.tokens, "max_matching_ngram_size": 4}
    draft = {"max_draft_len": speculation.tokens, "speculative_model_dir": config.draft_weights}
    return {"decoding_type": "Eagle", **draft}


def _set(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _command(config: ServerConfig) -> Command:
    arm = config.arm
    cache = {
        "dtype": "fp8" if arm.kv_dtype == "fp8" else None,
        "enable_block_reuse": arm.prefix_caching is not False,
        "free_gpu_memory_fraction": config.memory_setting or 0.9,
        "host_cache_size": arm.kv_offload_gb and round(arm.kv_offload_gb * 2**30 / config.tp),
    }
    options = {
        "dtype": arm.dtype,
        "enable_chunked_prefill": True,  # off, a prompt over the step's budget fails
        "cuda_graph_config": {"max_batch_size": config.sequences, "enable_padding": True},
        "kv_cache_config": _set(cache),
        "speculative_config": _speculation(config),
        "disable_overlap_scheduler": True if arm.speculation and arm.speculation.method == "ngram" else None,
    }
    text = json.dumps(_set(options))  # JSON is YAML
    file = config.state_dir / f"options-{hashlib.sha256(text.encode()).hexdigest()[:8]}.yaml"
    flags = {
        "--host": config.host,
        "--port": config.port,
        "--tp_size": config.tp,
        "--max_seq_len": config.context,
        "--max_batch_size": config.sequences,
        "--max_num_tokens": PREFILL_TOKENS,
        "--tool_parser": flag_value(config.parsers.tool),
        "--reasoning_parser": flag_value(config.parsers.reasoning),
        "--extra_llm_api_options": file,
    }
    command = Command(flags, [config.weights], {"TRTLLM_NO_USAGE_STATS": 1}, {file: text})
    if arm.dtype and arm.dtype != config.checkpoint_dtype:
        own = f", {config.checkpoint_dtype}" if config.checkpoint_dtype else ""
        command.notes.append(
            f"TensorRT-LLM ignores `dtype: {arm.dtype}`, and computes in the checkpoint's own{own}"
        )
    return command


def _knobs(place: Workplace) -> list[Knob]:
    return [
        step_knob("--max_num_tokens", PREFILL_TOKENS),
        Knob("memory_share", (0.94,), more_helps=(KV_CACHE,)),
        sequences_knob(place),
        kv_dtype_knob("fp8"),
        Knob("--num_postprocess_workers", (4, 8), 0, (TPOT,)),
    ]


ENGINE = Engine(
    name="tensorrt-llm",
    title="TensorRT-LLM",
    aliases=("trtllm",),
    color="#117733",
    program=("trtllm-serve", "serve"),
    command=_command,
    knobs=_knobs,
    deploy=DeployRules(
        memory_option="free_gpu_memory_fraction",
        context_options=("--max_seq_len",),
        sequence_options=("--max_batch_size",),
    ),
    memory=MemoryRules(setting_covers="free memory", follows_checkpoint=True),
    router_problem=REFUSES_ADDED_FIELDS,  # serve/openai_protocol.py forbids extra fields
    converts_dtype=False,  # its PyTorch backend ignores the option
    parallel=ParallelFlags(tensor=("--tp_size",), pipeline=("--pp_size",)),
    bottlenecks=BottleneckRules(
        spellings={
            "max_sequences": "`--max_batch_size {}`",
            "memory_share": "`free_gpu_memory_fraction: {}` in its `kv_cache_config`",
            "kv_dtype": "`dtype: {}` in its `kv_cache_config`",
            "prefix_caching": "`enable_block_reuse: true` in its `kv_cache_config`",
        },
    ),
    variables=("TLLM_", "TRTLLM_"),
    parsers=_PARSERS,
    settings={
        "dtype": ANY,
        "quantization": ("fp8", "nvfp4", "awq"),  # as NVIDIA's Model Optimizer exports them
        "tp": ANY,
        "max_sequences": ANY,
        "memory_share": ANY,
        "kv_dtype": ("fp8",),
        "prefix_caching": ANY,
        "speculation": ANY,
        "kv_offload_gb": ANY,
        "kv_offload_backend": ("native",),
        "tool_parser": ANY,
        "reasoning_parser": ANY,
    },
    # NVIDIA's entrypoint turns on forward compatibility by itself.
    image=Image(
        "nvcr.io/nvidia/tensorrt-llm/release:1.2.1", cuda=13, entrypoint_words=0, compatibility_env={}
    ),
    logprob_routes=("completions", "chat"),  # older releases refuse them on the first
    version_at=("/version", "version"),
    # The pinned release has none of these. A newer one has them with statistics on, which slows it.
    metrics_path="/prometheus/metrics",
    metrics={
        "running": "trtllm_num_requests_running",
        "waiting": "trtllm_num_requests_waiting",
        "kv_use": "trtllm_kv_cache_utilization",
    },
    log_facts={"kv_cache_tokens": r"for max tokens in paged KV cache \((\d+)\)"},
)
