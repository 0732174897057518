"""Each arm's cells as a curve over the load, with 95% intervals."""

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from enginelab.analysis.cell import Cell, by_point
from enginelab.analysis.decisions.decision import Status
from enginelab.common.groups import group_by
from enginelab.report import markup
from enginelab.report.chart import mark, tagged
from enginelab.report.key import Key
from enginelab.report.markup import note, why_hidden
from enginelab.report.style import MAX_PANELS, Look, level_axis, looks, value_axis
from enginelab.report.tables import RunTables
from enginelab.report.tags import OWN_ARMS, OWN_LIMITS, Tag
from enginelab.report.view import View
from enginelab.report.views.cell_text import tooltip
from enginelab.stats.intervals import Estimate
from enginelab.stats.ranking import as_speed, deciding_metric
from enginelab.stats.slo import latency_of
from enginelab.store.metrics import METRICS, THROUGHPUT
from enginelab.study.point import COLUMNS

LOAD_LABELS = {
    "concurrency": "Concurrent users",
    "batch_size": "Batch size",
    "request_rate": "Requests a second",
}
_HOLLOW = (
    "Bars are 95% intervals over repeats, or the two values where there are only two. A hollow marker "
    "failed a check and is not ranked, and † marks its arm."
)
TPOT = "tpot_p50_ms"
_GOODPUT = "goodput_per_s"
_MOST_IN_COLOR = 5
_STRESSED = 3
Coordinate = Callable[[Cell], Estimate]


def looks_of(run: RunTables) -> dict[str, Look]:
    return looks({name: arm.settings.engine for name, arm in run.results.stored_arms.items()})


def line_looks(run: RunTables) -> dict[str, Look]:
    """Among many arms, the best few keep their colours and the rest are grey."""
    arm_looks = looks_of(run)
    if len(run.arms) <= _MOST_IN_COLOR:
        return arm_looks
    stressed = best_first(run)[:_STRESSED]
    return {arm: look if arm in stressed else look.muted() for arm, look in arm_looks.items()}


def best_first(run: RunTables) -> list[str]:
    """By status, and then by speed, or with a demand by cost."""
    decision = run.decided
    more_is_better = bool(run.capacities or run.study.demand)
    metric = deciding_metric(decision.point) if decision.point and not more_is_better else THROUGHPUT
    speeds = {arm: as_speed(speed.value, metric) for arm, speed in decision.speeds.items()}

    def place(arm: str) -> tuple[bool, int, float]:
        is_behind = arm not in decision.recommendation.leading_arms
        status = list(Status).index(decision.standings[arm].status)
        return is_behind, status, -np.nan_to_num(speeds.get(arm, 0))

    return sorted(decision.standings, key=place)


def cell_data(run: RunTables, metrics: Iterable[str]) -> pd.DataFrame:
    """The cells' metrics with their intervals, beside the columns that say which cell each row is."""
    figures = (f"{name}{end}" for name in metrics for end in ("", "_low", "_high"))
    columns = ["cell", "arm", *COLUMNS, "origin", "ranked", *figures]
    return run.cells[[name for name in columns if name in run.cells]]


def key_of(run: RunTables, cells: Iterable[Cell]) -> Key:
    by_arm = group_by(cells, lambda cell: cell.arm)
    shown = {}
    remarks = {}
    for arm, look in line_looks(run).items():
        if validity := [cell.is_valid for cell in by_arm.get(arm, ())]:
            shown[arm] = look if any(validity) else look.unranked()
            remarks[arm] = "" if all(validity) else " †"
    return Key(shown, remarks, leaders=run.decided.recommendation.arms)


def against_load(run: RunTables, metrics: list[str], absent: str) -> View:
    view = View(data=cell_data(run, metrics))
    panels = [(metric, cells) for metric in metrics for cells in _by_lengths(run, metric)]
    panels.sort(key=lambda panel: panel[1][0].point.order[:3])
    for metric, cells in panels[-MAX_PANELS:]:
        _draw_against_load(view, run, metric, cells)
    if len(panels) > MAX_PANELS:
        view.parts.append(
            note(f"These are the {MAX_PANELS} longest of {len(panels)} panels; the table has every cell.")
        )
    if not panels:
        view.parts.append(note(absent))
    return view


def throughput(run: RunTables) -> View:
    """Output tokens a second against the load, in one figure for each pair of lengths."""
    view = against_load(run, [THROUGHPUT], "No cell has a throughput.")
    if view.figures:
        view.parts.append(note(_HOLLOW))
    return view


