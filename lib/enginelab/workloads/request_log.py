"""A gateway's request log, reduced to each call's time and lengths. No prompt or reply is kept."""

import re
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from enginelab.common.errors import InputError
from enginelab.common.rows import Row, read_rows
from enginelab.common.rows.numbers import token_count
from enginelab.common.rows.times import TimeColumn
from enginelab.common.text import join, quoted_list
from enginelab.study.trace_columns import TraceColumns
from enginelab.workloads.log_columns import NEEDED, LogColumns

MAX_CALLS = 2_000_000
MAX_ROW_CHARS = 64 << 20  # of a line, or of a JSON array, since either is read whole
TICKS_S = {3600: "hour", 60: "minute", 1: "second"}
_ROWS_TO_FIND_COLUMNS = 20_000
_SUCCESS = re.compile(r"success(ful)?|succeeded|ok|completed?|true|2\d\d(\.0| .*)?", re.I)
_FAILURE = re.compile(r"fail.*|error.*|time.?out|timed.?out|cancel.*|abort.*|false|[45]\d\d(\.0| .*)?", re.I)
_TRUE = {"true", "t", "1", "1.0", "yes", "y", "hit"}
# Parts of the names in LiteLLM's `CallTypes`. Its routes that write text are too many to list instead.
_NOT_TEXT = re.compile(
    "embed|rerank|moderation|image|video|speech|transcription|realtime|batch|search|ocr|file|mcp|get_", re.I
)
_FAILED = "that failed"
_NO_TOKENS = "with no input or no output tokens"


@dataclass(frozen=True)
class Calls:
    """In the order of time."""

    at_s: NDArray[np.float64]
    input_tokens: NDArray[np.int32]
    output_tokens: NDArray[np.int32]

    def __len__(self) -> int:
        return len(self.at_s)

    def __getitem__(self, chosen: slice | NDArray[np.intp]) -> "Calls":
        return Calls(self.at_s[chosen], self.input_tokens[chosen], self.output_tokens[chosen])

    @property
    def span_s(self) -> float:
        return float(self.at_s[-1] - self.at_s[0])


@dataclass(frozen=True)
class RequestLog:
    calls: Calls  # that an engine answered with text
    unserved_at_s: NDArray[np.float64]  # of those that failed or have no tokens, which may be demand too
    has_dates: bool  # its times count from 1970
    notes: list[str]  # on what was left out, mixed or assumed; they quote nothing of the log
    models: list[str]  # the most used first

    @cached_property
    def tick_s(self) -> int:
        """The step of a clock so coarse that calls share their times, or else 0."""
        at_s = self.calls.at_s
        gaps_s = np.diff(at_s)
        if gaps_s.all() or not gaps_s.any():
            return 0
        return next((tick_s for tick_s in TICKS_S if not (at_s % tick_s).any()), 0)


def read_log(path: Path, files: Sequence[Path], named: TraceColumns, model: str | None) -> RequestLog:
    """`files` are those that `path` stands for. With a `model`, only its calls are kept."""
    columns = LogColumns(named)
    reader = _LogReader(TimeColumn(named.time_format), model)
    for number, (where, row) in enumerate(_rows(files, columns), 1):
        if number > MAX_CALLS:
            raise InputError(f"{path} is over the limit of {MAX_CALLS:,} calls; export a shorter period")
        if number == _ROWS_TO_FIND_COLUMNS and columns.lacks_needed:
            break
        if not isinstance(row, dict):
            raise InputError(f"{where}: expected a call with the fields {join(NEEDED)}")
        try:
            reader.add(columns.fields(row))
        except (ValueError, OverflowError) as fault:
            raise InputError(f"{where}: {fault}") from None
    if missing := columns.what_is_missing():
        raise InputError(f"{path}: {missing}")
    return reader.finish(path)


def _rows(files: Sequence[Path], columns: LogColumns) -> Iterator[Row]:
    for file in files:
        rows = read_rows(
            file, columns.is_read, least_columns=len(NEEDED), only_columns=True, row_chars=MAX_ROW_CHARS
        )
        for where, row in rows:
            page = row.get("data") if isinstance(row, dict) else None
            if isinstance(page, list) and not any(map(columns.is_read, row)):  # as /spend/logs/v2 replies
                yield from ((f"{where}, item {number}", item) for number, item in enumerate(page, 1))
            elif row != {}:
                yield where, row


