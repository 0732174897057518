"""Which arm to run, according to a sweep. Every sentence is computed from the run."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import pandas as pd

from enginelab.analysis import verdicts
from enginelab.analysis.answer import Answer, thin_percentiles
from enginelab.analysis.forgone import worse_answers
from enginelab.analysis.quality import failed_only_quality
from enginelab.analysis.results import Results
from enginelab.analysis.verdicts import TIE, WINNER, Verdict, deciding_metric
from enginelab.analysis.wording import arm_words, length_words, load_words, model_words, spread, too_few
from enginelab.common.text import count, join, rounded
from enginelab.store.metrics import METRICS, THROUGHPUT, label
from enginelab.study.point import Point

Cells = list[dict[Any, Any]]


def _none_meets_the_slo(run: Results) -> str:
    if not run.study.slo:
        return ""
    if run.cells["meets_slo"][run.cells["ranked"]].isna().any():
        return "The records do not show whether any engine meets the latency target. "
    return "No engine meets the latency target at any load that was compared. "


def sound_points(run: Results) -> dict[Point, Cells]:
    """The ranked cells of each load point. Compared runs keep only the points that most of them have."""
    points = verdicts.by_point(run.shown_cells)
    if "run" in run.cells and run.cells["run"].nunique() > 1:
        runs = {
            point: len({cell["run"] for cell in cells if cell["repeats"]}) for point, cells in points.items()
        }
        points = {point: cells for point, cells in points.items() if runs[point] == max(2, *runs.values())}
    return {
        point: kept for point, cells in points.items() if (kept := [each for each in cells if each["ranked"]])
    }


def conclude(run: Results) -> Answer:
    found = _answer(run, sound) if (sound := sound_points(run)) else _no_answer(run)
    model, within = model_words(run), " within the latency target" if run.study.slo else ""
    found.question = f"Which engine serves {model} fastest{within}?"
    if len(run.arms) == 1:
        found.question = f"How fast does {arm_words(run, next(iter(run.arms)))} serve {model}?"
    found.caveats = _design_caveats(run)
    return found


def _no_answer(run: Results) -> Answer:
    if run.cells["ranked"].any():
        figures = [
            _figures(run, cell)
            for cell in run.shown_cells.query("ranked").groupby("arm").tail(1).to_dict("records")
        ]
        return Answer(
            "These runs cannot be compared: they have no sound load and lengths in common.", figures
        )
    measured = (run.cells["requests"] > run.cells["failed"]).any()
    why = "no arm passed the checks" if measured else "nothing was measured successfully"
    causes = run.cells.drop_duplicates("not_ranked_because").head(3).to_dict("records")
    return Answer(
        f"No answer: {why}.", catches=[f"{cell['arm']}: {cell['not_ranked_because']}." for cell in causes]
    )


def _answer(run: Results, sound: Mapping[Point, Cells]) -> Answer:
    passing = {
        point: kept
        for point, cells in sound.items()
        if (kept := [each for each in cells if each["meets_slo"] is True])
    }
    point = _deciding_point(passing or sound, under_slo=bool(passing))
    contenders = {cell["arm"]: cell for cell in (passing or sound)[point]}
    metric = deciding_metric(point)
    verdict = verdicts.judge(list(contenders.values()), verdicts.by_cell(run.trials), metric, run.margin)
    found = _decision(run, point, verdict, contenders)
    found.details += [_figures(run, contenders[arm]) for arm in (found.arms or list(contenders))[:3]]
    if not passing:
        found.headline = _none_meets_the_slo(run) + found.headline
    elif len(contenders) == 1 and len({cell["arm"] for cells in sound.values() for cell in cells}) > 1:
        found.margin = _lead_in_load(run, point, passing)
    if worse := worse_answers(run, found, point, verdict):
        found.headline = found.headline.replace(
            "was fastest,", "was the fastest that failed no quality check,"
        )
    found.catches += [*worse.values(), *_left_out(run, point, verdict, bool(passing), worse)]
    found.speed_title, found.speeds = f"{METRICS[metric].heading} at {point.load}", _speeds(run, point)
    if run.study.slo and run.cells["meets_slo"].notna().any():
        found.details += _slo_reach(run, point, sound, passing)
    if len(sound) > 1 and len(run.arms) > 1:
        found.details += _elsewhere(run, metric, point)
    return found


def _speeds(run: Results, point: Point) -> dict[str, tuple[float, float, float]]:
    metric, worse = deciding_metric(point), failed_only_quality(run)
    return {
        cell["arm"]: (cell[metric], cell[f"{metric}_low"], cell[f"{metric}_high"])
        for cell in verdicts.by_point(run.cells)[point]
        if cell["ranked"] or cell["cell"] in worse
    }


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


def result_words(cell: Mapping[Any, Any]) -> str:
    """Such as `83.0 tokens/s for 4 users`."""
    if pd.isna(value := cell[deciding_metric(point := Point.of(cell))]):
        return f"an unknown speed for {load_words(point)}"
    if point.axis == "request_rate":
        return f"a median reply time of {rounded(value)} ms at {point.load}"
    return f"{rounded(value)} tokens/s for {load_words(point)}"


def margin_template(metric: str, *, is_clear: bool) -> str:
    what = "throughput" if metric == THROUGHPUT else "reply time"
    if is_clear:
        return f"Its {what} is {{lead}} than that of {{other}}, the runner-up."
    return f"The {what} of {{best}} is {{lead}} than that of {{other}}, which is too close to call."


def _decision(run: Results, point: Point, verdict: Verdict, cells: Mapping[str, Mapping[Any, Any]]) -> Answer:
    names = {arm: arm_words(run, arm) for arm in cells}
    meets = all(cell["meets_slo"] is True for cell in cells.values())
    lengths = [f"This is for {words}."] if (words := length_words(point)) else []
    if ranking := verdict.ranking:
        best, result = names[ranking.best], result_words(cells[ranking.best])
        if verdict.outcome == TIE:
            headline = f"{join(names[arm] for arm in ranking.leaders)} tie for the lead, with up to {result}."
        elif meets or not run.study.slo:
            headline = f"Run {best}. It was fastest, with {result}."
        else:
            headline = f"{best} was fastest, with {result}."
        gap, template = ranking.gaps[0], margin_template(verdict.metric, is_clear=verdict.outcome == WINNER)
        margin = template.format(best=best, lead=verdicts.lead(gap, verdict.metric), other=names[gap.arm])
        return Answer(headline, lengths, list(ranking.leaders), point, margin=margin)
    if len(cells) > 1:
        figures = "; ".join(f"{names[arm]} gave {result_words(cell)}" for arm, cell in cells.items())
        why = "too few repeats to tell the engines apart" if verdict.sound else "no known speed"
        return Answer(
            f"No winner: there {'are' if verdict.sound else 'is'} {why}.",
            lengths,
            [],
            point,
            margin=f"{figures}.",
        )
    ((arm, cell),) = cells.items()
    headline = f"{names[arm]} gave {result_words(cell)}{', within the latency target' if meets else ''}."
    if len(run.arms) == 1:
        return Answer(headline, lengths, [arm], point, margin="It is the only arm, so there is no ranking.")
    if meets:
        headline = (
            f"Only {names[arm]} was seen to meet the latency target at this load: {result_words(cell)}."
        )
    worse = failed_only_quality(run)
    if (
        all(each["cell"] in worse for each in verdicts.by_point(run.cells)[point] if each["arm"] != arm)
        and worse
    ):
        headline = (
            f"Run {names[arm]}. It gave {result_words(cell)}." if meets or not run.study.slo else headline
        )
        return Answer(
            headline, lengths, [arm], point, margin="Every other arm failed a check of its answers."
        )
    return Answer(headline, lengths, [arm], point, margin="No other arm can be ranked at that load.")


def _lead_in_load(run: Results, point: Point, passing: Mapping[Point, Cells]) -> str:
    only = passing[point][0]["arm"]
    others = [
        cell
        for each in passing
        if each.order[:3] == point.order[:3]
        for cell in passing[each]
        if cell["arm"] != only
    ]
    if not others:
        return "No other engine was seen to meet it at any load."
    cell = max(others, key=lambda each: (Point.of(each).level, each[THROUGHPUT]))
    return f"The next best within the target is {arm_words(run, cell['arm'])}, with {result_words(cell)}."


def _left_out(
    run: Results, point: Point, verdict: Verdict, under_slo: bool, explained: Collection[str]
) -> Iterator[str]:
    """Every arm that had no chance to win, for a reason other than missing the SLO."""
    here = {cell["arm"]: cell for cell in verdicts.by_point(run.cells)[point]}
    reasons: dict[str, list[str]] = {}
    for arm in (arm for arm in run.arms if arm not in explained):
        if not (cell := here.get(arm)):
            why = f"it was not measured at {point}"
        elif not cell["ranked"]:
            why = cell["not_ranked_because"]
        elif under_slo and cell["meets_slo"] not in (True, False):
            why = f"it gave {result_words(cell)}, but its records do not show whether it meets the target"
        elif verdict.ranking and arm in verdict.left_out:
            why = f"it gave {result_words(cell)}, but {verdict.left_out[arm]}"
        else:
            continue
        reasons.setdefault(why, []).append(arm_words(run, arm))
    for why, arms in reasons.items():
        yield f"{join(arms)} {'was left out:' if len(arms) == 1 else 'were left out, each because'} {why}."


def _figures(run: Results, cell: Mapping[Any, Any]) -> str:
    units = {
        THROUGHPUT: "output tokens/s",
        "ttft_p50_ms": "ms median TTFT",
        "tpot_p50_ms": "ms median TPOT",
        "joules_per_token": "J a token",
    }
    parts = [
        f"{rounded(cell[name])} {unit}{spread(cell, name)}"
        for name, unit in units.items()
        if pd.notna(cell[name])
    ]
    text = f"{cell['arm']} gave {join(parts or ['no figure'])} at {Point.of(cell)}."
    if pd.notna(cost := cell["cost_per_million_tokens"]):
        price, rate = run.study.gpu_price_per_hour, cell[THROUGHPUT]
        ends = [cost * rate / cell[f"{THROUGHPUT}_{end}"] for end in ("high", "low")]
        span = "" if pd.isna(ends[0]) or cell["two_repeats"] else f" ({rounded(ends[0])}–{rounded(ends[1])})"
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
    lines = [f"The SLO is met {met}."]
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
        lines.append(too_few(thin, min(cell["requests"] for cell in here)))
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