def latency(run: RunTables) -> View:
    """Time to first token (TTFT) and time per output token (TPOT) against the load.

    It draws the percentiles that the SLO limits, or else the medians.
    """
    known = [name for name in ("ttft", "tpot") if _by_lengths(run, f"{name}_p50_ms")]
    metrics = []
    for name in known or ["latency"]:
        metrics += [key for key in run.study.slo if latency_of(key) == name] or [f"{name}_p50_ms"]
    return against_load(run, metrics, "No cell has a latency.")


def goodput(run: RunTables) -> View:
    """Requests a second that met every limit of the SLO, against the load."""
    absent = "No cell has a goodput." if run.study.slo else "Goodput needs an `slo` in the study."
    view = against_load(run, [_GOODPUT], absent)
    if view.figures:
        view.parts.append(why_hidden(OWN_LIMITS))
    return view


def energy(run: RunTables) -> View:
    """Joules for each output token against the load, if the GPUs reported their energy."""
    absent = "No GPU's energy was read, so joules a token are unknown."
    return against_load(run, ["joules_per_token"], absent)


def frontier(run: RunTables) -> View:
    """Total throughput against each user's speed. `data` has that speed as `user_tokens_per_s`."""
    data = cell_data(run, [THROUGHPUT, TPOT])
    view = View(data=data.assign(user_tokens_per_s=1e3 / data[TPOT].where(data[TPOT] > 0)))
    for alike in _by_lengths(run, TPOT)[-MAX_PANELS:]:
        if cells := [cell for cell in alike if cell.figures.knows(THROUGHPUT) and cell.figures[TPOT] > 0]:
            _draw_frontier(view, run, cells)
    caption = (
        "The grey band joins the ranked cells that no other beats on both axes; the numbers are their loads."
    )
    view.parts.append(markup.tagged(OWN_ARMS, note(caption)) if view.parts else note("No cell has a TPOT."))
    return view


def _by_lengths(run: RunTables, metric: str) -> list[list[Cell]]:
    """The cells that know the metric, by pair of lengths and kind of load."""
    known = (cell for cell in run.results.cells if cell.figures.knows(metric))
    groups = group_by(known, lambda cell: cell.point.order[:3])
    return [groups[key] for key in sorted(groups)]


def _title(run: RunTables, cells: Sequence[Cell]) -> str:
    what = "agent sessions" if run.study.has_sessions else cells[0].point.lengths
    what = "a mix of lengths" if run.study.mix else what
    origins = dict.fromkeys(run.arms[cell.arm].origin for cell in cells)
    return f"{what[0].upper()}{what[1:]} ({' and '.join(origins)})"


def bar_of(cell: Cell, metric: str) -> Estimate:
    """Where a cell has two repeats, its bar runs from one to the other."""
    if not METRICS[metric].has_interval:
        return Estimate(cell.figures[metric])
    values = cell.values(metric)
    return Estimate(cell.figures[metric], *sorted(values)) if len(values) == 2 else cell.estimate(metric)


def user_speed(cell: Cell) -> Estimate:
    tpot_ms = bar_of(cell, TPOT)
    return Estimate(tpot_ms.value / 1e3, tpot_ms.low / 1e3, tpot_ms.high / 1e3).inverted()


def _draw_against_load(view: View, run: RunTables, metric: str, cells: Sequence[Cell]) -> None:
    key = key_of(run, cells)
    tag = Tag(lengths=cells[0].point.lengths, needs=OWN_LIMITS.needs if metric == _GOODPUT else ())
    xlabel = "Users connected" if run.study.has_sessions else LOAD_LABELS[cells[0].point.axis]
    with view.panel(_title(run, cells), xlabel, METRICS[metric].heading, key, tag) as axes:
        _draw_curves(axes, cells, lambda cell: Estimate(cell.point.level), [metric], key)
        level_axis(axes, (cell.point.level for cell in cells))
        if metric == "cached_share":
            _draw_ideal_reuse(axes, cells)
        limit_ms = run.study.slo.get(metric)
        if limit_ms and limit_ms < axes.get_ylim()[1]:
            _draw_limit(axes, limit_ms)


