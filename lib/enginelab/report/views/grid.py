"""Batch size against output length: the decode table, its heat maps and the speed-ups."""

from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.colors import LogNorm

from enginelab.analysis import verdicts
from enginelab.analysis.results import Results, typed
from enginelab.analysis.statistics import rank
from enginelab.common.text import rounded
from enginelab.report import markup
from enginelab.report.style import MAX_PANELS, short
from enginelab.report.view import View, mark
from enginelab.report.views.curves import LOAD_LABELS, cell_data
from enginelab.report.views.tables import described, estimate, marked
from enginelab.store.metrics import THROUGHPUT, label
from enginelab.study.point import COLUMNS, Point


def grid_table(run: Results) -> View:
    """Throughput by load and lengths, with a column for each arm."""
    parts = []
    for metric in (THROUGHPUT, "decode_tokens_per_s"):
        rows = [
            {"Load": point.load, "Lengths": point.lengths}
            | {f" {cell['arm']}": marked(estimate(cell, metric), cell) for cell in cells}
            for point, cells in sorted(
                verdicts.by_point(run.shown_cells).items(), key=lambda item: (item[0].level, item[0].order)
            )
        ]
        if run.cells[metric].notna().any():
            title = f"{label(metric).capitalize()}, output tokens/s (95% interval)"
            parts += [markup.heading(title), markup.table(pd.DataFrame(rows), metric)]
    if not run.cells["ranked"].all():
        parts.append(markup.note("† Not ranked; see the checks."))
    return View(markup.joined(parts), data=cell_data(run, [THROUGHPUT, "decode_tokens_per_s"]))


def _heat_maps(rows: list[dict[str, Any]], data: pd.DataFrame, title: str, **options: Any) -> View:
    view = View(data=data)
    frame = pd.DataFrame(rows)
    points: list[Point] = sorted(frame["point"], key=lambda point: point.order)
    columns, levels = (
        list(dict.fromkeys(point.lengths for point in points)),
        sorted({point.level for point in points}),
    )
    for arm, own in list(frame.groupby("arm", sort=False))[:MAX_PANELS]:
        own = own.assign(
            level=[point.level for point in own["point"]], lengths=[point.lengths for point in own["point"]]
        )
        values, texts = (
            own.pivot(index="level", columns="lengths", values=name).reindex(index=levels, columns=columns)
            for name in ("value", "text")
        )
        with view.figure(f"{title} of {arm}", max(2.6, 1.4 + 0.4 * len(values))) as panel:
            axes = sns.heatmap(
                values,
                annot=texts.fillna("") if len(columns) <= 8 else False,
                fmt="",
                cbar=len(columns) > 8,
                linewidths=1,
                ax=panel.subplots(),
                **options,
            )
            axes.set(title=f"{short(str(arm))}: {title}", xlabel="Tokens", ylabel=LOAD_LABELS[points[0].axis])
            axes.set_xticks(
                np.arange(len(columns)) + 0.5, [each.replace(", ", "\n") for each in columns], rotation=0
            )
            axes.set_yticks(np.arange(len(levels)) + 0.5, [f"{level:,g}" for level in levels], rotation=0)
            axes.grid(False)
            for row in own.to_dict("records"):
                tip = row.get("tip") or f"{arm}, {row['point']}\n{row['text']}"
                mark(axes, columns.index(row["lengths"]) + 0.5, levels.index(row["level"]) + 0.5, tip)
    return view


def heat_maps(run: Results) -> View:
    """Throughput by load and lengths, as one heat map for each arm."""
    rows: list[dict[str, Any]] = [
        {"arm": cell["arm"], "point": Point.of(cell), "value": rate, "text": marked(rounded(rate), cell)}
        | {"tip": described(cell, [THROUGHPUT])}
        for cell in run.shown_cells.to_dict("records")
        if (rate := cell[THROUGHPUT]) > 0
    ]
    data = cell_data(run, [THROUGHPUT])
    if not rows:
        return View(markup.note("No cell has a throughput."), data=data)
    rates = [row["value"] for row in rows]
    return _heat_maps(
        rows, data, "output tokens/s", cmap="viridis", norm=LogNorm(min(rates) / 1.01, max(rates) * 1.01)
    )


def speedups(run: Results) -> View:
    """Each arm's throughput as a ratio to the baseline's, with an interval from that pair's repeats."""
    baseline = run.study.baseline if run.study.baseline in run.arms else next(iter(run.arms))
    repeats, rows = verdicts.by_cell(run.trials), list[dict[str, Any]]()
    for point, cells in verdicts.by_point(run.cells).items():
        sound = {cell["arm"]: cell for cell in cells if cell["ranked"] and cell[THROUGHPUT] > 0}
        for arm in [arm for arm in sound if arm != baseline] if baseline in sound else ():
            pair = {
                name: [trial[THROUGHPUT] for trial in repeats[sound[name]["cell"]] if trial[THROUGHPUT] > 0]
                for name in (arm, baseline)
            }
            ratio = sound[arm][THROUGHPUT] / sound[baseline][THROUGHPUT]
            row: dict[str, Any] = {
                "arm": arm,
                "point": point,
                "value": ratio,
                "text": f"{ratio:.2f}×",
            } | point.columns()
            if min(map(len, pair.values())) > 1:
                shown = {name: float(sound[name][THROUGHPUT]) for name in pair}
                gap = rank(pair, higher_is_better=True, margin=0, shown=shown).gaps[0]
                low, high = (gap.low, gap.high) if gap.arm == baseline else (1 / gap.high, 1 / gap.low)
                row |= {
                    "speedup_low": low,
                    "speedup_high": high,
                    "text": f"{ratio:.2f}×\n({low:.2f}–{high:.2f})",
                }
            rows.append(row | {"baseline": baseline, "speedup": ratio})
    columns = ["arm", "baseline", *COLUMNS, "speedup", "speedup_low", "speedup_high"]
    data = typed(pd.DataFrame(rows, columns=columns))
    if not rows:
        return View(markup.note(f"No ranked cell can be set against the baseline, {baseline}."), data=data)
    reach = max(1.25, *(max(row["value"], 1 / row["value"]) for row in rows))
    view = _heat_maps(
        rows, data, f"speed-up over {short(baseline)}", cmap="RdBu", norm=LogNorm(1 / reach, reach)
    )
    view.parts.append(
        markup.note("Ratios of throughput, with 95% intervals. A cell that is not ranked is blank.")
    )
    return view
