"""`compare`: what changed between two runs, as a gate for CI."""

import math
from typing import TYPE_CHECKING, Annotated

import typer

from enginelab.common import resources
from enginelab.common.errors import InputError
from enginelab.common.text import count, rounded, strip_controls

if TYPE_CHECKING:
    from enginelab.analysis.changes import Change, Changes

REGRESSION_STATUS = 3


def compare(
    baseline: Annotated[str, typer.Argument(help="The earlier run's directory.")],
    run: Annotated[str, typer.Argument(help="The later run's directory.")],
    fail_over: Annotated[
        str | None,
        typer.Option(
            metavar="PERCENT",
            help="Exit with 3 if throughput or a latency of the SLO is surely worse, and by more than this.",
        ),
    ] = None,
) -> None:
    """Print each change between two runs, with its interval, at the cells that both have."""
    from enginelab.analysis.changes import changes_between
    from enginelab.analysis.differences import in_words
    from enginelab.analysis.tables import read_results

    percent = math.inf if fail_over is None else _percent(fail_over)
    old, new = (read_results(resources.run_path(name)) for name in (baseline, run))
    found = changes_between(old, new)
    lines = _lines(found, percent)
    lines += ["", *in_words({"The baseline": old, "The run": new})]
    lines += [f"{run.path.name}: {note}" for run in (old, new) for note in run.manifest.notes]
    print(strip_controls("\n".join(lines).strip()))
    if not found.measured:
        raise InputError("no cell can be compared; the lines above say why")
    if fail_over is None:
        return
    gating = [change for change in found.measured if change.gates]
    judged = [change for change in gating if not math.isnan(change.low)]
    if not judged:
        raise InputError("`--fail-over` needs a cell with two repeats or more in both runs")
    if worse := sum(change.is_regression(percent) for change in judged) + len(found.broken):
        print(f"Failed: {count(worse, 'regression')} beyond {percent:g}%.")
        raise typer.Exit(REGRESSION_STATUS)
    unjudged = len(gating) - len(judged) + len(found.skipped)
    rest = f" {unjudged} more could not be judged." if unjudged else ""
    print(f"Passed: none of {count(len(judged), 'figure')} is surely worse, and by over {percent:g}%.{rest}")


def _percent(text: str) -> float:
    try:
        if 0 <= (percent := float(text.removesuffix("%"))) < 100:
            return percent
    except ValueError:
        pass
    raise InputError(f"--fail-over takes a percentage from 0 to under 100, not {text!r}")


def _lines(found: "Changes", percent: float) -> list[str]:
    lines, where = [], ""
    for change in found.measured:
        if change.where != where:
            lines.append(where := change.where)
        lines.append(f"  {_described(change)}{'  REGRESSION' if change.is_regression(percent) else ''}")
    if found.measured:
        lines.append("The intervals hold all together, with 95% confidence.")
    lines += [f"Now fails: {text}." for text in found.broken]
    return lines + [f"Not compared: {text}." for text in found.skipped]


def _described(change: "Change") -> str:
    from enginelab.store.metrics import METRICS

    metric = METRICS[change.metric]
    span = (
        "one repeat, so no interval"
        if math.isnan(change.low)
        else f"{change.low - 1:+.1%} to {change.high - 1:+,.1%}"
    )
    figures = f"{rounded(change.before)} to {rounded(change.after)} {metric.unit}"
    return f"{metric.label:<12} {figures:<28} {change.ratio - 1:+.1%} ({span})"
