"""The evidence for a bottleneck and its remedy, in words."""

import math

from enginelab.analysis.tables.bottlenecks import Bottleneck
from enginelab.common.text import count, join
from enginelab.engines.knobs import changes_answers
from enginelab.stats.bottlenecks import diagnoses
from enginelab.stats.bottlenecks.diagnoses import Ambiguity
from enginelab.study.vary import is_flag, value_words

_AMBIGUITIES = {
    Ambiguity.NO_REQUESTS: "No single requests were recorded at this load.",
    Ambiguity.FAILED_REQUESTS: "Too many requests failed for the rest to show a cause.",
    Ambiguity.SHARED_GPU: "Another process used the GPU, so the engine may not be the cause.",
    Ambiguity.UNTIMED: (
        "The replies were not streamed or not timed, so reading and writing cannot be told apart."
    ),
    Ambiguity.SLOTS_OR_CACHE: (
        "Requests wait for {share:.0%} of their time, but nothing shows whether a limit on running requests "
        "or a full cache keeps them out."
    ),
    Ambiguity.SLOTS_AND_CACHE: (
        "Requests wait for {share:.0%} of their time. The engine runs as many as it may, and its cache is "
        "full too, so raising one limit would not be enough."
    ),
    Ambiguity.UNEXPLAINED_WAIT: (
        "Requests wait for {share:.0%} of their time, and nothing that was measured explains it."
    ),
    Ambiguity.PREFILL_OR_PREFIX: (
        "Reading prompts takes {share:.0%} of the engine's time, but the server does not say whether it "
        "reuses what they share."
    ),
    Ambiguity.PREFILL_OR_DECODE: (
        "The engine was always reading some prompt as it wrote, so the two cannot be told apart."
    ),
    Ambiguity.EVEN_SPLIT: (
        "The engine's time is split about evenly: {share:.0%} goes to reading prompts, "
        "and the rest to writing."
    ),
    Ambiguity.UNSEEN_REPLICAS: (
        "The replicas' own metrics do not settle where their time goes, and our clock cannot tell "
        "which of them served a request. An arm with one replica would show it."
    ),
}


def evidence_text(bottleneck: Bottleneck) -> str:
    has_no_queue = isinstance(bottleneck.diagnosis, diagnoses.MostlyPrefill | diagnoses.MostlyDecode)
    ceiling = ceiling_text(bottleneck) if has_no_queue else None
    counts_requests = isinstance(bottleneck.diagnosis, diagnoses.SlotsFull | diagnoses.CacheFull)
    is_of_one = counts_requests and bottleneck.replicas > 1
    scope = f"The limit is that of each of its {bottleneck.replicas} replicas." if is_of_one else None
    return " ".join(filter(None, [_diagnosis_text(bottleneck.diagnosis), scope, ceiling]))


def share_words(
    diagnosis: diagnoses.PrefixReadAgain | diagnoses.MostlyPrefill | diagnoses.MostlyDecode,
) -> str:
    return f"{'at least' if diagnosis.is_least else 'about'} {diagnosis.time_share:.0%}"


def _diagnosis_text(diagnosis: diagnoses.Diagnosis) -> str:
    match diagnosis:
        case diagnoses.SlotsFull(slots, most_in_flight, wait_share, kv_use):
            cache = "" if math.isnan(kv_use) else f" Its cache has room, with {kv_use:.0%} in use."
            return (
                f"The engine runs at most {count(slots, 'request')} at once, and had up to "
                f"{most_in_flight:,} to serve, so requests wait for {wait_share:.0%} of their time.{cache}"
            )
        case diagnoses.CacheFull() as full:
            return _cache_text(full)
        case diagnoses.PrefixReadAgain(shared_share, cached_share):
            return (
                f"Earlier prompts had {shared_share:.0%} of each prompt's tokens, but the cache supplied "
                f"{cached_share:.0%}, so {share_words(diagnosis)} of the engine's time goes to reading "
                "them again."
            )
        case diagnoses.MostlyPrefill(new_tokens=new_tokens, output_tokens=output_tokens):
            return (
                f"{share_words(diagnosis).capitalize()} of the engine's time goes to reading prompts, which "
                f"have {new_tokens:,.0f} new tokens for a reply of {output_tokens:,.0f}."
            )
        case diagnoses.MostlyDecode():
            return (
                f"No limit makes requests wait, and {share_words(diagnosis)} of the engine's time goes to "
                "writing tokens."
            )
        case diagnoses.ClientLimit():
            return "Our own client could not keep up with this load, so the times say little of the server."
        case diagnoses.NoCause(ambiguity, share):
            return _AMBIGUITIES[ambiguity].format(share=share)


def _cache_text(full: diagnoses.CacheFull) -> str:
    effects = []
    if full.wait_share >= 0.005 and not math.isnan(full.running):
        effects.append(
            f"only about {full.running:,.0f} of {count(full.most_in_flight, 'request')} ran at once, "
            f"and they waited for {full.wait_share:.0%} of their time"
        )
    if full.preemptions > 0:
        effects.append(
            f"the engine stopped a running request to make room {count(int(full.preemptions), 'time')}"
        )
    use = "ran out of room" if math.isnan(full.kv_use) else f"was up to {full.kv_use:.0%} full"
    return f"The cache {use}: {'; '.join(effects)}."


def ceiling_text(bottleneck: Bottleneck) -> str | None:
    """Whether tuning has anything to gain. It is None where arithmetic does not know the hardware."""
    share = bottleneck.cell.figures["hardware_share"]
    if not 0 < share <= 1:
        return None
    return (
        f"It reaches {share:.0%} of the hardware's predicted ceiling, so no setting that keeps "
        f"the model's precision and does not speculate can make it over {1 / share:.1f} times as fast."
    )


def remedy_text(bottleneck: Bottleneck) -> str | None:
    """With our setting's name, or for a running server with its engine's own flag."""
    if not bottleneck.changes:
        return _without_a_setting(bottleneck.diagnosis)
    steps = [_change_text(bottleneck, key, value) for key, value in bottleneck.changes.items()]
    text = f"Try {join(steps)}."
    if any(map(changes_answers, bottleneck.changes)):
        text += " A smaller cache format can change the answers, so check their quality."
    return text


def _change_text(bottleneck: Bottleneck, key: str, value: object) -> str:
    if is_flag(key):
        return f"leaving out `{key}`" if value is False else f"`{key} {value_words(value)}`"
    if not bottleneck.is_running_server:
        return f"`{key}: {value_words(value)}`"
    engine = bottleneck.engine
    if engine and key in engine.bottlenecks.spellings:
        return engine.bottlenecks.spellings[key].format(value)
    return (
        f"letting it run {value} requests at once"
        if key == "max_sequences"
        else "turning its prefix cache on"
    )


def _without_a_setting(diagnosis: diagnoses.Diagnosis) -> str | None:
    match diagnosis:
        case diagnoses.MostlyPrefill():
            return "No setting removes that work. Shorter prompts, a shared start, or more GPUs would help."
        case diagnoses.ClientLimit():
            return "Measure again from a machine with more idle cores."
        case diagnoses.SlotsFull() | diagnoses.CacheFull() | diagnoses.PrefixReadAgain():
            return "No setting is known to give it more room, so it needs more GPU memory or a lighter load."
    return None
