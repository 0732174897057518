"""Text Generation Inference. Flags: launcher/src/main.rs."""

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

_KV_DTYPES = {"fp8": "fp8_e4m3fn", "fp8_e4m3": "fp8_e4m3fn", "fp8_e5m2": "fp8_e5m2"}
_UNCHUNKED_MODELS = ("gemma3", "qwen2_vl", "qwen2_5_vl", "mllama")  # models/__init__.py


def _can_chunk(model_type: str | None, speculates: bool) -> bool:
    """models/model.py. An old card or a model without flash attention cannot either, which we cannot see."""
    return not speculates and model_type not in _UNCHUNKED_MODELS


def _chunks_prefill(config: ServerConfig) -> bool:
    arm = config.arm
    is_on = (arm.own_option("PREFILL_CHUNKING") or "1").lower() in ("1", "true")
    speculates = bool(arm.speculation or arm.own_count("--speculate", "SPECULATE"))
    return is_on and arm.own_option("ATTENTION") != "paged" and _can_chunk(config.model_type, speculates)


def _conflict(config: ServerConfig, budget_tokens: int, input_tokens: int) -> str | None:
    """backends/v3/src/main.rs."""
    budget_tokens = config.arm.own_count("--max-batch-prefill-tokens") or budget_tokens
    input_tokens = config.arm.own_count("--max-input-tokens") or input_tokens
    if input_tokens <= budget_tokens or _chunks_prefill(config):
        return None
    return (
        f"TGI cannot chunk this arm's prompts, so its prefill budget of {budget_tokens:,} tokens "
        f"must cover its input limit of {input_tokens:,}"
    )


def _graph_sizes(sequences: int) -> str:
    """TGI's own list stops at 32."""
    sizes = [1, 2, 4, 8, *range(16, min(sequences, 256), 16), min(sequences, 256)]
    return ",".join(str(size) for size in sorted(set(sizes)) if size <= sequences)


def _command(config: ServerConfig) -> Command:
    arm = config.arm
    notes = ["TGI cannot be forced to an output length"]
    quantized = arm.quantization or config.quantized
    if quantized and arm.dtype:
        notes.append(f"TGI takes no dtype beside a quantization, so it does not compute in {arm.dtype}")
    chunks = _chunks_prefill(config)
    if chunks and arm.max_sequences:  # backends/v3/src/backend.rs
        notes.append("as TGI chunks prompts, `max_sequences` limits only its first batch after a pause")
    budget_tokens = max(PREFILL_TOKENS, config.longest_tokens)
    input_tokens = min(config.context - 1, budget_tokens)  # or it may not start without chunking
    flags = {
        "--model-id": config.weights,
        "--revision": config.hub_revision,
        "--hostname": config.host,
        "--port": config.port,
        "--dtype": not quantized and (arm.dtype or config.checkpoint_dtype),  # or Llama loads as float16
        "--quantize": arm.quantization == "fp8" and not config.quantized and "fp8",
        "--num-shard": config.tp,
        "--max-total-tokens": config.context,
        "--max-input-tokens": input_tokens,
        "--max-batch-prefill-tokens": budget_tokens,
        "--max-batch-size": arm.max_sequences,
        "--max-concurrent-requests": config.admitted,  # the excess is refused, not queued
        "--cuda-graphs": _graph_sizes(max(config.sequences, config.users if chunks else 0)),
        "--cuda-memory-fraction": config.memory_setting,
        "--kv-cache-dtype": _KV_DTYPES.get(arm.kv_dtype or ""),
        "--speculate": arm.speculation and arm.speculation.tokens,
        "--payload-limit": 1 << 28,  # the default of 2 MB refuses one photograph
        "--usage-stats": "off",
        # Its shards meet at a fixed port and socket, and its metrics have a fixed port too.
        "--master-port": config.neighbours > 0 and 29500 + config.neighbours,
        "--shard-uds-path": config.neighbours > 0 and f"/tmp/text-generation-replica-{config.neighbours}",
        "--prometheus-port": config.neighbours > 0 and 9000 + config.neighbours,
    }
    env = {} if arm.prefix_caching is None else {"PREFIX_CACHING": int(arm.prefix_caching)}
    return Command(flags, env=env, notes=notes, conflict=_conflict(config, budget_tokens, input_tokens))


def _knobs(place: Workplace) -> list[Knob]:
    batching = [
        Knob("--waiting-served-ratio", (0, 1.2), 0.3, (TPOT,), (TTFT, SLOTS)),
        Knob("--max-waiting-tokens", (5, 40), 20, (TPOT,), (TTFT, SLOTS)),
        sequences_knob(place),
    ]
    if _can_chunk(place.model_type, place.speculates):  # it then ignores them
        batching = []
    return [step_knob("--max-batch-prefill-tokens", PREFILL_TOKENS), *batching, kv_dtype_knob("fp8")]


ENGINE = Engine(
    name="tgi",
    title="TGI",
    color="#CC79A7",
    program=("text-generation-launcher",),
    command=_command,
    knobs=_knobs,
    deploy=DeployRules(
        downloads=True,
        http_client="curl",
        open_routes="its health, info and metrics routes",
        memory_option="--cuda-memory-fraction",
        context_options=("--max-total-tokens", "--max-input-tokens", "MAX_TOTAL_TOKENS", "MAX_INPUT_TOKENS"),
        sequence_options=("--max-batch-size", "MAX_BATCH_SIZE"),
        prefill_options=("--max-batch-prefill-tokens",),
        logs_key=True,
        passes_key_as_flag=True,
    ),
    memory=MemoryRules(setting_scale=0.9),  # TGI_WIGGLE_ROOM
    parallel=ParallelFlags(tensor=("--num-shard",)),
    bottlenecks=BottleneckRules(
        spellings={
            "max_sequences": "`--max-batch-size {}`",
            "kv_dtype": "`--kv-cache-dtype {}_e4m3fn`",
            "prefix_caching": "`PREFIX_CACHING=1`",
        },
        cache_options=("--max-batch-total-tokens", "MAX_BATCH_TOTAL_TOKENS"),
    ),
    variables=(
        "ATTENTION",
        "PREFIX_CACHING",
        "PREFILL_CHUNKING",
        "CUDA_GRAPHS",
        "MAX_",
        "QUANTIZE",
        "DTYPE",
        "KV_CACHE_",
        "SPECULATE",
    ),
    settings={
        "dtype": ("bfloat16", "float16"),
        "quantization": ("fp8", "awq", "gptq"),
        "tp": ANY,
        "max_sequences": ANY,
        "memory_share": ANY,
        "kv_dtype": _KV_DTYPES,
        "prefix_caching": ANY,
        "speculation": ("ngram",),
    },
    quantizes_to_fp8=True,
    image=Image("ghcr.io/huggingface/text-generation-inference:3.3.7", cuda=12, entrypoint_words=1),
    port=80,
    api_key_variable="API_KEY",
    served_name=lambda config: "tgi",  # any other name is taken for a LoRA adapter
    force_length={},
    logprob_routes=("tgi",),
    version_at=("/info", "version"),
    metrics={
        "running": "tgi_batch_current_size",
        "waiting": "tgi_queue_size",
        "timed_requests": "tgi_request_queue_duration_count",
        "queue_s": "tgi_request_queue_duration_sum",
        # It times batches, not requests.
        "batch_prefill_s": 'tgi_batch_inference_duration_sum{method="prefill"}',
        "batch_decode_s": 'tgi_batch_inference_duration_sum{method="decode"}',
    },
    log_facts={"kv_cache_tokens": r"Setting max batch total tokens to (\d+)"},
)
