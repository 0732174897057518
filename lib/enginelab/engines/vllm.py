"""vLLM. Flags: vllm/engine/arg_utils.py."""

import json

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
    TTFT,
    Knob,
    Workplace,
    kv_dtype_knob,
    sequences_knob,
    step_knob,
)
from enginelab.engines.parallel import ParallelFlags
from enginelab.engines.parsers import Parsers, flag_value

_LMCACHE = {"kv_connector": "LMCacheConnectorV1", "kv_role": "kv_both"}
# Names: vllm/tool_parsers and vllm/reasoning. The pairs follow vLLM's recipes.
_PARSERS = {
    "qwen2.5": Parsers("hermes"),
    "qwen3": Parsers("hermes", "qwen3"),
    "qwen3-instruct": Parsers("hermes"),
    "qwen3-thinking": Parsers("hermes", "deepseek_r1"),
    "qwen3-coder": Parsers("qwen3_coder"),
    "qwen3.5": Parsers("qwen3_coder", "qwen3"),
    "llama3": Parsers("llama3_json"),
    "llama4": Parsers("llama4_pythonic"),
    "mistral": Parsers("mistral"),
    "mistral-thinking": Parsers("mistral", "mistral"),
    "deepseek-r1-distill": Parsers(reasoning="deepseek_r1"),
    "deepseek-r1": Parsers("deepseek_v3", "deepseek_r1"),
    "deepseek-v3": Parsers("deepseek_v3"),
    "deepseek-v3.1": Parsers("deepseek_v31", "deepseek_v3"),
    "deepseek-v3.2": Parsers("deepseek_v32", "deepseek_v3"),
    "deepseek-v4": Parsers("deepseek_v4", "deepseek_v4"),
    "glm-4.5": Parsers("glm45", "glm45"),
    "glm-4.7": Parsers("glm47", "glm45"),
    "kimi-k2": Parsers("kimi_k2"),
    "kimi-k2-thinking": Parsers("kimi_k2", "kimi_k2"),
    "kimi-k3": Parsers("kimi_k3", "kimi_k3"),
    "gpt-oss": Parsers("openai", "openai_gptoss"),
    "gemma4": Parsers("gemma4", "gemma4"),
}


def _command(config: ServerConfig) -> Command:
    arm = config.arm
    speculation: dict[str, str | int] | None = None
    if arm.speculation:
        speculation = {"method": arm.speculation.method, "num_speculative_tokens": arm.speculation.tokens}
        speculation |= {"model": config.draft_weights} if config.draft_weights else {}
        if arm.speculation.method == "mtp" and config.hub_revision:  # its layers are loaded apart
            speculation["revision"] = config.hub_revision
    lmcache = arm.kv_offload_backend == "lmcache"
    flags = {
        "--revision": config.hub_revision,
        "--served-model-name": config.model,
        "--host": config.host,
        "--port": config.port,
        "--dtype": arm.dtype,
        # A quantized checkpoint names its own method, and a flag that differs from it is an error.
        "--quantization": arm.quantization == "fp8" and not config.quantized and "fp8_per_tensor",
        "--tensor-parallel-size": config.tp,
        "--max-model-len": config.context,
        "--max-num-seqs": config.sequences,
        "--max-num-batched-tokens": max(PREFILL_TOKENS, config.sequences),
        "--gpu-memory-utilization": config.memory_setting,
        "--kv-cache-dtype": arm.kv_dtype,
        "--enable-prefix-caching": arm.prefix_caching is True,
        "--no-enable-prefix-caching": arm.prefix_caching is False,
        "--speculative-config": speculation and json.dumps(speculation),
        "--kv-offloading-size": not lmcache and arm.kv_offload_gb,
        # `--kv-offloading-backend lmcache` wants a separate server; this connector runs in the engine.
        "--kv-transfer-config": lmcache and json.dumps(_LMCACHE),
        "--enable-auto-tool-choice": bool(flag_value(config.parsers.tool)),
        "--tool-call-parser": flag_value(config.parsers.tool),
        "--reasoning-parser": flag_value(config.parsers.reasoning),
        "--generation-config": not config.own_sampling and "vllm",
        "--enable-prompt-tokens-details": True,
    }
    env = {
        "VLLM_NO_USAGE_STATS": 1,
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_HTTP_TIMEOUT_KEEP_ALIVE": config.keep_alive_s,
        "VLLM_CACHE_ROOT": config.state_dir / "vllm",
    }
    if lmcache and arm.kv_offload_gb:
        env |= {"LMCACHE_LOCAL_CPU": "True", "LMCACHE_MAX_LOCAL_CPU_SIZE": arm.kv_offload_gb / config.tp}
    return Command(flags, [config.weights], env)


