"""Whether requests met an SLO. The capacity search and the analysis both ask, and must agree."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Columns = Mapping[str, Any]  # the requests table as arrays, with NaN where unknown


def percentile_of(key: str) -> int:
    return int(key.split("_")[1][1:])


def _against_limit(columns: Columns, key: str) -> NDArray[np.float64]:
    """A failed request misses every limit, and so does one that could not be timed."""
    metric = key.partition("_")[0]
    one_token = columns["ok"] & (columns["output_tokens"] == 1) & ~columns["miscounted"] & (metric == "tpot")
    return np.where(one_token, 0, np.nan_to_num(columns[f"{metric}_ms"], nan=1e300))


def over_limit(columns: Columns, slo: Mapping[str, float]) -> dict[str, NDArray[np.bool_]]:
    return {key: _against_limit(columns, key) > limit for key, limit in slo.items()}


def missed(columns: Columns, slo: Mapping[str, float]) -> list[str]:
    measured = {key: np.percentile(_against_limit(columns, key), percentile_of(key)) for key in slo}
    return [key for key, limit in slo.items() if measured[key] > limit]
