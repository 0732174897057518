"""The figures of one trial, or of a cell's trials pooled."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from enginelab.analysis.requests import Floats, is_mostly_untimed
from enginelab.store.metrics import METRICS
from enginelab.study.keys import LATENCIES, PERCENTILES
from enginelab.study.slo import Columns, missed, over_limit


def _ratio(top: float, bottom: float) -> float:
    return top / bottom if bottom > 0 else math.nan


def _known(values: Floats) -> Floats:
    return values[~np.isnan(values)]


def _mean(values: Floats) -> float:
    return float(known.mean()) if len(known := _known(values)) else math.nan


def too_few_samples(samples: int) -> list[str]:
    """Percentiles that may well, at 95% confidence, lie above every sample."""
    return [f"p{rank}" for rank in PERCENTILES if (rank / 100) ** samples > 0.05]


def summarize(
    columns: Columns, totals: Sequence[Mapping[str, float]], slo: Mapping[str, float]
) -> dict[str, Any]:
    """Derive the metrics. Rates pool as sums over sums, from each trial's `totals`."""

    def total(name: str) -> float:
        return sum(each[name] for each in totals)

    ok = columns["ok"]
    output_tokens, input_tokens, cached = (
        columns[name][ok].astype(float) for name in ("output_tokens", "input_tokens", "cached_tokens")
    )
    seconds = total("window_s") if ok.any() else math.nan
    figures: dict[str, Any] = {
        "requests": len(ok),
        "failed": int((~ok).sum()),
        "output_tokens_per_s": _ratio(output_tokens.sum(), seconds),
        "steady_tokens_per_s": _ratio(total("steady_tokens"), total("steady_s")),
        "decode_tokens_per_s": _ratio(total("decode_tokens"), total("decode_s")),
        "requests_per_s": _ratio(ok.sum(), seconds),
        "offered_per_s": _ratio(total("send_gaps"), total("sending_s")),
    }
    for metric in LATENCIES:
        known = _known(columns[f"{metric}_ms"])
        is_known = len(known) and not (metric == "tpot" and is_mostly_untimed(columns))
        values = np.percentile(known, PERCENTILES) if is_known else [math.nan] * len(PERCENTILES)
        figures |= {
            f"{metric}_p{rank}_ms": float(value) for rank, value in zip(PERCENTILES, values, strict=True)
        }
    stalls_ms = _known(columns["stall_ms"])
    return figures | {
        "stall_max_ms": float(stalls_ms.max()) if len(stalls_ms) else math.nan,
        "input_tokens_mean": _mean(input_tokens),
        "output_tokens_mean": _mean(output_tokens),
        "cached_share": _ratio(_mean(cached), _mean(input_tokens)),
        "in_flight_mean": _ratio((columns["end_s"] - columns["sent_s"])[ok].sum(), seconds),
        "goodput_per_s": _ratio(_good_requests(columns, slo), seconds),
        "meets_slo": not missed(columns, slo) if slo and len(ok) else None,
        "joules_per_token": _ratio(total("energy_j"), output_tokens.sum()),
    }


def _good_requests(columns: Columns, slo: Mapping[str, float]) -> float:
    return float((~np.any(list(over_limit(columns, slo).values()), axis=0)).sum()) if slo else math.nan


def pool_summaries(summaries: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """For imported files that hold no requests. Percentiles cannot be pooled, so the median stands in."""
    names = {name for summary in summaries for name in summary}
    pooled = {}
    for name in names:
        values = np.array([summary.get(name) for summary in summaries], dtype=float)
        pooled[name] = float(values.sum() if name in ("requests", "failed") else np.median(values))
    windows_s = np.array([summary.get("window_s") for summary in summaries], dtype=float)
    if not np.isnan(windows_s).any():
        for name in names & {name for name, metric in METRICS.items() if metric.unit.endswith("/s")}:
            rates = np.array([summary.get(name) for summary in summaries], dtype=float)
            pooled[name] = _ratio(float(rates @ windows_s), windows_s.sum())
    return pooled
