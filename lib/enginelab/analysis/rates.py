"""Token rates over parts of a trial, and the load that it really reached."""

import numpy as np
import pandas as pd

from enginelab.analysis.requests import Timed


def peak_in_flight(trial: Timed) -> int:
    sent_s, end_s = np.sort(trial.columns["sent_s"]), np.sort(trial.columns["end_s"])
    return int((np.arange(1, len(sent_s) + 1) - np.searchsorted(end_s, sent_s, "right")).max(initial=0))


def steady_state(trial: Timed, axis: str) -> tuple[float, float]:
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


def decode_only(trial: Timed, axis: str) -> tuple[float, float]:
    """Tokens and seconds of each batch, from when its last member has its first token."""
    columns = trial.columns
    if axis != "batch_size" or not columns["ok"].any() or pd.isna(columns["user"]).any():
        return 0, 0
    ok, batch = columns["ok"], columns["user"]
    start_s = pd.Series(columns["sent_s"] + columns["ttft_ms"] / 1e3).groupby(batch).max()
    end_s = pd.Series(columns["end_s"][ok]).groupby(batch[ok]).max()
    return trial.tokens_between(start_s[batch].to_numpy() + 1e-7), float((end_s - start_s).sum())
