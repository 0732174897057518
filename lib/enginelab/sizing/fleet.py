"""How many replicas carry a demand, and what their GPUs cost. A run and `plan` both size a fleet this way."""

import math

HOURS_PER_MONTH = 730


def replicas_needed(load: float, load_per_replica: float) -> int:
    """It assumes that a router spreads the load evenly, and that replicas do not slow each other down."""
    # The rounding keeps 40 x 1.2 / 12 from coming to a hair more than 4.
    return max(1, math.ceil(round(load / load_per_replica, 6)))


def cost_per_month(gpus: float, gpu_price_per_hour: float | None) -> float | None:
    return gpus * HOURS_PER_MONTH * gpu_price_per_hour if gpu_price_per_hour else None
