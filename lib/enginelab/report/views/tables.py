"""A run's tables, formatted for reading."""

import math
from collections.abc import Sequence

import pandas as pd

from enginelab.analysis.cell import Cell
from enginelab.analysis.finding import Severity
from enginelab.analysis.results import Results
from enginelab.analysis.tables.verdicts import Verdict, all_verdicts
from enginelab.common.groups import group_by
from enginelab.common.text import join, rounded
from enginelab.report import markup
from enginelab.report.frames.profile import profile_figures, profile_table
from enginelab.report.markup import Html
from enginelab.report.tables import RunTables
from enginelab.report.tags import OWN_ARMS, OWN_LIMITS, OWN_PRICE, Tag
from enginelab.report.text.controls import SLO_WORDS
from enginelab.report.text.flags import flag_text
from enginelab.report.text.verdicts import verdict_text
from enginelab.report.text.words import named
from enginelab.report.view import View
from enginelab.report.views.cell_text import figure_texts, marked, without_blanks
from enginelab.store.metrics import METRICS, THROUGHPUT, label

_MAIN = [THROUGHPUT, "ttft_p50_ms", "ttft_p95_ms", "tpot_p50_ms", "tpot_p95_ms"]
_MORE = [
    "steady_tokens_per_s",
    "decode_tokens_per_s",
    "offered_per_s",
    "goodput_per_s",
    "ttft_p99_ms",
    "tpot_p99_ms",
    "latency_p50_ms",
    "latency_p99_ms",
    "stall_max_ms",
    "input_tokens_mean",
    "output_tokens_mean",
    "joules_per_token",
    "cost_per_million_tokens",
    "hardware_share",
    "acceptance_length",
    "preemptions",
]
_PROBE_QUESTIONS = {
    "forces_length": "Can be forced to a length",
    "usage": "Reports token counts",
    "reuses_prefix": "Reuses a repeated prompt",
}
_PROBE_WORDS = {True: "yes", False: "no", None: "unknown"}

_COLUMN_TAGS = {
    METRICS["goodput_per_s"].heading: OWN_LIMITS,
    METRICS["cost_per_million_tokens"].heading: OWN_PRICE,
    label("goodput_per_s"): OWN_LIMITS,  # among the verdicts
}
_EFFECTS = {Severity.NOTE: "noted", Severity.INCOMPLETE: "not recommended"}


def results(run: RunTables) -> View:
    """The main figures of each cell, with 95% intervals. `data` is the whole `cells` table."""
    cells = [cell for at_point in run.results.points.values() for cell in at_point]
    has_ttft = any(cell.figures.knows("ttft_p50_ms") for cell in cells)
    main = dict.fromkeys([THROUGHPUT, *run.study.slo, *_MAIN, *([] if has_ttft else ["latency_p50_ms"])])
    has_many_lengths = len({cell.point.lengths for cell in cells}) > 1
    main_rows = []
    more_rows = []
    for cell in cells:
        lengths = cell.point.lengths if has_many_lengths else ""
        names = {"Load": cell.point.load, "Lengths": lengths, "Arm": marked(cell.arm, cell)}
        main_rows.append(names | figure_texts(cell, main) | _against_slo(cell, list(run.study.slo)))
        more_rows.append(names | figure_texts(cell, _MORE))
    key = (
        f"All figures are {join(run.cells['origin'].unique())}. Brackets hold 95% intervals over repeats. "
        "* Too few requests for this percentile. † Not ranked; see the checks. A blank is unknown."
    )
    table = markup.table(without_blanks(main_rows), "cells", map(Tag.of, cells))
    more = markup.table(without_blanks(more_rows), "more-figures", map(Tag.of, cells), _COLUMN_TAGS)
    return View(markup.note(key) + table + markup.folded("More figures", more), data=run.cells)


def _against_slo(cell: Cell, keys: Sequence[str]) -> dict[str, str]:
    """The SLO counts a failed request as too slow, so its percentile may differ from the one shown."""
    row = {
        name.capitalize(): f"{cell.figures[name]:,.0f}" if cell.figures.knows(name) else ""
        for name in ("requests", "failed")
    }
    row["SLO"] = SLO_WORDS[cell.meets_slo]
    for key in keys:
        counted_ms = cell.counted_ms(key)
        if not (math.isnan(counted_ms) or math.isclose(counted_ms, cell.figures[key])):
            text = rounded(counted_ms) if counted_ms < math.inf else "a failed or untimed request"
            row[f"{label(key)} as the SLO counts it, ms"] = text
    return row


