"""Prompts as chains of blocks. Equal blocks get equal text, so sharing in a trace is sharing in a cache."""

import random
import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile

from enginelab.load.wire.dialect import Request
from enginelab.workloads.prompts import Prompts

Block = tuple[Hashable, int]  # its identity, and its tokens


@dataclass(frozen=True, slots=True)
class Turn:
    blocks: tuple[Block, ...]
    output_tokens: int
    think_s: float = 0  # before it is sent
    session: int = 0  # the number of the conversation that it belongs to

    @property
    def tokens(self) -> int:
        return sum(tokens for _, tokens in self.blocks)


def cache_entries(blocks: Iterable[Block]) -> Iterator[tuple[int, int]]:
    """Each block's key in a prefix cache, and its tokens. The key depends on every block before it.

    Some traces name a block by its content alone, and a cache cannot reuse it after another prefix.
    """
    key = 0
    for block in blocks:
        key = hash((key, block))
        yield key, block[1]


class Writer:
    """Writes one trial's turns as requests, and tracks what an ideal cache would hold."""

    def __init__(self, prompts: Prompts, salt: int) -> None:
        self._prompts = prompts
        self._salt = salt
        self._texts: dict[Block, str] = {}
        self._sent: defaultdict[int, set[int]] = defaultdict(set)

    def prepare(self, turns: Iterable[Turn]) -> None:
        """Write the text now, so that the measuring loop only joins it."""
        for turn in turns:
            for block in turn.blocks:
                self._text(block)

    def request(self, turn: Turn, owner: int = 0) -> Request:
        """Two owners of the same turn share nothing, unless the owner is 0."""
        blocks = ((("owner", owner), 1), *turn.blocks) if owner else turn.blocks
        sent = self._sent[owner]
        entries = dict(cache_entries(blocks))
        reusable = sum(entries[key] for key in takewhile(sent.__contains__, entries))
        sent.update(entries)
        text = " ".join(map(self._text, blocks))
        # A start token is counted, and cached, with the rest.
        extra = self._prompts.start_tokens
        tokens = sum(tokens for _, tokens in blocks) + extra
        reusable = reusable and reusable + extra
        session = f"{self._salt}-{owner}-{turn.session}"
        return Request(
            f" {text}", turn.output_tokens, prompt_tokens=tokens, reusable_tokens=reusable, session=session
        )

    def _text(self, block: Block) -> str:
        if (text := self._texts.get(block)) is None:
            key = f"{self._salt}/{block[0]}"
            text = self._texts[block] = self._prompts.passage(
                zlib.crc32(key.encode()), block[1], random.Random(key)
            )
        return text
