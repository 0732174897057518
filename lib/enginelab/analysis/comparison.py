"""Several runs as one, and what differs between them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from enginelab.analysis import fairness, verdicts
from enginelab.analysis.results import Query, Results, typed
from enginelab.analysis.stored_run import StoredRun
from enginelab.analysis.tables import derive
from enginelab.common.errors import InputError
from enginelab.common.text import join
from enginelab.store.records import Manifest
from enginelab.study.point import COLUMNS


def _labels(paths: Sequence[Path]) -> list[str]:
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("the same run is named twice")
    names = Counter(path.name for path in paths)
    labels = [f"{path.parent.name}/{path.name}" if names[path.name] > 1 else path.name for path in paths]
    return labels if len(set(labels)) == len(labels) else [f"{name} #{n}" for n, name in enumerate(labels, 1)]


def combine(paths: Sequence[Path]) -> Results:
    """Join runs into one, adding each run's name to its arms. The first SLO among them judges all."""
    paths = [path.absolute() for path in paths]
    return _derive(dict(zip(_labels(paths), map(StoredRun.read, paths), strict=True)), Query())


def _derive(stored: dict[str, StoredRun], query: Query) -> Results:
    studies = [each.manifest.study for each in stored.values()]
    keys = {
        "slo": next((study.slo for study in studies if study.slo), {}),
        "margin_percent": studies[0].margin_percent,
    }
    runs = {}
    for label, each in stored.items():
        cells = frozenset(
            cell for cell in each.planned if not query.cells or f"{cell} ({label})" in query.cells
        )
        if cells:
            runs[label] = derive(each, Query(cells, {**keys, **query.keys}))

    def stacked(table: str) -> pd.DataFrame:
        frames: list[pd.DataFrame] = []
        for label, run in runs.items():
            frame = getattr(run, table)
            names = {key: frame[key].astype(str) + f" ({label})" for key in ("cell", "arm")}
            frames.append(frame.assign(run=label, **names))
        return pd.concat([frame for frame in frames if len(frame)] or frames[:1], ignore_index=True)

    differing = differences(runs)
    holders: dict[str, list[str]] = {}
    for label, run in runs.items():
        for note in run.manifest.notes:
            holders.setdefault(note, []).append(label)
    notes = [f"{join(labels)}: {note}" for note, labels in holders.items()]
    if len(runs) > 1:
        what = join([name[0].lower() + name[1:] for name in differing.index] or ["nothing that was recorded"])
        notes.append(
            f"The runs differ in {what}. They were not interleaved, "
            "so a gap may come from any of these, or from drift."
        )
    manifest = Manifest(origin="combined", title=join(runs), parameters=keys, arms={}, cells=[], notes=notes)
    arms = {f"{name} ({label})": arm for label, each in stored.items() for name, arm in each.arms.items()}
    results = Results(
        next(iter(stored.values())).path.parent,
        manifest,
        manifest.study.model_copy(update=query.keys),
        arms,
        **{name: stacked(name) for name in ("requests", "trials", "cells", "checks", "samples")},
        query=query,
        derive=partial(_derive, stored),
        differences=differing,
    )
    return _with_equal_work(results)


def _with_equal_work(run: Results) -> Results:
    groups = verdicts.by_point(run.cells[run.cells["ranked"]]).values()
    flagged = {cell: flag for rows in groups for cell, flag in fairness.unequal_work(rows)}
    cells, checks = run.cells.to_dict("records"), run.checks.to_dict("records")
    for cell in cells:
        if flag := flagged.get(cell["cell"]):
            cell |= {"flags": [*cell["flags"], flag.name], "ranked": False, "not_ranked_because": flag.reason}
            checks.append(
                {key: cell[key] for key in ("cell", "arm", *COLUMNS)}
                | {"flag": flag.name, "material": True, "reason": flag.reason}
            )
    if not flagged:
        return run
    return replace(run, cells=typed(pd.DataFrame(cells)), checks=typed(pd.DataFrame(checks)))


def _conditions(run: Results) -> dict[str, Any]:
    def of_arms(values: Any) -> str:
        return ", ".join(dict.fromkeys(map(str, filter(None, values))))

    arms = run.arms.values()
    facts = {
        "Origin": run.manifest.origin,
        "Date": of_arms(sorted(started[:10] for started in run.trials["started"].dropna())),
        "Load client": of_arms(arm.latest.tool for arm in arms) or f"enginelab {run.manifest.enginelab}",
        "Hardware": of_arms(arm.hardware for arm in arms),
        "Driver": of_arms(arm.latest.machine and arm.latest.machine.driver for arm in arms),
        "Model": of_arms(arm.settings.model for arm in arms),
        "Model revision": of_arms((arm.latest.revision or "")[:12] for arm in arms),
        "Weights": of_arms(arm.latest.format for arm in arms),
        "Engines": of_arms(
            sorted(
                f"{arm.settings.engine} {arm.version or ''}".strip() for arm in arms if arm.settings.engine
            )
        ),
        "Image digests": of_arms((arm.latest.digest or "")[:19] for arm in arms),
        "Loads": "; ".join(map(str, verdicts.by_point(run.cells))),
        "Repeats": run.manifest.repeats,
        "Seed of the prompts": run.manifest.seed,
    }
    return facts | {f"`{key}`": value for key, value in run.manifest.conditions.items()}


def differences(runs: dict[str, Results]) -> pd.DataFrame:
    """One row for each condition that is not the same in all, and one column for each run."""
    facts = {label: _conditions(run) for label, run in runs.items()}
    uses = Counter(name for run in runs.values() for name in run.arms)
    shared = [name for name, number in uses.items() if number > 1]
    for label, run in runs.items():
        for name in shared:
            settings = run.manifest.arms.get(name, {})
            facts[label] |= {
                f"`arms.{name}.{key}`": value for key, value in settings.items() if key != "model"
            }
    names = dict.fromkeys(name for each in facts.values() for name in each)
    rows = {
        name: {
            label: str(each.get(name, "unset") or ("unknown" if name[0] != "`" else each[name]))
            for label, each in facts.items()
        }
        for name in names
    }
    return pd.DataFrame({name.strip("`"): row for name, row in rows.items() if len(set(row.values())) > 1}).T
