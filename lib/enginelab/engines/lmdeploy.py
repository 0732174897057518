"""LMDeploy. Flags: lmdeploy/cli/serve.py and cli/utils.py."""

from enginelab.engines.base import ANY, PREFILL_TOKENS, Command, Engine, Image, MemoryRules, ServerConfig

_KV_DTYPES = {"fp8": "fp8", "fp8_e4m3": "fp8", "fp8_e5m2": "fp8_e5m2", "int8": "int8", "int4": "int4"}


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
        "--generation-config": "lmdeploy",
    }
    note = "LMDeploy runs its PyTorch backend, since TurboMind lacks a setting of this arm"
    return Command(flags, [config.weights], notes=[note] if pytorch else [])


ENGINE = Engine(
    name="lmdeploy",
    title="LMDeploy",
    color="#56B4E9",
    program=("lmdeploy", "serve", "api_server"),
    command=_command,
    memory=MemoryRules(setting_covers="free memory"),
    variables=("LMDEPLOY_", "TM_"),
    settings={
        "dtype": ("bfloat16", "float16"),
        "quantization": ("fp8", "awq", "gptq"),
        "tp": ANY,
        "max_sequences": ANY,
        "memory_share": ANY,
        "kv_dtype": _KV_DTYPES,
        "prefix_caching": ANY,
        "speculation": ("mtp", "eagle3"),
    },
    image=Image("docker.io/openmmlab/lmdeploy:v0.18.0-cu12.8", cuda=12, entrypoint_words=0),
    port=23333,
    logprob_routes=("lmdeploy",),
    metrics={
        "running": "lmdeploy:num_requests_running",
        "waiting": "lmdeploy:num_requests_waiting",
        "kv_use": "lmdeploy:gpu_cache_usage_perc",
        "prefix_hit_tokens": "lmdeploy:cached_tokens_total",
        "drafts": "lmdeploy:spec_decode_num_drafts_total",
        "accepted_tokens": "lmdeploy:spec_decode_num_accepted_tokens_total",
    },
    log_notes={"Fallback to pytorch engine": "LMDeploy fell back from TurboMind to its PyTorch backend"},
)
