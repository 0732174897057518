"""A trial's raw records as the `requests` table. docs/metrics.md defines every figure."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress, pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from enginelab.load.wire.token_times import BUFFERED, pace
from enginelab.store.trial import SCALARS
from enginelab.study.slo import Columns

Floats = NDArray[np.float64]
_COUNTS = [
    field.name for field in SCALARS if pa.types.is_integer(field.type) and not field.name.endswith("_ns")
]


@dataclass(frozen=True)
class TrialRequests:
    """One trial without its warm-up. Times in `columns` are seconds from its first send."""

    columns: dict[str, Any]
    event_ns: list[NDArray[np.int64]]  # each request's, as views of the stored arrays
    origin_ns: int

    def tokens_between(self, start_s: Floats | float, end_s: float = math.inf) -> float:
        """Count successful requests' tokens that arrived between two times, spread evenly over events."""
        ok, starts_s = self.columns["ok"], np.broadcast_to(start_s, len(self.event_ns))
        total = 0.0
        for index in np.flatnonzero(ok & (self.columns["events"] > 0)):
            times_s = (self.event_ns[index] - self.origin_ns) / 1e9
            before, until = np.searchsorted(times_s, (starts_s[index], end_s), "right")
            total += self.columns["output_tokens"][index] * (until - before) / len(times_s)
        return total


def is_mostly_untimed(columns: Columns) -> bool:
    """Then the few requests that have a TPOT are no sample of the rest."""
    untimed = pd.notna(columns["tpot_unknown_because"]).sum()
    return bool(untimed > (~np.isnan(columns["tpot_ms"])).sum())


def timed(stored: pa.Table) -> TrialRequests:
    measured = ~stored["warmup"].to_numpy().astype(bool)
    table = stored.select(SCALARS.names).filter(pa.array(measured))
    columns = {name: table[name].to_numpy() for name in SCALARS.names if name != "warmup"}
    origin_ns = int(columns["sent_ns"].min()) if len(table) else 0
    due_s, sent_s, end_s = ((columns.pop(f"{name}_ns") - origin_ns) / 1e9 for name in ("due", "sent", "end"))
    event_ns = list(compress(_events(stored["event_ns"]), measured))
    counts, ok = np.array(list(map(len, event_ns)), dtype=int), table["error"].is_null().to_numpy()
    first_s, last_s, stall_ms, tpot_ms = np.full((4, len(table)), np.nan)
    why_no_tpot, streamed = np.full(len(table), None), columns["streamed"].astype(bool)
    tokens, early = (np.nan_to_num(columns[name].astype(float)) for name in ("output_tokens", "early_tokens"))
    early, miscounted = np.maximum(1, early), columns["miscounted"].astype(bool)
    for index in np.flatnonzero(ok & (counts > 0)):
        times_ns = event_ns[index]
        first_s[index], last_s[index] = (times_ns[0] - origin_ns) / 1e9, (times_ns[-1] - origin_ns) / 1e9
        if streamed[index]:
            sent_ns = origin_ns + round(1e9 * sent_s[index])
            found = pace(sent_ns, times_ns.data, tokens[index], early[index], miscounted[index])
            tpot_ms[index], why_no_tpot[index] = found.tpot_ms, found.unknown_because
            early[index] += found.held_events
        if counts[index] > 1 and why_no_tpot[index] != BUFFERED:
            stall_ms[index] = (times_ns[1:] - times_ns[:-1]).max() / 1e6
    columns |= {
        "ok": ok,
        "ttft_ms": np.where(streamed, 1e3 * (first_s - sent_s), np.nan),
        "tpot_ms": tpot_ms,
        "tpot_unknown_because": why_no_tpot,
        "early_tokens": np.where(np.isnan(tpot_ms), np.nan, early),
        "miscounted": miscounted,
        "latency_ms": 1e3 * (last_s - sent_s),
        # An imported request may have only its first and last events, and then no count of merged ones.
        "stall_ms": np.where(table["merged_events"].is_valid().to_numpy(), stall_ms, np.nan),
        "late_ms": 1e3 * np.maximum(0, sent_s - due_s),
        "sent_s": sent_s,
        "end_s": np.where(np.isnan(last_s), end_s, last_s),
        "events": counts,
    }
    return TrialRequests(columns, event_ns, origin_ns)


def _events(column: pa.ChunkedArray) -> Iterator[NDArray[np.int64]]:
    for chunk in column.chunks:
        values = chunk.values.to_numpy()
        yield from (values[start:end] for start, end in pairwise(chunk.offsets.to_pylist()))


def as_frame(parts: list[dict[str, Any]]) -> pd.DataFrame:
    """Stack the trials' columns. A single value in `parts` is repeated on each of that trial's rows."""
    frame = pd.DataFrame(
        {
            name: np.concatenate([np.broadcast_to(part[name], len(part["ok"])) for part in parts])
            for name in parts[0]
        }
    )
    return frame.astype(
        dict.fromkeys(_COUNTS, "Int64")
        | {"error": "string", "label": "string", "tpot_unknown_because": "string", "degenerate": bool}
    )
