"""The `tuning` table: what each arm gained, from fresh repeats of it tuned and untuned."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from enginelab.analysis import verdicts
from enginelab.analysis.verdicts import WINNER
from enginelab.store.records import TuningLog
from enginelab.study.point import Point

GAIN, NO_GAIN = "gain", "no_gain"
_COLUMNS = ["arm", "outcome", "settings", "gain", "gain_low", "gain_high", "tuned_arm", "reason"]
_CRASHES = {"launch_failed", "engine_failed", "failed_requests"}
_LEAST_REPEATS = 3  # two equal arms at the very limit then differ in every repeat once in 64 runs

Row = Mapping[Any, Any]
Repeats = Mapping[str, Sequence[Row]]


def tuning_table(
    log: TuningLog | None, cells: pd.DataFrame, trials: pd.DataFrame, margin: float
) -> pd.DataFrame:
    by_arm, repeats, rows = (
        {cell["arm"]: cell for cell in cells.to_dict("records")},
        verdicts.by_cell(trials),
        [],
    )
    for arm, changes in log.chosen.items() if log else ():
        name = log.tuned_arms.get(arm) if log else None
        if arm not in by_arm or (name and name not in by_arm):  # a selection has left one of the two out
            continue
        found = {
            "outcome": NO_GAIN,
            "gain": 1,
            "gain_low": 1,
            "gain_high": 1,
            "reason": "no change did clearly better in the search",
        }
        if name:
            found = judge_gain(by_arm[arm], by_arm[name], repeats, margin)
        rows.append({"arm": arm, "settings": changes, "tuned_arm": name} | found)
    return pd.DataFrame(rows, columns=_COLUMNS).astype(dict.fromkeys(_COLUMNS[3:6], float))


def judge_gain(untuned: Row, tuned: Row, repeats: Repeats, margin: float) -> dict[str, Any]:
    metric = verdicts.deciding_metric(Point.of(tuned))
    verdict, ratios = verdicts.judge([untuned, tuned], repeats, metric, margin), [math.nan] * 3
    if ranking := verdict.ranking:
        gap = ranking.gaps[0]
        is_ahead = ranking.best == tuned["arm"]
        ratios = [gap.ratio, gap.low, gap.high] if is_ahead else [1 / gap.ratio, 1 / gap.high, 1 / gap.low]
    before, after = (
        [trial.get("meets_slo") for trial in repeats.get(cell["cell"], ())] for cell in (untuned, tuned)
    )
    if not tuned["ranked"]:
        outcome, reason = NO_GAIN, f"the tuned arm is not ranked: {tuned['not_ranked_because']}"
    elif not untuned["ranked"]:
        outcome = GAIN if _CRASHES & set(untuned["flags"]) else NO_GAIN
        reason = f"the untuned arm is not ranked: {untuned['not_ranked_because']}"
    elif min(before.count(False), after.count(True)) >= max(_LEAST_REPEATS, len(before), len(after)):
        outcome, reason = GAIN, "it meets the latency target only when tuned"
    elif untuned["meets_slo"] is True and tuned["meets_slo"] is False:
        outcome, reason = NO_GAIN, "the tuned arm misses the latency target, which the untuned one meets"
    elif not ranking:
        outcome, reason = NO_GAIN, "showing a gain takes two repeats or more"
    elif verdict.outcome == WINNER and ranking.best == tuned["arm"]:
        outcome, reason = GAIN, "it is faster in fresh repeats"
    else:
        outcome, reason = NO_GAIN, "the tuned arm was not clearly faster"
    return dict(zip(_COLUMNS[3:6], ratios, strict=True)) | {"outcome": outcome, "reason": reason}