class _LogReader:
    def __init__(self, times: TimeColumn, model: str | None) -> None:
        self._times = times
        self._model = model
        self._at_s = array("d")
        self._input_tokens = array("i")
        self._output_tokens = array("i")
        self._unserved_at_s = array("d")
        self._identities: set[int] = set()
        self._left_out: Counter[str] = Counter()
        self._models: Counter[str] = Counter()
        self._other_models: Counter[str] = Counter()
        self._unknown_statuses = 0

    def add(self, call: dict[str, Any]) -> None:
        at_s = self._times.seconds(call["time"]) if "time" in call else None
        reason = self._why_not_served(call, at_s) or self._keep(call, at_s)
        if reason:
            self._left_out[reason] += 1
        if reason in (_FAILED, _NO_TOKENS) and at_s is not None:
            self._unserved_at_s.append(at_s)

    def _why_not_served(self, call: dict[str, Any], at_s: float | None) -> str | None:
        if self._model and self._model not in (str(call.get("model")), str(call.get("model_group"))):
            self._other_models[_model_of(call)] += 1
            return "for other models"
        if "call_type" in call and _NOT_TEXT.search(str(call["call_type"])):
            return "for embeddings or other work that writes no text"
        if "cache_hit" in call and str(call["cache_hit"]).lower() in _TRUE:
            return "that the gateway's cache answered"
        if self._is_repeated(call, at_s):
            return "listed twice"
        if "status" in call and _FAILURE.fullmatch(str(call["status"])):
            return _FAILED
        return None

    def _is_repeated(self, call: dict[str, Any], at_s: float | None) -> bool:
        """Exports that overlap would double the rate. An id alone is not enough, as a retry may keep it."""
        if "id" not in call:
            return False
        parts = (str(call.get(field)) for field in ("id", "status", "input_tokens", "output_tokens"))
        known = len(self._identities)
        self._identities.add(hash((at_s, *parts)))
        return len(self._identities) == known

    def _keep(self, call: dict[str, Any], at_s: float | None) -> str | None:
        """Returns the reason if it cannot."""
        input_tokens = _tokens(call, "input_tokens")
        output_tokens = _tokens(call, "output_tokens")
        if not (input_tokens and output_tokens):
            return _NO_TOKENS
        if at_s is None:
            return "with no time"
        self._at_s.append(at_s)
        self._input_tokens.append(input_tokens)
        self._output_tokens.append(output_tokens)
        self._models[_model_of(call)] += 1
        if "status" in call and not _SUCCESS.fullmatch(str(call["status"])):
            self._unknown_statuses += 1
        return None

    def finish(self, path: Path) -> RequestLog:
        if not self._at_s:
            raise InputError(f"{path} has no call to replay. {self._why_empty()}".strip())
        calls = Calls(np.array(self._at_s), np.array(self._input_tokens), np.array(self._output_tokens))
        # Lengths break ties, so that the order of the rows changes nothing.
        order = np.lexsort((calls.output_tokens, calls.input_tokens, calls.at_s))
        return RequestLog(
            calls[order],
            np.array(self._unserved_at_s),
            self._times.has_dates,
            list(self._notes()),
            _most_used(self._models),
        )

    def _why_empty(self) -> str:
        if self._other_models.total() != self._left_out.total() or not self._other_models:
            return " ".join(self._notes())
        if models := _most_used(self._other_models):
            return f"`trace_model` names none of its models, which are {quoted_list(models)}"
        return "`trace_model` needs a column of models; name it with `trace_columns: {model: COLUMN}`"

    def _notes(self) -> Iterator[str]:
        if self._left_out:
            reasons = join(f"{number:,} {reason}" for reason, number in sorted(self._left_out.items()))
            total = self._left_out.total() + len(self._at_s)
            yield f"Of the log's {total:,} calls, these are left out: {reasons}."
        if self._unknown_statuses:
            yield f"Calls whose status says neither success nor failure are kept: {self._unknown_statuses:,}."
        models = _most_used(self._models)
        if len(models) > 1 and not self._model:
            share = self._models[models[0]] / len(self._at_s)
            yield (
                f"The log mixes {len(models):,} models, and all their calls count as one load. The most used "
                f"has {share:.0%} of them. A dry run names the models, and `trace_model` chooses one."
            )
        yield from self._times.notes


def _tokens(call: dict[str, Any], field: str) -> int:
    try:
        return token_count(call.get(field, 0))
    except ValueError as fault:
        raise ValueError(f"for `{field}`, {fault}") from None


def _model_of(call: dict[str, Any]) -> str:
    """LiteLLM's group is the name that clients ask for, and its `model` is of the deployment behind it."""
    return str(call.get("model_group") or call.get("model") or "")


def _most_used(models: Counter[str]) -> list[str]:
    return [model for model, _ in models.most_common() if model]
