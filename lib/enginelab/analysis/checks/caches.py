"""Did the engines really get the memory and the limits that we meant them to have?"""

from collections.abc import Iterator, Mapping

from enginelab.analysis.arms import ArmRecord
from enginelab.analysis.finding import Finding
from enginelab.common.groups import group_by

_MAX_DIFFERENCE = 0.1


class UnequalCaches(Finding):
    tokens: Mapping[str, int]  # by arm


class UnexpectedCaches(Finding):
    logged_tokens: Mapping[str, int]
    predicted_tokens: Mapping[str, int]


class LimitCut(Finding):
    arm: str
    limit: str  # "max_sequences" or "context"
    allowed: int
    asked: int


def check_caches(arms: Mapping[str, ArmRecord]) -> Iterator[Finding]:
    sizes = {name: arm.logged("kv_cache_tokens") for name, arm in arms.items()}
    logged = {name: tokens for name, tokens in sizes.items() if tokens}
    # A smaller format is meant to hold more, so only arms that should be equal are compared.
    for alike in group_by(logged, lambda name: _what_sizes_the_cache(arms[name])).values():
        tokens = {name: logged[name] for name in alike}
        if _differ(min(tokens.values()), max(tokens.values())):
            yield UnequalCaches(tokens)
    predicted = {name: arms[name].predicted_cache_tokens or 0 for name in logged}
    if unexpected := [name for name in logged if predicted[name] and _differ(logged[name], predicted[name])]:
        yield UnexpectedCaches({name: logged[name] for name in unexpected}, predicted)
    for name, arm in arms.items():
        yield from _cut_limits(name, arm)


def _differ(one: int, other: int) -> bool:
    return max(one, other) > (1 + _MAX_DIFFERENCE) * min(one, other)


def _what_sizes_the_cache(arm: ArmRecord) -> object:
    cache_format = (arm.settings.kv_dtype or "").partition("_")[0].replace("auto", "")
    weights_format = (arm.latest.format or "").removeprefix("b")  # both 16-bit formats are as large
    return arm.settings.model, weights_format, cache_format, arm.gpus_per_replica


def _cut_limits(name: str, arm: ArmRecord) -> Iterator[Finding]:
    users_own = {word.rpartition("=")[2] for word in (*arm.settings.args, *arm.settings.env.values())}
    for limit, asked in {"max_sequences": arm.latest.sequences, "context": arm.latest.slot_tokens}.items():
        allowed = arm.logged(limit)
        if allowed and asked and allowed < asked and str(allowed) not in users_own:
            yield LimitCut(name, limit, allowed, asked)