def profile(run: RunTables) -> View:
    """Each cell's mean, extremes and percentiles, laid out as GenAI-Perf's table is."""
    figures = {cell: profile_figures(cell) for cell in run.results.cells if cell.has_successes}
    if not figures:
        return View(markup.note("No request succeeded."))
    parts = [markup.note("Measured, over the successful requests. * Too few requests for this percentile.")]
    for cell, of_cell in figures.items():
        heading = markup.heading(f"{named(cell.arm)}: {cell.point}")
        table = markup.table(profile_table(of_cell, cell).replace("N/A", ""), "profile")
        parts.append(markup.tagged(Tag.of(cell), heading + table))
    return View(markup.joined(parts), data=pd.concat(figures.values()))


def verdicts(run: RunTables) -> View:
    """The winner or the tie at each load point, for each metric. `data` is the `verdicts` table."""
    known = {metric for cell in run.results.cells for metric in cell.figures if cell.figures.knows(metric)}
    shown = [verdict for verdict in all_verdicts(run.results) if verdict.metric in known]
    if not shown:
        return View(markup.note("Nothing was measured that could be ranked."), data=run.verdicts)
    if run.study.kind.searches_load and not any(verdict.ranking for verdict in shown):
        said = "No load has two arms to rank, since a search repeats only the loads at each arm's own limit."
        return View(markup.note(said), data=run.verdicts)
    by_point = group_by(shown, lambda verdict: verdict.point)
    rows = [
        {"Load": point.load, "Lengths": point.lengths}
        | {label(verdict.metric): _outcome_words(verdict) for verdict in at_point}
        for point, at_point in by_point.items()
    ]
    reasons = [
        {"Load": str(verdict.point), "Metric": label(verdict.metric), "Reason": verdict_text(verdict)}
        for verdict in shown
    ]
    key = (
        "A winner's figure is how many times better it is than the runner-up. In a tie, the leaders cannot "
        f"be told apart at 95% confidence, or lie within {run.study.margin_percent:g}% of the best."
    )
    row_tags = [Tag(lengths=point.lengths) for point in by_point]
    grid = markup.table(pd.DataFrame(rows), "verdicts", row_tags, _COLUMN_TAGS)
    reasons_table = markup.table(pd.DataFrame(reasons), "reasons", map(_verdict_tag, shown))
    tables = markup.note(key) + grid + markup.folded("Each verdict's reason", reasons_table)
    return View(markup.explained(OWN_ARMS, tables), data=run.verdicts)


def _verdict_tag(verdict: Verdict) -> Tag:
    needs = OWN_LIMITS.needs if verdict.metric == "goodput_per_s" else ()
    return Tag(lengths=verdict.point.lengths, needs=needs)


def _outcome_words(verdict: Verdict) -> str:
    if not verdict.ranking:
        return "not comparable"
    if verdict.winner:
        return f"{verdict.winner} ({verdict.ranking.lead.value:.2f}×)"
    return f"tie: {', '.join(verdict.ranking.leaders)}"


def checks(run: RunTables) -> View:
    """What the fairness checks flagged, and whether it cost a cell its rank. `data` is the `checks` table."""
    cells = run.results.cells
    flags = [(cell, finding) for cell in cells for finding in cell.findings]
    rows = []
    for (name, reason), alike in group_by(flags, lambda flag: (flag[0].arm, flag_text(flag[1]))).items():
        cell, finding = alike[-1]
        where = str(cell.point) if len(alike) == 1 else f"{len(alike)} cells"
        effect = _EFFECTS.get(finding.severity, "not ranked")
        rows.append({"Arm": name, "Where": where, "Check": finding.kind, "Effect": effect, "Reason": reason})
    summary = (
        f"{sum(cell.is_valid for cell in cells)} of {len(cells)} cells are ranked, "
        f"and {sum(bool(cell.findings) for cell in cells)} carry a flag."
    )
    if any(arm.origin == "imported" for arm in run.arms.values()):
        summary += " An imported file allows only the checks of failures and token counts."
    table = markup.table(pd.DataFrame(rows), "checks", (Tag(row["Arm"]) for row in rows))
    parts = [markup.paragraph(summary), table]
    for name, arm in run.arms.items():
        if tail := arm.latest.log_tail:
            log = markup.folded(f"The end of {named(name)}'s log", markup.code(tail))
            parts.append(markup.tagged(Tag(name), log))
    return View(markup.joined([*parts, _probes(run.results)]), data=run.checks)


def _probes(results: Results) -> Html:
    rows = [
        {"Arm": name}
        | {title: _PROBE_WORDS[getattr(arm.probe, key)] for key, title in _PROBE_QUESTIONS.items()}
        | {f"“{answer.prompt}”": answer.text for answer in arm.probe.answers}
        for name, arm in results.arms.items()
        if arm.probe.answers
    ]
    table = markup.table(pd.DataFrame(rows), "probes", (Tag(row["Arm"]) for row in rows))
    return markup.folded("What the probe found, and each model's answers", table) if rows else Html()
