"""LMDeploy. Flags: lmdeploy/cli/serve.py and cli/utils.py."""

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
from enginelab.engines.knobs import KV_CACHE, Knob, Workplace, kv_dtype_knob, sequences_knob, step_knob
from enginelab.engines.parallel import ParallelFlags
from enginelab.engines.parsers import OFF, Parsers, flag_value

_KV_DTYPES = {"fp8": "fp8", "fp8_e4m3": "fp8", "fp8_e5m2": "fp8_e5m2", "int8": "int8", "int4": "int4"}
# Names: lmdeploy/serve/parsers. `default` reads <think> tags.
_PARSERS = {
    "qwen2.5": Parsers("qwen2d5"),
    "qwen3": Parsers("qwen3", "default"),
    "qwen3-instruct": Parsers("qwen3"),
    "qwen3-thinking": Parsers("qwen3", "default"),
    "qwen3-coder": Parsers("qwen3coder"),
    "qwen3.5": Parsers("qwen3coder", "default"),
    "llama3": Parsers("llama3"),
    "deepseek-r1-distill": Parsers(reasoning="default"),
    "deepseek-r1": Parsers(reasoning="default"),
    "deepseek-v3.1": Parsers(reasoning="deepseek-v3"),
    "deepseek-v3.2": Parsers("deepseek-v32", "deepseek-v32"),
    "deepseek-v4": Parsers("deepseek-v4", "deepseek-v4"),
    "glm-4.5": Parsers(reasoning="default"),
    "glm-4.7": Parsers("glm47", "default"),
    "kimi-k2": Parsers("kimi_k2"),
    "kimi-k2-thinking": Parsers("kimi_k2", "default"),
    "gpt-oss": Parsers(OFF, OFF),  # the server reads this format by itself
}


def _algorithm(config: ServerConfig) -> str | None:
    if not (speculation := config.arm.speculation) or speculation.method != "mtp":
        return speculation.method if speculation else None
    return "deepseek_mtp" if "deepseek" in config.model.lower() else "qwen3_5_mtp"


def _command(config: ServerConfig) -> Command:
    arm = config.arm
    # TurboMind refuses an FP8 cache, and only warns as it runs without speculation.
    pytorch = bool(arm.speculation) or (arm.kv_dtype or "").startswith("fp8")
    flags = {
        "--model-name": config.model,
        "--server-name": config.host,
        "--server-port": config.port,
        "--backend": "pytorch" if pytorch else "turbomind",
        "--dtype": arm.dtype,
        "--model-format": arm.quantization,
        "--tp": config.tp,
        "--session-len": config.context,
        "--max-batch-size": config.sequences,
        "--max-prefill-token-num": PREFILL_TOKENS,
        "--cache-max-entry-count": config.memory_setting,
        "--quant-policy": _KV_DTYPES.get(arm.kv_dtype or ""),
        "--enable-prefix-caching": arm.prefix_caching is not False,  # on in every other engine
        "--speculative-algorithm": _algorithm(config),
        "--speculative-draft-model": config.draft_weights,
        "--speculative-num-draft-tokens": arm.speculation and arm.speculation.tokens,
        # TurboMind ignores it. It is always given, since `args` or LMDeploy's own fallback may pick PyTorch.
        "--logprobs-mode": config.gives_logprobs and "raw_logprobs",
        "--tool-call-parser": flag_value(config.parsers.tool),
        "--reasoning-parser": flag_value(config.parsers.reasoning),
        "--generation-config": not config.own_sampling and "lmdeploy",
    }
    note = "LMDeploy runs its PyTorch backend, since TurboMind lacks a setting of this arm"
    env = {"UVICORN_TIMEOUT_KEEP_ALIVE": config.keep_alive_s}
    return Command(flags, [config.weights], env, notes=[note] if pytorch else [])


def _knobs(place: Workplace) -> list[Knob]:
    return [
        step_knob("--max-prefill-token-num", PREFILL_TOKENS),
        Knob("memory_share", (0.95,), more_helps=(KV_CACHE,)),
        sequences_knob(place),
        kv_dtype_knob("int8", "int4"),
        Knob("--backend", ("pytorch",)),
    ]


ENGINE = Engine(
    name="lmdeploy",
    title="LMDeploy",
    color="#56B4E9",
    program=("lmdeploy", "serve", "api_server"),
    command=_command,
    knobs=_knobs,
    # It takes `--revision` and then ignores it, so it is not left to download the model.
    deploy=DeployRules(
        api_key_flag="--api-keys",
        open_routes="its health route",
        memory_option="--cache-max-entry-count",
        context_options=("--session-len",),
        sequence_options=("--max-batch-size",),
    ),
    memory=MemoryRules(setting_covers="free memory"),
    parallel=ParallelFlags(tensor=("--tp",)),
    bottlenecks=BottleneckRules(
        spellings={
            "max_sequences": "`--max-batch-size {}`",
            "memory_share": "`--cache-max-entry-count {}`",
            "kv_dtype": "`--quant-policy {}`",
            "prefix_caching": "`--enable-prefix-caching`",
        },
    ),
    variables=("LMDEPLOY_", "TM_"),
    parsers=_PARSERS,
    settings={
        "dtype": ("bfloat16", "float16"),
        "quantization": ("fp8", "awq", "gptq"),
        "tp": ANY,
        "max_sequences": ANY,
        "memory_share": ANY,
        "kv_dtype": _KV_DTYPES,
        "prefix_caching": ANY,
        "speculation": ("mtp", "eagle3"),
        "tool_parser": ANY,
        "reasoning_parser": ANY,
    },
    image=Image("docker.io/openmmlab/lmdeploy:v0.18.0-cu12.8", cuda=12, entrypoint_words=0),
    port=23333,
    version_flag="--version",
    logprob_routes=("lmdeploy",),
    metrics={
        "running": "lmdeploy:num_requests_running",
        # Requests beyond `--max-batch-size` wait in its API server, where its queue time misses them too.
        "waiting": "lmdeploy:num_requests_waiting + lmdeploy:num_api_requests_waiting",
        "kv_use": "lmdeploy:gpu_cache_usage_perc",
        "generated_tokens": "lmdeploy:generation_tokens_total",
        "timed_requests": "lmdeploy:request_queue_time_seconds_count",
        "queue_s": "lmdeploy:request_queue_time_seconds_sum",
        "prefill_s": "lmdeploy:request_prefill_time_seconds_sum",
        "decode_s": "lmdeploy:request_decode_time_seconds_sum",
        "prefix_query_tokens": "lmdeploy:prompt_tokens_total",
        "prefix_hit_tokens": "lmdeploy:cached_tokens_total",
        "drafts": "lmdeploy:spec_decode_num_drafts_total",
        "accepted_tokens": "lmdeploy:spec_decode_num_accepted_tokens_total",
    },
    gauge_period_s=10,  # serve/openai/api_server.py
    log_notes={"Fallback to pytorch engine": "LMDeploy fell back from TurboMind to its PyTorch backend"},
)
