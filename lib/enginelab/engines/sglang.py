"""SGLang. Flags: the fields under sglang/srt/arg_groups/fields/."""

import math
from typing import Any

from enginelab.engines.base import (
    ANY,
    PREFILL_TOKENS,
    BottleneckRules,
    Command,
    DeployRules,
    Engine,
    GaugePage,
    Image,
    MemoryRules,
    ServerConfig,
)
from enginelab.engines.knobs import (
    KV_CACHE,
    SLOTS,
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

_GRAPH_LIMIT = "--cuda-graph-max-bs-decode"
_STATES_A_PATH = "--mamba-max-states-per-path"
_SHARE = "--mem-fraction-static"
# What it leaves outside that share by default: arg_groups/memory_hook.py.
_RESERVE_MIB = 512
_RESERVE_MIB_A_TOKEN = 1.5
_KV_DTYPES = {"fp8": "fp8_e4m3", "fp8_e4m3": "fp8_e4m3", "fp8_e5m2": "fp8_e5m2"}
_ALGORITHMS = {"mtp": "NEXTN", "eagle3": "EAGLE3", "ngram": "NGRAM"}
# Names: function_call/function_call_parser.py and parser/reasoning_parser.py.
_PARSERS = {
    "qwen2.5": Parsers("qwen25"),
    "qwen3": Parsers("qwen25", "qwen3"),
    "qwen3-instruct": Parsers("qwen25"),
    "qwen3-thinking": Parsers("qwen25", "qwen3-thinking"),
    "qwen3-coder": Parsers("qwen3_coder"),
    "qwen3.5": Parsers("qwen3_coder", "qwen3"),
    "llama3": Parsers("llama3"),
    "llama4": Parsers("pythonic"),
    "mistral": Parsers("mistral"),
    "mistral-thinking": Parsers("mistral", "mistral"),
    "deepseek-r1-distill": Parsers(reasoning="deepseek-r1"),
    "deepseek-r1": Parsers("deepseekv3", "deepseek-r1"),
    "deepseek-v3": Parsers("deepseekv3"),
    "deepseek-v3.1": Parsers("deepseekv31", "deepseek-v3"),
    "deepseek-v3.2": Parsers("deepseekv32", "deepseek-v3"),
    "deepseek-v4": Parsers("deepseekv4", "deepseek-v4"),
    "glm-4.5": Parsers("glm45", "glm45"),
    "glm-4.7": Parsers("glm47", "glm45"),
    "kimi-k2": Parsers("kimi_k2"),
    "kimi-k2-thinking": Parsers("kimi_k2", "kimi_k2"),
    "kimi-k3": Parsers("kimi_k3", "kimi_k3"),
    "gpt-oss": Parsers("gpt-oss", "gpt-oss"),
    "gemma4": Parsers("gemma4", "gemma4"),
}


def _speculation(config: ServerConfig) -> dict[str, Any]:
    if not (speculation := config.arm.speculation):
        return {}
    flags = {
        "--speculative-algorithm": _ALGORITHMS[speculation.method],
        "--speculative-draft-model-path": config.draft_weights,
        "--speculative-num-draft-tokens": speculation.tokens + 1,  # SGLang counts the verified token too
    }
    if speculation.method != "ngram":  # a chain, as in the other engines, not a tree
        flags |= {"--speculative-num-steps": speculation.tokens, "--speculative-eagle-topk": 1}
    return flags


def _headroom_notes(config: ServerConfig) -> list[str]:
    """Its own reserve is a generous rule of thumb, so only under half of it is worth a note."""
    if not (config.gpu_memory_bytes and config.memory_setting) or config.arm.own_option(_SHARE):
        return []
    chunk_tokens = config.arm.own_count("--chunked-prefill-size") or PREFILL_TOKENS
    reserve_gib = (_RESERVE_MIB + _RESERVE_MIB_A_TOKEN * chunk_tokens) / 1024
    left_gib = (1 - config.memory_setting) * config.gpu_memory_bytes / 2**30
    if left_gib >= reserve_gib / 2:
        return []
    return [
        f"SGLang would itself keep {reserve_gib:.1f} GiB free for prefill steps of {chunk_tokens:,} tokens, "
        f"and has {left_gib:.1f} GiB, so full steps may run out of memory; a lower `memory_share` leaves more"
    ]


def _command(config: ServerConfig) -> Command:
    arm = config.arm
    flags = {
        "--model-path": config.weights,
        "--revision": config.hub_revision,
        "--served-model-name": config.model,
        "--host": config.host,
        "--port": config.port,
        "--dtype": arm.dtype,
        # Left to a quantized checkpoint: naming `awq` would rule out the faster Marlin kernel.
        "--quantization": arm.quantization == "fp8" and not config.quantized and "fp8",
        "--tp-size": config.tp,
        "--context-length": config.context,
        "--max-running-requests": config.sequences,  # speculation would set it to 48
        # Its own limit falls with the card's memory, to 32 on an A100 40 GB and to 8 below 20 GB.
        _GRAPH_LIMIT: (config.equal_memory or config.sequences > 128) and config.sequences,
        "--chunked-prefill-size": PREFILL_TOKENS,
        _SHARE: config.memory_setting,
        "--max-mamba-cache-size": config.pooled_states or None,  # by default it takes 47% of the cache's room
        # Otherwise a long history leaves a state for each chunk, and those evict other agents' last ones.
        _STATES_A_PATH: bool(config.pooled_sessions) and 1,
        "--kv-cache-dtype": _KV_DTYPES.get(arm.kv_dtype or ""),
        "--disable-radix-cache": arm.prefix_caching is False,
        **_speculation(config),
        "--enable-hierarchical-cache": bool(arm.kv_offload_gb),
        "--hicache-size": arm.kv_offload_gb and math.ceil(arm.kv_offload_gb / config.tp),  # for each rank
        "--tool-call-parser": flag_value(config.parsers.tool),
        "--reasoning-parser": flag_value(config.parsers.reasoning),
        "--sampling-defaults": not config.own_sampling and "openai",
        "--enable-cache-report": True,
        "--enable-metrics": True,
    }
    env = {"SGLANG_CACHE_DIR": config.state_dir / "sglang", "SGLANG_TIMEOUT_KEEP_ALIVE": config.keep_alive_s}
    command = Command(
        flags, env=env, notes=_headroom_notes(config), optional_flags=(_GRAPH_LIMIT, _STATES_A_PATH)
    )
    if config.pooled_states and config.sequences < config.users:
        command.notes.append(
            f"SGLang runs at most {config.sequences} requests at once, since each takes several copies "
            "of this model's state from the room for its cache; `max_sequences` changes that"
        )
    return command


def _knobs(place: Workplace) -> list[Knob]:
    return [
        step_knob("--chunked-prefill-size", PREFILL_TOKENS),
        Knob("memory_share", (0.9,), more_helps=(KV_CACHE,)),
        Knob("--enable-mixed-chunk", (True,), more_helps=(TPOT,)),
        Knob("--schedule-conservativeness", (0.3, 1.3), 1, (KV_CACHE,), (SLOTS, TTFT)),
        sequences_knob(place),
        kv_dtype_knob("fp8"),
        Knob("--attention-backend", ("flashinfer",)),
        Knob("--schedule-policy", ("lpm",)),
    ]


ENGINE = Engine(
    name="sglang",
    title="SGLang",
    color="#D55E00",
    program=("python3", "-m", "sglang.launch_server"),
    command=_command,
    knobs=_knobs,
    deploy=DeployRules(
        downloads=True,
        api_key_flag="--api-key",
        logs_key=True,
        memory_option=_SHARE,
        context_options=("--context-length",),
        sequence_options=("--max-running-requests",),
    ),
    # mem_cache/kv_cache_configurator.py: three states a request, and two more for the overlap scheduler.
    # mem_cache/unified_radix_cache.py: a turn leaves the states at the ends of its prompt and of its reply.
    # The first is locked as the second is stored, so a limit of one for each path does not evict it.
    memory=MemoryRules(
        setting_covers="weights and cache",
        states_a_request=5,
        states_a_session=2,
        pools_states=True,
        follows_checkpoint=True,
    ),
    parallel=ParallelFlags(
        tensor=("--tp-size", "--tensor-parallel-size", "--tp"),
        pipeline=("--pp-size", "--pipeline-parallel-size"),
        data=("--dp-size", "--data-parallel-size", "--dp"),
        data_within_tp=("--enable-dp-attention",),
    ),
    bottlenecks=BottleneckRules(
        spellings={
            "max_sequences": "`--max-running-requests {}`",
            "memory_share": "`--mem-fraction-static {}`",
            "kv_dtype": "`--kv-cache-dtype {}_e4m3`",
            "prefix_caching": "leaving out `--disable-radix-cache`",
        },
        cache_options=("--max-total-tokens",),
        no_reuse_options=("--disable-radix-cache",),
    ),
    variables=("SGLANG_", "SGL_"),
    parsers=_PARSERS,
    settings={
        "dtype": ANY,
        "quantization": ("fp8", "awq", "gptq", "nvfp4"),
        "tp": ANY,
        "max_sequences": ANY,
        "memory_share": ANY,
        "kv_dtype": _KV_DTYPES,
        "prefix_caching": ANY,
        "speculation": _ALGORITHMS,
        "kv_offload_gb": ANY,
        "kv_offload_backend": ("native",),
        "tool_parser": ANY,
        "reasoning_parser": ANY,
    },
    quantizes_to_fp8=True,
    block_fp8_compile_s=15 * 60,  # layers/deep_gemm_wrapper/compile_utils.py says 10 to 20 minutes
    # The container toolkit turns forward compatibility on by itself.
    image=Image("docker.io/lmsysorg/sglang:v0.5.23", cuda=13, entrypoint_words=0, compatibility_env={}),
    port=30000,
    logprob_routes=("sglang",),
    # Not /ready, which older forks lack. /health generates a token, but only start-up asks it.
    version_at=("/server_info", "version"),
    metrics={
        "generated_tokens": "sglang:generation_tokens_total",
        "preemptions": "sglang:num_retracted_requests_total",
        # It times a request's wait again after each preemption, so it has no count of requests.
        "queue_s": "sglang:queue_time_seconds_sum",
        "prefill_s": 'sglang:per_stage_req_latency_seconds_sum{stage="prefill_forward"}',
        "decode_s": "sglang:inter_token_latency_seconds_sum",
        "prefix_query_tokens": "sglang:prompt_tokens_total",
        "prefix_hit_tokens": "sglang:cached_tokens_total",
        "acceptance_length": "sglang:spec_accept_length",
    },
    late_counters=(
        "generated_tokens",
        "preemptions",
        "prefix_query_tokens",
        "prefix_hit_tokens",
        "queue_s",
        "prefill_s",
        "decode_s",
    ),
    # On /metrics these change only every 40 decode steps, and a prefill reports the batch before it.
    gauge_page=GaugePage(
        "/v1/loads?include=core&format=prometheus",
        {
            "running": "sglang_num_running_reqs",
            "waiting": "sglang_num_waiting_reqs",
            "kv_use": "sglang_token_usage",
            "sequence_limit": "sglang_max_running_requests",
        },
        timestamp="sglang_timestamp",
    ),
    leftover_files="/dev/shm/sglang_loads_*.shm",
    log_facts={
        "kv_cache_tokens": r"(?:max_total_num_tokens=|KV Cache is allocated.*#tokens: )(\d+)",
        "max_sequences": r"max_running_requests(?:=| is capped to |"
        r" was reduced from the requested \d+ to )(\d+)",
    },
)
