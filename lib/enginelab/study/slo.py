"""Whether requests met an SLO. The capacity search and the analysis both ask, and must agree."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LEAST_REQUESTS = 6
_SHORTFALL = 0.05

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


def judged_ms(columns: Columns, key: str) -> float:
    """The percentile that is held against the limit. It is infinite where it falls on a failed request."""
    value = float(np.percentile(_against_limit(columns, key), percentile_of(key)))
    return value if value < 1e100 else math.inf


def missed(columns: Columns, slo: Mapping[str, float]) -> list[str]:
    return [key for key, limit in slo.items() if judged_ms(columns, key) > limit]


def queue_grows(columns: Columns) -> bool:
    """Whether an open loop's requests took longer and longer, as they do when more arrive than are served.

    A server that is 5% short of the rate adds 0.05 s to the wait with every second.
    """
    ok = np.flatnonzero(columns["ok"])
    if len(ok) < _LEAST_REQUESTS:
        return False
    in_order = ok[np.argsort(columns["sent_s"][ok])]
    sent_s, ttft_ms, tpot_ms, took_ms, tokens = (
        columns[name][in_order].astype(float)
        for name in ("sent_s", "ttft_ms", "tpot_ms", "latency_ms", "output_tokens")
    )
    if not np.isnan(ttft_ms + tpot_ms).any():  # then as if all replies had one length, which is less noisy
        took_ms = ttft_ms + tpot_ms * (tokens.mean() - 1)
    first_s, _, last_s = map(np.median, np.array_split(sent_s, 3))
    first, middle, last = (np.median(third) / 1e3 for third in np.array_split(took_ms, 3))
    return bool(first < middle < last and last - first > max(_SHORTFALL * (last_s - first_s), first / 4))
