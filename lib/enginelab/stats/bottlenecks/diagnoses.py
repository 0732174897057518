"""Each thing that a diagnosis can find, with its numbers. A number that is unknown is NaN."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar

from enginelab.engines.knobs import DECODE, KV_CACHE, PREFILL, PREFIX_CACHE, SLOTS


@dataclass(frozen=True)
class SlotsFull:
    cause: ClassVar = SLOTS
    slots: int
    most_in_flight: int  # that ran or waited
    wait_share: float  # of a request's time
    kv_use: float


@dataclass(frozen=True)
class CacheFull:
    cause: ClassVar = KV_CACHE
    kv_use: float
    running: float  # while others waited
    most_in_flight: int
    wait_share: float
    preemptions: float


@dataclass(frozen=True)
class PrefixReadAgain:
    cause: ClassVar = PREFIX_CACHE
    shared_share: float  # of the prompts' tokens, those that an earlier prompt had
    cached_share: float
    time_share: float  # of the engine's time, spent on the difference
    is_least: bool = False  # the time's share is a lower bound
    has_sessions: bool = False


@dataclass(frozen=True)
class MostlyPrefill:
    cause: ClassVar = PREFILL
    time_share: float
    new_tokens: float  # of a prompt, on average, that no cache held
    output_tokens: float
    is_least: bool = False


@dataclass(frozen=True)
class MostlyDecode:
    cause: ClassVar = DECODE
    time_share: float
    is_least: bool = False


@dataclass(frozen=True)
class ClientLimit:
    cause: ClassVar = "client"


class Ambiguity(Enum):
    """Why the evidence names no cause."""

    NO_REQUESTS = auto()  # an imported summary, or a load that was not measured
    FAILED_REQUESTS = auto()
    SHARED_GPU = auto()
    UNTIMED = auto()  # the replies did not stream, or the times of sending or of each token are unknown
    SLOTS_OR_CACHE = auto()  # requests wait, and nothing shows the cache
    SLOTS_AND_CACHE = auto()  # both are at their limits
    UNEXPLAINED_WAIT = auto()
    PREFILL_OR_PREFIX = auto()  # the server does not say what it reused
    PREFILL_OR_DECODE = auto()  # it was always doing both
    EVEN_SPLIT = auto()
    UNSEEN_REPLICAS = auto()  # their metrics do not settle it, and our clock cannot tell them apart


@dataclass(frozen=True)
class NoCause:
    cause: ClassVar = "unknown"
    ambiguity: Ambiguity
    share: float = float("nan")  # of the time: waiting, where the ambiguity is about a wait, or else prefill


Diagnosis = SlotsFull | CacheFull | PrefixReadAgain | MostlyPrefill | MostlyDecode | ClientLimit | NoCause
