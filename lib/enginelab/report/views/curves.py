"""Each arm's cells as a curve over the load, with 95% intervals."""

from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from enginelab.analysis.results import Results
from enginelab.report.markup import note
from enginelab.report.style import MAX_PANELS, Look, level_axis, looks, value_axis
from enginelab.report.view import View, mark
from enginelab.report.views.tables import described
from enginelab.store.metrics import METRICS, THROUGHPUT
from enginelab.study.point import COLUMNS, Point

LOAD_LABELS = {
    "concurrency": "Concurrent users",
    "batch_size": "Batch size",
    "request_rate": "Requests a second",
}
_HOLLOW = (
    "Bars are 95% intervals over repeats, or the two values where there are only two. A hollow marker "
    "failed a check and is not ranked, and † marks its arm."
)


def looks_of(run: Results) -> dict[str, Look]:
    return looks({name: arm.settings.engine for name, arm in run.stored_arms.items()})


def cell_data(run: Results, metrics: Iterable[str]) -> pd.DataFrame:
    """The cells' metrics with their intervals, beside the columns that say which cell each row is."""
    figures = (f"{name}{end}" for name in metrics for end in ("", "_low", "_high"))
    columns = ["cell", "arm", *COLUMNS, "origin", "ranked", *figures]
    return run.cells[[name for name in columns if name in run.cells]]


def _groups(run: Results, metric: str) -> Iterator[tuple[Point, pd.DataFrame]]:
    """The cells that know the metric, by kind of load and pair of lengths."""
    cells = run.shown_cells[run.cells[metric].notna()]
    cells = _with_bars(cells, metric)
    points = [Point.of(cell) for cell in cells.to_dict("records")]
    for key in sorted({point.order[:3] for point in points}):
        alike = [point for point in points if point.order[:3] == key]
        group = cells[[point.order[:3] == key for point in points]]
        yield alike[0], group.assign(level=[point.level for point in alike])


def _curves(axes: Axes, cells: pd.DataFrame, x: str, y: str, look: dict[str, Look]) -> None:
    for arm, own in cells.sort_values("level").groupby("arm", sort=False):
        style = look[str(arm)]
        line = {"color": style.color, "linestyle": style.linestyle, "linewidth": 1.4}
        line["alpha"] = 1 if own["ranked"].any() else style.unranked().alpha
        sns.lineplot(own, x=x, y=y, sort=False, estimator=None, ax=axes, **line)
        errors: Any = {
            f"{side}err": [
                (own[name] - own[f"{name}_low"]).clip(0),
                (own[f"{name}_high"] - own[name]).clip(0),
            ]
            for side, name in (("x", x), ("y", y))
            if f"{name}_low" in own
        }
        axes.errorbar(
            own[x], own[y], **errors, fmt="none", color=style.color, elinewidth=1, capsize=2.5, alpha=0.7
        )
        faces = [style.color if ranked else "white" for ranked in own["ranked"]]
        axes.scatter(
            own[x], own[y], s=30, marker=style.marker, facecolors=faces, edgecolors=style.color, zorder=3
        )
    for cell in cells.to_dict("records"):
        mark(axes, cell[x], cell[y], described(cell, [y, "tpot_p50_ms"] if x == "speed" else [y]))
    value_axis(axes, "y", cells[y])


