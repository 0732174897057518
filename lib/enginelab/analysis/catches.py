"""What could reverse a run's decision, whatever its kind."""

from collections.abc import Iterator

from enginelab.analysis import caches
from enginelab.analysis.arms import ArmRecord
from enginelab.analysis.results import Results
from enginelab.common.text import count, join


def catches(run: Results) -> list[str]:
    """The biggest come first."""
    return [
        *_unlike(run),
        *_between_runs(run),
        *caches.findings(run.arms),
        *_not_the_real_thing(run),
        *_formats(run),
    ]


def _unlike(run: Results) -> Iterator[str]:
    for what, values in (
        ("models", [arm.settings.model for arm in run.arms.values()]),
        ("hardware", [arm.hardware for arm in run.arms.values()]),
    ):
        if len(distinct := dict.fromkeys(map(str, filter(None, values)))) > 1:
            yield f"The arms use different {what}: {join(distinct)}."


def _between_runs(run: Results) -> Iterator[str]:
    if run.differences is None or run.cells["run"].nunique() < 2:
        return
    yield from (note for note in run.manifest.notes if note.startswith("Every run is judged"))
    listed = (
        f", and differ in {count(len(run.differences), 'recorded condition')}" if len(run.differences) else ""
    )
    yield f"The runs were measured apart{listed}, so a gap need not come from the engines."


def _not_the_real_thing(run: Results) -> Iterator[str]:
    if (run.study.has_sessions or run.study.trace) and (scale := run.study.sessions.scale) < 1:
        share = f"1/{1 / scale:.0f}" if scale <= 0.1 else f"{scale:.0%}"
        yield f"The sessions were {share} of their real size, so real agents need far more memory and time."
    slow = {name: arm.settings.engine for name, arm in run.arms.items() if _has_a_slow_build(arm)}
    handicaps = [
        f"{engine} was handicapped by a slow build, so yours may be much faster."
        for engine in dict.fromkeys(slow.values())
    ]
    is_unfair = len(slow) < len(run.arms)
    if is_unfair:
        yield from handicaps
    if on_cpu := [name for name, arm in run.arms.items() if arm.hardware and not arm.gpu_count]:
        who = "This" if len(on_cpu) == len(run.arms) else join(on_cpu)
        yield f"{who} ran on a CPU, which says nothing about speed on a GPU."
    if not is_unfair:
        yield from handicaps


def _has_a_slow_build(arm: ArmRecord) -> bool:
    return (engine := arm.settings.engine_spec) is not None and engine.conda_note in arm.notes


def _formats(run: Results) -> Iterator[str]:
    formats: dict[str, list[str]] = {}
    for name, arm in run.arms.items():
        kv_dtype, memory = arm.settings.kv_dtype, arm.latest.memory
        if not kv_dtype and memory and memory.kv_bits < 16:  # the checkpoint asked for it
            kv_dtype = f"{memory.kv_bits:g} bits"
        if served := arm.latest.format:
            formats.setdefault(f"{served} with its cache in {kv_dtype}" if kv_dtype else served, []).append(
                name
            )
    if len(formats) > 1 and not set(run.arms) <= set(run.quality["arm"]):
        each = "; ".join(f"{served} for {join(arms)}" for served, arms in formats.items())
        how = (
            "in one study, with `quality: {reference: ARM}`"
            if run.differences is not None
            else "by adding `quality: {reference: ARM}` to the study"
        )
        yield (
            f"Answer quality was not checked, and the weights differ in format: {each}. "
            f"Check it {how}, where ARM is the most exact arm."
        )
