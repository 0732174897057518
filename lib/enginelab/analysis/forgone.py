"""What a sweep's answer gives up by leaving out the arms whose answers are worse."""

from collections.abc import Mapping
from typing import Any

from enginelab.analysis import verdicts
from enginelab.analysis.answer import Answer
from enginelab.analysis.quality import failed_only_quality
from enginelab.analysis.results import Results
from enginelab.analysis.verdicts import TIE, Verdict
from enginelab.analysis.wording import arm_words
from enginelab.store.metrics import METRICS
from enginelab.study.point import Point

Row = Mapping[Any, Any]


def worse_answers(run: Results, found: Answer, point: Point, verdict: Verdict) -> dict[str, str]:
    """A sentence for each arm that only its answers keep out of the ranking. The fastest comes first."""
    worse, points, metric = failed_only_quality(run), verdicts.by_point(run.cells), verdict.metric
    best = next((cell for cell in points[point] if [cell["arm"]] == found.arms[:1]), None)
    if not best:
        return {}
    sign = 1 if METRICS[metric].better == "higher" else -1
    sentences = {}
    for cell in sorted(points[point], key=lambda cell: -sign * cell[metric]):
        if (why := worse.get(cell["cell"])) is None or not (cell[metric] > 0 and best[metric] > 0):
            continue
        heavier = [
            each
            for each, cells in points.items()
            if each.order[:3] == point.order[:3] and each.level > point.level
            if any(
                own["arm"] == cell["arm"] and own["cell"] in worse and own["meets_slo"] is True
                for own in cells
            )
        ]
        speed, is_gain = _speed_words(
            run, cell, best, metric, verdicts.times_better(cell[metric], best[metric], metric)
        )
        if heavier:
            speed, is_gain = f"{speed} and meets the latency target up to {heavier[-1].load}", True
        link = "but" if is_gain else "and"
        sentences[cell["arm"]] = f"{arm_words(run, cell['arm'])} is {speed}, {link} {why}."
    return sentences


def _speed_words(run: Results, cell: Row, best: Row, metric: str, ratio: float) -> tuple[str, bool]:
    pair = verdicts.judge([{**cell, "ranked": True}, best], verdicts.by_cell(run.trials), metric, run.margin)
    if pair.outcome == TIE or abs(ratio - 1) < max(run.margin, 0.005):
        return "not clearly faster" if ratio > 1 else "no faster", False
    if ratio < 1:
        return f"{1 - ratio:.0%} slower", False
    return f"{ratio:.{1 if ratio >= 1.15 else 2}f} times as fast", True
