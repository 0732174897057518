"""A table as a spreadsheet or an editor saves it, with any common separator and any title above it."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from enginelab.common.errors import InputError

HEADER_LINES = 100  # within which the header must come
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.I)


def _separator(line: str) -> str:
    return max(",;\t|", key=line.count)


def _names(line: str, separator: str) -> list[str]:
    return [name.strip() for name in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def find_header(lines: Sequence[str], is_column: Callable[[str], bool], least_columns: int) -> int | None:
    """The index of the first line that names a column. Where several are needed, a title has too few."""
    first_wide = None
    for index, line in enumerate(lines):
        names = list(filter(None, _names(line[:10_000].replace("\0", ""), _separator(line))))
        if len(names) < least_columns:
            continue
        if any(map(is_column, names)):
            return index
        if first_wide is None and least_columns > 1:
            first_wide = index
    return first_wide


def _is_header(fields: list[str], names: list[str]) -> bool:
    """Joined files repeat theirs."""
    return [fields[0].lower()] == names[:1] and [text.lower() for text in fields] == names


def csv_rows(
    path: Path, lines: Iterator[str], header_index: int | None
) -> Iterator[tuple[str, dict[str, str]]]:
    """Without a `header_index`, the first line with text is taken, so that an error can name its columns."""
    csv.field_size_limit(1 << 30)
    header = ""
    skipped = 0
    separator = None
    for skipped, header in enumerate(lines):
        if header.lower().startswith("sep="):  # Excel's hint
            separator = header[4:5].strip("\r\n")
        elif skipped >= (header_index or 0) and header.strip():
            break
    names = _names(header, separator := separator or _separator(header))
    if len(set(named := [name.lower() for name in names if name])) < len(named):
        raise InputError(f"{path}, line {skipped + 1}: two columns have the same name")
    reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=f"{separator} " in header)
    while True:
        where = f"{path}, line {skipped + reader.line_num + 2}"
        try:
            fields = next(reader)
        except StopIteration:
            return
        except csv.Error as fault:
            raise InputError(f"{where}: not valid CSV ({fault})") from None
        filled = [text for field in fields if (text := field.strip("\ufeff\x1a \t\r\n"))]
        if not filled or _is_header(filled, named):
            continue
        if len(named) > 1 and _TOTAL.fullmatch(filled[0]) and not re.search("[a-zA-Z]", "".join(filled[1:])):
            raise InputError(f"{where}: this looks like a row of totals, not a request; delete it")
        if len(fields) < len(named) or any(field.strip() for field in fields[len(names) :]):
            problem = f"{where}: {len(fields)} fields under {len(names)} column names"
            advice = f"; put a field that holds '{separator}' in double quotes"
            raise InputError(problem + advice if len(fields) > len(names) else problem)
        yield where, {name: field for name, field in zip(names, fields, strict=False) if name}
