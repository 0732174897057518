"""Recorded traffic, known by its content: Weka's sessions, and Mooncake's, Azure's and BurstGPT's."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from enginelab.common.errors import InputError
from enginelab.common.rows import Row, amount, read_rows, token_count
from enginelab.workloads.agents import MARGIN_TOKENS
from enginelab.workloads.turns import Block, Turn

_MOONCAKE_BLOCK_TOKENS = 512
_KINDS = "Weka, Mooncake, Azure or BurstGPT"


@dataclass(frozen=True)
class Trace:
    sessions: list[list[Turn]]  # Weka's; empty for the others
    arrivals: list[Turn]  # every request, in the order recorded
    notes: list[str]


def trace_files(path: Path) -> list[Path]:
    return sorted(path.glob("[!.]*.json")) if path.is_dir() else [path]


def read_trace(path: Path, scale: float, context: int | None) -> Trace:
    """`path` is a file, or a folder of Weka sessions."""
    if not (rows := [row for file in trace_files(path) for row in read_rows(file)]):
        raise InputError(f"{path} holds no .json file")
    reader = _Reader(scale, context)
    for number, (where, row) in enumerate(rows):
        try:
            reader.add(number, _lowered(row))
        except KeyError as missing:
            raise InputError(
                f"{where}: a row of a {_KINDS} trace was expected, and this lacks {missing}"
            ) from None
        except (ValueError, TypeError, AttributeError, OverflowError) as fault:
            raise InputError(f"{where}: {fault}") from None
    if not reader.arrivals:
        raise InputError(f"{path} has no request with both input and output tokens")
    arrivals = sorted(reader.arrivals, key=lambda turn: turn.at_s)
    notes = []
    if reader.cut:
        notes.append(f"{reader.cut:,} of the trace's {len(arrivals):,} requests were cut to fit the context.")
    if reader.empty:
        notes.append(
            f"{reader.empty:,} of the trace's requests have no input or no output, and are left out."
        )
    return Trace(
        reader.sessions, [replace(turn, at_s=turn.at_s - arrivals[0].at_s) for turn in arrivals], notes
    )


def _lowered(row: Row) -> dict[str, Any]:
    if not isinstance(row, dict):
        raise ValueError(f"a row of a {_KINDS} trace was expected")
    return {key.strip().lower().replace(" ", "").replace("_", ""): value for key, value in row.items()}


def _azure_s(text: str) -> float:
    try:
        stamp = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ValueError(f"{text!r:.40} is not a time like 2023-11-16 18:17:03.97") from None
    return stamp.replace(tzinfo=stamp.tzinfo or UTC).timestamp()


class _Reader:
    def __init__(self, scale: float, context: int | None) -> None:
        self.sessions: list[list[Turn]] = []
        self.arrivals: list[Turn] = []
        self.cut = self.empty = 0
        self._scale, self._context = scale, context
        self._histories: dict[str, tuple[Block, ...]] = {}
        self._blocks: dict[Block, Block] = {}  # one copy of each, since a folder has millions

    def add(self, number: int, row: dict[str, Any]) -> None:
        if "requests" in row:
            turns = sorted(self._weka(number, row, row["requests"], 0), key=lambda turn: turn.at_s)
            if turns:
                self.sessions.append(turns)
            self.arrivals += turns
        elif "inputlength" in row:
            blocks = self._hashed(
                row.get("hashids") or (), "", _MOONCAKE_BLOCK_TOKENS, token_count(row["inputlength"]), number
            )
            self.arrivals += self._turn(blocks, row["outputlength"], amount(row["timestamp"]) / 1e3)
        elif "contexttokens" in row:
            blocks = self._hashed((), "", 1, token_count(row["contexttokens"]), number)
            self.arrivals += self._turn(blocks, row["generatedtokens"], _azure_s(row["timestamp"]))
        else:
            self.arrivals += self._turn(
                self._burstgpt(number, row), row["responsetokens"], amount(row["timestamp"])
            )

    def _weka(self, number: int, session: dict[str, Any], requests: Any, start_s: float) -> Iterator[Turn]:
        """A sub-agent's requests join its parent's, in the order of time."""
        scope = "" if session.get("hashidscope") == "global" else f"{number}/"
        for request in map(_lowered, requests):
            at_s = start_s + amount(request["t"])
            if "requests" in request:
                yield from self._weka(number, session, request["requests"], at_s)
                continue
            size, tail = token_count(session.get("blocksize", 64)), (number, at_s)
            blocks = self._hashed(request.get("hashids") or (), scope, size, token_count(request["in"]), tail)
            think_s = self._scale * amount(request.get("thinktime") or 0)
            yield from (replace(turn, think_s=think_s) for turn in self._turn(blocks, request["out"], at_s))

    def _burstgpt(self, number: int, row: dict[str, Any]) -> tuple[Block, ...]:
        """A longer request in the same conversation extends the last one."""
        blocks = self._hashed((), "", 1, token_count(row["requesttokens"]), number)
        if blocks and (session := str(row.get("sessionid") or "").strip()):
            history = self._histories.get(session, ())
            if (new_tokens := blocks[0][1] - sum(tokens for _, tokens in history)) > 0:
                blocks = (*history, (blocks[0][0], new_tokens))
            self._histories[session] = blocks
        return blocks

    def _hashed(
        self, ids: Sequence[Any], scope: str, size: int, tokens: int, tail: Hashable
    ) -> tuple[Block, ...]:
        blocks, end = [], 0
        for index, name in enumerate([*(f"{scope}{each}" for each in ids), ("tail", tail)]):
            start, end = end, tokens if index == len(ids) else min(tokens, (index + 1) * size)
            # Rounding the ends, not the lengths, keeps the total right at any scale.
            if scaled := math.ceil(self._scale * end) - math.ceil(self._scale * start):
                blocks.append(self._blocks.setdefault((name, scaled), (name, scaled)))
        return tuple(blocks)

    def _turn(self, blocks: tuple[Block, ...], output: Any, at_s: float) -> list[Turn]:
        if not blocks or not token_count(output):
            self.empty += 1
            return []
        turn = Turn(blocks, max(1, round(self._scale * token_count(output))), at_s=self._scale * at_s)
        if self._context and turn.tokens + turn.output_tokens > (
            room := max(2, self._context - MARGIN_TOKENS)
        ):
            self.cut += 1
            output_tokens = min(turn.output_tokens, room // 2)
            turn = replace(
                turn, blocks=tuple(_first(blocks, room - output_tokens)), output_tokens=output_tokens
            )
        return [turn]


def _first(blocks: tuple[Block, ...], room: int) -> Iterator[Block]:
    for name, tokens in blocks:
        if room > 0:
            yield (name, tokens) if tokens <= room else ((name, room), room)
        room -= tokens
