"""Several runs as one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from enginelab.analysis.checks.peers import check_peers, unlike_points
from enginelab.analysis.compare.conditions import are_alike_searches, compare_conditions
from enginelab.analysis.results import CandidateResult, Query, Results
from enginelab.analysis.stored_run import StoredRun
from enginelab.analysis.tables.derive import derive
from enginelab.common.errors import InputError
from enginelab.common.text import join
from enginelab.store.records import Manifest, TuningLog
from enginelab.study.keys import AUTO
from enginelab.study.schema import Study
from enginelab.study.vary import Changes


class _ComparedTuning(TuningLog):
    """A run's label follows each name, so a tuned arm's name no longer follows from its twin's."""

    twins: dict[str, str]

    @property
    def tuned_arms(self) -> dict[str, str]:
        return self.twins


def combine(paths: Sequence[Path]) -> Results:
    """Join runs into one, adding each run's name to its arms. The first SLO and demand judge all."""
    paths = [path.absolute() for path in paths]
    stored = {label: StoredRun.read(path) for label, path in zip(_labels(paths), paths, strict=True)}
    return _derive(stored, Query())


def _labels(paths: Sequence[Path]) -> list[str]:
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("the same run is named twice")
    uses = Counter(path.name for path in paths)
    labels = [f"{path.parent.name}/{path.name}" if uses[path.name] > 1 else path.name for path in paths]
    if len(set(labels)) == len(labels):
        return labels
    return [f"{label} #{number}" for number, label in enumerate(labels, 1)]


def _labelled(name: str, label: str) -> str:
    return f"{name} ({label})"


def _derive(stored: Mapping[str, StoredRun], query: Query) -> Results:
    studies = {label: run.manifest.study for label, run in stored.items()}
    first = next(iter(stored))
    slo_owner = next((label for label, study in studies.items() if study.slo), first)
    keys = {"slo": studies[slo_owner].slo, "margin_percent": studies[first].margin_percent}
    demand = next((study.demand for study in studies.values() if study.demand), None)
    runs = {}
    for label, run in stored.items():
        names = [name for name in run.cells if not query.cells or _labelled(name, label) in query.cells]
        if names:
            runs[label] = derive(run, Query(frozenset(names), {**keys, "demand": demand, **query.keys}))

    arms = {_labelled(name, label): arm for label, run in stored.items() for name, arm in run.arms.items()}
    cells = []
    quality = []
    candidates: list[CandidateResult] = []
    for label, results in runs.items():
        for cell in results.cells:
            cells.append(
                replace(cell, name=_labelled(cell.name, label), arm=_labelled(cell.arm, label), run=label)
            )
        quality += [replace(score, arm=_labelled(score.arm, label)) for score in results.quality]
        for tried in results.candidates:
            candidate = tried.candidate.model_copy(update={"arm": _labelled(tried.candidate.arm, label)})
            candidates.append(replace(tried, candidate=candidate))
    parameters = keys | _shared_kind(list(studies.values()))
    if demand:
        parameters["demand"] = demand.given()
    manifest = Manifest(origin="combined", title=join(runs), parameters=parameters, arms={}, cells=[])
    manifest.tuning = _tuning_log(runs)
    return Results(
        path=stored[first].path.parent,
        manifest=manifest,
        study=manifest.study.model_copy(update=query.keys),
        stored_arms=arms,
        cells=check_peers(cells),
        unlike_points=unlike_points(cells),
        quality=quality,
        candidates=candidates,
        comparison=compare_conditions(runs, slo_owner),
        query=query,
        derive=partial(_derive, stored),
    )


def _shared_kind(studies: Sequence[Study]) -> dict[str, Any]:
    """The keys that give a comparison the kind of its runs. Runs of unlike kinds are compared as sweeps."""
    if all(study.has_sessions for study in studies):
        smallest = min(studies, key=lambda study: study.sessions.scale)
        return {
            "notebook": smallest.notebook,
            "users": max(study.users or 1 for study in studies),
            "max_users": max(study.most_users for study in studies),
            "sessions": smallest.sessions.model_dump(include={"scale"}),
        }
    if are_alike_searches(studies):
        return {studies[0].axis: AUTO, "max_users": max(study.most_users for study in studies)}
    return next(({"notebook": study.notebook} for study in studies if study.kind.tunes), {})


def _tuning_log(runs: Mapping[str, Results]) -> TuningLog | None:
    logs = {label: run.manifest.tuning for label, run in runs.items() if run.manifest.tuning}
    chosen: dict[str, Changes] = {}
    twins: dict[str, str] = {}
    for label, log in logs.items():
        chosen |= {_labelled(arm, label): changes for arm, changes in log.chosen.items()}
        twins |= {_labelled(arm, label): _labelled(tuned, label) for arm, tuned in log.tuned_arms.items()}
    return _ComparedTuning(chosen=chosen, twins=twins) if logs else None
