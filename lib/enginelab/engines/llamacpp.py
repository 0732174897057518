"""llama.cpp's llama-server. Flags: tools/server/README.md."""

from pathlib import PurePosixPath
from urllib.parse import quote

from enginelab.common.text import count
from enginelab.engines.base import (
    ANY,
    GGUF_TYPES,
    BottleneckRules,
    Command,
    DeployRules,
    Engine,
    Image,
    ServerConfig,
)
from enginelab.engines.knobs import (
    TPOT,
    TTFT,
    Knob,
    Workplace,
    kv_dtype_knob,
    sequences_knob,
    thread_counts,
)
from enginelab.engines.parsers import OFF

_SPECULATION = {"mtp": "draft-mtp", "eagle3": "draft-eagle3", "ngram": "ngram-simple"}
_KV_DTYPES = {"q8_0": "q8_0", "q4_0": "q4_0", "int8": "q8_0", "bf16": "bf16", "f16": "f16", "fp8": "f8_e4m3"}


def _model(config: ServerConfig) -> dict[str, str]:
    if not config.hub_revision:
        return {"-m": config.weights}
    # `--hf-repo` takes no revision, so the file is named by its address, and kept under `-m`.
    owner, repo, file = config.weights.split("/", 2)
    kept = config.state_dir / f"{config.hub_revision[:12]}-{PurePosixPath(file).name}"
    url = f"https://huggingface.co/{owner}/{repo}/resolve/{config.hub_revision}/{quote(file)}"
    return {"-m": str(kept), "--model-url": url}


def _conflict(config: ServerConfig, kv_dtype: str | None) -> str | None:
    """src/llama-context.cpp."""
    arm = config.arm
    flash_attention = arm.own_option("--flash-attn", "-fa", "LLAMA_ARG_FLASH_ATTN")
    values_dtype = arm.own_option("--cache-type-v", "-ctv") or kv_dtype or ""
    if flash_attention in ("off", "disabled", "false", "0") and values_dtype.startswith(("q", "iq")):
        return f"llama.cpp needs flash attention for a {values_dtype} cache, and this arm turns it off"
    return None


def _command(config: ServerConfig) -> Command:
    arm = config.arm
    slots = config.sequences
    kv_dtype = _KV_DTYPES.get(arm.kv_dtype or "")
    flags = {
        **_model(config),
        "-a": config.model,
        "--host": config.host,
        "--port": config.port,
        "-np": slots,
        # The total, split evenly over the slots. A shared pool would fail every request when it filled.
        "-c": slots * config.slot_tokens,
        "--threads": not arm.own_option("-t", "LLAMA_ARG_THREADS") and config.threads,
        "-ngl": config.gpu_count > 0 and "all",
        # CUDA has lost `row`, though the help still lists it, and `tensor` is experimental.
        "--split-mode": config.tp > 1 and "layer",
        "--fit": "off",  # on, it changes options to suit the free memory of the moment
        "-ctk": kv_dtype,
        "-ctv": kv_dtype,
        "--no-cache-prompt": arm.prefix_caching is False,
        "--cache-ram": round((arm.kv_offload_gb or 0) * 1024),  # no other engine has a host cache unasked
        # By default a tenth in common is enough, so a shared system prompt would let users evict each other.
        "--slot-prompt-similarity": config.has_sessions and 0.8,
        "--spec-type": arm.speculation and _SPECULATION[arm.speculation.method],
        "--spec-draft-n-max": arm.speculation and arm.speculation.tokens,
        "-md": config.draft_weights,
        # It derives both parsers from the chat template, since `--jinja` is its default.
        "--skip-chat-parsing": config.parsers.tool == OFF,
        "--reasoning-format": config.parsers.reasoning,
        "--repeat-penalty": not config.own_sampling and 1,  # a GGUF file may carry its own
        "--metrics": True,
        "--offline": not config.hub_revision,
    }
    notes = (
        [f"llama.cpp has {count(slots, 'slot')}, so any more requests wait"] if config.users > slots else []
    )
    if config.tp > 1:
        notes.append("llama.cpp gives each GPU whole layers, which adds memory but is not tensor parallelism")
    if config.parsers.tool == OFF and config.parsers.reasoning != OFF:
        notes.append("with `tool_parser: none`, llama.cpp leaves reasoning unparsed too")
    return Command(flags, notes=notes, conflict=_conflict(config, kv_dtype))


