"""Derive a run's tables from its stored records."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import pandas as pd

from enginelab.analysis import fairness, quality
from enginelab.analysis.arms import ArmRecord
from enginelab.analysis.broken_models import broken_models
from enginelab.analysis.candidates import candidate_table
from enginelab.analysis.cells import Cell, Row, build_cell
from enginelab.analysis.fairness import Flag
from enginelab.analysis.requests import as_frame, timed
from enginelab.analysis.results import CELL_FIGURES, Query, Results, typed
from enginelab.analysis.searches import QUALITY_FLAG
from enginelab.analysis.stored_run import StoredRun
from enginelab.quality.judgement import QualityFinding, judge, why_it_fails
from enginelab.store.metrics import METRICS
from enginelab.store.trial import request_table
from enginelab.study.point import COLUMNS, Point

_KEYS = ["cell", "arm", *COLUMNS]
_FIGURES = [name for name, metric in METRICS.items() if metric.table == "trials"]
_CELL_COLUMNS = [
    *_KEYS,
    *("engine", "origin", "repeats", "requests", "failed", "flags", "ranked", "not_ranked_because"),
    *CELL_FIGURES,
    *("few_samples", "meets_slo", "slo_misses", "queue_grows", "error", "log_tail"),
]
_ABOUT_TRIAL = ["repeat", "started", "launch", "halted", "host", "gpus", "hardware", "requests", "failed"]
_TRIAL_COLUMNS = [*_KEYS, *_ABOUT_TRIAL, *_FIGURES, "meets_slo", "cut_short", "queue_grows"]
_ABOUT_REQUEST = ["repeat", "ok", "error", "input_tokens", "output_tokens"]
_REQUESTS_FIRST = [*_KEYS, *_ABOUT_REQUEST, "ttft_ms", "tpot_ms", "latency_ms"]


def read_results(path: Path) -> Results:
    return derive(StoredRun.read(path), Query())


def derive(stored: StoredRun, query: Query) -> Results:
    manifest, arms, trials = stored.manifest, stored.arms, stored.trials
    study = manifest.study.model_copy(update=query.keys)
    planned = {
        name: cell for name, cell in stored.planned.items() if query.cells is None or name in query.cells
    }
    order = {arm: index for index, arm in enumerate(arms)}
    cells = [
        build_cell(cell, trials[cell["cell"]], arms[cell["arm"]], manifest, study)
        for cell in sorted(planned.values(), key=lambda cell: (order[cell["arm"]], Point.of(cell).order))
    ]
    for cell in cells:
        cell.flags += stored.flags[cell.row["cell"]]
    _check_across_arms(cells, arms, study.has_sessions)
    findings = _check_quality(cells, stored)
    ordered = [(planned[cell.row["cell"]], trial) for cell in cells for trial in trials[cell.row["cell"]]]
    # A run with no request still has every column.
    blank = timed(request_table([], [])).columns | dict.fromkeys([*_KEYS, "repeat"]) | {"repeated": False}
    requests = as_frame(
        [cell | {"repeat": trial.meta.repeat} | trial.columns for cell, trial in ordered] or [blank]
    )
    samples = [
        {"cell": cell["cell"], "arm": cell["arm"], "repeat": trial.meta.repeat, **sample}
        for cell, trial in ordered
        for sample in trial.samples
    ]
    checks = [
        {key: cell.row[key] for key in _KEYS} | _flag_row(flag) for cell in cells for flag in cell.flags
    ]
    return Results(
        stored.path,
        manifest,
        study,
        arms,
        requests=typed(requests[[*_REQUESTS_FIRST, *requests.columns.drop(_REQUESTS_FIRST)]]),
        trials=typed(
            pd.DataFrame([row for cell in cells for row in cell.trial_rows], columns=_TRIAL_COLUMNS)
        ),
        cells=typed(pd.DataFrame(list(map(_cell_row, cells)), columns=_CELL_COLUMNS)),
        checks=typed(pd.DataFrame(checks, columns=[*_KEYS, "flag", "material", "reason"])),
        samples=pd.DataFrame(samples, columns=None if samples else ["cell", "arm", "repeat", "at_s"]),
        quality=quality.quality_table(findings),
        candidates=candidate_table(stored, study, {cell.row["arm"] for cell in cells}),
        query=query,
        derive=partial(derive, stored),
    )


def _check_across_arms(cells: list[Cell], arms: Mapping[str, ArmRecord], in_sessions: bool) -> None:
    # Every stored arm is a witness, so that leaving the others out cannot clear a broken model.
    broken = broken_models({name: arm.probe.answers or [] for name, arm in arms.items()})
    points: dict[Point, dict[str, Cell]] = {}
    for cell in cells:
        if cell.row["arm"] in broken:
            cell.flags.append(Flag("broken_model", broken[cell.row["arm"]], True))
        if not any(flag.material for flag in cell.flags):
            points.setdefault(Point.of(cell.row), {})[cell.row["cell"]] = cell
    for sound in points.values():
        hardware = {
            name: {row["hardware"] for row in cell.trial_rows if row["hardware"]}
            for name, cell in sound.items()
        }
        # A faster arm gets further into the same sessions, so their means differ with no fault.
        rows = [] if in_sessions else [cell.row for cell in sound.values()]
        for name, flag in [*fairness.unequal_work(rows), *fairness.unlike_hardware(hardware)]:
            sound[name].flags.append(flag)


def _check_quality(cells: list[Cell], stored: StoredRun) -> list[QualityFinding]:
    study, findings = stored.manifest.study, []
    if not (study.quality and study.quality_checks):
        return []
    for arm in dict.fromkeys(cell.row["arm"] for cell in cells):
        findings += (own := judge(study.quality, arm, stored.check_results))
        if why := why_it_fails(own):
            for cell in (cell for cell in cells if cell.row["arm"] == arm):
                cell.flags.append(Flag(QUALITY_FLAG, f"it {why}", True))
    return findings


def _flag_row(flag: Flag) -> Row:
    return {"flag": flag.name, "material": bool(flag.material), "reason": flag.reason}


def _cell_row(cell: Cell) -> Row:
    faults = [flag.reason for flag in cell.flags if flag.material]
    judged: Row = {"flags": list(dict.fromkeys(flag.name for flag in cell.flags)), "ranked": not faults}
    judged["not_ranked_because"] = "; ".join(faults) or None
    return {"few_samples": [], "slo_misses": []} | cell.row | judged
