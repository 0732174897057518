"""Whether the engines really got the memory and the limits that we meant them to have."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from enginelab.analysis.arms import ArmRecord
from enginelab.common.text import join

_MAX_DIFFERENCE = 0.1


def predicted_tokens(arm: ArmRecord) -> int | None:
    """An engine with slots takes only what its load needs, so its share of the GPU predicts nothing."""
    engine, memory = arm.settings.engine_spec, arm.latest.memory
    return memory.cache_tokens if memory and not (engine and engine.has_slots) else None


def findings(arms: Mapping[str, ArmRecord]) -> list[str]:
    """Sentences that belong beside the ranking."""
    return [*_unequal(arms), *_unexpected(arms), *(text for arm in arms.values() for text in _cut(arm))]


def _differ(one: int, other: int) -> bool:
    return max(one, other) > (1 + _MAX_DIFFERENCE) * min(one, other)


def _unequal(arms: Mapping[str, ArmRecord]) -> Iterator[str]:
    """Only among arms that should be equal, since a smaller format is meant to hold more."""
    alike: defaultdict[Any, dict[str, int]] = defaultdict(dict)
    for name, arm in arms.items():
        if tokens := arm.logged("kv_cache_tokens"):
            small_cache = (arm.settings.kv_dtype or "").partition("_")[0].replace("auto", "")
            weights = (arm.latest.format or "").removeprefix("b")  # both 16-bit formats are as large
            alike[arm.settings.model, weights, small_cache, arm.gpu_count][name] = tokens
    for sizes in alike.values():
        if _differ(min(sizes.values()), max(sizes.values())):
            each = join(f"{tokens:,} tokens for {name}" for name, tokens in sizes.items())
            yield f"The KV caches were not equal, which can decide the result: the engines logged {each}."


def _unexpected(arms: Mapping[str, ArmRecord]) -> Iterator[str]:
    sizes = ((name, arm.logged("kv_cache_tokens"), predicted_tokens(arm)) for name, arm in arms.items())
    if off := [
        f"{name} logged {logged:,} tokens where we predicted {predicted:,}"
        for name, logged, predicted in sizes
        if logged and predicted and _differ(logged, predicted)
    ]:
        yield f"A KV cache differs from our prediction by over 10%: {'; '.join(off)}."


def _cut(arm: ArmRecord) -> Iterator[str]:
    own_words = {word.rpartition("=")[2] for word in (*arm.settings.args, *arm.settings.env.values())}
    limits = {
        "max_sequences": ("requests at once", arm.latest.sequences),
        "context": ("tokens a request", arm.latest.slot_tokens),
    }
    for fact, (what, asked) in limits.items():
        logged = arm.logged(fact)
        if logged and asked and logged < asked and str(logged) not in own_words:
            allowed = f"it allows {logged:,} {what}, not {asked:,}"
            yield f"The engine of {arm.name} cut a limit that we set: {allowed}."