def _knobs(place: Workplace) -> list[Knob]:
    return [
        Knob("--flash-attn", ("off",)),  # `auto` turns it on wherever it can
        Knob("--ubatch-size", (2048, 1024, 128) if place.on_gpu else (128, 32), 512, (TTFT,), (TPOT,)),
        sequences_knob(place),
        Knob("--kv-unified", (True,)),
        Knob("--threads", () if place.on_gpu else thread_counts(place)),
        Knob("--batch-size", (512,) if place.on_gpu else (64,), 2048, (TTFT,), (TPOT,)),
        kv_dtype_knob("q8_0"),
    ]


ENGINE = Engine(
    name="llama.cpp",
    aliases=("llamacpp", "llama-cpp"),
    color="#E69F00",
    program=("llama-server",),
    command=_command,
    knobs=_knobs,
    deploy=DeployRules(
        downloads=True,
        http_client="curl",
        open_routes="its health route, its list of models and its web page",
        context_options=("-c", "--ctx-size"),
        sequence_options=("-np", "--parallel"),
    ),
    force_length={"ignore_eos": True},  # which bans the end tokens
    bottlenecks=BottleneckRules(
        spellings={
            "max_sequences": "`-np {}`, with `-c` raised in proportion",
            "kv_dtype": "`-ctk {0} -ctv {0}`",
            "prefix_caching": "leaving out `--no-cache-prompt`",
            "kv_offload_gb": "a larger `--cache-ram`",
        },
        no_reuse_options=("--no-cache-prompt",),
    ),
    variables=("LLAMA_", "GGML_"),
    settings={
        "gguf": ANY,
        "dtype": ANY,
        "quantization": GGUF_TYPES,
        "tp": ANY,
        "max_sequences": ANY,
        "kv_dtype": _KV_DTYPES,
        "prefix_caching": ANY,
        "speculation": _SPECULATION,
        "kv_offload_gb": ANY,
        "kv_offload_backend": ("native",),
        "tool_parser": (OFF,),
        "reasoning_parser": (OFF, "deepseek", "deepseek-legacy"),
    },
    reads_gguf=True,
    has_slots=True,
    most_sequences=256,
    image=Image(
        "ghcr.io/ggml-org/llama.cpp:server-cuda-b11960",
        cuda=12,
        entrypoint_words=1,
        cpu_name="ghcr.io/ggml-org/llama.cpp:server-b11960",
    ),
    port=8080,
    conda_specs=("llama.cpp ==9222 cpu*",),
    conda_download_mb=200,
    conda_note="conda-forge builds llama.cpp without AVX, so this arm is slower than an optimised build",
    api_key_variable="LLAMA_API_KEY",
    version_at=("/props", "build_info"),
    metrics={
        "running": "llamacpp:requests_processing",
        "waiting": "llamacpp:requests_deferred",
        "generated_tokens": "llamacpp:tokens_predicted_total",
        "prefill_s": "llamacpp:prompt_seconds_total",
        "decode_s": "llamacpp:tokens_predicted_seconds_total",
        "prefix_hit_tokens": "llamacpp:prompt_tokens_cached_total",
        "drafts": "llamacpp:spec_decode_num_drafts_total",
        "accepted_tokens": "llamacpp:spec_decode_num_accepted_tokens_total",
    },
    log_facts={"max_sequences": r"n_slots = (\d+)", "context": r"new slot, n_ctx = (\d+)"},
)
