"""A trace's requests in columns of plain numbers. Each becomes a `Turn` only when it is played."""

import json
import math
from array import array
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from enginelab.study.session_sizes import MARGIN_TOKENS
from enginelab.workloads.turns import Block, Turn


@dataclass(frozen=True)
class Hashes:
    """The blocks of a prompt, where the trace names them."""

    ids: str  # in JSON, which is a fraction of the size of a list
    block_tokens: int | None  # None where the recording's own size applies
    scope: str = ""  # equal ids are equal blocks only within it
    think_s: float | None = None  # None outside a session


class Recording:
    """Lengths and times are added as recorded, and come out scaled and cut to the context."""

    def __init__(self, scale: float, context: int | None) -> None:
        self.at_s = array("d")
        self.origin_s = 0.0
        self.block_tokens = 1  # for the requests that state none; known once all are added
        self.cut = self.longest_tokens = 0
        self._scale = scale
        self._room = max(2, context - MARGIN_TOKENS) if context else 1 << 62
        self._rows, self._inputs, self._outputs, self._parents = (array("i") for _ in range(4))
        self._sessions = array("i")  # each conversation's first row; a recorded session has only one
        self._hashes: list[bytes | None] = []
        self._blocks: dict[Block, Block] = {}  # one copy of each, since a session repeats its history

    def add(
        self, row: int, at_s: float, lengths: tuple[int, int], hashes: Hashes | None, parent: int = -1
    ) -> int:
        """Returns the request's index. It extends the request at `parent`, if it is longer."""
        index = len(self.at_s)
        self.at_s.append(at_s)
        self._rows.append(row)
        self._sessions.append(self._sessions[parent] if parent >= 0 else row)
        self._inputs.append(lengths[0])
        self._outputs.append(lengths[1])
        self._parents.append(parent if parent >= 0 and self._tokens(index) > self._tokens(parent) else -1)
        self._hashes.append(json.dumps(list(vars(hashes).values())).encode() if hashes else None)
        if all(lengths):
            tokens, output_tokens = self._lengths(index)
            self.cut += (tokens, output_tokens) != (self._tokens(index), self._output_tokens(index))
            self.longest_tokens = max(self.longest_tokens, tokens + output_tokens)
        return index

    def time_s(self, index: int) -> float:
        return self._scale * (self.at_s[index] - self.origin_s)

    def think_s(self, index: int) -> float:
        return self._scale * (self._hashes_of(index).think_s or 0)

    def turn(self, index: int) -> Turn:
        tokens, output_tokens = self._lengths(index)
        blocks = (self._blocks.setdefault(block, block) for block in _first(self._all_blocks(index), tokens))
        return Turn(tuple(blocks), output_tokens, self.think_s(index), self._sessions[index])

    def _hashes_of(self, index: int) -> Hashes:
        return Hashes(*json.loads(stored)) if (stored := self._hashes[index]) else Hashes("[]", 1)

    def _tokens(self, index: int) -> int:
        return math.ceil(self._scale * self._inputs[index])

    def _output_tokens(self, index: int) -> int:
        return max(1, round(self._scale * self._outputs[index]))

    def _lengths(self, index: int) -> tuple[int, int]:
        tokens = self._tokens(index)
        output_tokens = self._output_tokens(index)
        if tokens + output_tokens > self._room:
            output_tokens = min(output_tokens, self._room // 2)
        return min(tokens, self._room - output_tokens), output_tokens

    def _all_blocks(self, index: int) -> Iterator[Block]:
        extensions = []
        while (parent := self._parents[index]) >= 0:
            extensions.append((("tail", self._rows[index]), self._tokens(index) - self._tokens(parent)))
            index = parent
        hashes = self._hashes_of(index)
        tokens = self._inputs[index]
        block_tokens = hashes.block_tokens or self.block_tokens
        end = 0
        ids: list[Any] = json.loads(hashes.ids)
        tail = self._rows[index] if hashes.think_s is None else (self._rows[index], self.at_s[index])
        names: list[Hashable] = [*(f"{hashes.scope}{block_id}" for block_id in ids), ("tail", tail)]
        for number, name in enumerate(names, 1):
            start = end
            end = tokens if number > len(ids) else min(tokens, number * block_tokens)
            # Rounding the ends, not the lengths, keeps the total right at any scale.
            if scaled := math.ceil(self._scale * end) - math.ceil(self._scale * start):
                yield name, scaled
        yield from reversed(extensions)


@dataclass(frozen=True)
class Turns:
    """Some of a recording's requests, in the order of time."""

    recording: Recording
    indexes: Sequence[int]

    def __len__(self) -> int:
        return len(self.indexes)

    def __iter__(self) -> Iterator[Turn]:
        return map(self.recording.turn, self.indexes)

    def after(self, number: int) -> "Turns":
        return Turns(self.recording, self.indexes[number:])

    def times_s(self) -> Iterator[float]:
        return map(self.recording.time_s, self.indexes)

    def think_times_s(self) -> Iterator[float]:
        return map(self.recording.think_s, self.indexes)


def _first(blocks: Iterator[Block], room: int) -> Iterator[Block]:
    for name, tokens in blocks:
        if room > 0:
            yield (name, tokens) if tokens <= room else ((name, room), room)
        room -= tokens
