"""JSON lines, a JSON array and indented objects, which all read alike."""

import json
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, Self

from enginelab.common.errors import InputError

Compact = Callable[[dict[str, Any]], dict[str, Any]] | None  # applied to each object as soon as it is read
_BATCH_CHARS = 1 << 20
_GROWTH = 7  # a value is parsed again each time that its text has grown


class RowTooLong(InputError):
    @classmethod
    def at(cls, path: Path, line: int, row_chars: int) -> Self:
        return cls(
            f"{path}, line {line}: this row or JSON array is over the limit of {row_chars >> 20:,} MiB; "
            "write one row on each line, as `jq -c '.[]'` does"
        )


def json_rows(
    path: Path, lines: Iterator[str], row_chars: int, compact: Compact = None
) -> Iterator[tuple[str, Any]]:
    def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError("a key is given twice")
        return compact(found) if compact else found

    decoder = json.JSONDecoder(object_pairs_hook=unique_keys)
    for line, value in _values(path, lines, decoder, row_chars):
        if isinstance(value, list) and not _is_conversation(value):
            yield from ((f"{path}, item {number}", item) for number, item in enumerate(value, 1))
        else:
            yield f"{path}, line {line}", {"messages": value} if isinstance(value, list) else value


def _values(
    path: Path, lines: Iterator[str], decoder: json.JSONDecoder, row_chars: int
) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines, 1):
        text = line.lstrip("\ufeff \t")  # joined files keep each one's byte-order mark
        if not text or text.isspace() or text.startswith(("//", "#")):
            continue
        try:
            value = decoder.decode(text)
        except (ValueError, RecursionError):  # not one value on a line, so read on without regard to lines
            yield from _values_in(path, chain([text], lines), number, decoder, row_chars)
            return
        yield number, value


def _values_in(
    path: Path, lines: Iterator[str], line: int, decoder: json.JSONDecoder, row_chars: int
) -> Iterator[tuple[int, Any]]:
    """`text` holds whole lines, and grows only while a value goes on past its end."""
    text = ""
    at = 0
    while True:
        if at == len(text):
            text = _next_lines(lines, _BATCH_CHARS)
            at = 0
        if not text:
            return
        end = at + 1
        if text.startswith(("//", "#"), at):
            end = text.find("\n", at) + 1
        elif not text[at].isspace() and text[at] != "\ufeff":
            try:
                value, end = decoder.raw_decode(text, at)
            except json.JSONDecodeError as fault:
                read_chars = len(text) - at
                is_unfinished = fault.pos == len(text)
                if is_unfinished and read_chars > row_chars:
                    raise RowTooLong.at(path, line, row_chars) from None
                wanted_chars = min(_GROWTH * read_chars + _BATCH_CHARS, row_chars + 1 - read_chars)
                if is_unfinished and (more := _next_lines(lines, wanted_chars)):
                    text = text[at:] + more
                    at = 0
                    continue
                # In JSON lines, an unclosed object is noticed only on the line after.
                where = line + text.count("\n", at, fault.pos) if text[at] == "[" else line
                raise InputError(f"{path}, line {where}: not valid JSON ({fault.msg})") from None
            except (ValueError, RecursionError) as fault:
                raise InputError(f"{path}, line {line}: not valid JSON ({fault})") from None
            yield line, value
        line = line + text.count("\n", at, end)
        at = end


def _next_lines(lines: Iterator[str], least_chars: int) -> str:
    """In a buffer, since a list of short lines would take many times their size."""
    data = bytearray()
    for line in lines:
        data += line.rstrip("\r\n").encode() + b"\n"
        if len(data) >= least_chars:
            break
    return data.decode()


def _is_conversation(items: list[Any]) -> bool:
    return bool(items) and all(
        isinstance(item, dict) and {"role", "content"} <= item.keys() for item in items
    )
