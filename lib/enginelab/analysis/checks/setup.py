"""What in a run's set-up could reverse its decision, whatever its kind."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from enginelab.analysis.arms import ArmRecord, hardware_of
from enginelab.analysis.checks.caches import check_caches
from enginelab.analysis.checks.workloads import check_workloads
from enginelab.analysis.finding import Finding
from enginelab.analysis.results import Results
from enginelab.common.groups import group_by


class MixedModels(Finding):
    models: Sequence[str]


class MixedHardware(Finding):
    hardware: Sequence[str]


class BorrowedSlo(Finding):
    """Compared runs have different SLOs, and the first one judges them all."""

    slo: Mapping[str, float]
    owner: str
    others: Sequence[str]


class MeasuredApart(Finding):
    differing_conditions: int


class UnrecordedSetup(Finding):
    """Imported arms were measured apart, and their files may not say on what."""

    arms: Mapping[tuple[str, ...], Sequence[str]]  # by the conditions that they do not record
    tools: Sequence[str]


class ScaledSessions(Finding):
    scale: float


class SlowBuild(Finding):
    engine: str


class RanOnCpu(Finding):
    arms: Sequence[str]
    is_every_arm: bool


class UncheckedFormats(Finding):
    arms: Mapping[tuple[str, str | None], Sequence[str]]  # by the format of the weights and of the cache
    is_comparison: bool


def check_setup(results: Results) -> Iterator[Finding]:
    """The biggest come first."""
    yield from check_workloads(results.cells)
    arms = results.arms.values()
    models = _distinct(arm.settings.model for arm in arms)
    if len(models) > 1:
        yield MixedModels(models)
    hardware = _distinct(arm.hardware for arm in arms)
    kinds = _distinct(hardware_of(launch) for arm in arms for launch in arm.launches)
    if len(kinds if results.study.demand else hardware) > 1:  # a fleet's cost allows for the number of GPUs
        yield MixedHardware(hardware)
    yield from _between_runs(results)
    yield from _between_imports(results)
    yield from check_caches(results.arms)
    yield from _unlike_production(results)
    yield from _unchecked_formats(results)


def _distinct(values: Iterable[str | None]) -> list[str]:
    return list(dict.fromkeys(filter(None, values)))


def _between_runs(results: Results) -> Iterator[Finding]:
    comparison = results.comparison
    if not comparison or len(comparison.runs) < 2:
        return
    slo = results.study.slo
    others = [label for label, run in comparison.runs.items() if run.manifest.study.slo != slo]
    if others and "slo" not in results.query.keys:
        yield BorrowedSlo(slo, comparison.slo_owner, others)
    yield MeasuredApart(len(comparison.differences))


def _between_imports(results: Results) -> Iterator[Finding]:
    imported = {name: arm for name, arm in results.arms.items() if arm.origin == "imported"}
    if imported and len(results.arms) > 1:
        by_unrecorded = group_by(imported, lambda name: _unrecorded(imported[name]))
        yield UnrecordedSetup(by_unrecorded, _distinct(arm.latest.tool for arm in imported.values()))


def _unrecorded(arm: ArmRecord) -> tuple[str, ...]:
    known = {"hardware": arm.hardware, "model": arm.settings.model, "weight format": arm.latest.format}
    return tuple(condition for condition, value in known.items() if not value)


def _unlike_production(results: Results) -> Iterator[Finding]:
    study = results.study
    if (study.has_sessions or study.trace) and study.sessions.scale < 1:
        yield ScaledSessions(study.sessions.scale)
    slow_arms = [arm for arm in results.arms.values() if _has_slow_build(arm)]
    slow_builds = [SlowBuild(engine) for engine in _distinct(arm.settings.engine for arm in slow_arms)]
    on_cpu = [name for name, arm in results.arms.items() if arm.hardware and not arm.gpu_count]
    cpu = [RanOnCpu(on_cpu, len(on_cpu) == len(results.arms))] if on_cpu else []
    # A handicap matters most where only some of the arms have it.
    is_unfair = len(slow_arms) < len(results.arms)
    yield from [*slow_builds, *cpu] if is_unfair else [*cpu, *slow_builds]


def _has_slow_build(arm: ArmRecord) -> bool:
    engine = arm.settings.engine_spec
    return engine is not None and engine.conda_note in arm.notes


def _unchecked_formats(results: Results) -> Iterator[Finding]:
    known = [name for name, arm in results.arms.items() if arm.latest.format]
    formats = group_by(known, lambda name: _formats(results.arms[name]))
    checked = {score.arm for score in results.quality}
    if len(formats) > 1 and not checked.issuperset(results.arms):
        yield UncheckedFormats(formats, results.comparison is not None)


def _formats(arm: ArmRecord) -> tuple[str, str | None]:
    cache_format = arm.settings.kv_dtype
    memory = arm.latest.memory
    if not cache_format and memory and memory.kv_bits < 16:  # the checkpoint asked for it
        cache_format = f"{memory.kv_bits:g} bits"
    return arm.latest.format or "", cache_format
