"""The `candidates` table: what the tuner tried, and what each try showed."""

import math
from collections.abc import Collection

import pandas as pd

from enginelab.analysis.cells import Row, build_cell
from enginelab.analysis.stored_run import StoredRun
from enginelab.analysis.verdicts import deciding_metric, times_better
from enginelab.store.metrics import THROUGHPUT
from enginelab.store.records import Candidate
from enginelab.study.point import Point
from enginelab.study.schema import Study
from enginelab.study.vary import in_words

_FIGURES = [THROUGHPUT, "latency_p50_ms", "meets_slo"]
_COLUMNS = ["arm", "candidate", "settings", "parent", "change", "led_by", "launches", *_FIGURES]
_COLUMNS += ["over_parent", "outcome", "reason"]


def candidate_table(stored: StoredRun, study: Study, arms: Collection[str]) -> pd.DataFrame:
    log, rows, figures = stored.manifest.tuning, [], dict[str | None, Row]()
    every = {each.name: each for each in log.candidates if each.arm in arms} if log else {}
    for name, candidate in every.items():
        planned, record = stored.candidates.get(name, ({}, None))
        trials = stored.trials.get(planned.get("cell", ""), [])
        cell = build_cell(planned, trials, record, stored.manifest, study).row if record and trials else {}
        figures[name], parent, ratio = cell, every.get(candidate.parent or ""), math.nan
        if cell and figures.get(candidate.parent) and not candidate.error:
            metric = deciding_metric(Point.of(cell))
            ratio = times_better(cell[metric], figures[candidate.parent][metric], metric)
        is_chosen = log is not None and log.chosen.get(candidate.arm) == candidate.changes
        rows.append(
            {
                "arm": candidate.arm,
                "candidate": name,
                "settings": candidate.changes,
                "parent": candidate.parent,
            }
            | {"change": _change(candidate, parent), "led_by": candidate.led_by, "over_parent": ratio}
            | {"launches": len(trials) or (1 if candidate.error else 0)}
            | {key: cell.get(key) for key in _FIGURES}
            | _outcome(candidate, is_chosen)
        )
    return pd.DataFrame(rows, columns=_COLUMNS).astype(dict.fromkeys([*_FIGURES[:2], "over_parent"], float))


def _change(candidate: Candidate, parent: Candidate | None) -> str:
    if not parent:
        return "none"
    now, before = in_words(candidate.changes), in_words(parent.changes)
    added = [words for words in now if words not in before]
    return added[0] if added else f"without {next(words for words in before if words not in now)}"


def _outcome(candidate: Candidate, is_chosen: bool) -> Row:
    reasons = {
        "ruled_out": candidate.ruled_out,
        "crashed": candidate.error,
        "worse_answers": candidate.worse_answers,
    }
    outcome = next((name for name, reason in reasons.items() if reason), "chosen" if is_chosen else "tried")
    return {"outcome": outcome, "reason": reasons.get(outcome)}
