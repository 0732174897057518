"""One cell's statistics, laid out as GenAI-Perf's table is."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from enginelab.analysis.results import Results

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


def profile_figures(run: Results, cell: Mapping[Any, Any]) -> pd.DataFrame:
    """Statistics of a cell's successful requests. A metric that is wholly unknown is left out."""
    requests, rows = run.requests[(run.requests["cell"] == cell["cell"]) & run.requests["ok"]], []
    for name in _DISTRIBUTIONS:
        is_untimed = name in ("tpot_ms", "stall_ms") and pd.isna(cell["tpot_p50_ms"])
        if len(values := requests[name].dropna().to_numpy(float)) and not is_untimed:
            rows.append(
                [name, values.mean(), values.min(), values.max(), *np.percentile(values, [99, 90, 75])]
            )
    rows += [[name, cell[name], *[np.nan] * 5] for name in _TOTALS if pd.notna(cell[name])]
    figures = pd.DataFrame(rows, columns=["metric", *STATISTICS])
    return figures.assign(cell=cell["cell"], arm=cell["arm"])[["cell", "arm", *figures.columns]]


def profile_table(figures: pd.DataFrame, cell: Mapping[Any, Any]) -> pd.DataFrame:
    """Those statistics as text, with a star on a percentile that rests on too few requests."""
    texts = {"Statistic": figures["metric"].map(_DISTRIBUTIONS | _TOTALS)}
    for name in STATISTICS:
        form = "{:,.2f}*" if name in cell["few_samples"] else "{:,.2f}"
        texts[name] = figures[name].map(form.format, na_action="ignore").astype(object).fillna("N/A")
    return pd.DataFrame(texts)
