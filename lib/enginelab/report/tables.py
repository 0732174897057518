"""A run's tables, formatted for reading."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from enginelab.analysis.profile import profile_table
from enginelab.analysis.run import Run
from enginelab.analysis.verdicts import THROUGHPUT, WINNER, by_point, label
from enginelab.common.text import join, rounded
from enginelab.report import markup
from enginelab.report.markup import Html
from enginelab.study.point import Point

_MAIN = {THROUGHPUT: "Output tokens/s"} | {
    name: f"{label(name)}, ms" for name in ("ttft_p50_ms", "ttft_p95_ms", "tpot_p50_ms", "tpot_p95_ms")
}
_MORE = {
    "steady_tokens_per_s": "Steady-state tokens/s",
    "decode_tokens_per_s": "Decode-only tokens/s",
    "goodput_per_s": "Goodput, requests/s",
    "ttft_p99_ms": "TTFT p99, ms",
    "tpot_p99_ms": "TPOT p99, ms",
    "latency_p50_ms": "Latency p50, ms",
    "latency_p99_ms": "Latency p99, ms",
    "stall_max_ms": "Longest stall, ms",
    "input_tokens_mean": "Mean input tokens",
    "output_tokens_mean": "Mean output tokens",
    "joules_per_token": "Joules a token",
    "cost_per_million_tokens": "Cost of a million output tokens",
    "hardware_share": "Share of the hardware's limit",
    "acceptance_length": "Acceptance length",
    "preemptions": "Preemptions",
}


def estimate(cell: Mapping[Any, Any], name: str) -> str:
    if pd.isna(value := cell[name]):
        return ""
    text = f"{value:.0%}" if name.endswith("_share") else rounded(value)
    if pd.notna(low := cell.get(f"{name}_low", math.nan)):
        text += f" ({rounded(low)}–{rounded(cell[f'{name}_high'])})"
    return text + "*" * any(f"_{rank}_" in name for rank in cell["few_samples"])


def without_blanks(rows: list[dict[str, str]]) -> pd.DataFrame:
    frame = pd.DataFrame(rows).fillna("")
    return frame.loc[:, (frame != "").any()]


def _cell_rows(run: Run, figures: Mapping[str, str], *, judged: bool) -> pd.DataFrame:
    points, rows = by_point(run.cells), []
    varied = len({point.lengths for point in points}) > 1
    for point, cells in points.items():
        for cell in cells:
            row = {
                "Load": point.load,
                "Lengths": point.lengths * varied,
                "Arm": cell["arm"] + " †" * (not cell["ranked"]),
            }
            row |= {title: estimate(cell, name) for name, title in figures.items()}
            if judged:
                row["Requests"] = "" if pd.isna(cell["requests"]) else f"{cell['requests']:,}"
                row["Failed"] = "" if pd.isna(cell["failed"]) else f"{cell['failed']:,}"
                row["SLO"] = {True: "met", False: "missed"}.get(cell["meets_slo"], "")
            rows.append(row)
    return without_blanks(rows)


def results(run: Run) -> Html:
    main = _MAIN if run.cells["ttft_p50_ms"].notna().any() else _MAIN | {"latency_p50_ms": "Latency p50, ms"}
    key = (
        f"All figures are {join(run.cells['origin'].unique())}. Brackets hold 95% intervals over repeats. "
        "* Too few requests for this percentile. † Not ranked; see the checks. A blank is unknown."
    )
    more = markup.table(_cell_rows(run, _MORE, judged=False), "more-figures")
    return (
        markup.note(key)
        + markup.table(_cell_rows(run, main, judged=True), "cells", run.cells)
        + markup.folded("More figures", more)
    )


def profile(run: Run) -> Html:
    parts = []
    for cell in run.cells[run.cells["requests"] > run.cells["failed"]].to_dict("records"):
        shown = profile_table(run, cell).replace("N/A", "")
        parts += [markup.heading(f"{cell['arm']}: {Point.of(cell)}"), markup.table(shown, "profile")]
    key = "Measured, over the successful requests. * Too few requests for this percentile."
    return markup.joined([markup.note(key if parts else "No request succeeded."), *parts])


def verdicts(run: Run) -> Html:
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
        return markup.note("Nothing was measured that could be ranked.")
    key = (
        "A winner's figure is how many times better it is than the runner-up. "
        "In a tie, the leaders cannot be told "
        f"apart at 95% confidence, or lie within {100 * run.margin:g}% of the best."
    )
    grid = markup.table(pd.DataFrame(list(rows.values())), "verdicts", run.verdicts)
    return (
        markup.note(key)
        + grid
        + markup.folded("Each verdict's reason", markup.table(pd.DataFrame(reasons), "reasons"))
    )


def checks(run: Run) -> Html:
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
    parts = [markup.paragraph(summary), markup.table(pd.DataFrame(shown), "checks", run.checks)]
    for name, arm in run.arms.items():
        if tail := arm.fact("log_tail"):
            parts.append(markup.folded(f"The end of {name}'s log", markup.code(tail)))
    return markup.joined([*parts, _probes(run)])


def _probes(run: Run) -> Html:
    words = {True: "yes", False: "no", None: "unknown"}
    questions = {
        "forces_length": "Can be forced to a length",
        "usage": "Reports token counts",
        "reuses_prefix": "Reuses a repeated prompt",
    }
    probed = {name: arm for name, arm in run.arms.items() if arm.probed("answers")}
    rows = [
        {"Arm": name}
        | {title: words[arm.probed(key)] for key, title in questions.items()}
        | {f"“{answer['prompt']}”": answer["text"] for answer in arm.probed("answers")}
        for name, arm in probed.items()
    ]
    return (
        markup.folded(
            "What the probe found, and each model's answers", markup.table(pd.DataFrame(rows), "probes")
        )
        if rows
        else Html()
    )
