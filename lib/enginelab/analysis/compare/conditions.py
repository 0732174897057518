"""What differs between runs, and what their records leave unknown."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from enginelab.analysis.results import Comparison, Results
from enginelab.common.strict import Role
from enginelab.store.metrics import slo_text
from enginelab.study.schema import Study
from enginelab.study.trace_columns import LOG_KEYS

_ESSENTIAL = ("Hardware", "Model", "Model revision", "Weights", "Engines")


def compare_conditions(runs: Mapping[str, Results], slo_owner: str = "") -> Comparison:
    uses = Counter(name for run in runs.values() for name in run.arms)
    shared_arms = [name for name, number in uses.items() if number > 1]
    conditions = {}
    unrecorded = {}
    for label, run in runs.items():
        facts = _facts(run)
        unrecorded[label] = [name for name in _ESSENTIAL if not facts[name]]
        conditions[label] = {name: str(value or "unknown") for name, value in facts.items()}
        conditions[label] |= {key: str(value) for key, value in _keys(run, shared_arms).items()}
    differences = {}
    for name in dict.fromkeys(name for of_run in conditions.values() for name in of_run):
        values = {label: of_run.get(name, "unset") for label, of_run in conditions.items()}
        if len(set(values.values())) > 1:
            differences[name] = values
    return Comparison(runs, differences, unrecorded, slo_owner)


def sessions_of(study: Study) -> object:
    """What shapes a study's agent sessions. It is None without any."""
    return (study.context, bool(study.trace), study.sessions.model_dump()) if study.has_sessions else None


def changed_workload(baseline: Results, run: Results) -> list[str]:
    """What shapes the requests, and differs between the runs. Loads and lengths are matched cell by cell."""
    marked = [*Study.keys_with(Role.GENERATED), *Study.keys_with(Role.FILE)]
    keys = dict.fromkeys([*marked, "burstiness", *LOG_KEYS])
    changed = [key for key in keys if _condition(baseline, key) != _condition(run, key)]
    return changed if sessions_of(baseline.study) == sessions_of(run.study) else [*changed, "sessions"]


def _condition(run: Results, key: str) -> object:
    return run.manifest.conditions.get(key, Study.model_fields[key].default)


def are_alike_searches(studies: Sequence[Study]) -> bool:
    """Whether all searched for the highest load of one workload, so that their limits compare."""
    if not all(study.kind.searches_load for study in studies):
        return False
    workloads = [(study.axis, study.points[0].lengths, sessions_of(study)) for study in studies]
    return all(workload == workloads[0] for workload in workloads)


def _listed(values: Iterable[object]) -> str:
    return ", ".join(dict.fromkeys(map(str, filter(None, values))))


def _facts(run: Results) -> dict[str, object]:
    arms = run.arms.values()
    launches = [arm.latest for arm in arms]
    study = run.manifest.study
    dates = ((repeat.trial.meta.started or "")[:10] for cell in run.cells for repeat in cell.repeats)
    engines = (f"{arm.settings.engine} {arm.version or ''}".strip() for arm in arms if arm.settings.engine)
    return {
        "Origin": run.manifest.origin,
        "Date": _listed(sorted(dates)),
        "Load client": _listed(launch.tool for launch in launches) or f"enginelab {run.manifest.enginelab}",
        "Hardware": _listed(arm.hardware for arm in arms),
        "Driver": _listed(launch.machine.driver for launch in launches if launch.machine),
        "Model": _listed(arm.settings.model for arm in arms),
        "Model revision": _listed((launch.revision or "")[:12] for launch in launches),
        "Weights": _listed(launch.format for launch in launches),
        "Engines": _listed(sorted(engines)),
        "Image digests": _listed((launch.digest or "")[:19] for launch in launches),
        "Loads": "searched" if study.kind.searches_load else "; ".join(map(str, run.points)),
        "Share of the GPU": _listed(launch.memory.memory_share for launch in launches if launch.memory),
        "Arms": _listed(sorted(run.arms)),
        "SLO": slo_text(study.slo) if study.slo else "none",
        "Demand": study.demand or "none",
        "Price of a GPU hour": study.gpu_price_per_hour,
        "Users wanted": study.users,
        "Repeats": study.repeats if study.kind.races else run.manifest.repeats,
        "Seed of the prompts": run.manifest.seed,
    }


def _keys(run: Results, shared_arms: Collection[str]) -> dict[str, object]:
    """The study's keys and the arms' settings. The model is among the facts."""
    keys: dict[str, object] = dict(run.manifest.conditions)
    for name in shared_arms:
        settings = run.manifest.arms.get(name, {})
        keys |= {f"arms.{name}.{key}": value for key, value in settings.items() if key != "model"}
    # An arm may have been renamed, so the settings of the other arms are compared as a whole.
    others = [run.manifest.arms.get(name, {}) for name in run.arms if name not in shared_arms]
    for key in dict.fromkeys(key for settings in others for key in settings if key != "model"):
        keys[key] = ", ".join(str(settings.get(key, "unset")) for settings in others)
    return keys
