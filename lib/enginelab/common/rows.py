"""The rows of a JSONL, JSON or CSV file, each with its place for error messages."""

import csv
import io
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from enginelab.common import files
from enginelab.common.errors import InputError

MAX_FILE_BYTES = 1 << 30
Row = tuple[str, Any]


def read_rows(path: Path) -> list[Row]:
    text = files.read_text(path, MAX_FILE_BYTES)
    is_table = path.suffix.lower() in (".csv", ".tsv") or not text.lstrip().startswith(("{", "[", "//", "#"))
    is_table &= path.suffix.lower() not in (".json", ".jsonl", ".ndjson")
    if not (rows := list(_table(path, text) if is_table else _json(path, text))):
        raise InputError(f"{path} has no rows")
    return rows


def read_json_rows(path: Path) -> list[Row]:
    if not (rows := list(_json(path, files.read_text(path, MAX_FILE_BYTES)))):
        raise InputError(f"{path} is empty")
    return rows


def amount(value: Any) -> float:
    try:
        if not isinstance(value, bool) and 0 <= (number := float(value)) < math.inf:
            return number
    except (ValueError, TypeError):
        pass
    raise ValueError(f"expected a number of 0 or more, not {value!r:.40}")


def token_count(value: Any) -> int:
    # "3.000" is three thousand in much of the world.
    if (number := amount(value)) % 1 or number > 1 << 24 or str(value).strip().endswith(".000"):
        raise ValueError(f"{value!r:.40} is not a count of tokens")
    return int(number)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return found


def _json(path: Path, text: str) -> Iterator[Row]:
    """One value after another, so JSON lines, an array and indented objects all read alike."""
    decoder, at, line = json.JSONDecoder(object_pairs_hook=_unique_keys), 0, 1
    if "\n" not in text:
        text = text.replace("\r", "\n")
    while at < len(text):
        end = at + 1
        if text.startswith(("//", "#"), at):
            end = text.find("\n", at) + 1 or len(text)
        elif not text[at].isspace() and text[at] != "\ufeff":  # joined files keep each one's BOM
            try:
                value, end = decoder.raw_decode(text, at)
            except json.JSONDecodeError as fault:
                # In JSON lines, an unclosed object is noticed only on the line after.
                where = fault.lineno if text[at] == "[" else line
                raise InputError(f"{path}, line {where}: not valid JSON ({fault.msg})") from None
            except (ValueError, RecursionError) as fault:
                raise InputError(f"{path}, line {line}: not valid JSON ({fault})") from None
            if isinstance(value, list) and not _is_conversation(value):
                yield from ((f"{path}, item {number}", item) for number, item in enumerate(value, 1))
            else:
                yield f"{path}, line {line}", {"messages": value} if isinstance(value, list) else value
        line, at = line + text.count("\n", at, end), end


def _is_conversation(items: list[Any]) -> bool:
    return bool(items) and all(
        isinstance(item, dict) and {"role", "content"} <= item.keys() for item in items
    )


def _table(path: Path, text: str) -> Iterator[Row]:
    csv.field_size_limit(MAX_FILE_BYTES)
    stream, skipped = io.StringIO(text, newline=""), 0
    header, delimiter = stream.readline(), None
    while header and (not header.strip() or header.lower().startswith("sep=")):  # Excel's hint
        delimiter = header[4:5].strip("\r\n") or delimiter
        header, skipped = stream.readline(), skipped + 1
    delimiter = delimiter or max(",;\t|", key=header.count)
    names = [
        name.strip() for name in next(csv.reader([header], delimiter=delimiter, skipinitialspace=True), [])
    ]
    if len(set(named := [name.lower() for name in names if name])) < len(named):
        raise InputError(f"{path}, line {skipped + 1}: two columns have the same name")
    reader = csv.reader(stream, delimiter=delimiter, strict=True, skipinitialspace=f"{delimiter} " in header)
    while True:
        where = f"{path}, line {skipped + reader.line_num + 2}"
        try:
            fields = next(reader)
        except StopIteration:
            return
        except csv.Error as fault:
            raise InputError(f"{where}: not valid CSV ({fault})") from None
        if not any(field.strip() for field in fields):
            continue
        if len(fields) < len(named) or any(field.strip() for field in fields[len(names) :]):
            problem = f"{where}: {len(fields)} fields under {len(names)} column names"
            advice = f"; put a field that holds '{delimiter}' in double quotes"
            raise InputError(problem + advice if len(fields) > len(names) else problem)
        yield where, {name: field for name, field in zip(names, fields, strict=False) if name}
