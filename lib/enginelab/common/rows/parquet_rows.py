"""A Parquet file, as data sets on the Hugging Face Hub are stored."""

from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from enginelab.common.errors import InputError

_FIRST_ROWS = 64


def parquet_rows(
    path: Path, limit_bytes: int, is_wanted: Callable[[str], bool] | None
) -> Iterator[tuple[str, Any]]:
    """With `is_wanted`, only the first rows have the other columns too, so that an error can name them."""
    import pyarrow as pa  # slow to import, and most commands do without it
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(
            path, page_checksum_verification=True, buffer_size=1 << 20, pre_buffer=False
        ) as file:
            number = size_bytes = 0
            for batch in _batches(file, is_wanted):
                if (size_bytes := size_bytes + batch.nbytes) > limit_bytes:
                    raise InputError(f"{path} unpacks to more than the limit of {limit_bytes >> 20:,} MiB")
                # Python's own times stop at microseconds.
                fields = [
                    field.with_type(pa.timestamp("us", field.type.tz))
                    if pa.types.is_timestamp(field.type)
                    else field
                    for field in batch.schema
                ]
                for row in pa.table(batch).cast(pa.schema(fields), safe=False).to_pylist():
                    yield f"{path}, row {(number := number + 1)}", _without_nulls(row)
    except (OSError, ValueError, pa.ArrowException) as fault:
        raise InputError(f"{path} is not a whole Parquet file ({str(fault)[:200]})") from None


def _batches(file: Any, is_wanted: Callable[[str], bool] | None) -> Iterator[Any]:
    whole_rows = file.iter_batches(_FIRST_ROWS, use_threads=False)
    if not is_wanted:
        yield from whole_rows
        return
    yield from islice(whole_rows, 1)
    columns = list(filter(is_wanted, file.schema_arrow.names))
    skipped = _FIRST_ROWS
    for batch in file.iter_batches(_FIRST_ROWS**2, columns=columns, use_threads=False):
        yield batch.slice(min(skipped, len(batch)))
        skipped = max(0, skipped - len(batch))


def _without_nulls(value: Any) -> Any:
    """Parquet gives every object the keys of all the others in its column."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None and item == item}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
