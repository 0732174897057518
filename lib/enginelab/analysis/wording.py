"""Arms, targets and figures in words that a reader needs no glossary for."""

import math
from collections.abc import Callable, Mapping
from pathlib import PurePosixPath
from typing import Any

import pandas as pd

from enginelab.analysis.results import Results
from enginelab.common.text import count, join, rounded
from enginelab.study.point import Point
from enginelab.study.slo import percentile_of

LATENCY_WORDS = {
    "ttft": "time to first token (TTFT)",
    "tpot": "time per output token (TPOT)",
    "latency": "time for the whole reply",
}
_SETTINGS: dict[str, Callable[[Any], str]] = {
    "dtype": lambda value: f"{value} weights",
    "quantization": lambda value: f"{value} weights",
    "kv_dtype": lambda value: f"its cache in {value}",
    "kv_offload_gb": lambda value: f"a {value:g} GB cache in host memory",
    "speculation": lambda _: "speculative decoding",
    "tp": lambda value: count(value, "GPU"),
}


def arm_words(run: Results, name: str) -> str:
    """The arm's engine, what sets it apart from that engine's other arms, and its name if that says more."""
    settings = run.stored_arms[name].settings
    if not (engine := settings.engine_spec):
        return name
    title = engine.title or engine.name
    log = run.manifest.tuning
    if base := next((arm for arm, tuned in log.tuned_arms.items() if tuned == name), None) if log else None:
        return f"{arm_words(run, base)} with tuned settings"
    if settings.vary and not log and name.startswith(f"{engine.name} "):
        return f"{title} with {name.removeprefix(engine.name).strip()}"
    if name.partition(" (")[0] == engine.name:  # a compared run's name may follow
        return title + name.removeprefix(engine.name)
    others = [arm.settings for arm in run.stored_arms.values() if arm.settings.engine == settings.engine]
    apart = [
        say(value)
        for key, say in _SETTINGS.items()
        if (value := getattr(settings, key)) and any(getattr(other, key) != value for other in others)
    ]
    if settings.vary and not log:
        return f"{title} ({name})"
    if apart:
        return f"{title} with {join(apart)} ({name})"
    is_plain = any(getattr(other, key) != getattr(settings, key) for other in others for key in _SETTINGS)
    return f"{title} with no extras ({name})" if is_plain else f"{title} ({name})"


def model_words(run: Results) -> str:
    models = {PurePosixPath(arm.settings.model or "").name for arm in run.arms.values()}
    return (models.pop() if len(models) == 1 else "") or "the model"


def load_words(point: Point) -> str:
    return f"a batch of {point.users:,}" if point.axis == "batch_size" else point.load


def length_words(point: Point) -> str:
    sides = (("prompts", point.input_tokens), ("replies", point.output_tokens))
    return join([f"{side} of {count(tokens, 'token')}" for side, tokens in sides if tokens] or [""])


def terms(slo: Mapping[str, float]) -> str:
    """Spell out the SLO and the abbreviations, before the rest of a report uses them."""
    limits = [
        f"a {LATENCY_WORDS[key.partition('_')[0]]} within {limit:,g} ms for {percentile_of(key)}% of requests"
        for key, limit in slo.items()
    ]
    target = f"The latency target, or service-level objective (SLO), is {join(limits)}. " if slo else ""
    unsaid = [
        LATENCY_WORDS[name] for name in ("ttft", "tpot") if not any(key.startswith(name) for key in slo)
    ]
    timed = f"Requests are {'also ' if slo else ''}timed by their {join(unsaid)}. " if unsaid else ""
    return f"{target}{timed}An arm is one engine with one set of settings."


def spread(cell: Mapping[Any, Any], name: str) -> str:
    """The bracket after a figure. Two repeats stand for their interval, which is too wide to inform."""
    if pd.isna(low := cell.get(f"{name}_low", math.nan)):
        return ""
    if pair := cell.get("two_repeats"):
        return f" (two repeats: {join(map(rounded, sorted(trial[name] for trial in pair)))})"
    return f" ({rounded(low)}–{rounded(cell[f'{name}_high'])})"


def too_few(ranks: list[str], requests: int) -> str:
    which = join(f"{rank[1:]}th" for rank in ranks)
    return f"The {which} percentile rests on only {count(requests, 'request')}, so it may be too low."
