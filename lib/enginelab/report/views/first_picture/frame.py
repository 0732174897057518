"""What the first pictures share: their size, their titles and their words for an arm's status."""

import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator

from enginelab.analysis.cell import Cell
from enginelab.analysis.checks.quality import QualityFailed
from enginelab.analysis.decisions.decision import Ground, Status
from enginelab.report.chart import Chart, styled
from enginelab.report.style import plain_numbers
from enginelab.report.tables import RunTables
from enginelab.report.tags import Tag
from enginelab.report.text.words import lengths_words, load_words
from enginelab.stats.ranking import deciding_metric
from enginelab.store.metrics import THROUGHPUT
from enginelab.study.point import Point

WIDTH_IN = 4.8  # its text is then 11 pixels high on a phone
TOKENS = "A token is a short word, or part of a longer one."
_TITLE_CHARS = 54
_STATUS_WORDS = {
    Status.RECOMMENDED: "recommended",
    Status.TIED: "tied for the lead",
    Status.SLOWER: "",
    Status.MISSES_SLO: "misses the target",
    Status.EXCLUDED: "failed a check",
    Status.UNKNOWN: "not ranked",
}


class Picture(NamedTuple):
    chart: Chart
    caption: str  # how to read it


@contextmanager
def framed(title: str, about: str, height_in: float, tag: Tag) -> Iterator[Axes]:
    """`height_in` leaves out the second line of the title, which is `about`."""
    lines = textwrap.wrap(f"{about[0].upper()}{about[1:]}", _TITLE_CHARS)
    with styled():
        chart = Chart(
            figsize=(WIDTH_IN, height_in + 0.17 * len(lines)), layout=ConstrainedLayoutEngine(w_pad=0.08)
        )
        chart.set_label(f"{title}. {about}")
        chart.tag = tag
        # The title's blank lines keep the room for `about`.
        chart.suptitle(title + "\n " * len(lines), x=0.016, ha="left", fontsize=10, weight="bold")
        below_title = 1 - 0.22 / chart.get_figheight()
        chart.text(0.016, below_title, "\n".join(lines), va="top", color="0.35")
        axes = chart.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        plain_numbers(axes.xaxis)
        plain_numbers(axes.yaxis)
        yield axes


def workload_words(run: RunTables, point: Point | None, arms: Iterable[str]) -> str:
    """With the origin of the figures."""
    return workload_from(run, point, (run.arms[arm].origin for arm in arms))


def workload_from(run: RunTables, point: Point | None, each_origin: Iterable[str]) -> str:
    origins = " and ".join(dict.fromkeys(each_origin))
    if run.study.has_sessions:
        return f"{origins}, with coding agents' sessions"
    if run.study.mix:
        return f"{origins}, with a mix of lengths"
    if point and point.input_tokens and point.output_tokens:
        return f"{origins}: prompts of {point.input_tokens:,} tokens, replies of {point.output_tokens:,}"
    has_lengths = point and (point.input_tokens or point.output_tokens)
    return f"{origins}: {lengths_words(point)}" if point and has_lengths else origins


def uncertainty_words(cells: Iterable[Cell]) -> str:
    repeats = {min(len(cell.repeats), 3) for cell in cells}
    if max(repeats) < 2:
        return "Each figure is from one trial, so its uncertainty is unknown."
    meanings = {2: "the span of two trials", 3: "a 95% interval"}
    shown = [meanings[number] for number in (3, 2) if number in repeats]
    return f"Capped lines show the uncertainty: {', or '.join(shown)}."


def speed_label(point: Point) -> str:
    if deciding_metric(point) == THROUGHPUT:
        return "Tokens a second, all users together (more is better)"
    return "Median time for a reply, ms (less is better)"


def at_load(point: Point) -> str:
    return f"{'at' if point.axis == 'request_rate' else 'for'} {load_words(point)}"


def status_words(run: RunTables, arm: str) -> str:
    standings = run.decided.standings
    standing = standings[arm]
    if _has_worse_answers(run, arm):
        return "worse answers"
    if standing.ground is Ground.SET_ASIDE:
        return ""
    if standing.ground is Ground.WAITING:
        return "leads so far"
    has_rival = any(
        placed.ground in (Ground.COMPARED, Ground.SET_ASIDE) or _has_worse_answers(run, other)
        for other, placed in standings.items()
        if other != arm
    )
    return "" if standing.status is Status.RECOMMENDED and not has_rival else _STATUS_WORDS[standing.status]


def _has_worse_answers(run: RunTables, arm: str) -> bool:
    return any(isinstance(finding, QualityFailed) for finding in run.decided.standings[arm].findings)
