"""Numbers in a row, where they may be text."""

import math
from typing import Any


def amount(value: Any) -> float:
    try:
        if not isinstance(value, bool) and 0 <= (number := float(value)) < math.inf:
            return number
    except (ValueError, TypeError):
        pass
    raise ValueError(f"expected a number of 0 or more, not {value!r:.40}")


def token_count(value: Any) -> int:
    # "3.000" is three thousand in much of the world.
    if (number := amount(value)) % 1 or number > 1 << 24 or str(value).strip().endswith(".000"):
        raise ValueError(f"{value!r:.40} is not a count of tokens")
    return int(number)
