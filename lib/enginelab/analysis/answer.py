"""The decision that a run supports, in words. Every sentence is computed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from enginelab.analysis import verdicts
from enginelab.analysis.caveats import caveats
from enginelab.analysis.run import Run
from enginelab.analysis.verdicts import THROUGHPUT, TIE, WINNER, Verdict, label
from enginelab.common.text import count, join, rounded
from enginelab.study.point import Point

Cells = list[dict[Any, Any]]

_NONE_MEETS_THE_SLO = "No arm meets the SLO at any load tried. "


@dataclass
class Answer:
    headline: str
    details: list[str] = field(default_factory=list)
    arms: list[str] = field(default_factory=list)  # whose commands to show
    point: Point | None = None
    caveats: list[str] = field(default_factory=list)


def slo_text(slo: Mapping[str, float]) -> str:
    return join(f"{label(key)} ≤ {limit:,g} ms" for key, limit in slo.items())


def thin_percentiles(cells: Iterable[Mapping[Any, Any]], slo: Mapping[str, float]) -> list[str]:
    """Those of the SLO for which some cell has too few requests."""
    return sorted({rank for cell in cells for rank in cell["few_samples"] if any(rank in key for key in slo)})


def with_interval(cell: Mapping[str, Any], name: str, unit: str) -> str:
    low, high = cell[f"{name}_low"], cell[f"{name}_high"]
    return f"{rounded(cell[name])} {unit}" + ("" if pd.isna(low) else f" ({rounded(low)}–{rounded(high)})")


def decide_sweep(run: Run) -> Answer:
    points = verdicts.by_point(run.cells)
    sound = {
        point: kept for point, cells in points.items() if (kept := [each for each in cells if each["ranked"]])
    }
    if not sound:
        measured = (run.cells["requests"] > run.cells["failed"]).any()
        headline = (
            "No answer: no arm passed the checks."
            if measured
            else "No answer: nothing was measured successfully."
        )
        return Answer(headline, caveats=caveats(run))
    passing = {
        point: kept
        for point, cells in sound.items()
        if (kept := [each for each in cells if each["meets_slo"] is True])
    }
    point = _deciding_point(passing or sound, under_slo=bool(passing))
    # At an arrival rate, every arm that keeps up has the same throughput.
    metric = "latency_p50_ms" if point.axis == "request_rate" else THROUGHPUT
    contenders, repeats = (passing or sound)[point], verdicts.by_cell(run.trials)
    verdict = verdicts.judge(contenders, repeats, metric, run.margin)
    if len(run.arms) == 1 and not passing:  # with nothing to rank, its figures are the answer
        headline = _NONE_MEETS_THE_SLO * bool(run.slo) + _figures(run, contenders[0])
        found = Answer(headline, ["It is the only arm, so there is no ranking."], list(verdict.sound), point)
    else:
        found = _decision(run, point, verdict, bool(passing))
        cells = {cell["arm"]: cell for cell in contenders}
        found.details += [_figures(run, cells[arm]) for arm in (found.arms or list(cells))[:3]]
    if run.slo:
        found.details += _slo_reach(run, point, sound, passing)
    if len(points) > 1 and len(run.arms) > 1:
        found.details += _elsewhere(run, metric, point)
    found.caveats = caveats(run)
    return found


def _deciding_point(points: Mapping[Point, Cells], *, under_slo: bool) -> Point:
    """Among the longest requests: the heaviest load within the SLO, or else that of most throughput."""
    longest = max(point.order[:2] for point in points)
    candidates = [point for point in points if point.order[:2] == longest]
    if under_slo:
        return max(candidates, key=lambda point: point.level)
    candidates = [point for point in candidates if len(points[point]) > 1] or candidates
    return max(
        candidates, key=lambda point: pd.Series([0, *(cell[THROUGHPUT] for cell in points[point])]).max()
    )


def _decision(run: Run, point: Point, verdict: Verdict, under_slo: bool) -> Answer:
    lengths = run.cells[["asked_input_tokens", "asked_output_tokens"]].drop_duplicates()
    load = point.load + f" ({point.lengths})" * (len(lengths) > 1)
    where = f"at {load}{' within the SLO' * under_slo}"
    missed = _NONE_MEETS_THE_SLO * (bool(run.slo) and not under_slo)
    details = [f"At {point}: {verdict.finding}"]
    if verdict.ranking and verdict.outcome == WINNER:
        best = verdict.ranking.best
        headline = f"{best} is the fastest {where}." if missed else f"Run {best}: it is the fastest {where}."
        return Answer(missed + headline, details, [best], point)
    if verdict.ranking and verdict.outcome == TIE:
        leaders = list(verdict.ranking.leaders)
        return Answer(f"{missed}{join(leaders)} tie for the lead {where}.", details, leaders, point)
    if len(verdict.sound) != 1:
        headline = (
            "too few repeats to tell the arms apart"
            if verdict.sound
            else f"{label(verdict.metric)} is unknown"
        )
        return Answer(f"{missed}No winner: {headline}.", details, [], point)
    arm = verdict.sound[0]
    if under_slo:
        only = f"Only {arm}" if len(run.arms) > 1 else arm
        return Answer(
            f"{only} {'passes the checks and ' * (not run.cells['ranked'].all())}meets the SLO at {load}.",
            [],
            [arm],
            point,
        )
    return Answer(f"{missed}No comparison: only {arm} can be ranked at {load}.", [], [arm], point)


def _figures(run: Run, cell: Mapping[str, Any]) -> str:
    units = {
        THROUGHPUT: "output tokens/s",
        "ttft_p50_ms": "ms median TTFT",
        "tpot_p50_ms": "ms median TPOT",
        "joules_per_token": "J a token",
    }
    parts = [with_interval(cell, name, unit) for name, unit in units.items() if pd.notna(cell[name])]
    text = f"{cell['arm']} gave {join(parts or ['no figure'])} at {Point.of(cell)}."
    if pd.notna(cost := cell["cost_per_million_tokens"]):
        price, rate = run.manifest["study"].get("gpu_price_per_hour"), cell[THROUGHPUT]
        ends = [cost * rate / cell[f"{THROUGHPUT}_{end}"] for end in ("high", "low")]
        span = "" if pd.isna(ends[0]) else f" ({rounded(ends[0])}–{rounded(ends[1])})"
        text += (
            " A million output tokens cost "
            f"{rounded(cost)}{span}{f', at {price:g} a GPU hour' if price else ''}."
        )
    return text


def _slo_reach(
    run: Run, point: Point, sound: Mapping[Point, Cells], passing: Mapping[Point, Cells]
) -> list[str]:
    alike = [each for each in sound if each.order[:2] == point.order[:2]]
    reach = {cell["arm"]: each.load for each in alike for cell in passing.get(each, ())}
    loads: dict[str, list[str]] = {}
    for arm in dict.fromkeys(cell["arm"] for each in alike for cell in sound[each]):
        loads.setdefault(f"up to {reach[arm]}" if arm in reach else "at no load", []).append(arm)
    lines = [
        f"The SLO is {slo_text(run.slo)}. It is met "
        + "; ".join(f"{load} by {join(arms)}" for load, arms in loads.items())
        + "."
    ]
    if point in passing and point == alike[-1]:
        lines[0] += " No heavier load was ranked, so the limit may lie higher."
    here = sound[point]
    if close := [
        cell["arm"]
        for cell in here
        if any(cell[f"{key}_low"] <= limit <= cell[f"{key}_high"] for key, limit in run.slo.items())
    ]:
        lines.append(
            f"At {point.load} a limit lies inside the 95% interval of {join(close)}, "
            "so another run may decide otherwise."
        )
    if thin := thin_percentiles(here, run.slo):
        lines.append(f"There are too few requests for a sure {join(thin)}.")
    return lines


def _elsewhere(run: Run, metric: str, point: Point) -> list[str]:
    rows = run.verdicts[run.verdicts["metric"] == metric]
    parts = [f"{arm} wins {wins}" for arm, wins in rows["winner"].value_counts().items()]
    ties, unjudged = ((rows["outcome"] == outcome).sum() for outcome in (TIE, verdicts.NOT_COMPARABLE))
    if unjudged == len(rows):
        return []
    parts += [f"{ties} {'is a tie' if ties == 1 else 'are ties'}"] * bool(ties) + [
        f"{unjudged} cannot be compared"
    ] * bool(unjudged)
    lines = [f"On {label(metric)} over all {count(len(rows), 'load point')}, {join(parts)}."]
    others = [
        row for row in run.verdicts.to_dict("records") if Point.of(row) == point and row["outcome"] == WINNER
    ]
    best: dict[str, list[str]] = {}
    for row in others:
        if row["metric"] in ("ttft_p50_ms", "tpot_p50_ms"):
            best.setdefault(row["winner"], []).append(label(row["metric"]))
    leads = [f"{arm} has the best {join(metrics)}" for arm, metrics in best.items()]
    return [*lines, f"At {point.load}, {join(leads)}."] if leads else lines
