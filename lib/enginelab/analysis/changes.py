"""How each cell changed from a baseline run to a later one, and whether that is a regression."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from enginelab.analysis import fairness, verdicts
from enginelab.analysis.results import Results
from enginelab.analysis.statistics import Pair, change_factors
from enginelab.store.metrics import METRICS, THROUGHPUT
from enginelab.study.point import Point

_BREAKAGE = {"failed_requests", "engine_failed", "launch_failed", "broken_model"}
_ALSO_SHOWN = ("ttft_p50_ms", "tpot_p50_ms")  # where there is no SLO
Cell = Mapping[Any, Any]


@dataclass(frozen=True)
class Change:
    where: str
    metric: str
    before: float
    after: float
    repeats: Pair
    gates: bool = True
    low: float = math.nan  # of the ratio; unknown with one repeat on either side
    high: float = math.nan

    @property
    def ratio(self) -> float:
        return self.after / self.before

    def is_regression(self, percent: float) -> bool:
        if METRICS[self.metric].better == "higher":
            return self.gates and self.ratio < 1 - percent / 100 and self.high < 1
        return self.gates and self.ratio > 1 + percent / 100 and self.low > 1


@dataclass
class Changes:
    measured: list[Change] = field(default_factory=list)
    broken: list[str] = field(default_factory=list)  # cells that were sound and now fail
    skipped: list[str] = field(default_factory=list)


def with_intervals(changes: Sequence[Change]) -> list[Change]:
    """All the intervals hold together at 95%, so a study with many cells raises no more false alarms."""
    repeated = [each for each in changes if min(map(len, each.repeats)) > 1]
    factors: dict[int, float] = {}
    for metric in {each.metric for each in repeated}:
        alike = [each for each in repeated if each.metric == metric]
        factors |= dict(
            zip(map(id, alike), change_factors([each.repeats for each in alike], len(repeated)), strict=True)
        )
    spans = ((each, factors.get(id(each), math.nan)) for each in changes)
    return [replace(each, low=each.ratio / factor, high=each.ratio * factor) for each, factor in spans]


def changes_between(baseline: Results, run: Results) -> Changes:
    found, slo = Changes(), {**baseline.study.slo, **run.study.slo}
    partners = _partners(baseline, run)
    earlier = {(cell["arm"], Point.of(cell)): cell for cell in baseline.cells.to_dict("records")}
    trials = verdicts.by_cell(baseline.trials), verdicts.by_cell(run.trials)
    for new in run.cells.to_dict("records"):
        partner, point = partners.get(new["arm"], ""), Point.of(new)
        renamed = f" (was {partner})" if partner not in ("", new["arm"]) else ""
        where = f"{new['arm']}{renamed} at {point}"
        if not (old := earlier.pop((partner, point), None)):
            found.skipped.append(f"{where}: the baseline does not have it")
        elif old["ranked"] and not new["ranked"] and _BREAKAGE & set(new["flags"]):
            found.broken.append(f"{where}: {new['not_ranked_because']}")
        elif why := next(_obstacles(baseline, run, old, new), None):
            found.skipped.append(f"{where}: {why}")
        else:
            for metric in (THROUGHPUT, *(slo or _ALSO_SHOWN)):
                before, after = (
                    [trial[metric] for trial in own[cell["cell"]] if trial[metric] > 0]
                    for own, cell in zip(trials, (old, new), strict=True)
                )
                gates = metric == THROUGHPUT or metric in slo
                if old[metric] > 0 and new[metric] > 0:
                    found.measured.append(
                        Change(where, metric, old[metric], new[metric], (before, after), gates)
                    )
                elif gates:
                    found.skipped.append(f"{where}: its {METRICS[metric].label} is unknown on one side")
    found.skipped += [f"{arm} at {point}: only the baseline has it" for arm, point in earlier]
    return replace(found, measured=with_intervals(found.measured))


def _partners(baseline: Results, run: Results) -> dict[str, str]:
    """Each arm's name in the baseline. Where exactly one arm on each side is left over, it was renamed."""
    gone, new = (
        [name for name in one.arms if name not in other.arms]
        for one, other in ((baseline, run), (run, baseline))
    )
    same = {name: name for name in run.arms if name in baseline.arms}
    if len(gone) != 1 or len(new) != 1:
        return same
    engines = {baseline.arms[gone[0]].settings.engine, run.arms[new[0]].settings.engine} - {None}
    return same | {new[0]: gone[0]} if len(engines) < 2 or not same else same


def _obstacles(baseline: Results, run: Results, old: Cell, new: Cell) -> Iterator[str]:
    for side, cell in (("the baseline", old), ("this run", new)):
        if not cell["ranked"]:
            yield f"in {side}, {cell['not_ranked_because']}"
    studies = baseline.study, run.study
    if any(study.has_sessions for study in studies):
        if (
            len(
                {
                    (each.has_sessions, each.context, each.trace, each.sessions.model_dump_json())
                    for each in studies
                }
            )
            > 1
        ):
            yield "the two runs played different sessions"
    elif unequal := list(fairness.unequal_work([{**old, "cell": "old"}, {**new, "cell": "new"}])):
        yield unequal[0][1].reason
