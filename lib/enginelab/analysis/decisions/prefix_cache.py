"""Whether an arm's prefix cache limits its users, and which change is predicted to lift that limit."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

from enginelab import sizing
from enginelab.analysis.arms import ArmRecord
from enginelab.analysis.decisions.search import Capacity

_POOR_HIT_SHARE = 0.9
_HEADROOM = 1.1  # sessions grow, and a cache that is just full already evicts
_MOST_HOST_SHARE = 0.8  # of the host's memory
_GIB = 2**30


class CacheSource(Enum):
    LOGGED = auto()
    SLOTS = auto()
    PREDICTED = auto()


@dataclass(frozen=True)
class CacheSize:
    tokens: int
    source: CacheSource


@dataclass(frozen=True)
class Remedy:
    setting: str
    value: int | str


def slots_of(arm: ArmRecord) -> int | None:
    """An engine with slots keeps one session in each, however short the session is."""
    return (
        arm.latest.sequences * arm.settings.separate_caches
        if arm.has_slots and arm.latest.sequences
        else None
    )


def cache_size(arm: ArmRecord) -> CacheSize | None:
    if logged := arm.logged("kv_cache_tokens"):
        return CacheSize(logged * arm.settings.separate_caches, CacheSource.LOGGED)
    if slots := slots_of(arm):
        return CacheSize(slots * (arm.latest.slot_tokens or 0), CacheSource.SLOTS)
    if arm.deployment and arm.deployment.kv_bytes_per_token:
        return CacheSize(
            round(_room_tokens(arm.deployment) * arm.settings.separate_caches), CacheSource.PREDICTED
        )
    return None


def is_cache_bound(capacity: Capacity) -> bool:
    """Whether the sessions no longer stay in the cache at the first load that the arm does not hold."""
    if not (capacity.over and capacity.over.figures.knows("working_set_tokens")):
        return False
    figures = capacity.over.figures
    if figures.knows("hit_share"):
        return figures["hit_share"] < _POOR_HIT_SHARE
    if figures.knows("cached_share"):
        return figures["cached_share"] < _POOR_HIT_SHARE * figures["ideal_cached_share"]
    size = cache_size(capacity.record)
    return size is not None and figures["working_set_tokens"] > size.tokens


def remedies(capacity: Capacity, users: int) -> Iterator[Remedy]:
    """Settings with which that many sessions are predicted to fit, the cheapest first."""
    over = capacity.over
    if not (over and is_cache_bound(capacity)):
        return
    arm = capacity.record
    needed_tokens = _HEADROOM * over.figures["working_set_tokens"] * users / over.point.users
    size = cache_size(arm)
    if arm.settings.separate_caches < arm.replica_count and _would_fit_if_kept_apart(
        arm, users, needed_tokens
    ):
        yield Remedy("router", "cache_aware")
    if _has_room_for_more_slots(arm, users):
        yield Remedy("max_sequences", math.ceil(users / arm.settings.separate_caches))
    if not (arm.deployment and arm.deployment.kv_bytes_per_token and size and size.tokens):
        return
    gain = _gain_of_8_bits(arm.deployment)
    slots = slots_of(arm)
    fits_in_8_bits = slots * gain >= users if slots else size.tokens * gain >= needed_tokens
    if arm.deployment.kv_bits > 9 and fits_in_8_bits:
        yield Remedy("kv_dtype", "q8_0" if arm.deployment.gguf else "fp8")
    host_gb = math.ceil(
        needed_tokens * arm.deployment.kv_bytes_per_token / _GIB / arm.settings.separate_caches
    )
    if _can_offload(arm, host_gb):
        yield Remedy("kv_offload_gb", host_gb)


def _would_fit_if_kept_apart(arm: ArmRecord, users: int, needed_tokens: float) -> bool:
    if slots := slots_of(arm):
        return slots * arm.replica_count >= users
    size = cache_size(arm)
    return size is not None and size.tokens * arm.replica_count >= needed_tokens


def _room_tokens(deployment: sizing.Deployment) -> float:
    return sizing.fit(deployment, 1).cache_bytes.likely / deployment.kv_bytes_per_token


def _has_room_for_more_slots(arm: ArmRecord, users: int) -> bool:
    slots = slots_of(arm)
    if not slots or slots >= users:
        return False
    if not arm.deployment:
        return True
    # Unless the user limited them, the launch already had every slot that fits.
    room = sizing.fit(arm.deployment, arm.latest.slot_tokens or 1).sequences.low
    return bool(arm.settings.max_sequences) and room * arm.settings.separate_caches >= users


def _gain_of_8_bits(deployment: sizing.Deployment) -> float:
    smaller = replace(deployment, kv_bits=8.5 if deployment.gguf else 8)
    return _room_tokens(smaller) / max(1, _room_tokens(deployment))


def _can_offload(arm: ArmRecord, host_gb: int) -> bool:
    engine = arm.settings.engine_spec
    machine = arm.latest.machine
    if not (engine and machine and "kv_offload_gb" in engine.settings):
        return False
    return (arm.settings.kv_offload_gb or 0) < host_gb < _MOST_HOST_SHARE * machine.memory_bytes / _GIB
