"""Arms, targets and figures in words that a reader needs no glossary for."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from enginelab.analysis.cell import Cell
from enginelab.analysis.results import Results
from enginelab.common.text import count, join, rounded
from enginelab.engines import ENGINES
from enginelab.stats.intervals import Estimate
from enginelab.stats.ranking import deciding_metric
from enginelab.stats.slo import latency_of, percentile_of
from enginelab.store.metrics import METRICS
from enginelab.study.arm import Arm
from enginelab.study.point import Point

LATENCY_WORDS = {
    "ttft": "time to first token (TTFT)",
    "tpot": "time per output token (TPOT)",
    "latency": "time for the whole reply",
}
NO_USEFUL_INTERVAL = "too few repeats for a useful interval"
_MOST_NAMED = 3
_SETTINGS: dict[str, Callable[[Any], str]] = {
    "dtype": lambda value: f"{value} weights",
    "quantization": lambda value: f"{value} weights",
    "kv_dtype": lambda value: f"its cache in {value}",
    "kv_offload_gb": lambda value: f"a {value:g} GB cache in host memory",
    "speculation": lambda _: "speculative decoding",
    "replicas": lambda value: count(value, "replica"),
    "tp": lambda value: count(value, "GPU"),
    "router": lambda value: f"{value} routing",
}


def named(arm: str) -> str:
    """An arm's name in a sentence or a figure. An engine's name at its start is spelled as its makers do."""
    first, space, rest = arm.partition(" ")
    engine = ENGINES.get(first)
    return f"{engine.title}{space}{rest}" if engine and engine.title else arm


def all_named(arms: Iterable[str]) -> str:
    return join(map(named, arms))


def arm_words(results: Results, name: str) -> str:
    """The arm's engine, what sets it apart from that engine's other arms, and its name if that says more."""
    settings = results.stored_arms[name].settings
    engine = settings.engine_spec
    if not engine:
        return named(name)
    title = engine.title or engine.name
    log = results.manifest.tuning
    for untuned, tuned in log.tuned_arms.items() if log else ():
        if tuned == name:
            return f"{arm_words(results, untuned)} with tuned settings"
    is_of_grid = bool(settings.vary) and not log
    if is_of_grid and name.startswith(f"{engine.name} "):
        return f"{title} with {name.removeprefix(engine.name).strip()}"
    if name.partition(" (")[0] == engine.name:  # a compared run's name may follow
        return title + name.removeprefix(engine.name)
    extras = "" if is_of_grid else _extras(settings, (arm.settings for arm in results.stored_arms.values()))
    return f"{title}{extras} ({name})"


def _extras(settings: Arm, every_arm: Iterable[Arm]) -> str:
    siblings = [arm for arm in every_arm if arm.engine == settings.engine]
    differing = [
        key for key in _SETTINGS if any(getattr(arm, key) != getattr(settings, key) for arm in siblings)
    ]
    extras = {key: _SETTINGS[key](getattr(settings, key)) for key in differing if getattr(settings, key)}
    if "tp" in extras and settings.replica_count > 1:
        extras["tp"] += " for each replica"
    return f" with {join(list(extras.values()) or ['no extras'])}" if differing else ""


def arms_words(results: Results, names: Iterable[str]) -> str:
    return join(arm_words(results, name) for name in names)


def few_arms_words(results: Results, names: Sequence[str]) -> str:
    """For a headline, which a tie among ten arms must not fill."""
    if len(names) <= _MOST_NAMED + 1:
        return arms_words(results, names)
    first = [arm_words(results, name) for name in names[:_MOST_NAMED]]
    return join([*first, f"{len(names) - _MOST_NAMED} others"])


def choice_noun(results: Results) -> str:
    """What the reader chooses between."""
    engines = {arm.settings.engine for arm in results.stored_arms.values()}
    return "setup" if len(engines) == 1 and None not in engines else "engine"


def model_words(results: Results) -> str:
    models = {PurePosixPath(arm.settings.model or "").name for arm in results.arms.values()}
    return (models.pop() if len(models) == 1 else "") or "the model"


def load_words(point: Point) -> str:
    return f"a batch of {point.users:,}" if point.axis == "batch_size" else point.load


def lengths_words(point: Point, unlike: Point | None = None) -> str:
    """Such as `replies of 24 tokens`. A length that the point shares with `unlike` is left out."""
    sides = {
        "prompts": (point.input_tokens, unlike and unlike.input_tokens),
        "replies": (point.output_tokens, unlike and unlike.output_tokens),
    }
    stated = [
        f"{side} of {count(tokens, 'token')}"
        for side, (tokens, other_tokens) in sides.items()
        if tokens and tokens != other_tokens
    ]
    return join(stated) if stated else "requests of no stated length"


def lengths_sentences(point: Point) -> list[str]:
    return [f"This is for {lengths_words(point)}."] if point.input_tokens or point.output_tokens else []


def speed_words(cell: Cell) -> str:
    """The figure that ranks a cell, such as `83.0 tokens/s`."""
    metric = deciding_metric(cell.point)
    return f"{rounded(cell.figures[metric])} {METRICS[metric].unit}"


def result_words(cell: Cell) -> str:
    """Such as `83.0 tokens/s for 4 users`."""
    metric = deciding_metric(cell.point)
    if not cell.figures.knows(metric):
        return f"an unknown speed for {load_words(cell.point)}"
    if cell.point.axis == "request_rate":
        return f"a median reply time of {speed_words(cell)} at {cell.point.load}"
    return f"{speed_words(cell)} for {load_words(cell.point)}"


def lead_words(lead: Estimate, metric: str) -> str:
    """Such as `12% higher (95% interval 8% to 17%)`."""
    better = METRICS[metric].better
    in_times = lead.value >= 2

    def figure(ratio: float) -> str:
        if in_times:
            return f"{ratio:.1f}"
        share = ratio - 1 if better == "higher" else 1 - 1 / ratio
        return f"{share:.1%}" if abs(share) < 0.1 else f"{share:.0%}"

    size = f"{figure(lead.value)} times" if in_times else figure(lead.value)
    if lead.is_uninformative:
        return f"{size} {better} ({NO_USEFUL_INTERVAL})"
    return f"{size} {better} (95% interval {figure(lead.low)} to {figure(lead.high)})"


def terms(slo: Mapping[str, float]) -> str:
    """Spell out the SLO and the abbreviations, before the rest of a report uses them."""
    return f"{latency_terms(slo)}An arm is one engine with one set of settings."


def latency_terms(slo: Mapping[str, float]) -> str:
    limits = [
        f"a {LATENCY_WORDS[latency_of(key)]} within {limit_ms:,g} ms for {percentile_of(key)}% of requests"
        for key, limit_ms in slo.items()
    ]
    target = f"The latency target, or service-level objective (SLO), is {join(limits)}. " if slo else ""
    unsaid = [LATENCY_WORDS[latency] for latency in ("ttft", "tpot") if latency not in map(latency_of, slo)]
    timed = f"Requests are {'also ' if slo else ''}timed by their {join(unsaid)}. " if unsaid else ""
    return target + timed


def spread(cell: Cell, metric: str) -> str:
    """The bracket after a figure. Two repeats stand for their interval, which is too wide to inform."""
    if not METRICS[metric].has_interval:
        return ""
    estimate = cell.estimate(metric)
    if not estimate.has_interval:
        return ""
    if len(cell.repeats) == 2:
        return f" (two repeats: {join(map(rounded, sorted(cell.values(metric))))})"
    return f" ({rounded(estimate.low)}–{rounded(estimate.high)})"


def thin_percentiles(cells: Iterable[Cell], slo: Mapping[str, float]) -> str:
    """A sentence on the SLO's percentiles for which some cell has too few requests, or else nothing."""
    cells = list(cells)
    limited = {f"p{percentile_of(key)}" for key in slo}
    thin = sorted(limited.intersection(rank for cell in cells for rank in cell.few_samples))
    if not thin:
        return ""
    which = join(f"{rank.removeprefix('p')}th" for rank in thin)
    requests = int(min(cell.figures["requests"] for cell in cells))
    return f"The {which} percentile rests on only {count(requests, 'request')}, so it may be too low."
