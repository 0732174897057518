"""A trial's raw records as the `requests` table. docs/metrics.md defines every figure."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from enginelab.store.trial import SCALARS, Trial

Floats = NDArray[np.float64]
_COUNTS = [
    field.name for field in SCALARS if pa.types.is_integer(field.type) and not field.name.endswith("_ns")
]


@dataclass(frozen=True)
class Timed:
    """One trial without its warm-up. Times are seconds from its first send."""

    columns: dict[str, Any]
    event_s: Floats  # of successful requests
    event_tokens: Floats
    event_user: NDArray[Any]
    origin_ns: int


def timed(trial: Trial) -> Timed:
    table = trial.table.filter(pa.array(~trial.table["warmup"].to_numpy().astype(bool)))
    columns = {name: table[name].to_numpy() for name in SCALARS.names if name != "warmup"}
    origin_ns = int(columns["sent_ns"].min()) if len(table) else 0
    due_s, sent_s, end_s = ((columns.pop(f"{name}_ns") - origin_ns) / 1e9 for name in ("due", "sent", "end"))
    events = table["event_ns"].combine_chunks()
    event_s = (events.flatten().to_numpy() - origin_ns) / 1e9
    counts = events.value_lengths().to_numpy()
    starts, ok = np.cumsum(counts) - counts, table["error"].is_null().to_numpy()
    timeable = ok & (counts > 0)
    first_s, last_s, stall_s = np.full((3, len(table)), np.nan)
    first_s[timeable], last_s[timeable] = event_s[starts[timeable]], event_s[(starts + counts - 1)[timeable]]
    if len(event_s):
        gaps_s = np.diff(event_s, prepend=0)
        gaps_s[starts[counts > 0]] = 0
        stall_s[counts > 0] = np.maximum.reduceat(gaps_s, starts[counts > 0])
    tokens, paced = columns["output_tokens"].astype(float), ok & (counts > 1)
    columns |= {
        "ok": ok,
        "ttft_ms": np.where(columns["streamed"].astype(bool), 1e3 * (first_s - sent_s), np.nan),
        "tpot_ms": 1e3 * (last_s - first_s) / np.where(paced & (tokens > 1), tokens - 1, np.nan),
        "latency_ms": 1e3 * (last_s - sent_s),
        "stall_ms": np.where(paced & table["merged_events"].is_valid().to_numpy(), 1e3 * stall_s, np.nan),
        "late_ms": 1e3 * np.maximum(0, sent_s - due_s),
        "sent_s": sent_s,
        "end_s": np.where(timeable, last_s, end_s),
        "events": counts,
    }
    kept = np.repeat(ok, counts)
    tokens_each = np.repeat(tokens / np.maximum(counts, 1), counts)
    return Timed(
        columns, event_s[kept], tokens_each[kept], np.repeat(columns["user"], counts)[kept], origin_ns
    )


def as_frame(parts: list[dict[str, Any]]) -> pd.DataFrame:
    """`parts` are the trials' columns, with single values for whatever is the same on every row."""
    frame = pd.DataFrame(
        {
            name: np.concatenate([np.broadcast_to(part[name], len(part["ok"])) for part in parts])
            for name in parts[0]
        }
    )
    return frame.astype(dict.fromkeys(_COUNTS, "Int64") | {"error": "string", "degenerate": bool})
