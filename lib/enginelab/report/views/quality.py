"""Speed against answer quality."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from enginelab.analysis.answer import Answer
from enginelab.analysis.kinds import decide
from enginelab.analysis.results import Results
from enginelab.common.text import rounded
from enginelab.quality.judgement import FAILS
from enginelab.report import markup
from enginelab.report.style import looks, value_axis
from enginelab.report.view import View, mark
from enginelab.report.views.tables import without_blanks

_TITLES = {
    "top1_agreement": ("Same token as the reference", "Top-1 agreement, % (higher is better)"),
    "kl": ("Divergence from the reference", "KL, lower bound, nats (lower is better)"),
    "needle_recall": ("Long-context recall", "Needles recalled, % (higher is better)"),
    "tool_call_success": ("Tool calls", "Tasks done right, % (higher is better)"),
}
_KEY = (
    "All figures are measured, and brackets hold 95% intervals. KL is taken over the five likeliest tokens, "
    "so it is a lower bound. The reference's own KL and agreement are those of a second pass, which is the "
    "noise. An arm fails only if it is past both the limit and that noise. In the figures, the dashed line "
    "is the limit, and a hollow mark fails."
)


def quality(run: Results) -> View:
    """Each arm's speed against the quality of its answers. `data` is the `quality` table, with the speed."""
    if run.quality.empty:
        how = (
            "Add `quality: {reference: ARM}` to the study, where ARM is the most exact arm, and run it again."
        )
        return View(markup.note(f"Answer quality was not checked. {how}"), data=run.quality)
    found = decide(run)
    speeds = {arm: speed[0] for arm, speed in found.speeds.items()}
    view = View(markup.note(_KEY), data=run.quality.assign(speed=run.quality["arm"].map(speeds)))
    for metric in _TITLES:
        rows = view.data[view.data["metric"] == metric].dropna(subset=["value", "speed"])
        if len(rows) > 1:
            _draw(view, run, found, metric, rows)
    order = list(_TITLES)
    table = sorted(run.quality.to_dict("records"), key=lambda row: order.index(row["metric"]))
    view.parts.append(markup.table(without_blanks([_row(run, row) for row in table]), "quality"))
    return view


def _draw(view: View, run: Results, found: Answer, metric: str, rows: pd.DataFrame) -> None:
    every = looks({name: arm.settings.engine for name, arm in run.arms.items()})
    legend = {
        row["arm"]: every[row["arm"]].unranked() if row["outcome"] == FAILS else every[row["arm"]]
        for row in rows.to_dict("records")
    }
    (title, ylabel), scale = _TITLES[metric], 1 if metric == "kl" else 100
    with view.panel(title, found.speed_title, ylabel, legend) as axes:
        for row in rows.to_dict("records"):
            (speed, slowest, fastest), look = found.speeds[row["arm"]], legend[row["arm"]]
            value, low, high = (scale * row[name] for name in ("value", "low", "high"))
            axes.vlines(speed, low, high, look.color, linewidth=1)
            if math.isfinite(slowest + fastest):
                axes.hlines(value, slowest, fastest, look.color, linewidth=1)
            axes.plot(speed, value, ms=8, clip_on=False, zorder=3, **vars(replace(look, alpha=1)))
            mark(axes, speed, value, f"{row['arm']}: {_estimate(row)}\n{found.speed_title}: {rounded(speed)}")
        if pd.notna(limit := rows["limit"].max()):
            axes.axhline(scale * limit, color="0.35", linestyle="--", linewidth=1)
        value_axis(axes, "x", rows["speed"])
        axes.set_ylim((0, axes.get_ylim()[1]) if metric == "kl" else (axes.get_ylim()[0], 100))


def _number(metric: str, value: float) -> str:
    if pd.isna(value):
        return ""
    if metric != "kl":
        return f"{value:.1%}" if metric == "top1_agreement" else f"{value:.0%}"
    return f"{value:.4f}" if value < 0.1 else rounded(value)


def _estimate(row: Mapping[Any, Any]) -> str:
    value, low, high = (_number(row["metric"], row[name]) for name in ("value", "low", "high"))
    return f"{value} ({low}–{high})" if value else ""


def _row(run: Results, row: Mapping[Any, Any]) -> dict[str, str]:
    metric, is_reference = row["metric"], run.study.quality and row["arm"] == run.study.quality.reference
    unit = "tokens" if metric in ("kl", "top1_agreement") else "tasks"
    return {
        "Check": "KL, lower bound, nats" if metric == "kl" else _TITLES[metric][0],
        "Arm": f"{row['arm']} (reference)" if is_reference else row["arm"],
        "Outcome": row["outcome"],
        "Result": _estimate(row),
        "Limit": _number(metric, row["limit"]),
        "Compared": f"{row['samples']:,} {unit}" if row["samples"] else "",
        "Why": f"it {row['reason']}" if row["outcome"] == FAILS else row["reason"],
    }
