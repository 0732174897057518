"""The rates and totals of one trial, which a cell then pools."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from enginelab.analysis.requests import TrialRequests, is_mostly_untimed, timed
from enginelab.store.records import TrialMetadata
from enginelab.store.trial import Trial


@dataclass
class TrialFigures:
    """All that the analysis needs of a trial, so that its event times need not stay in memory."""

    meta: TrialMetadata
    columns: dict[str, Any]
    totals: dict[str, float]
    samples: list[dict[str, float]]
    peak_in_flight: int

    def growth(self, counter: str) -> float:
        """How much one of the engine's counters rose during the trial."""
        values = [sample[counter] for sample in self.samples if counter in sample]
        return values[-1] - values[0] if len(values) > 1 and values[-1] >= values[0] else math.nan


def reduce_trial(trial: Trial, axis: str) -> TrialFigures:
    meta, requests = trial.meta, timed(trial.table)
    columns = requests.columns
    samples = [{**sample, "at_s": (sample["at_ns"] - requests.origin_ns) / 1e9} for sample in meta.samples]
    ends_s = columns["end_s"][columns["ok"]] if columns["ok"].any() else columns["end_s"]
    totals = {"window_s": float(ends_s.max(initial=0)), "energy_j": meta.energy_j or math.nan}
    if meta.window_s is not None:
        totals["window_s"] = meta.window_s
        columns["sent_s"] = columns["end_s"] = np.full(len(columns["ok"]), math.nan)
    totals["steady_tokens"], totals["steady_s"] = _steady_state(requests, axis)
    totals["decode_tokens"], totals["decode_s"] = _decode_only(requests, axis)
    if is_mostly_untimed(columns):  # both rest on when each token came
        totals |= dict.fromkeys(("steady_s", "decode_s"), math.nan)
    # From the first send to the last, there is one gap fewer than there are requests.
    is_open = axis == "request_rate" and len(columns["ok"]) > 1
    totals["send_gaps"], totals["sending_s"] = (
        (len(columns["ok"]) - 1, columns["sent_s"].max()) if is_open else (0, 0)
    )
    return TrialFigures(meta, columns, totals, samples, _peak_in_flight(requests))


def _peak_in_flight(trial: TrialRequests) -> int:
    sent_s, end_s = np.sort(trial.columns["sent_s"]), np.sort(trial.columns["end_s"])
    return int((np.arange(1, len(sent_s) + 1) - np.searchsorted(end_s, sent_s, "right")).max(initial=0))


def _steady_state(trial: TrialRequests, axis: str) -> tuple[float, float]:
    """Tokens and seconds, from when the load is all there until it starts to drain."""
    columns = trial.columns
    if axis == "batch_size" or not columns["ok"].any():
        return 0, 0
    if axis == "request_rate":
        start_s, end_s = columns["end_s"].min(), columns["sent_s"].max()
    else:
        begun_s = columns["sent_s"] + np.nan_to_num(columns["ttft_ms"]) / 1e3
        start_s = pd.Series(begun_s).groupby(columns["user"]).min().max()
        end_s = pd.Series(columns["end_s"]).groupby(columns["user"]).max().min()
    return (trial.tokens_between(start_s, end_s), end_s - start_s) if end_s > start_s else (0, 0)


def _decode_only(trial: TrialRequests, axis: str) -> tuple[float, float]:
    """Tokens and seconds of each batch, from when its last member has its first token."""
    columns = trial.columns
    if axis != "batch_size" or not columns["ok"].any() or pd.isna(columns["user"]).any():
        return 0, 0
    ok, batch = columns["ok"], columns["user"]
    start_s = pd.Series(columns["sent_s"] + columns["ttft_ms"] / 1e3).groupby(batch).max()
    end_s = pd.Series(columns["end_s"][ok]).groupby(batch[ok]).max()
    return trial.tokens_between(start_s[batch].to_numpy() + 1e-7), float((end_s - start_s).sum())
