"""A run's tables, formatted for reading."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from enginelab.analysis.judged import by_cell
from enginelab.analysis.profile import profile_figures, profile_table
from enginelab.analysis.results import Results
from enginelab.analysis.verdicts import WINNER, by_point
from enginelab.analysis.wording import spread
from enginelab.common.text import join, rounded
from enginelab.report import markup
from enginelab.report.markup import Html
from enginelab.report.view import View
from enginelab.store.metrics import METRICS, THROUGHPUT, label
from enginelab.study.point import Point

_MAIN = [THROUGHPUT, "ttft_p50_ms", "ttft_p95_ms", "tpot_p50_ms", "tpot_p95_ms"]
_MORE = [
    *(
        "steady_tokens_per_s",
        "decode_tokens_per_s",
        "offered_per_s",
        "goodput_per_s",
        "ttft_p99_ms",
        "tpot_p99_ms",
    ),
    *("latency_p50_ms", "latency_p99_ms", "stall_max_ms", "input_tokens_mean", "output_tokens_mean"),
    *("joules_per_token", "cost_per_million_tokens", "hardware_share", "acceptance_length", "preemptions"),
]


def estimate(cell: Mapping[Any, Any], name: str) -> str:
    if pd.isna(value := cell[name]):
        return ""
    text = f"{value:.0%}" if METRICS[name].unit == "%" else rounded(value)
    text += spread(cell, name)
    return f"{text}*" if any(f"_{rank}_" in name for rank in cell["few_samples"]) else text


def estimates(cell: Mapping[Any, Any], names: list[str]) -> dict[str, str]:
    return {METRICS[name].heading: estimate(cell, name) for name in names}


def marked(text: str, cell: Mapping[Any, Any]) -> str:
    """The text, with a dagger if the cell is not ranked."""
    return text if cell["ranked"] else f"{text} †"


def described(cell: Mapping[Any, Any], names: list[str]) -> str:
    """A point's tooltip."""
    lines = [f"{cell['arm']}, {Point.of(cell)}" + ("" if cell["ranked"] else " (not ranked)")]
    return "\n".join(lines + [f"{name}: {text.rstrip('*')}" for name, text in estimates(cell, names).items()])


def without_blanks(rows: list[dict[str, str]]) -> pd.DataFrame:
    frame = pd.DataFrame(rows).fillna("")
    return frame.loc[:, (frame != "").any()]


def _cell_rows(run: Results, figures: list[str], *, judged: bool) -> pd.DataFrame:
    points, rows = by_point(run.shown_cells), []
    against_slo = by_cell(run, list(run.study.slo)) if judged else {}
    varied = len({point.lengths for point in points}) > 1
    for point, cells in points.items():
        for cell in cells:
            row = {
                "Load": point.load,
                "Lengths": point.lengths if varied else "",
                "Arm": marked(cell["arm"], cell),
            }
            row |= estimates(cell, figures)
            if judged:
                row["Requests"] = "" if pd.isna(cell["requests"]) else f"{cell['requests']:,}"
                row["Failed"] = "" if pd.isna(cell["failed"]) else f"{cell['failed']:,}"
                row["SLO"] = {True: "met", False: "missed"}.get(cell["meets_slo"], "")
                for key, value in against_slo[cell["cell"]].items():
                    if not (pd.isna(value) or math.isclose(value, cell[key])):
                        text = rounded(value) if value < math.inf else "a failed or untimed request"
                        row[f"{label(key)} as the SLO counts it, ms"] = text
            rows.append(row)
    return without_blanks(rows)


def results(run: Results) -> View:
    """The main figures of each cell, with 95% intervals. `data` is the whole `cells` table."""
    main = _MAIN if run.cells["ttft_p50_ms"].notna().any() else [*_MAIN, "latency_p50_ms"]
    main = list(dict.fromkeys([THROUGHPUT, *run.study.slo, *main]))
    key = (
        f"All figures are {join(run.cells['origin'].unique())}. Brackets hold 95% intervals over repeats. "
        "* Too few requests for this percentile. † Not ranked; see the checks. A blank is unknown."
    )
    more = markup.table(_cell_rows(run, _MORE, judged=False), "more-figures")
    table = markup.table(_cell_rows(run, main, judged=True), "cells")
    return View(markup.note(key) + table + markup.folded("More figures", more), data=run.cells)


