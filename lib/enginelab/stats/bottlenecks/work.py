"""Where the engine's time goes, once no limit keeps requests out."""

import math

from enginelab.stats.bottlenecks.diagnoses import (
    Ambiguity,
    Diagnosis,
    MostlyDecode,
    MostlyPrefill,
    NoCause,
    PrefixReadAgain,
)
from enginelab.stats.bottlenecks.evidence import Evidence
from enginelab.stats.figures import ratio

MOST = 0.52  # of the time; closer to a half, noise would choose the cause
_MUCH = 0.2  # of the time, spent on what a prefix cache could have held
_LEAST_MISSED_SHARE = 0.25  # of the shared tokens; engines keep whole blocks only
_MOST_UNEXPLAINED = 0.25  # of the time


def where_time_goes(evidence: Evidence) -> Diagnosis:
    if not evidence.occupancy:
        return NoCause(Ambiguity.UNTIMED)
    busy_s = evidence.occupancy.busy_s
    steps = evidence.steps
    knows_pace = not math.isnan(steps.writing_s)
    writing_s = steps.writing_s if knows_pace else steps.streaming_s  # the most that it can be
    reading_s = min(busy_s - writing_s, _most_reading_s(evidence, writing_s))
    unexplained_share = 1 - (reading_s + writing_s) / busy_s
    if unexplained_share > _MOST_UNEXPLAINED:
        return NoCause(Ambiguity.UNEXPLAINED_WAIT, unexplained_share)
    share = reading_s / (reading_s + writing_s)
    if read_again := rereading(evidence, share):
        return read_again
    if share >= MOST:
        return MostlyPrefill(share, evidence.new_tokens, evidence.requests.output_tokens.mean())
    if not knows_pace:
        return NoCause(Ambiguity.PREFILL_OR_DECODE, share)
    return MostlyDecode(1 - share) if 1 - share >= MOST else NoCause(Ambiguity.EVEN_SPLIT, share)


def _most_reading_s(evidence: Evidence, writing_s: float) -> float:
    """What is beyond this was spent elsewhere, as in the network."""
    requests = evidence.requests
    # Reading a token never costs more than writing one, and the first token comes of the reading.
    token_s = ratio(writing_s, (requests.output_tokens - 1).sum())
    by_tokens_s = token_s * (evidence.new_tokens + 1) * len(requests)
    by_engine_s = evidence.pool.growth("prefill_s")  # prompts that are read together each count in full
    return min((bound_s for bound_s in (by_tokens_s, by_engine_s) if bound_s > 0), default=math.inf)


def rereading(evidence: Evidence, prefill_share: float, *, is_least: bool = False) -> Diagnosis | None:
    shared = evidence.shared_share
    cached = evidence.cached_share
    if math.isnan(cached):
        return (
            NoCause(Ambiguity.PREFILL_OR_PREFIX, prefill_share) if prefill_share * shared >= _MUCH else None
        )
    time_share = prefill_share * ratio(shared - cached, 1 - cached)
    if time_share >= _MUCH and shared - cached >= _LEAST_MISSED_SHARE * shared:
        has_sessions = evidence.pool.trials[0].meta.sessions is not None
        return PrefixReadAgain(shared, cached, time_share, is_least, has_sessions)
    return None
