"""A trial is one repeat of one cell: a Parquet file of requests, with the trial's facts inside it."""

import io
import json
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from enginelab.common import files
from enginelab.common.errors import InputError

# Times are nanoseconds on a monotonic clock, and mean something only within one trial.
SCALARS = pa.schema(
    {
        "warmup": pa.bool_(),
        "user": pa.int32(),
        "due_ns": pa.int64(),
        "sent_ns": pa.int64(),
        "end_ns": pa.int64(),
        "status": pa.int32(),
        "error": pa.string(),
        "finish_reason": pa.string(),
        "streamed": pa.bool_(),
        "max_tokens": pa.int64(),
        "prompt_tokens": pa.int64(),
        "reusable_tokens": pa.int64(),
        "images": pa.int32(),
        "input_tokens": pa.int64(),
        "output_tokens": pa.int64(),
        "cached_tokens": pa.int64(),
        "token_source": pa.string(),
        "merged_events": pa.int64(),
        "clock": pa.string(),
        "prompt_hash": pa.string(),
        "degenerate": pa.bool_(),
        "text": pa.string(),
    }
)
_FACTS = b"enginelab"


@dataclass(frozen=True)
class Trial:
    facts: dict[str, Any]
    table: pa.Table

    @classmethod
    def of(cls, facts: dict[str, Any], rows: Sequence[Mapping[str, Any]], event_ns: Sequence[Any]) -> "Trial":
        # Not pa.array: that imports pandas, which the measuring side does without.
        table = pa.Table.from_batches([], SCALARS)
        if rows:
            table = pa.json.read_json(
                io.BytesIO(b"\n".join(map(orjson.dumps, rows))),
                pa.json.ReadOptions(use_threads=False),
                pa.json.ParseOptions(explicit_schema=SCALARS, unexpected_field_behavior="error"),
            )
        times, offsets = array("q"), array("q", accumulate(map(len, event_ns), initial=0))
        for each in event_ns:
            times.extend(each)
        events = pa.LargeListArray.from_arrays(_int64(offsets), _int64(times))
        return cls(facts, table.append_column("event_ns", events))

    def write(self, path: Path) -> None:
        with files.atomic_path(path) as scratch:
            pq.write_table(
                self.table.replace_schema_metadata({_FACTS: json.dumps(self.facts)}),
                scratch,
                compression="zstd",
                row_group_size=1024,  # coding a group takes several times its size
                use_dictionary=SCALARS.names,
                column_encoding={"event_ns.list.element": "DELTA_BINARY_PACKED"},
            )

    @classmethod
    def read(cls, path: Path) -> "Trial":
        return cls(read_facts(path), _guarded(path, lambda: _read_table(path)))


def _read_table(path: Path) -> pa.Table:
    file = pq.ParquetFile(path)
    return pa.Table.from_batches(file.iter_batches(1024, use_threads=False), file.schema_arrow)


def read_facts(path: Path) -> dict[str, Any]:
    return dict(_guarded(path, lambda: json.loads(pq.read_schema(path).metadata[_FACTS])))


def _guarded(path: Path, read: Any) -> Any:
    try:
        return read()
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException):
        raise InputError(
            f"{path} is damaged; delete it, and run the study again to measure it anew"
        ) from None


def _int64(values: "array[int]") -> pa.Array:
    return pa.Array.from_buffers(pa.int64(), len(values), [None, pa.py_buffer(values)])
