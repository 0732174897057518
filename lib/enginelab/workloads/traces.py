"""Recorded traffic, known by its content: Weka's, Mooncake's, Alibaba's, Azure's and BurstGPT's."""

import json
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from enginelab.common.errors import InputError
from enginelab.common.files import open_bytes
from enginelab.common.rows import MAX_FILE_BYTES, read_rows
from enginelab.common.rows.fields import column_key
from enginelab.common.rows.json_rows import RowTooLong
from enginelab.common.rows.numbers import amount, token_count
from enginelab.common.text import quoted_list
from enginelab.workloads.block_size import BlockSize
from enginelab.workloads.recorded import Hashes, Recording, Turns

_MOONCAKE_BLOCK_TOKENS = 512
_WEKA_BLOCK_TOKENS = 64
_LENGTH_COLUMNS = (
    {"inputlength", "outputlength"},
    {"contexttokens", "generatedtokens"},
    {"requesttokens", "responsetokens"},
)
_JSON_KEYS = re.compile(rb'"(requests|input[ _-]?length|(context|request)[ _-]?tokens)"\s*:', re.I)
_START_BYTES = 1 << 20
_KINDS = "Weka, Mooncake, Azure or BurstGPT"


@dataclass(frozen=True)
class Trace:
    sessions: list[Turns]  # Weka's; empty for the others
    arrivals: Turns  # every request
    longest_tokens: int  # input plus output
    notes: list[str]
    has_separate_sessions: bool  # it has sessions, and they share no block
    unusual_block_tokens: int | None  # where its blocks are not of its format's usual size
    keeps_times: bool = True  # otherwise each trial has Poisson arrivals of its own


def trace_files(path: Path) -> list[Path]:
    return sorted(path.glob("[!.]*.json")) if path.is_dir() else [path]


def some_trace_files(path: Path) -> list[Path]:
    if not (files := trace_files(path)):
        raise InputError(f"{path} holds no .json file")
    return files


def is_public_trace(file: Path) -> bool:
    """Whether its first row is of a format that this module reads. Any other file is taken for a log."""
    try:
        _, row = next(read_rows(file, _is_time, least_columns=3, compact=_compact, row_chars=_START_BYTES))
    except RowTooLong:  # such as a JSON array, which is not worth reading whole for this
        with open_bytes(file, MAX_FILE_BYTES) as opened:
            start = opened.read(_START_BYTES).replace(b"\0", b"")  # which UTF-16 has between its letters
        return bool(_JSON_KEYS.search(start))
    if not isinstance(row, dict):
        return False
    columns = _lowered(row)
    has_lengths = any(lengths <= columns.keys() for lengths in _LENGTH_COLUMNS)
    return isinstance(columns.get("requests"), list) or (has_lengths and "timestamp" in columns)


def _is_time(name: str) -> bool:
    return column_key(name) == "timestamp"


def read_trace(path: Path, scale: float, context: int | None, most_requests: int | None = None) -> Trace:
    """`path` is a file, or a folder of Weka sessions. Reading stops after about `most_requests`."""
    recording = Recording(scale, context)
    reader = _TraceReader(recording)
    notes = []
    rows = (read_rows(file, _is_time, compact=_compact) for file in some_trace_files(path))
    for number, (where, row) in enumerate(chain.from_iterable(rows)):
        if most_requests and len(reader.playable) >= most_requests:
            notes.append(
                f"Only the trace's first {len(reader.playable):,} requests were read. "
                "A run reads all, and allows a longer context if a later one needs it."
            )
            break
        try:
            reader.add(number, where, row)
        except KeyError as missing:
            raise InputError(
                f"{where}: a row of a {_KINDS} trace was expected, and this lacks {missing}"
            ) from None
        except (ValueError, TypeError, AttributeError, OverflowError) as fault:
            raise InputError(f"{where}: {fault}") from None
    if not reader.playable:
        raise InputError(f"{path} has no request with both input and output tokens")
    arrivals = _in_order(recording, reader.playable)
    recording.origin_s = recording.at_s[arrivals.indexes[0]]
    notes += note_on_cuts(arrivals)
    if empty := len(recording.at_s) - len(arrivals):
        notes.append(f"{empty:,} of the trace's requests have no input or no output, and are left out.")
    recording.block_tokens, about_blocks = reader.block_size.infer()
    notes += filter(None, [about_blocks, reader.note_on_columns()])
    is_usual = recording.block_tokens == (reader.block_size.usual_tokens or recording.block_tokens)
    return Trace(
        reader.sessions,
        arrivals,
        recording.longest_tokens,
        notes,
        has_separate_sessions=bool(reader.sessions) and not reader.has_global_ids,
        unusual_block_tokens=reader.stated_block_tokens if is_usual else recording.block_tokens,
    )


def note_on_cuts(arrivals: Turns) -> list[str]:
    cut = arrivals.recording.cut
    return [f"{cut:,} of the trace's {len(arrivals):,} requests were cut to fit the context."] if cut else []


def _in_order(recording: Recording, indexes: "array[int]") -> Turns:
    numbers = np.asarray(indexes)
    order = np.argsort(np.asarray(recording.at_s)[numbers], kind="stable")
    return Turns(recording, array("i", numbers[order].tobytes()))


