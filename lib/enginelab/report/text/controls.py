"""The words of a report's controls, beyond the headline and the margin."""

from typing import NamedTuple

from enginelab.analysis.cell import Cell
from enginelab.analysis.results import Results
from enginelab.analysis.tables.hardware import cost_per_million_tokens, gpus_paid_for
from enginelab.common.text import rounded
from enginelab.report.text.words import LATENCY_WORDS, arm_words
from enginelab.stats.slo import latency_of, percentile_of
from enginelab.store.metrics import THROUGHPUT
from enginelab.study.demand import Demand

SLO_WORDS = {True: "met", False: "missed", None: ""}
ALL_LENGTHS = "All, and the longest decide"
NEEDS_A_LIMIT = "The highest load depends on a latency limit, so set one."
_IN_PYTHON = "In Python, rejudge can answer it."
FIXED = {
    "invalid": "A limit or a price must be a number above zero.",
    "invalidDemand": "The demand must be a number above zero, and a whole one for users.",
    "demandNeedsOwnLimits": f"This page sizes another demand only for the study's own limits. {_IN_PYTHON}",
    "demandNeedsAllArms": f"This page sizes another demand only with every arm ticked. {_IN_PYTHON}",
    "demandTooLarge": f"That demand is larger than this page has answers for. {_IN_PYTHON}",
    "noArm": "Tick at least one arm.",
    "changed": "This answers your own question, as the controls below are set.",
    "hidden": "This part holds only for the study's own question. Reset the controls to see it.",
    "missed": SLO_WORDS[False],
    "deployLabel": "To serve users with it:",
    "commandLabel": "The measured command, which is not set up for users:",
}


class Cost(NamedTuple):
    """A sentence around an amount, which is `per_price` times the price of a GPU hour."""

    before: str
    per_price: float
    after: str

    def at(self, price: float) -> str:
        """As `templates/page.js` writes it."""
        return f"{self.before}{rounded(self.per_price * price)}{self.after}"


def cost_of(results: Results, cell: Cell) -> Cost | None:
    gpus = gpus_paid_for(results.stored_arms[cell.arm], results.study)
    after = f" with {arm_words(results, cell.arm)}."
    if cell.plays_sessions:
        return Cost("An hour for one user costs ", gpus / cell.point.users, after)
    if cell.figures[THROUGHPUT] > 0:
        return Cost(
            "A million output tokens cost ", cost_per_million_tokens(gpus, cell.figures[THROUGHPUT]), after
        )
    return None


def demand_label(demand: Demand) -> str:
    label = f"Demand, {'users at once' if demand.counts_users else 'requests a second'}"
    return f"{label}, before {demand.headroom_percent:g}% headroom" if demand.headroom_percent else label


def limit_label(key: str) -> str:
    words = f"{LATENCY_WORDS[latency_of(key)]} for {percentile_of(key)}% of requests, ms"
    return words[0].upper() + words[1:]