def profile(run: Results) -> View:
    """Each cell's mean, extremes and percentiles, laid out as GenAI-Perf's table is."""
    parts, figures = [], []
    for cell in run.cells[run.cells["requests"] > run.cells["failed"]].to_dict("records"):
        figures.append(profile_figures(run, cell))
        shown = profile_table(figures[-1], cell).replace("N/A", "")
        parts += [markup.heading(f"{cell['arm']}: {Point.of(cell)}"), markup.table(shown, "profile")]
    key = "Measured, over the successful requests. * Too few requests for this percentile."
    if not parts:
        return View(markup.note("No request succeeded."))
    return View(markup.joined([markup.note(key), *parts]), data=pd.concat(figures))


def verdicts(run: Results) -> View:
    """The winner or the tie at each load point, for each metric. `data` is the `verdicts` table."""
    rows: dict[Point, dict[str, str]] = {}
    reasons = []
    for verdict in run.verdicts.to_dict("records"):
        point, metric = Point.of(verdict), verdict["metric"]
        if run.cells[metric].isna().all():
            continue
        outcome = "not comparable"
        if verdict["outcome"] == WINNER:
            outcome = f"{verdict['winner']} ({verdict['ratio']:.2f}×)"
        elif verdict["leaders"]:
            outcome = f"tie: {', '.join(verdict['leaders'])}"
        rows.setdefault(point, {"Load": point.load, "Lengths": point.lengths})[label(metric)] = outcome
        reasons.append({"Load": str(point), "Metric": label(metric), "Reason": verdict["reason"]})
    if not rows:
        return View(markup.note("Nothing was measured that could be ranked."), data=run.verdicts)
    key = (
        "A winner's figure is how many times better it is than the runner-up. "
        "In a tie, the leaders cannot be told "
        f"apart at 95% confidence, or lie within {100 * run.margin:g}% of the best."
    )
    grid = markup.table(pd.DataFrame(list(rows.values())), "verdicts")
    explained = markup.folded("Each verdict's reason", markup.table(pd.DataFrame(reasons), "reasons"))
    return View(markup.note(key) + grid + explained, data=run.verdicts)


def checks(run: Results) -> View:
    """What the fairness checks flagged, and whether it cost a cell its rank. `data` is the `checks` table."""
    rows: dict[tuple[str, str], list[Point]] = {}
    effects = {}
    for check in run.checks.to_dict("records"):
        rows.setdefault(key := (check["arm"], check["reason"]), []).append(Point.of(check))
        effects[key] = {"Check": check["flag"], "Effect": "not ranked" if check["material"] else "noted"}
    shown = [
        {
            "Arm": key[0],
            "Where": str(points[0]) if len(points) == 1 else f"{len(points)} cells",
            **effects[key],
            "Reason": key[1],
        }
        for key, points in rows.items()
    ]
    summary = (
        f"{run.cells['ranked'].sum()} of {len(run.cells)} cells are ranked, "
        f"and {run.checks['cell'].nunique()} carry a flag."
    )
    if "imported" in set(run.cells["origin"]):
        summary += " An imported file allows only the checks of failures and token counts."
    parts = [markup.paragraph(summary), markup.table(pd.DataFrame(shown), "checks")]
    for name, arm in run.arms.items():
        if tail := arm.latest.log_tail:
            parts.append(markup.folded(f"The end of {name}'s log", markup.code(tail)))
    return View(markup.joined([*parts, _probes(run)]), data=run.checks)


def _probes(run: Results) -> Html:
    words = {True: "yes", False: "no", None: "unknown"}
    questions = {
        "forces_length": "Can be forced to a length",
        "usage": "Reports token counts",
        "reuses_prefix": "Reuses a repeated prompt",
    }
    probed = {name: arm for name, arm in run.arms.items() if arm.probe.answers}
    rows = [
        {"Arm": name}
        | {title: words[getattr(arm.probe, key)] for key, title in questions.items()}
        | {f"“{answer.prompt}”": answer.text for answer in arm.probe.answers or ()}
        for name, arm in probed.items()
    ]
    table = markup.table(pd.DataFrame(rows), "probes")
    return markup.folded("What the probe found, and each model's answers", table) if rows else Html()