def _knobs(place: Workplace) -> list[Knob]:
    return [
        step_knob("--max-num-batched-tokens", PREFILL_TOKENS),
        Knob("memory_share", (0.95,), more_helps=(KV_CACHE,)),
        sequences_knob(place),
        kv_dtype_knob("fp8"),
        Knob("--attention-backend", ("FLASHINFER",)),
        Knob("--performance-mode", ("interactivity",), more_helps=(TPOT,)),
        Knob("--api-server-count", (4,), more_helps=(TTFT,)),
    ]


ENGINE = Engine(
    name="vllm",
    title="vLLM",
    color="#0072B2",
    program=("vllm", "serve"),
    command=_command,
    knobs=_knobs,
    deploy=DeployRules(
        downloads=True,
        open_routes="some routes outside /v1, of which /invocations generates text",
        memory_option="--gpu-memory-utilization",
        context_options=("--max-model-len",),
        sequence_options=("--max-num-seqs",),
    ),
    memory=MemoryRules(states_a_request=2, follows_checkpoint=True, offloads_to_shm=True),
    parallel=ParallelFlags(
        tensor=("--tensor-parallel-size", "-tp"),
        pipeline=("--pipeline-parallel-size", "-pp"),
        data=("--data-parallel-size", "-dp"),
    ),
    bottlenecks=BottleneckRules(
        spellings={
            "max_sequences": "`--max-num-seqs {}`",
            "memory_share": "`--gpu-memory-utilization {}`",
            "kv_dtype": "`--kv-cache-dtype {}`",
            "prefix_caching": "`--enable-prefix-caching`",
        },
        cache_options=("--num-gpu-blocks-override", "--kv-cache-memory-bytes", "VLLM_CPU_KVCACHE_SPACE"),
        no_reuse_options=("--no-enable-prefix-caching",),
        may_reserve_replies=False,  # it preempts instead: v1/core/sched/scheduler.py
    ),
    variables=("VLLM_",),
    parsers=_PARSERS,
    settings={
        "dtype": ANY,
        "quantization": ("fp8", "awq", "gptq", "nvfp4"),
        "tp": ANY,
        "max_sequences": ANY,
        "memory_share": ANY,
        "kv_dtype": ("fp8", "fp8_e4m3", "fp8_e5m2"),
        "prefix_caching": ANY,
        "speculation": ANY,
        "kv_offload_gb": ANY,
        "kv_offload_backend": ANY,
        "tool_parser": ANY,
        "reasoning_parser": ANY,
    },
    quantizes_to_fp8=True,
    image=Image(
        "docker.io/vllm/vllm-openai:v0.34.0",
        cuda=13,
        entrypoint_words=2,
        compatibility_env={"VLLM_ENABLE_CUDA_COMPATIBILITY": "1"},
    ),
    help_flag="--help=all",
    api_key_variable="VLLM_API_KEY",
    logprob_routes=("vllm", "completions"),
    version_at=("/version", "version"),
    metrics={
        "running": "vllm:num_requests_running",
        "waiting": "vllm:num_requests_waiting",
        "kv_use": "vllm:kv_cache_usage_perc",
        "generated_tokens": "vllm:generation_tokens_total",
        "preemptions": "vllm:num_preemptions_total",
        "timed_requests": "vllm:request_queue_time_seconds_count",
        "queue_s": "vllm:request_queue_time_seconds_sum",
        "prefill_s": "vllm:request_prefill_time_seconds_sum",
        "decode_s": "vllm:request_decode_time_seconds_sum",
        "prefix_query_tokens": "vllm:prefix_cache_queries_total",
        "prefix_hit_tokens": "vllm:prefix_cache_hits_total",
        "drafts": "vllm:spec_decode_num_drafts_total",
        "accepted_tokens": "vllm:spec_decode_num_accepted_tokens_total",
    },
    log_facts={
        "kv_cache_tokens": r"KV cache size: ([\d,]+) tokens",
        "quantization": r" quantization=(\w+)",
        "context": r"max_model_len: reduced from \d+ to (\d+)",
    },
)
