"""Which arm to run, according to a sweep. Every sentence is computed from the run."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from enginelab.analysis import verdicts
from enginelab.analysis.answer import Answer, slo_text, thin_percentiles
from enginelab.analysis.results import Results
from enginelab.analysis.verdicts import TIE, WINNER, Verdict
from enginelab.common.text import count, join, rounded
from enginelab.store.metrics import THROUGHPUT, label
from enginelab.study.point import Point

Cells = list[dict[Any, Any]]


def _none_meets_the_slo(run: Results) -> str:
    if not run.study.slo:
        return ""
    if run.cells["meets_slo"][run.cells["ranked"]].isna().any():
        return "The records do not show whether any arm meets the SLO. "
    return "No arm meets the SLO at any load tried. "


def with_interval(cell: Mapping[str, Any], name: str, unit: str) -> str:
    low, high = cell[f"{name}_low"], cell[f"{name}_high"]
    return f"{rounded(cell[name])} {unit}" + ("" if pd.isna(low) else f" ({rounded(low)}–{rounded(high)})")


def conclude(run: Results) -> Answer:
    points = verdicts.by_point(run.cells)
    sound = {
        point: kept for point, cells in points.items() if (kept := [each for each in cells if each["ranked"]])
    }
    if not sound:
        measured = (run.cells["requests"] > run.cells["failed"]).any()
        why = "no arm passed the checks" if measured else "nothing was measured successfully"
        return Answer(f"No answer: {why}.", caveats=_design_caveats(run))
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
        headline = _none_meets_the_slo(run) + _figures(run, contenders[0])
        found = Answer(headline, ["It is the only arm, so there is no ranking."], list(verdict.sound), point)
    else:
        found = _decision(run, point, verdict, bool(passing))
        cells = {cell["arm"]: cell for cell in contenders}
        found.details += [_figures(run, cells[arm]) for arm in (found.arms or list(cells))[:3]]
    if run.study.slo and run.cells["meets_slo"].notna().any():
        found.details += _slo_reach(run, point, sound, passing)
    if len(points) > 1 and len(run.arms) > 1:
        found.details += _elsewhere(run, metric, point)
    found.caveats = _design_caveats(run)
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


def _decision(run: Results, point: Point, verdict: Verdict, under_slo: bool) -> Answer:
    lengths = run.cells[["asked_input_tokens", "asked_output_tokens"]].drop_duplicates()
    load = f"{point.load} ({point.lengths})" if len(lengths) > 1 else point.load
    where = f"at {load} within the SLO" if under_slo else f"at {load}"
    missed = "" if under_slo else _none_meets_the_slo(run)
    details = [f"At {point}: {verdict.finding}"]
    if verdict.ranking and verdict.outcome == WINNER:
        best = verdict.ranking.best
        headline = f"{best} is the fastest {where}." if missed else f"Run {best}: it is the fastest {where}."
        return Answer(missed + headline, details, [best], point)
    if verdict.ranking and verdict.outcome == TIE:
        leaders = list(verdict.ranking.leaders)
        return Answer(f"{missed}{join(leaders)} tie for the lead {where}.", details, leaders, point)
    if len(verdict.sound) != 1:
        why = "too few repeats to tell the arms apart"
        headline = why if verdict.sound else f"{label(verdict.metric)} is unknown"
        return Answer(f"{missed}No winner: {headline}.", details, [], point)
    arm = verdict.sound[0]
    if under_slo:
        only = f"Only {arm}" if len(run.arms) > 1 else arm
        meets = "meets" if run.cells["ranked"].all() else "passes the checks and meets"
        return Answer(f"{only} {meets} the SLO at {load}.", [], [arm], point)
    return Answer(f"{missed}No comparison: only {arm} can be ranked at {load}.", [], [arm], point)


def _figures(run: Results, cell: Mapping[str, Any]) -> str:
    units = {
        THROUGHPUT: "output tokens/s",
        "ttft_p50_ms": "ms median TTFT",
        "tpot_p50_ms": "ms median TPOT",
        "joules_per_token": "J a token",
    }
    parts = [with_interval(cell, name, unit) for name, unit in units.items() if pd.notna(cell[name])]
    text = f"{cell['arm']} gave {join(parts or ['no figure'])} at {Point.of(cell)}."
    if pd.notna(cost := cell["cost_per_million_tokens"]):
        price, rate = run.study.gpu_price_per_hour, cell[THROUGHPUT]
        ends = [cost * rate / cell[f"{THROUGHPUT}_{end}"] for end in ("high", "low")]
        span = "" if pd.isna(ends[0]) else f" ({rounded(ends[0])}–{rounded(ends[1])})"
        text += (
            " A million output tokens cost "
            f"{rounded(cost)}{span}{f', at {price:g} a GPU hour' if price else ''}."
        )
    return text


def _slo_reach(
    run: Results, point: Point, sound: Mapping[Point, Cells], passing: Mapping[Point, Cells]
) -> list[str]:
    alike = [each for each in sound if each.order[:2] == point.order[:2]]
    reach = {cell["arm"]: each.load for each in alike for cell in passing.get(each, ())}
    loads: dict[str, list[str]] = {}
    for arm in dict.fromkeys(cell["arm"] for each in alike for cell in sound[each]):
        loads.setdefault(f"up to {reach[arm]}" if arm in reach else "at no load", []).append(arm)
    met = "; ".join(f"{load} by {join(arms)}" for load, arms in loads.items())
    lines = [f"The SLO is {slo_text(run.study.slo)}. It is met {met}."]
    if point in passing and point == alike[-1]:
        lines[0] += " No heavier load was ranked, so the limit may lie higher."
    here = sound[point]
    if close := [
        cell["arm"]
        for cell in here
        if any(cell[f"{key}_low"] <= limit <= cell[f"{key}_high"] for key, limit in run.study.slo.items())
    ]:
        lines.append(
            f"At {point.load} a limit lies inside the 95% interval of {join(close)}, "
            "so another run may decide otherwise."
        )
    if thin := thin_percentiles(here, run.study.slo):
        lines.append(f"There are too few requests for a sure {join(thin)}.")
    return lines


def _elsewhere(run: Results, metric: str, point: Point) -> list[str]:
    rows = run.verdicts[run.verdicts["metric"] == metric]
    parts = [f"{arm} wins {wins}" for arm, wins in rows["winner"].value_counts().items()]
    ties, unjudged = ((rows["outcome"] == outcome).sum() for outcome in (TIE, verdicts.NOT_COMPARABLE))
    if unjudged == len(rows):
        return []
    if ties:
        parts.append("1 is a tie" if ties == 1 else f"{ties} are ties")
    if unjudged:
        parts.append(f"{unjudged} cannot be compared")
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


def _design_caveats(run: Results) -> list[str]:
    trials, lines = run.trials, []
    if run.manifest.origin != "measured" or len(run.arms) < 2 or not (trials["repeat"] > 0).any():
        return []
    running = [name for name, arm in run.arms.items() if arm.settings.url]
    shared = trials.groupby(["arm", "launch"])["repeat"].nunique() > 1
    if kept := list(dict.fromkeys([*running, *shared[shared].index.get_level_values("arm")])):
        lines.append(
            f"{join(kept)} {'was' if len(kept) == 1 else 'were'} not relaunched between repeats, "
            "so the intervals leave out launch-to-launch variance."
        )
    rounds = trials.groupby("repeat")["started"].agg(["min", "max"])
    if (rounds["max"].to_numpy()[:-1] > rounds["min"].to_numpy()[1:]).any() and not run.study.cluster:
        lines.append(
            "The repeats did not all run in interleaved rounds, so drift over time may favour an arm."
        )
    return lines
