"""What settings did: in a grid, and in the tuner's search."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import yaml
from matplotlib.ticker import FuncFormatter, MaxNLocator

from enginelab.analysis import effects as grid_effects
from enginelab.analysis.gains import GAIN
from enginelab.analysis.kinds import decide
from enginelab.analysis.results import Results
from enginelab.analysis.verdicts import deciding_metric
from enginelab.common.text import rounded
from enginelab.engines.knobs import CACHE, QUEUE, TPOT, TTFT
from enginelab.report import markup
from enginelab.report.style import Look, short, value_axis
from enginelab.report.view import View, mark
from enginelab.report.views.curves import looks_of
from enginelab.report.views.tables import without_blanks
from enginelab.store.metrics import METRICS
from enginelab.study.point import Point
from enginelab.study.vary import applied, in_words

_NOT_TUNED = "No arm has been tuned. That takes a study with `notebook: tuning`."
_SIGNS = {
    TTFT: "TTFT missed its limit",
    TPOT: "TPOT missed its limit",
    CACHE: "the cache was full",
    QUEUE: "requests waited",
}
_OUTCOMES = {"tried": "", "worse_answers": "worse answers", "ruled_out": "ruled out"}
_MOST_BARS = 30

Row = Mapping[Any, Any]


def _change(ratio: float) -> str:
    return "" if pd.isna(ratio) else f"{ratio - 1:+.1%}" if abs(ratio - 1) < 0.095 else f"{ratio - 1:+.0%}"


def _with_interval(ratio: float, low: float, high: float) -> str:
    return _change(ratio) + ("" if pd.isna(low) or low == high else f" ({_change(low)} to {_change(high)})")


def _draw_changes(view: View, title: str, bars: Mapping[str, tuple[float, float, float]]) -> None:
    with view.figure(title, 1.1 + 0.5 * len(bars)) as figure:
        axes = figure.subplots()
        for place, (name, (ratio, low, high)) in enumerate(bars.items()):
            is_clear = low > 1 or high < 1
            color = ("#0072B2" if ratio > 1 else "#D55E00") if is_clear else "0.5"
            axes.hlines(place, low, high, color, linewidth=1.5)
            axes.plot(ratio, place, "o", color=color)
            # Above its bar, since a label beside the axis would leave a phone no room for the bars.
            axes.annotate(short(name), (0.01, place - 0.17), xycoords=("axes fraction", "data"), fontsize=9)
            mark(axes, ratio, place, f"{name}: {_with_interval(ratio, low, high)}")
        axes.axvline(1, color="0.3", linewidth=0.9, zorder=1)
        axes.xaxis.set_major_formatter(
            FuncFormatter(lambda value, _: f"{100 * (value - 1):+.3g}%".replace("+0%", "0"))
        )
        axes.set(
            title=title,
            yticks=[],
            ylim=(len(bars) - 0.6, -0.6),
            xlabel="Change in speed, with its 95% interval",
        )


def effects(run: Results) -> View:
    """What each setting of a grid did to the speed, with the others held equal. `data` has every load."""
    if (data := grid_effects.effects(run)).empty:
        why = (
            "No two arms of a grid could be compared."
            if (has_grid := grid_effects.grids(run))
            else "No arm has `vary`."
        )
        return View(markup.note(why), data=data, applies=bool(has_grid))
    rows, view, deciding = data.to_dict("records"), View(data=data), decide(run).point
    point = deciding if deciding and deciding in map(Point.of, rows) else Point.of(rows[-1])
    prefix = "{grid}: " if data["grid"].nunique() > 1 else ""
    bars = {
        f"{prefix}{{setting}} {{value}}, against {{against}}".format_map(row): (
            row["ratio"],
            row["ratio_low"],
            row["ratio_high"],
        )
        for row in rows
        if Point.of(row) == point
    }
    _draw_changes(view, f"At {point} (measured)", dict(list(bars.items())[:_MOST_BARS]))
    table = [
        {
            "Grid": row["grid"],
            "Load": str(Point.of(row)),
            "Setting": row["setting"],
            "From": row["against"],
            "To": row["value"],
            "Change in speed": _with_interval(row["ratio"], row["ratio_low"], row["ratio_high"]),
            "Across the other settings": f"{_change(row['least'])} to {_change(row['most'])}"
            if row["pairs"] > 1
            else "",
        }
        for row in rows
    ]
    view.parts.append(markup.table(without_blanks(table), "effects"))
    return view


def tuning(run: Results) -> View:
    """What tuning gained each arm in fresh repeats, and the arms as YAML. `data` is the `tuning` table."""
    if run.tuning.empty:
        return View(markup.note(_NOT_TUNED), data=run.tuning)
    rows, view = run.tuning.to_dict("records"), View(data=run.tuning)
    measured = (row for row in rows if row["settings"] and pd.notna(row["gain"]))
    if bars := {row["arm"]: (row["gain"], row["gain_low"], row["gain_high"]) for row in measured}:
        _draw_changes(view, "Tuned against untuned (measured)", bars)
    table = [
        {
            "Arm": row["arm"],
            "Outcome": row["outcome"].replace("_", " "),
            "Change in speed": _with_interval(row["gain"], row["gain_low"], row["gain_high"])
            if row["settings"]
            else "",
            "The search chose": ", ".join(in_words(row["settings"])) or "no change",
            "Why": row["reason"],
        }
        for row in rows
    ]
    arms = {
        name: {key: arm[key] for key in arm if key != "vary"}
        for name, arm in run.manifest.parameters["arms"].items()
    }
    arms |= {row["arm"]: applied(arms[row["arm"]], row["settings"]) for row in rows if row["outcome"] == GAIN}
    text = yaml.safe_dump({"arms": arms}, sort_keys=False, default_flow_style=None, allow_unicode=True)
    about = markup.paragraph(
        "These are the arms at their best, to paste into a study. One with no gain is as it was."
    )
    view.parts.append(markup.table(without_blanks(table), "tuning") + about + markup.code(text))
    return view


def candidates(run: Results) -> View:
    """Every set of settings that the tuner tried, in order. `data` is the `candidates` table."""
    if run.candidates.empty:
        return View(markup.note(_NOT_TUNED), data=run.candidates)
    metric, view = deciding_metric(Point.of(dict(run.cells.iloc[0]))), View(data=run.candidates)
    rows, looks = run.candidates.to_dict("records"), looks_of(run)
    legend: dict[str, Look] = {arm: looks[arm] for arm in run.candidates["arm"].unique()}
    with view.panel(
        "The search (measured)", "Candidate, in the order tried", METRICS[metric].heading, legend
    ) as axes:
        for row in (row for row in rows if pd.notna(row[metric])):
            look, number = looks[row["arm"]], int(row["candidate"].rpartition("#")[2])
            is_sound = row["meets_slo"] is not False and pd.isna(row["reason"])
            face = look.color if is_sound else "white"
            axes.plot(number, row[metric], look.marker, color=look.color, markerfacecolor=face)
            if row["outcome"] == "chosen":
                axes.plot(number, row[metric], "o", ms=14, color=look.color, markerfacecolor="none")
            mark(axes, number, row[metric], f"{row['candidate']}: {row['change']}\n{rounded(row[metric])}")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        value_axis(axes, "y", run.candidates[metric])
    key = "A ring marks the choice. A hollow marker missed the latency target, or failed in another way."
    table = without_blanks(
        [_candidate_row(row, metric) for arm in legend for row in rows if row["arm"] == arm]
    )
    view.parts.append(markup.note(key) + markup.table(table, "candidates"))
    return view


def _candidate_row(row: Row, metric: str) -> dict[str, str]:
    outcome = _OUTCOMES.get(row["outcome"], row["outcome"])
    return {
        "Arm": row["candidate"],
        "Change": row["change"],
        "Made to": f"#{row['parent'].rpartition('#')[2]}" if pd.notna(row["parent"]) else "",
        "Effect": _change(row["over_parent"]),
        METRICS[metric].heading: "" if pd.isna(row[metric]) else rounded(row[metric]),
        "SLO": {True: "met", False: "missed"}.get(row["meets_slo"], ""),
        "Launches": str(row["launches"]),
        "Tried because": _SIGNS.get(row["led_by"], ""),
        "Outcome": f"{outcome}: {row['reason']}" if pd.notna(row["reason"]) else outcome,
    }
