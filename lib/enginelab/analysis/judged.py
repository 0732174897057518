"""The figures that an SLO's limits are held against, for any limit."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from enginelab.analysis.results import Results
from enginelab.study.slo import judged_ms


def of_requests(requests: pd.DataFrame, keys: Iterable[str]) -> dict[str, float]:
    numbers = ("output_tokens", "ttft_ms", "tpot_ms", "latency_ms")
    columns: dict[str, Any] = {name: requests[name].astype(float).to_numpy() for name in numbers}
    columns |= {name: requests[name].to_numpy(bool) for name in ("ok", "miscounted")}
    return {key: judged_ms(columns, key) for key in keys}


def by_cell(run: Results, keys: list[str]) -> dict[str, dict[str, float]]:
    """A figure is NaN where the records cannot tell."""
    recorded = {cell: of_requests(own, keys) for cell, own in run.requests.groupby("cell", observed=True)}
    cells = run.cells.to_dict("records")
    return {cell["cell"]: recorded.get(cell["cell"]) or _of_summary(cell, keys) for cell in cells}


def _of_summary(cell: Mapping[Any, Any], keys: list[str]) -> dict[str, float]:
    is_whole = pd.notna(cell["failed"]) and cell["failed"] == 0
    return {key: cell[key] if is_whole else math.nan for key in keys}
