"""A trial is one repeat of one cell: a Parquet file of requests, with the trial's metadata inside it."""

import io
import json
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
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
from enginelab.store.records import TrialMetadata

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
_METADATA = b"enginelab"


@dataclass(frozen=True)
class Trial:
    meta: TrialMetadata
    table: pa.Table

    def write(self, path: Path) -> None:
        with files.atomic_path(path) as scratch:
            pq.write_table(
                self.table.replace_schema_metadata(
                    {_METADATA: json.dumps(self.meta.model_dump(exclude_none=True))}
                ),
                scratch,
                compression="zstd",
                row_group_size=1024,  # coding a group takes several times its size
                use_dictionary=SCALARS.names,
                column_encoding={"event_ns.list.element": "DELTA_BINARY_PACKED"},
            )

    @classmethod
    def read(cls, path: Path) -> "Trial":
        meta = read_metadata(path)
        with _reading(path):
            file = pq.ParquetFile(path)
            table = pa.Table.from_batches(file.iter_batches(1024, use_threads=False), file.schema_arrow)
            return cls(meta, table.select([*SCALARS.names, "event_ns"]))


def request_table(rows: Sequence[Mapping[str, Any]], event_ns: Sequence[Any]) -> pa.Table:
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
    return table.append_column("event_ns", events)


def read_metadata(path: Path) -> TrialMetadata:
    with _reading(path):
        return TrialMetadata.model_validate(json.loads((pq.read_schema(path).metadata or {})[_METADATA]))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, pa.ArrowException):
        raise InputError(
            f"{path} is damaged; delete it, and run the study again to measure it anew"
        ) from None


def _int64(values: "array[int]") -> pa.Array:
    return pa.Array.from_buffers(pa.int64(), len(values), [None, pa.py_buffer(values)])
