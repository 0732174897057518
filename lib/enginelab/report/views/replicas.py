"""How the load fell on each replica."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields

import numpy as np

from enginelab.analysis.cell import Cell
from enginelab.common.groups import group_by
from enginelab.report import markup
from enginelab.report.chart import mark, tagged
from enginelab.report.frames.columns import CELL_KEYS, Row, frame_of, keys_of
from enginelab.report.tables import RunTables
from enginelab.report.tags import Tag
from enginelab.report.text.words import load_words, named
from enginelab.report.view import View
from enginelab.report.views.cell_text import without_blanks
from enginelab.stats.replicas import ReplicaShare, replica_shares

_COLUMNS = [*CELL_KEYS, "repeat", "replica", *(field.name for field in fields(ReplicaShare)[1:])]
_COLORS = ("#3C7DAE", "#9CC3E0")  # in turn, since a replica's number means nothing from launch to launch
_MOST_BARS = 24
_MOST_OPEN_ROWS = 8
_LEAST_LABELLED_SHARE = 0.09


@dataclass(frozen=True)
class _SplitTrial:
    cell: Cell
    repeat: int
    shares: Sequence[ReplicaShare]


def replicas(run: RunTables) -> View:
    """Each replica's share of the requests, and its queue. `data` has a row for each in each trial."""
    trials = [
        _SplitTrial(cell, repeat.trial.meta.repeat, replica_shares(repeat.trial))
        for cell in run.results.cells
        for repeat in cell.repeats
        if len(repeat.trial.meta.replicas) > 1
    ]
    data = frame_of((_data_row(trial, share) for trial in trials for share in trial.shares), _COLUMNS)
    if not trials:
        why = "No arm has several replicas. An arm's `replicas` launches them behind a router."
        return View(markup.note(why), data=data, applies=False)
    view = View(data=data)
    if drawn := _chosen(run, trials):
        _draw(view, drawn)
    tags = [Tag(trial.cell.arm, trial.cell.point.lengths) for trial in trials]
    table = markup.table(without_blanks([_shown_row(trial) for trial in trials]), "replicas", tags)
    is_long = len(trials) > _MOST_OPEN_ROWS
    view.parts.append(markup.folded("Each replica's load in each trial", table) if is_long else table)
    return view


def _chosen(run: RunTables, trials: Sequence[_SplitTrial]) -> list[list[_SplitTrial]]:
    """Each arm's trials at the deciding load, or else at its heaviest."""
    counted = [trial for trial in trials if not math.isnan(trial.shares[0].request_share)]
    by_arm = list(group_by(counted, lambda trial: trial.cell.arm).values())[:_MOST_BARS]
    chosen = []
    for own in by_arm:
        by_point = group_by(own, lambda trial: trial.cell.point)
        point = run.decided.point
        if point is None or point not in by_point:
            point = max(by_point, key=lambda point: point.order)
        chosen.append(by_point[point][: _MOST_BARS // len(by_arm)])
    return chosen


def _draw(view: View, groups: Sequence[Sequence[_SplitTrial]]) -> None:
    rows = sum(len(group) + 1.2 for group in groups)
    title = "Each replica's share of the requests (measured)"
    with view.figure(title, 0.6 + 0.26 * rows) as figure:
        axes = figure.subplots()
        row = 0.0
        for group in groups:
            cell = group[0].cell
            with tagged(axes, Tag(cell.arm)):
                heading = f"{named(cell.arm)[:44]}, {load_words(cell.point)}"
                axes.text(-0.17, row + 0.1, heading, weight="bold", va="center")
                for place, trial in enumerate(group, 1):
                    widths = np.array([share.request_share for share in trial.shares])
                    lefts = np.cumsum(widths) - widths
                    axes.barh(row + place, widths, 0.8, left=lefts, color=_COLORS, edgecolor="white")
                    axes.text(-0.02, row + place, f"Repeat {trial.repeat + 1}", ha="right", va="center")
                    for share, middle in zip(trial.shares, lefts + widths / 2, strict=True):
                        percent = f"{share.request_share:.0%}"
                        mark(axes, middle, row + place, f"Replica {share.number}: {percent}")
                        if share.request_share >= _LEAST_LABELLED_SHARE:
                            color = "white" if share.number % 2 else "black"
                            axes.text(middle, row + place, percent, ha="center", va="center", color=color)
            row += len(group) + 1.2
        axes.set(xlim=(-0.17, 1), ylim=(rows - 0.6, -0.4))
        axes.set_axis_off()
        figure.suptitle(title, fontsize=10)


def _data_row(trial: _SplitTrial, share: ReplicaShare) -> Row:
    return {**keys_of(trial.cell), "repeat": trial.repeat, "replica": share.number, **asdict(share)}


def _shown_row(trial: _SplitTrial) -> dict[str, str]:
    def listed(name: str, spec: str) -> str:
        values = [getattr(share, name) for share in trial.shares]
        if any(map(math.isnan, values)):
            return ""
        return " / ".join(format(value, spec) for value in values)

    return {
        "Arm": trial.cell.arm,
        "Load": str(trial.cell.point),
        "Repeat": str(trial.repeat + 1),
        "Requests": listed("requests", ",.0f"),
        "In flight, mean": listed("in_flight_mean", ",.1f"),
        "Most waiting": listed("waiting_max", ",.0f"),
        "Highest cache use": listed("kv_use_max", ".0%"),
    }
