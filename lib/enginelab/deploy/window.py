"""The window and the sequences of a deployed server, held against the model's limit and the GPU's memory."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from enginelab import sizing
from enginelab.analysis.arms import ArmRecord
from enginelab.common.errors import InputError, LabError
from enginelab.common.text import count
from enginelab.deploy import options
from enginelab.engines.base import Engine
from enginelab.serving.weights.config import known_config
from enginelab.sizing.units import GIB
from enginelab.study.arm import Arm

_ROOMY_TOKENS = 32_768  # the default, where arithmetic says that it fits
_USUAL_TOKENS = 8192  # the default otherwise
_SAFE_TOKENS = 4096  # the default for a model whose limit is unknown
_SLOT_STEP_TOKENS = 256


@dataclass(frozen=True)
class Window:
    tokens: int
    sequences: int
    has_chosen_sequences: bool  # by `--max-sequences`, and not by the benchmark
    arm: Arm  # without whatever options of its own `--context` and `--max-sequences` have replaced
    differences: list[str]
    warnings: list[str]


def choose_window(
    record: ArmRecord, arm: Arm, engine: Engine, asked: int | None, asked_sequences: int | None = None
) -> Window:
    launch = record.latest
    rules = engine.deploy
    measured_sequences = _measured_sequences(record, arm, engine)
    sequences = asked_sequences or measured_sequences
    differences = []
    if asked_sequences:
        arm = _with_sequences(arm, engine, asked_sequences)
    measured = (launch.slot_tokens if engine.has_slots else arm.context) or launch.slot_tokens or 0
    own = arm.own_option(*rules.context_options)
    if own and asked is None:
        if asked_sequences and engine.has_slots:
            raise InputError("the arm's own options size its slots, so give `--context` too")
        kept = f"The arm's own options set the window, to {own}. `--context` replaces them."
        if asked_sequences:
            differences.append(_resized(sequences, measured_sequences))
        return Window(measured or _SAFE_TOKENS, sequences, bool(asked_sequences), arm, differences, [kept])

    limit = _model_limit(launch.config or known_config(arm.model or "") or {})
    # What was measured is known to work, as it may beyond the config's limit with RoPE scaling in `args`.
    limit = limit and max(limit, arm.context or 0)
    if asked and limit and asked > limit:
        raise InputError(f"--context {asked} is over the model's own limit of {limit:,} tokens")
    deployment = _deployment(record, arm, engine, sequences / measured_sequences)
    tokens = asked or _default(arm, measured, limit, deployment, sequences if engine.has_slots else 1)
    if engine.has_slots:
        tokens += -tokens % _SLOT_STEP_TOKENS
    running = sequences
    warnings = list[str]()
    is_larger = tokens > measured or sequences > measured_sequences
    if deployment and is_larger:
        if why := sizing.why_not_fit(deployment, tokens):
            option = "--max-sequences" if deployment.pooled_states and asked_sequences else "--context"
            raise InputError(f"a window of {tokens:,} tokens does not fit: {why}; give a smaller `{option}`")
        running, warnings = _sequences_that_fit(deployment, engine, tokens, sequences)
    elif is_larger and (host := _on_the_measured_cpu(record, arm, engine)):
        running = max(1, min(sequences, sizing.fit(host, tokens).sequences.low))
    elif is_larger:
        unknown = "the GPU or the model is unknown" if record.gpu_count else "no GPU was measured"
        warnings.append(f"The window was not checked against memory, since {unknown}.")
    if not limit and tokens > measured:
        warnings.append(
            "The run does not hold the model's own limit, so the window was not checked against it."
        )

    if own:
        arm = options.without(arm, rules.context_options)
        differences.append(f"The window is {tokens:,} tokens, in place of the arm's own option of {own}.")
    elif tokens != measured:
        was = f", where {measured:,} were measured" if measured else ""
        differences.append(f"The window is {tokens:,} tokens{was}. `--context` sets it.")
    elif not asked:
        warnings.append(f"The window is {tokens:,} tokens, as in the benchmark. `--context` sets it.")
    if running < sequences:
        arm = options.without(arm, rules.sequence_options)
        origin = "asked for" if asked_sequences else "measured"
        memory = "the GPU's memory" if deployment else "its share of the measured machine's memory"
        differences.append(
            f"It has {count(running, 'slot')}, where {sequences:,} were {origin}, since no more of this "
            f"window fit in {memory}. Further requests wait."
        )
    elif asked_sequences:
        differences.append(_resized(sequences, measured_sequences))
    return Window(tokens, running, bool(asked_sequences), arm, differences, warnings)


def _measured_sequences(record: ArmRecord, arm: Arm, engine: Engine) -> int:
    """An arm's own option sets the number of slots, whatever we had planned."""
    own = arm.own_count(*engine.deploy.sequence_options)
    if engine.has_slots and own:
        return own
    return record.latest.sequences or arm.max_sequences or 1


