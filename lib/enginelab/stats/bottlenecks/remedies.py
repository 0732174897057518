"""The changes to an arm that address its bottleneck, with the keys that `vary` and the tuner take."""

import math
import re

from enginelab.engines.base import Engine
from enginelab.engines.knobs import KV_CACHE, Workplace
from enginelab.stats.bottlenecks.diagnoses import CacheFull, Diagnosis, PrefixReadAgain, SlotsFull
from enginelab.study.arm import Arm
from enginelab.study.vary import Changes

_HOST_CACHE_GB = 8  # llama.cpp's own default
_NO_HITS = 0.02  # of the prompts' tokens


def remedy_for(diagnosis: Diagnosis, arm: Arm, engine: Engine | None) -> Changes:
    """Empty if no setting helps. `engine` may have been recognised from the metrics of an arm's `url`."""
    match diagnosis:
        case SlotsFull():
            return _more_slots(diagnosis, arm, engine)
        case CacheFull() if engine:
            return _larger_cache(_growth_needed(diagnosis), arm, engine)
        case PrefixReadAgain():
            return _more_reuse(diagnosis, arm, engine)
    return {}


def _more_slots(diagnosis: SlotsFull, arm: Arm, engine: Engine | None) -> Changes:
    if not engine:
        return {"max_sequences": diagnosis.most_in_flight}
    sequences = min(diagnosis.most_in_flight, engine.most_sequences)
    if sequences <= diagnosis.slots or "max_sequences" not in engine.settings:
        return {}
    if option := _own(arm, engine.deploy.sequence_options):  # it would override our setting
        return {option: sequences}
    is_limited_by_memory = engine.has_slots and not (arm.url or arm.max_sequences)
    if is_limited_by_memory or (arm.max_sequences or 0) >= sequences:
        return _more_room(arm, engine)
    return {"max_sequences": sequences}


def _growth_needed(diagnosis: CacheFull) -> int:
    shortfall = diagnosis.most_in_flight / diagnosis.running if diagnosis.running >= 1 else 1
    return math.ceil(1.5 * shortfall)  # requests go on growing once they run


def _larger_cache(times: int, arm: Arm, engine: Engine) -> Changes:
    """If the arm's own option fixes the cache's size, our settings cannot enlarge it."""
    option = _own(arm, engine.bottlenecks.cache_options)
    size = re.fullmatch(r"(\d+)([a-zA-Z]*)", arm.own_option(option) or "") if option else None
    if not (option and size):
        return _more_room(arm, engine)
    larger = int(size[1]) * times
    return {option: f"{larger}{size[2]}" if size[2] else larger}


def _more_room(arm: Arm, engine: Engine) -> Changes:
    """The tuner's first value of each of our settings that enlarges the cache."""
    changes = {}
    for knob in engine.knobs(Workplace(users=1, on_gpu=True, cores=1)):
        if KV_CACHE not in knob.more_helps or knob.key not in engine.settings:
            continue
        value = knob.values[0]
        current = getattr(arm, knob.key)
        if current is None or (isinstance(current, float) and current < value):
            changes[knob.key] = value
    return changes


def _more_reuse(diagnosis: PrefixReadAgain, arm: Arm, engine: Engine | None) -> Changes:
    if engine and (option := _own(arm, engine.bottlenecks.no_reuse_options)):
        return {option: False}
    may_be_off = arm.url and diagnosis.cached_share < _NO_HITS
    if arm.prefix_caching is False or may_be_off:
        return {"prefix_caching": True}
    if diagnosis.has_sessions and arm.replica_count > 1 and arm.router != "cache_aware":
        return {"router": "cache_aware"}
    if not engine:
        return {}
    if not engine.has_slots:
        return _larger_cache(2, arm, engine)
    can_offload = "kv_offload_gb" in engine.settings and not arm.kv_offload_gb
    return {"kv_offload_gb": _HOST_CACHE_GB} if can_offload else {}


def _own(arm: Arm, options: tuple[str, ...]) -> str | None:
    """The one of these flags or variables that the arm itself sets."""
    return next((option for option in options if arm.own_option(option) is not None), None)
