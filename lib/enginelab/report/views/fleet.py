"""What a demand takes of each arm: replicas, GPUs and cost."""

import math
from collections.abc import Callable

from enginelab.analysis.decisions.decision import Ground, Status
from enginelab.analysis.decisions.fleet_size import Fleet
from enginelab.common.text import rounded
from enginelab.report import markup
from enginelab.report.tables import RunTables
from enginelab.report.tags import OWN_PRICE, OWN_QUESTION, Tag
from enginelab.report.text.fleet_words import level_words
from enginelab.report.view import View
from enginelab.report.views.cell_text import without_blanks
from enginelab.report.views.curves import best_first
from enginelab.report.views.first_picture.frame import status_words

_COST = "Cost a month"
_KEY = (
    "A figure with ≈ is predicted from another number of replicas. "
    "Brackets give the range that the measurement allows."
)


def fleet(run: RunTables) -> View:
    """The replicas, GPUs and monthly cost that each arm needs for the demand. `data` is the `fleet` table."""
    if run.fleet.empty:
        how = 'Give one as in `run.rejudge(demand={"request_rate": 40})`, or in the study.'
        why = "A smoke test sizes no fleet." if run.study.smoke else f"This run has no `demand`. {how}"
        return View(markup.note(why), data=run.fleet, applies=False)
    arms = best_first(run)
    rows = without_blanks([_row(run, arm) for arm in arms])
    table = markup.table(rows, "fleet", map(Tag, arms), {_COST: OWN_PRICE})
    note = markup.note(f"This is for {run.study.demand}. {_KEY}")
    return View(markup.explained(OWN_QUESTION, table + note), data=run.fleet)


def _row(run: RunTables, arm: str) -> dict[str, str]:
    assert run.study.demand
    sized = run.decided.fleets.get(arm)
    figures = dict.fromkeys(["Replicas", "GPUs", _COST], "")
    if sized:
        figures = {
            "Replicas": _with_range(sized, float, "{:,.0f}".format),
            "GPUs": _with_range(sized, sized.replica.gpus_of, "{:,.0f}".format) if sized.replica.gpus else "",
            _COST: _with_range(sized, sized.replica.cost_per_month_of, rounded),
        }
    unit = "Users" if run.study.demand.counts_users else "Requests/s"
    return {
        "Arm": arm,
        **figures,
        "Origin": sized.origin if sized else "",
        f"{unit} a replica": level_words(sized.load_per_replica.value) if sized else "",
        "Replicas tested": str(run.arms[arm].replica_count),
        "Status": _status(run, arm),
    }


def _status(run: RunTables, arm: str) -> str:
    standing = run.decided.standings[arm]
    if standing.ground is Ground.SET_ASIDE:
        return "a twin takes its place"
    return "costs more" if standing.status is Status.SLOWER else status_words(run, arm)


def _with_range(sized: Fleet, figure_of: Callable[[float], float], write: Callable[[float], str]) -> str:
    if math.isnan(figure_of(sized.replicas)):
        return ""
    text = ("" if sized.is_measured else "≈") + write(figure_of(sized.replicas))
    if sized.fewest_replicas == sized.most_replicas:
        return text
    least = write(figure_of(sized.fewest_replicas))
    if sized.most_replicas == math.inf:
        return f"{text} ({least} or more)"
    return f"{text} ({least}–{write(figure_of(sized.most_replicas))})"