def _with_sequences(arm: Arm, engine: Engine, sequences: int) -> Arm:
    if sequences > engine.most_sequences:
        raise InputError(f"--max-sequences: {engine.name} runs at most {engine.most_sequences:,} at once")
    arm = options.without(arm, engine.deploy.sequence_options)
    return arm.model_copy(update={"max_sequences": sequences})


def _resized(sequences: int, measured: int) -> str:
    return f"It is sized for {count(sequences, 'request')} at once, and was measured for {measured:,}."


def _model_limit(config: Mapping[str, Any]) -> int | None:
    keys = {**config, **(config.get("text_config") or {})}
    limit = keys.get("max_position_embeddings")
    scaling = keys.get("rope_scaling") or {}
    if not isinstance(limit, int):
        return None
    if (scaling.get("rope_type") or scaling.get("type")) == "yarn":
        original = scaling.get("original_max_position_embeddings") or limit
        return max(limit, int(original * scaling.get("factor", 1)))
    return limit


def _deployment(record: ArmRecord, arm: Arm, engine: Engine, growth: float) -> sizing.Deployment | None:
    """A fixed pool of recurrent states grows with the sequences, apart from those for agents' histories."""
    config = record.latest.config or known_config(arm.model or "")
    deployment = replace(record, launches=[record.latest.model_copy(update={"config": config})]).deployment
    if not deployment:
        return None
    kept = deployment.pooled_sessions * engine.memory.states_a_session
    return replace(deployment, pooled_states=kept + round((deployment.pooled_states - kept) * growth))


def _on_the_measured_cpu(record: ArmRecord, arm: Arm, engine: Engine) -> sizing.Deployment | None:
    """For an engine that reserves every slot's window. A benchmark's many small slots may grow too large."""
    launch = record.latest
    config = launch.config or known_config(arm.model or "")
    memory_bytes = launch.machine.memory_bytes if launch.machine else 0
    if record.gpu_count or not (engine.has_slots and config and memory_bytes):
        return None
    share = sizing.GpuSpec("CPU", memory_bytes / record.replica_count / GIB)
    with suppress(LabError):  # arithmetic does not know this model
        return sizing.deploy(config, share, kv_dtype=arm.kv_dtype, gguf_bytes=launch.gguf_bytes)
    return None


def _default(
    arm: Arm, measured: int, limit: int | None, deployment: sizing.Deployment | None, reserved: int
) -> int:
    """Never less than was measured. `reserved` sequences must fit at once."""
    if not limit:
        return max(measured, arm.context or 0, _SAFE_TOKENS)
    tokens = min(limit, max(arm.context or 0, _ROOMY_TOKENS if deployment else _USUAL_TOKENS))
    while deployment and tokens > measured:
        # Below the usual window, fewer slots serve users better than a shorter one does.
        fitting = sizing.fit(deployment, tokens).sequences
        if fitting.low >= reserved or (tokens <= _USUAL_TOKENS and fitting.likely):
            break
        tokens //= 2
    return max(measured, tokens, 1)


def _sequences_that_fit(
    deployment: sizing.Deployment, engine: Engine, tokens: int, sequences: int
) -> tuple[int, list[str]]:
    """The sequences that the engine is given, with any warning."""
    fitting = sizing.fit(deployment, tokens).sequences
    running = max(1, min(sequences, fitting.low)) if engine.has_slots else sequences
    if not fitting.low:
        return running, [
            f"A window of {tokens:,} tokens barely fits in the GPU's memory, so it may not start."
        ]
    if fitting.likely < running:
        held = count(fitting.likely, "sequence")
        return running, [f"The cache holds about {held} of the full window. Beyond that, requests wait."]
    return running, []
