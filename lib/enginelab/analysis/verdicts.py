"""A winner, a tie or no comparison, for each load point and metric."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from enginelab.analysis.statistics import Gap, Ranking, rank
from enginelab.common.text import join
from enginelab.store.metrics import METRICS, THROUGHPUT, label
from enginelab.study.point import COLUMNS, Point

WINNER, TIE, NOT_COMPARABLE = "winner", "tie", "not_comparable"
_FINDING_COLUMNS = ["metric", "outcome", "winner", "reason", "leaders", "runner_up"]
VERDICT_COLUMNS = [*COLUMNS, *_FINDING_COLUMNS, "ratio", "ratio_low", "ratio_high", "left_out"]


def deciding_metric(point: Point) -> str:
    # At an arrival rate, every arm that keeps up has the same throughput.
    return "latency_p50_ms" if point.axis == "request_rate" else THROUGHPUT


def times_better(value: float, other: float, metric: str) -> float:
    if not (value > 0 and other > 0):
        return math.nan
    return value / other if METRICS[metric].better == "higher" else other / value


def lead(gap: Gap, metric: str) -> str:
    """Put a gap in words, such as `12% higher (95% interval 8% to 17%)`."""
    better = METRICS[metric].better
    if gap.ratio >= 2:
        return f"{gap.ratio:.1f} times {better} (95% interval {gap.low:.1f} to {gap.high:.1f})"
    shares = [ratio - 1 if better == "higher" else 1 - 1 / ratio for ratio in (gap.ratio, gap.low, gap.high)]
    share, low, high = (f"{each:.1%}" if abs(each) < 0.1 else f"{each:.0%}" for each in shares)
    return f"{share} {better} (95% interval {low} to {high})"


@dataclass(frozen=True)
class Verdict:
    metric: str
    ranking: Ranking | None
    left_out: Mapping[str, str]  # arm -> why
    sound: Sequence[str]  # the arms with no material fault, ranked or not
    margin: float

    @property
    def outcome(self) -> str:
        if self.ranking is None:
            return NOT_COMPARABLE
        return WINNER if len(self.ranking.leaders) == 1 else TIE

    @property
    def finding(self) -> str:
        if (ranking := self.ranking) is None:
            if len(self.sound) > 1:
                return "Naming a winner takes two arms with two repeats or more each."
            if self.sound:
                return f"Only {self.sound[0]} can be ranked, so there is nothing to compare."
            return "No arm can be ranked."
        gap = ranking.gaps[0]
        measured = f"{ranking.best}'s {label(self.metric)} is {lead(gap, self.metric)}"
        if self.outcome == WINNER:
            return f"{measured} than that of {gap.arm}, the runner-up."
        close = all(each.ratio < 1 + self.margin for each in ranking.gaps if each.arm in ranking.leaders)
        why = f"are within the {100 * self.margin:g}% margin" if close else "cannot be told apart"
        return f"{join(ranking.leaders)} {why}: {measured} than that of {gap.arm}."

    def row(self) -> dict[str, Any]:
        exclusions = (f"{arm} is left out: {why}." for arm, why in self.left_out.items())
        row: dict[str, Any] = {"metric": self.metric, "outcome": self.outcome, "leaders": []}
        row |= {"reason": " ".join([self.finding, *exclusions]), "left_out": list(self.left_out)}
        if self.ranking:
            gap = self.ranking.gaps[0]
            row |= {"winner": self.ranking.best if self.outcome == WINNER else None, "runner_up": gap.arm}
            row["leaders"] = list(self.ranking.leaders)
            row |= {"ratio": gap.ratio, "ratio_low": gap.low, "ratio_high": gap.high}
        return row


def usable_repeats(
    cell: Mapping[Any, Any], repeats: Mapping[str, Sequence[Mapping[Any, Any]]], metric: str
) -> list[float]:
    """A cell's known values. There are none if one is zero, which has no log."""
    measured = (trial.get(metric, math.nan) for trial in repeats.get(cell["cell"], ()))
    known = [value for value in measured if not math.isnan(value)]
    return known if all(value > 0 for value in (*known, cell[metric])) else []


def judge(
    cells: Sequence[Mapping[Any, Any]],
    repeats: Mapping[str, Sequence[Mapping[Any, Any]]],
    metric: str,
    margin: float,
) -> Verdict:
    """Rank the `cells` of one load point on a metric. `repeats` has each cell's trials."""
    left_out, values = {}, {}
    for cell in cells:
        if not cell["ranked"]:
            left_out[cell["arm"]] = cell["not_ranked_because"]
        elif usable := usable_repeats(cell, repeats, metric):
            values[cell["arm"]] = usable
        else:
            why = "is unknown" if pd.isna(cell[metric]) else "was zero in a repeat"
            left_out[cell["arm"]] = f"its {label(metric)} {why}"
    repeated = {arm: each for arm, each in values.items() if len(each) > 1}
    if len(repeated) < 2:
        return Verdict(metric, None, left_out, list(values), margin)
    left_out |= dict.fromkeys(sorted(values.keys() - repeated.keys()), "it has one repeat")
    ranking = rank(
        repeated,
        higher_is_better=METRICS[metric].better == "higher",
        margin=margin,
        shown={cell["arm"]: cell[metric] for cell in cells},
    )
    return Verdict(metric, ranking, left_out, list(values), margin)


def by_point(cells: pd.DataFrame) -> dict[Point, list[dict[Any, Any]]]:
    points: dict[Point, list[dict[Any, Any]]] = {}
    for cell in cells.to_dict("records"):
        points.setdefault(Point.of(cell), []).append(cell)
    return dict(sorted(points.items(), key=lambda item: item[0].order))


def by_cell(trials: pd.DataFrame) -> dict[str, list[dict[Any, Any]]]:
    repeats: dict[str, list[dict[Any, Any]]] = {}
    for trial in trials.to_dict("records"):
        repeats.setdefault(trial["cell"], []).append(trial)
    return repeats


def verdict_table(cells: pd.DataFrame, trials: pd.DataFrame, margin: float) -> pd.DataFrame:
    metrics = [name for name, metric in METRICS.items() if metric.verdict == "always"]
    optional = (name for name, metric in METRICS.items() if metric.verdict == "where known")
    metrics += [name for name in optional if cells[name].notna().any()]
    repeats = by_cell(trials)
    rows = [
        point.columns() | judge(here, repeats, metric, margin).row()
        for point, here in by_point(cells).items()
        for metric in metrics
    ]
    return pd.DataFrame(rows, columns=VERDICT_COLUMNS)
