"""LMDeploy. Flags: lmdeploy/cli/serve.py and cli/utils.py."""

from enginelab.engines.base import ANY, PREFILL_TOKENS, Command, Engine, Image, Serving

_KV_DTYPES = {"fp8": "fp8", "fp8_e4m3": "fp8", "fp8_e5m2": "fp8_e5m2", "int8": "int8", "int4": "int4"}


def _algorithm(serving: Serving) -> str | None:
    if not (speculation := serving.arm.speculation) or speculation.method != "mtp":
        return speculation.method if speculation else None
    return "deepseek_mtp" if "deepseek" in (serving.arm.model or "").lower() else "qwen3_5_mtp"


def _command(serving: Serving) -> Command:
    arm = serving.arm
    # TurboMind refuses an FP8 cache, and only warns as it runs without speculation.
    pytorch = bool(arm.speculation) or (arm.kv_dtype or "").startswith("fp8")
    flags = {
        "--model-name": arm.model,
        "--server-name": serving.host,
        "--server-port": serving.port,
        "--backend": "pytorch" if pytorch else "turbomind",
        "--dtype": arm.dtype,
        "--model-format": arm.quantization,
        "--tp": serving.tp,
        "--session-len": serving.context,
        "--max-batch-size": serving.sequences,
        "--max-prefill-token-num": PREFILL_TOKENS,
        "--cache-max-entry-count": arm.memory_share,
        "--quant-policy": _KV_DTYPES.get(arm.kv_dtype or ""),
        "--enable-prefix-caching": arm.prefix_caching is not False,  # on in every other engine
        "--speculative-algorithm": _algorithm(serving),
        "--speculative-draft-model": serving.draft_weights,
        "--speculative-num-draft-tokens": arm.speculation and arm.speculation.tokens,
        "--generation-config": "lmdeploy",
    }
    notes = ["LMDeploy runs its PyTorch backend, since TurboMind lacks a setting of this arm"] * pytorch
    return Command(flags, [serving.weights], notes=notes)


ENGINE = Engine(
    name="lmdeploy",
    program=("lmdeploy", "serve", "api_server"),
    command=_command,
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
