"""Speed against answer quality."""

import math
from collections.abc import Sequence
from dataclasses import replace

from enginelab.common.text import rounded
from enginelab.quality.score import FAILS, QualityScore
from enginelab.report import markup
from enginelab.report.chart import mark, tagged
from enginelab.report.key import Key
from enginelab.report.style import value_axis
from enginelab.report.tables import RunTables
from enginelab.report.tags import OWN_LIMITS, UNTAGGED, Tag
from enginelab.report.text.words import named
from enginelab.report.view import View
from enginelab.report.views.cell_text import without_blanks
from enginelab.report.views.curves import line_looks
from enginelab.stats.ranking import deciding_metric
from enginelab.store.metrics import METRICS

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


def quality(run: RunTables) -> View:
    """Each arm's speed against the quality of its answers. `data` is the `quality` table, with the speed."""
    scores = run.results.quality
    if not scores:
        how = (
            "Add `quality: {reference: ARM}` to the study, where ARM is the most exact arm, and run it again."
        )
        return View(markup.note(f"Answer quality was not checked. {how}"), data=run.quality)
    speeds = {arm: speed.value for arm, speed in run.by_speed.speeds.items() if not math.isnan(speed.value)}
    view = View(markup.note(_KEY), data=run.quality.assign(speed=run.quality["arm"].map(speeds)))
    rows = []
    tags = []
    for metric in _TITLES:
        of_metric = [score for score in scores if score.metric == metric]
        rows += [_row(run, score) for score in of_metric]
        tags += [Tag(score.arm) for score in of_metric]
        drawn = [score for score in of_metric if score.arm in speeds and not math.isnan(score.value)]
        if len(drawn) > 1:
            _draw(view, run, metric, drawn)
    view.parts.append(markup.table(without_blanks(rows), "quality", tags))
    return view


def _speed_title(run: RunTables) -> str:
    if run.capacities:
        return "Users supported" if run.study.load_scale.counts_users else "Requests a second supported"
    point = run.by_speed.point
    assert point
    return f"{METRICS[deciding_metric(point)].heading} at {point.load}"


def _draw(view: View, run: RunTables, metric: str, scores: Sequence[QualityScore]) -> None:
    arm_looks = line_looks(run)
    legend = {
        score.arm: arm_looks[score.arm].unranked() if score.outcome == FAILS else arm_looks[score.arm]
        for score in scores
    }
    title, ylabel = _TITLES[metric]
    xlabel = _speed_title(run)
    scale = 1 if metric == "kl" else 100
    speeds = run.by_speed.speeds
    key = Key(legend)
    with view.panel(title, xlabel, ylabel, key, OWN_LIMITS if run.capacities else UNTAGGED) as axes:
        for score in scores:
            speed = speeds[score.arm]
            look = legend[score.arm]
            value = scale * score.value
            about = f"{named(score.arm)}: {_result(score)}\n{xlabel}: {rounded(speed.value)}"
            key.anchors[score.arm] = speed.value, value
            with tagged(axes, key.tag(score.arm)):
                axes.vlines(speed.value, scale * score.low, scale * score.high, look.color, linewidth=1)
                if math.isfinite(speed.low + speed.high):
                    axes.hlines(value, speed.low, speed.high, look.color, linewidth=1)
                axes.plot(speed.value, value, ms=8, clip_on=False, zorder=3, **vars(replace(look, alpha=1)))
                mark(axes, speed.value, value, about)
        if limits := [score.limit for score in scores if not math.isnan(score.limit)]:
            axes.axhline(scale * max(limits), color="0.35", linestyle="--", linewidth=1)
        value_axis(axes, "x", (speeds[score.arm].value for score in scores))
        axes.set_ylim((0, axes.get_ylim()[1]) if metric == "kl" else (axes.get_ylim()[0], 100))


def _number(metric: str, value: float) -> str:
    if math.isnan(value):
        return ""
    if metric != "kl":
        return f"{value:.1%}" if metric == "top1_agreement" else f"{value:.0%}"
    return f"{value:.4f}" if value < 0.1 else rounded(value)


def _result(score: QualityScore) -> str:
    value, low, high = (_number(score.metric, number) for number in (score.value, score.low, score.high))
    return f"{value} ({low}–{high})" if value else ""


def _row(run: RunTables, score: QualityScore) -> dict[str, str]:
    is_reference = run.study.quality and score.arm == run.study.quality.reference
    unit = "tokens" if score.metric in ("kl", "top1_agreement") else "tasks"
    return {
        "Check": "KL, lower bound, nats" if score.metric == "kl" else _TITLES[score.metric][0],
        "Arm": f"{score.arm} (reference)" if is_reference else score.arm,
        "Outcome": score.outcome,
        "Result": _result(score),
        "Limit": _number(score.metric, score.limit),
        "Compared": f"{score.samples:,} {unit}" if score.samples else "",
        "Why": f"it {score.reason}" if score.outcome == FAILS else score.reason,
    }