def _lowered(row: Any) -> dict[str, Any]:
    if not isinstance(row, dict):
        raise ValueError(f"a row of a {_KINDS} trace was expected")
    return {column_key(key): value for key, value in row.items()}


def _compact(row: dict[str, Any]) -> dict[str, Any]:
    """A session holds millions of block ids, which take six times their text's size as Python's numbers."""
    return {key: _ids(value) if column_key(key) == "hashids" else value for key, value in row.items()}


def _ids(value: Any) -> str:
    """A table holds the list as JSON already."""
    if not isinstance(ids := json.loads(value or "[]") if isinstance(value, str) else value or [], list):
        raise ValueError(f"`hash_ids` must be a list, not {value!r:.40}")
    return json.dumps(ids, separators=(",", ":"))


def _count(ids: str) -> int:
    return len(json.loads(ids))


def _stated_size(value: Any) -> int | None:
    if value in (None, ""):
        return None
    if not token_count(value):
        raise ValueError("`block_size` must be above 0")
    return token_count(value)


def _azure_s(value: Any) -> float:
    try:
        stamp = value if isinstance(value, datetime) else datetime.fromisoformat(value.strip())
    except (ValueError, AttributeError):
        raise ValueError(f"{value!r:.40} is not a time like 2023-11-16 18:17:03.97") from None
    return stamp.replace(tzinfo=stamp.tzinfo or UTC).timestamp()


class _TraceReader:
    """Each format takes its columns out of the row, so whatever is left was not used."""

    def __init__(self, recording: Recording) -> None:
        self.sessions: list[Turns] = []
        self.playable = array("i")
        self.block_size = BlockSize()
        self.stated_block_tokens: int | None = None  # by a Mooncake row, if not the usual
        self.has_global_ids = False
        self._recording = recording
        self._latest: dict[int, int] = {}  # each conversation's last request, by the hash of its id
        self._unused: dict[str, None] = {}

    def note_on_columns(self) -> str | None:
        if not self._unused:
            return None
        return f"These columns of the trace were not used: {quoted_list(self._unused)}."

    def add(self, number: int, where: str, given: Any) -> None:
        row = _lowered(given)
        if "requests" in row:
            self._add_session(number, where, row)
            return
        if "inputlength" in row:
            self._add_mooncake(number, where, row)
        elif "contexttokens" in row:
            at_s = _azure_s(row.pop("timestamp"))
            self._add(number, at_s, row.pop("contexttokens"), row.pop("generatedtokens"))
        else:
            self._add_burstgpt(number, row)
        if row:
            self._unused |= {name: None for name in given if row.get(column_key(name)) not in (None, "", [])}

    def _add_session(self, number: int, where: str, session: dict[str, Any]) -> None:
        is_global = session.get("hashidscope") == "global"
        self.has_global_ids |= is_global
        scope = "" if is_global else f"{number}/"
        size = _stated_size(session.get("blocksize"))
        start = len(self.playable)
        for at_s, request in _weka(session["requests"], 0):
            ids = _ids(request.get("hashids"))
            if not size:
                self.block_size.see(where, token_count(request["in"]), _count(ids), _WEKA_BLOCK_TOKENS)
            hashes = Hashes(ids, size, scope, amount(request.get("thinktime") or 0))
            self._add(number, at_s, request["in"], request["out"], hashes)
        if indexes := self.playable[start:]:
            self.sessions.append(_in_order(self._recording, indexes))

    def _add_mooncake(self, number: int, where: str, row: dict[str, Any]) -> None:
        """Alibaba's times are in seconds, which changes nothing: a replay keeps only their proportions."""
        tokens = token_count(row.pop("inputlength"))
        hashes = Hashes(_ids(row.pop("hashids", None)), _stated_size(row.pop("blocksize", None)))
        if not hashes.block_tokens:
            self.block_size.see(where, tokens, _count(hashes.ids), _MOONCAKE_BLOCK_TOKENS)
        elif hashes.block_tokens != _MOONCAKE_BLOCK_TOKENS:
            self.stated_block_tokens = hashes.block_tokens
        self._add(number, amount(row.pop("timestamp")) / 1e3, tokens, row.pop("outputlength"), hashes)

    def _add_burstgpt(self, number: int, row: dict[str, Any]) -> None:
        """A longer request in the same conversation extends the last one."""
        tokens = token_count(row.pop("requesttokens"))
        session = str(row.pop("sessionid", None) or "").strip()
        parent = self._latest.get(hash(session), -1)
        at_s = amount(row.pop("timestamp"))
        index = self._add(number, at_s, tokens, row.pop("responsetokens"), parent=parent)
        if session and tokens:
            self._latest[hash(session)] = index

    def _add(
        self,
        number: int,
        at_s: float,
        tokens: Any,
        output: Any,
        hashes: Hashes | None = None,
        parent: int = -1,
    ) -> int:
        lengths = token_count(tokens), token_count(output)
        index = self._recording.add(number, at_s, lengths, hashes, parent)
        if all(lengths):
            self.playable.append(index)
        return index


def _weka(requests: Any, start_s: float) -> Iterator[tuple[float, dict[str, Any]]]:
    """A sub-agent's requests join its parent's."""
    for request in map(_lowered, requests):
        at_s = start_s + amount(request["t"])
        if "requests" in request:
            yield from _weka(request["requests"], at_s)
        else:
            yield at_s, request