def _with_bars(cells: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Where a cell has two repeats, its bar runs from one to the other."""
    if f"{metric}_low" not in cells:
        return cells
    ends = {
        f"{metric}_{end}": [
            pick(trial[metric] for trial in pair) if pair else bound
            for pair, bound in zip(cells["two_repeats"], cells[f"{metric}_{end}"], strict=True)
        ]
        for end, pick in (("low", min), ("high", max))
    }
    return cells.assign(**ends)


def legend_of(look: dict[str, Look], cells: pd.DataFrame) -> dict[str, Look]:
    ranked = cells.groupby("arm")["ranked"].agg(["all", "any"]).to_dict("index")
    return {
        arm if ranked[arm]["all"] else f"{arm} †": style if ranked[arm]["any"] else style.unranked()
        for arm, style in look.items()
        if arm in ranked
    }


def against_load(run: Results, metrics: list[str], absent: str) -> View:
    view, look = View(data=cell_data(run, metrics)), looks_of(run)
    wanted = [(metric, point, cells) for metric in metrics for point, cells in _groups(run, metric)]
    for metric, point, cells in sorted(wanted, key=lambda each: each[1].order[:3])[-MAX_PANELS:]:
        with view.panel(
            _title(run, point, cells),
            "Users connected" if run.study.has_sessions else LOAD_LABELS[point.axis],
            METRICS[metric].heading,
            legend_of(look, cells),
        ) as axes:
            _curves(axes, cells, "level", metric, look)
            level_axis(axes, cells["level"])
            if metric == "cached_share":
                ideal = cells.groupby("level")["ideal_cached_share"].mean()
                axes.plot(ideal.index, ideal, ":", color="0.3", linewidth=1)
                axes.annotate("ideal", (ideal.index[0], ideal.iloc[0] + 0.01), va="bottom", fontsize=9)
                axes.set(yscale="linear", ylim=(0, 1.08))
                axes.yaxis.set_major_formatter(PercentFormatter(1))
            if (limit := run.study.slo.get(metric)) and limit < axes.get_ylim()[1]:
                axes.axhline(limit, color="0.3", linewidth=0.9, linestyle=":")
                axes.annotate(
                    "SLO", (0.01, limit), xycoords=("axes fraction", "data"), va="bottom", fontsize=9
                )
    if len(wanted) > MAX_PANELS:
        view.parts.append(
            note(f"These are the {MAX_PANELS} longest of {len(wanted)} panels; the table has every cell.")
        )
    if not wanted:
        view.parts.append(note(absent))
    return view


def _title(run: Results, point: Point, cells: pd.DataFrame) -> str:
    what = "agent sessions" if run.study.has_sessions else point.lengths
    what = "a mix of lengths" if run.study.mix else what
    return f"{what[0].upper()}{what[1:]} ({' and '.join(cells['origin'].unique())})"


def throughput(run: Results) -> View:
    """Output tokens a second against the load, in one figure for each pair of lengths."""
    view = against_load(run, [THROUGHPUT], "No cell has a throughput.")
    if view.figures:
        view.parts.append(note(_HOLLOW))
    return view


def latency(run: Results) -> View:
    """Time to first token (TTFT) and time per output token (TPOT) against the load.

    It draws the percentiles that the SLO limits, or else the medians.
    """
    known = [name for name in ("ttft", "tpot") if run.cells[f"{name}_p50_ms"].notna().any()] or ["latency"]
    metrics = []
    for name in known:
        metrics += [key for key in run.study.slo if key.startswith(name)] or [f"{name}_p50_ms"]
    return against_load(run, metrics, "No cell has a latency.")


def goodput(run: Results) -> View:
    """Requests a second that met every limit of the SLO, against the load."""
    absent = "No cell has a goodput." if run.study.slo else "Goodput needs an `slo` in the study."
    return against_load(run, ["goodput_per_s"], absent)


def energy(run: Results) -> View:
    """Joules for each output token against the load, if the GPUs reported their energy."""
    absent = "No GPU's energy was read, so joules a token are unknown."
    return against_load(run, ["joules_per_token"], absent)


def frontier(run: Results) -> View:
    """Total throughput against each user's speed. `data` has that speed as `user_tokens_per_s`."""
    data = cell_data(run, [THROUGHPUT, "tpot_p50_ms"])
    speed = 1e3 / data["tpot_p50_ms"].where(data["tpot_p50_ms"] > 0)
    view, look = View(data=data.assign(user_tokens_per_s=speed)), looks_of(run)
    for point, cells in list(_groups(run, "tpot_p50_ms"))[-MAX_PANELS:]:
        speeds = {
            f"speed{ours}": 1e3 / cells[f"tpot_p50_ms{theirs}"]
            for ours, theirs in (("", ""), ("_low", "_high"), ("_high", "_low"))
        }
        cells = _with_bars(cells, THROUGHPUT).assign(**speeds)[
            cells[THROUGHPUT].notna() & (cells["tpot_p50_ms"] > 0)
        ]
        if cells.empty:
            continue
        xlabel = "Tokens/s for each user (1 / median TPOT)"
        with view.panel(
            _title(run, point, cells), xlabel, "Output tokens/s in all", legend_of(look, cells)
        ) as axes:
            sound = cells[cells["ranked"]].sort_values("speed", ascending=False)
            best = sound[sound[THROUGHPUT] >= sound[THROUGHPUT].cummax()]
            axes.plot(
                best["speed"], best[THROUGHPUT], color="0.85", linewidth=8, solid_capstyle="round", zorder=1
            )
            _curves(axes, cells, "speed", THROUGHPUT, look)
            value_axis(axes, "x", cells["speed"])
            for cell in best.to_dict("records"):
                where = cell["speed"], cell[THROUGHPUT]
                axes.annotate(f"{cell['level']:,g}", where, (5, 5), textcoords="offset points", fontsize=8)
    caption = (
        "The grey band joins the ranked cells that no other beats on both axes; the numbers are their loads."
    )
    return View(*view.parts, note(caption if view.parts else "No cell has a TPOT."), data=view.data)