def _draw_limit(axes: Axes, limit_ms: float) -> None:
    with tagged(axes, OWN_LIMITS):
        axes.axhline(limit_ms, color="0.3", linewidth=0.9, linestyle="--")
        axes.annotate("SLO", (0.01, limit_ms), xycoords=("axes fraction", "data"), va="bottom", fontsize=9)


def _draw_ideal_reuse(axes: Axes, cells: Sequence[Cell]) -> None:
    groups = by_point(cells)
    levels = [point.level for point in groups]
    ideal = [fmean(cell.figures["ideal_cached_share"] for cell in group) for group in groups.values()]
    axes.plot(levels, ideal, ":", color="0.3", linewidth=1)
    axes.annotate("ideal", (levels[0], ideal[0] + 0.01), va="bottom", fontsize=9)
    axes.set(yscale="linear", ylim=(0, 1.08))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _draw_frontier(view: View, run: RunTables, cells: Sequence[Cell]) -> None:
    key = key_of(run, cells)
    unbeaten: list[Cell] = []
    for cell in sorted(cells, key=lambda cell: cell.figures[TPOT]):
        if cell.is_valid and (not unbeaten or cell.figures[THROUGHPUT] >= unbeaten[-1].figures[THROUGHPUT]):
            unbeaten.append(cell)
    speeds = [user_speed(cell).value for cell in unbeaten]
    totals = [cell.figures[THROUGHPUT] for cell in unbeaten]
    xlabel = "Tokens/s for each user (1 / median TPOT)"
    with view.panel(
        _title(run, cells), xlabel, "Output tokens/s in all", key, Tag(lengths=cells[0].point.lengths)
    ) as axes:
        _draw_curves(axes, cells, user_speed, [THROUGHPUT, TPOT], key)
        value_axis(axes, "x", (user_speed(cell).value for cell in cells), may_be_log=False)
        with tagged(axes, OWN_ARMS):
            axes.plot(speeds, totals, color="0.9", linewidth=8, solid_capstyle="round", zorder=1)
            for cell, speed, total in zip(unbeaten, speeds, totals, strict=True):
                axes.annotate(
                    f"{cell.point.level:,g}", (speed, total), (5, 5), textcoords="offset points", fontsize=8
                )


def _draw_curves(
    axes: Axes, cells: Sequence[Cell], x_of: Coordinate, metrics: Sequence[str], key: Key
) -> None:
    """The first metric is drawn, and the tooltips give them all."""
    is_rate = METRICS[metrics[0]].better == "higher"
    in_order = sorted(cells, key=lambda cell: cell.point.level)
    for arm, own in group_by(in_order, lambda cell: cell.arm).items():
        look = key.looks[arm]
        x, x_errors = _with_errors(map(x_of, own))
        y, y_errors = _with_errors(bar_of(cell, metrics[0]) for cell in own)
        faces = [look.color if cell.is_valid else "white" for cell in own]
        layer = 2 if look.is_muted else 3
        with tagged(axes, key.tag(arm)):
            axes.plot(
                x,
                y,
                color=look.color,
                linestyle=look.linestyle,
                linewidth=1.4,
                alpha=look.alpha,
                zorder=layer,
            )
            if not look.is_muted:
                axes.errorbar(
                    x,
                    y,
                    y_errors,
                    x_errors,
                    fmt="none",
                    color=look.color,
                    elinewidth=1,
                    capsize=2.5,
                    alpha=0.7,
                )
            axes.scatter(
                x,
                y,
                look.marker_area,
                marker=look.marker,
                facecolors=faces,
                edgecolors=look.color,
                zorder=layer + 0.5,
            )
            for cell, cell_x, cell_y in zip(own, x, y, strict=True):
                mark(axes, cell_x, cell_y, tooltip(cell, metrics))
        labelled = int(np.argmax(y)) if is_rate else -1  # a rate may fall to zero for every arm
        key.anchors[arm] = x[labelled], y[labelled]
    # A log axis would merge the arms at the heavy loads, where throughput decides.
    value_axis(axes, "y", (cell.figures[metrics[0]] for cell in cells), may_be_log=not is_rate)


def _with_errors(estimates: Iterable[Estimate]) -> tuple[list[float], np.ndarray | None]:
    """The values, and how far each bar reaches below and above its value."""
    values, lows, highs = np.array([(bar.value, bar.low, bar.high) for bar in estimates]).T
    errors = np.array([values - lows, highs - values]).clip(0)
    return values.tolist(), None if np.isnan(errors).all() else errors
