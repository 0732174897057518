"""Several runs as one."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from enginelab.analysis import fairness, verdicts
from enginelab.analysis.answer import slo_text
from enginelab.analysis.differences import differences, in_words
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
    keys: dict[str, Any] = {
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
            names = {key: frame[key].astype(str) + f" ({label})" for key in ("cell", "arm") if key in frame}
            frames.append(frame.assign(run=label, **names))
        return pd.concat([frame for frame in frames if len(frame)] or frames[:1], ignore_index=True)

    differing = differences(runs)
    holders: dict[str, list[str]] = {}
    for label, run in runs.items():
        for note in run.manifest.notes:
            holders.setdefault(note, []).append(label)
    notes = [f"{join(labels)}: {note}" for note, labels in holders.items()]
    if len(runs) > 1:
        notes += [*_judged_by(stored, keys["slo"], query), *in_words(runs)]
    if is_capacity := all(study.has_sessions for study in studies):
        smallest = min(studies, key=lambda study: study.sessions.scale)
        keys |= {"notebook": smallest.notebook, "users": max(study.users or 1 for study in studies)}
        keys["sessions"] = smallest.sessions.model_dump(include={"scale"})
    manifest = Manifest(origin="combined", title=join(runs), parameters=keys, arms={}, cells=[], notes=notes)
    arms = {f"{name} ({label})": arm for label, each in stored.items() for name, arm in each.arms.items()}
    results = Results(
        next(iter(stored.values())).path.parent,
        manifest,
        manifest.study.model_copy(update=query.keys),
        arms,
        **{
            name: stacked(name)
            for name in ("requests", "trials", "cells", "checks", "samples", "quality", "candidates")
        },
        query=query,
        derive=partial(_derive, stored),
        differences=differing,
    )
    # A faster arm gets further into the same sessions, so their token counts differ with no fault.
    return results if is_capacity else _with_equal_work(results)


def _judged_by(stored: dict[str, StoredRun], slo: Mapping[str, float], query: Query) -> Iterator[str]:
    own = [label for label, each in stored.items() if each.manifest.study.slo == slo]
    if "slo" not in query.keys and len(own) < len(stored):
        others = join(label for label in stored if label not in own)
        yield f"Every run is judged by the SLO of {own[0]}, {slo_text(slo)}, which is not that of {others}."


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
