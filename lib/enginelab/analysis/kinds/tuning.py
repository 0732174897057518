"""Which arm to run once each is tuned, and whether tuning changed that."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from enginelab.analysis.answer import Answer
from enginelab.analysis.gains import GAIN
from enginelab.analysis.kinds import sweep
from enginelab.analysis.results import Results
from enginelab.analysis.wording import arm_words, model_words
from enginelab.common.text import join
from enginelab.study.vary import in_words


def conclude(run: Results) -> Answer:
    """Each arm enters the ranking once: tuned if that is a gain, and otherwise as it was."""
    rows, within = run.tuning.to_dict("records"), " within the latency target" if run.study.slo else ""
    tuned = {row["arm"]: row["tuned_arm"] for row in rows if row["tuned_arm"] in run.arms}
    gained = {row["arm"] for row in rows if row["outcome"] == GAIN}
    set_aside = [arm if arm in gained else name for arm, name in tuned.items()]
    found = sweep.conclude(run.select(arm=[arm for arm in run.arms if arm not in set_aside]))
    found.set_aside, found.question = (
        set_aside,
        f"Which engine serves {model_words(run)} fastest{within}, once each is tuned?",
    )
    if len(run.arms) - len(tuned) == 1:
        found.question = f"Which settings serve {model_words(run)} fastest{within}?"
    if not run.cells["repeats"].any() and len(run.candidates):
        found.headline, found.catches = (
            "No answer yet: the search has not ended. Run the study again to go on.",
            [],
        )
        return found
    summary = [_gain_words(run, row) for row in rows if row["arm"] in gained]
    if unchanged := [arm_words(run, row["arm"]) for row in rows if row["arm"] not in gained]:
        summary.append(f"Tuning gave {join(unchanged)} no clear gain.")
    if rows and len(run.arms) - len(tuned) > 1:
        untuned = sweep.conclude(run.select(arm=[arm for arm in run.arms if arm not in tuned.values()]))
        summary.append(
            _ranking_words(run, untuned.arms, [_base(arm, tuned) for arm in found.arms], bool(gained))
        )
    found.margin = " ".join(filter(None, [found.margin, *summary]))
    found.details += _details(run, rows)
    return found


def _base(name: str, tuned: Mapping[str, str]) -> str:
    return next((arm for arm, its in tuned.items() if its == name), name)


def _gain_words(run: Results, row: Mapping[Any, Any]) -> str:
    name = arm_words(run, row["arm"])
    if row["gain_low"] > 1:
        return f"Tuning made {name} {row['gain'] - 1:.0%} faster ({_interval(row)})."
    return f"Tuning helped {name}, since {row['reason']}."


def _interval(row: Mapping[Any, Any]) -> str:
    return f"95% interval {row['gain_low'] - 1:+.0%} to {row['gain_high'] - 1:+.0%}"


def _ranking_words(run: Results, before: list[str], after: list[str], any_gain: bool) -> str:
    if not (before and after and any_gain):
        return ""
    if set(before) == set(after):
        return "That did not change which engine leads."
    names = join(arm_words(run, arm) for arm in before)
    return f"That changed the ranking: untuned, {names} {'led' if len(before) == 1 else 'tied for the lead'}."


def _details(run: Results, rows: list[dict[Any, Any]]) -> list[str]:
    lines = []
    for row in rows:
        launches = run.candidates["launches"][run.candidates["arm"] == row["arm"]].sum()
        chose = join(f"`{words}`" for words in in_words(row["settings"])) if row["settings"] else "no change"
        line = (
            f"For {row['arm']}, a search of {launches:,} launch{'' if launches == 1 else 'es'} chose {chose}."
        )
        if row["settings"] and pd.notna(row["gain"]):
            line += f" In fresh repeats, that changed its speed by {row['gain'] - 1:+.1%} ({_interval(row)})."
        if row["settings"] and row["outcome"] != GAIN:
            line += f" That is no gain, because {row['reason']}."
        lines.append(line)
    searched = set(run.candidates["arm"]) | set(
        run.manifest.tuning.tuned_arms.values() if run.manifest.tuning else ()
    )
    if untouched := [arm for arm in run.arms if arm not in searched]:
        lines.append(f"{join(untouched)} had no search, which favours the others.")
    return lines
