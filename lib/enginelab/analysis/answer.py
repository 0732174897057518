"""The decision that a run supports, in words. Every sentence is computed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from enginelab.analysis.results import Results
from enginelab.common.text import count, join
from enginelab.store.metrics import label
from enginelab.study.point import Point


@dataclass
class Answer:
    headline: str
    details: list[str] = field(default_factory=list)
    arms: list[str] = field(default_factory=list)  # whose commands to show
    point: Point | None = None
    caveats: list[str] = field(default_factory=list)
    question: str = ""
    margin: str = ""  # by how much the answer wins, and how sure that is
    catches: list[str] = field(default_factory=list)  # whatever could reverse the decision, the biggest first
    set_aside: list[str] = field(default_factory=list)  # arms that the ranking does not consider
    speed_title: str = ""  # what the answer is decided by
    speeds: dict[str, tuple[float, float, float]] = field(default_factory=dict)  # each arm's, and its range


def slo_text(slo: Mapping[str, float]) -> str:
    return join(f"{label(key)} ≤ {limit:,g} ms" for key, limit in slo.items())


def thin_percentiles(cells: Iterable[Mapping[Any, Any]], slo: Mapping[str, float]) -> list[str]:
    """The SLO's percentiles for which some cell has too few requests."""
    return sorted({rank for cell in cells for rank in cell["few_samples"] if any(rank in key for key in slo)})


def warn_of_loops(run: Results, answer: Answer) -> None:
    """A model that loops may be faster for it, so that stands beside the ranking and not below it."""
    looping = run.checks[run.checks["flag"] == "degenerate_output"]
    shown = [each for each in looping.to_dict("records") if Point.of(each) == answer.point]
    reasons = {each["arm"]: each["reason"] for each in shown}
    if not reasons:
        return
    each = "; ".join(f"for {arm}, {reason}" for arm, reason in reasons.items())
    answer.catches.insert(0, f"Looping can make an engine faster, and its answers useless: {each}.")
    if (chosen := [arm for arm in answer.arms if arm in reasons]) and run.arms.keys() - reasons.keys():
        answer.headline += f" But {join(chosen)} {'loops' if len(chosen) == 1 else 'loop'} on this workload."


def caveats(run: Results) -> list[str]:
    faults: dict[str, list[str]] = {}
    for unranked, cells in run.cells[~run.cells["ranked"]].groupby("arm", sort=False):
        total = (run.cells["arm"] == unranked).sum()
        where = "" if len(cells) == total else f" at {len(cells)} of {total} load points"
        faults.setdefault(f"{where}: {cells['not_ranked_because'].iloc[-1]}", []).append(str(unranked))
    lines = [
        f"{join(arms)} {'is' if len(arms) == 1 else 'are'} not ranked{why}." for why, arms in faults.items()
    ]
    lesser = run.checks[~run.checks["material"].astype(bool)]
    for _, flagged in lesser.groupby("flag", sort=False):
        example = flagged.iloc[-1]
        lead = "in one cell, for example, " if len(flagged) > 1 else ""
        lines.append(f"{join(flagged['arm'].unique())}: {lead}{example['reason']}.")
    notes: dict[str, list[str]] = {}
    for name, arm in run.arms.items():
        for note in arm.notes:
            notes.setdefault(note, []).append(name)
    return lines + [f"{join(arms)}: {note}." for note, arms in notes.items()]


def query_caveats(run: Results) -> list[str]:
    """Say how `select` and `rejudge` made this answer differ from the stored run's."""
    lines, stored = [], run.manifest.study
    if run.query.cells is not None:
        lines.append(f"This answer rests on {count(len(run.cells), 'selected cell')}, not on the whole run.")
        if left_out := [name for name in run.stored_arms if name not in run.arms]:
            lines[-1] += f" The selection leaves out {join(left_out)}."
    if run.study.slo != stored.slo:
        was = f"The study's own was {slo_text(stored.slo)}." if stored.slo else "The study had none."
        lines.append(f"This SLO was chosen after measuring. {was}")
        if run.study.kind.searches_load:
            lines.append(
                "The search chose its loads for the study's own SLO, so the range may be wide. "
                "A trial that it ended early counts only if it misses this SLO too."
            )
        elif run.manifest.tuning:
            lines.append("The tuner chose its settings for the study's own SLO.")
    if run.study.margin_percent != stored.margin_percent:
        was = f"The study's own margin was {stored.margin_percent:g}%."
        lines.append(f"A lead under {run.study.margin_percent:g}% counts as a tie here. {was}")
    return lines
