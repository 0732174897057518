"""One cell's statistics, laid out as GenAI-Perf's table is."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from enginelab.analysis.run import Run

STATISTICS = ("avg", "min", "max", "p99", "p90", "p75")
_DISTRIBUTIONS = {
    "ttft_ms": "Time To First Token (ms)",
    "tpot_ms": "Time Per Output Token (ms)",
    "stall_ms": "Longest Stall (ms)",
    "latency_ms": "Request Latency (ms)",
    "output_tokens": "Output Sequence Length (tokens)",
    "input_tokens": "Input Sequence Length (tokens)",
}
_TOTALS = {
    "output_tokens_per_s": "Output Token Throughput (tokens/sec)",
    "requests_per_s": "Request Throughput (per sec)",
    "goodput_per_s": "Request Goodput (per sec)",
    "requests": "Request Count (count)",
    "failed": "Failed Requests (count)",
}


def profile_table(run: Run, cell: Mapping[Any, Any]) -> pd.DataFrame:
    """Statistics of a cell's successful requests, as text. A row that is wholly unknown is left out."""
    requests, rows = run.requests[(run.requests["cell"] == cell["cell"]) & run.requests["ok"]], []
    for name, title in _DISTRIBUTIONS.items():
        if len(values := requests[name].dropna().to_numpy(float)):
            figures = [values.mean(), values.min(), values.max(), *np.percentile(values, [99, 90, 75])]
            texts = [f"{value:,.2f}" for value in figures]
            marks = ["*" if statistic in cell["few_samples"] else "" for statistic in STATISTICS]
            rows.append([title, *map(str.__add__, texts, marks)])
    rows += [
        [title, f"{cell[name]:,.2f}", *["N/A"] * 5] for name, title in _TOTALS.items() if pd.notna(cell[name])
    ]
    return pd.DataFrame(rows, columns=["Statistic", *STATISTICS])
