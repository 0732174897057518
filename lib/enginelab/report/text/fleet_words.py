"""A fleet and its loads in words."""

import math

from enginelab.analysis.decisions.fleet_size import Fleet, Footprint
from enginelab.common.text import count, rounded

PRICE_WITHOUT_GPUS = "Where a replica has no known GPU, the price of a GPU hour counts once for it."


def level_words(load: float) -> str:
    """A figure that division or a measurement gave, such as `6.25` or `1,234`."""
    return f"{load:,.0f}" if load >= 1000 else f"{float(f'{load:.4g}'):g}"


def load_words(load: float, *, counts_users: bool) -> str:
    level = level_words(load)
    plural = "" if level == "1" else "s"
    return f"{level} user{plural}" if counts_users else f"{level} request{plural}/s"


def size_words(replica: Footprint, replicas: int) -> str:
    """What is paid for: `8 GPUs`, or `4 replicas` where there are no GPUs to count."""
    return count(replicas * replica.gpus, "GPU") if replica.gpus else count(replicas, "replica")


def layout_words(fleet: Fleet) -> str:
    """Such as `4 replicas on 8 GPUs (predicted)`. Those are the GPUs of all the replicas."""
    gpus = f" on {size_words(fleet.replica, fleet.replicas)}" if fleet.replica.gpus else ""
    return f"{count(fleet.replicas, 'replica')}{gpus} ({fleet.origin})"


def range_words(fleet: Fleet) -> str:
    """Such as `6 to 8 GPUs`. It is empty where the measurement allows only one size."""
    if fleet.fewest_replicas == fleet.most_replicas:
        return ""
    if fleet.most_replicas == math.inf:
        return f"{size_words(fleet.replica, fleet.fewest_replicas)} or more"
    fewest = fleet.fewest_replicas * (fleet.replica.gpus or 1)
    return f"{fewest:,} to {size_words(fleet.replica, int(fleet.most_replicas))}"


def cost_words(fleet: Fleet) -> str:
    """Such as `14,600 a month`. It is empty without a price."""
    cost = fleet.replica.cost_per_month_of(fleet.replicas)
    return "" if math.isnan(cost) else f"{rounded(cost)} a month"
