"""The rows of a JSON lines, JSON, CSV, Parquet or text file, each with its place for error messages.

Rows are read as they are asked for, so a large file is never in memory as a whole.
"""

import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from enginelab.common import files
from enginelab.common.errors import InputError
from enginelab.common.rows.csv_rows import HEADER_LINES, csv_rows, find_header
from enginelab.common.rows.json_rows import Compact, RowTooLong, json_rows
from enginelab.common.rows.parquet_rows import parquet_rows

MAX_FILE_BYTES = 1 << 30
Row = tuple[str, Any]
_JSON_START = re.compile(r"""(?:\s|\ufeff|(?://|#).*)*+(?:\{\s*["'}]|\[\s*[{\["\]]|[{\[]\s*$)""")


def read_rows(
    path: Path,
    is_column: Callable[[str], bool],
    *,
    lines_are_rows: bool = False,
    compact: Compact = None,
    least_columns: int = 1,
    only_columns: bool = False,
    row_chars: int = MAX_FILE_BYTES,
) -> Iterator[Row]:
    """A table's header is the first line that names a column, among `least_columns` names or more.

    Plain text may have one row on each line. With `only_columns`, other columns' values may be left out.
    A line or a JSON value of more than `row_chars` raises RowTooLong.
    """
    with files.open_bytes(path, MAX_FILE_BYTES) as file:
        is_parquet = file.read(4) == b"PAR1" or path.suffix.lower() == ".parquet"
    if is_parquet:
        rows = parquet_rows(path, MAX_FILE_BYTES, is_column if only_columns else None)
    else:
        rows = _text_rows(path, is_column, lines_are_rows, compact, least_columns, row_chars)
    if (first := next(rows, None)) is None:
        raise InputError(f"{path} has no rows")
    return chain([first], rows)


def read_json_rows(path: Path) -> list[Row]:
    if not (rows := list(json_rows(path, files.read_lines(path, MAX_FILE_BYTES), MAX_FILE_BYTES))):
        raise InputError(f"{path} is empty")
    return rows


def _lines(path: Path, row_chars: int) -> Iterator[str]:
    for number, line in enumerate(files.read_lines(path, MAX_FILE_BYTES, row_chars + 1), 1):
        if len(line) > row_chars:
            raise RowTooLong.at(path, number, row_chars)
        yield line


def _text_rows(
    path: Path,
    is_column: Callable[[str], bool],
    lines_are_rows: bool,
    compact: Compact,
    least_columns: int,
    row_chars: int,
) -> Iterator[Row]:
    rest = _lines(path, row_chars)
    suffix = path.suffix.lower()
    lines = chain(start := list(islice(rest, HEADER_LINES)), rest)
    if suffix in (".json", ".jsonl", ".ndjson") or (
        suffix not in (".csv", ".tsv") and _JSON_START.match("".join(line[:200] for line in start))
    ):
        return json_rows(path, lines, row_chars, compact)
    header = find_header(start, is_column, least_columns)
    # Further down a text file, a line such as "image" is more likely a prompt than a header.
    is_table = header is not None and (not "".join(start[:header]).strip() or "\t" in start[header])
    if lines_are_rows and suffix in (".txt", ".text", "") and not is_table:
        numbered = enumerate(lines, 1)
        return ((f"{path}, line {number}", line.rstrip("\r\n")) for number, line in numbered if line.strip())
    return csv_rows(path, lines, header)
