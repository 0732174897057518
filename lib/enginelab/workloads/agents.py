"""A coding agent's session: a history that grows turn by turn, until compaction cuts it back."""

import random
from collections.abc import Iterator
from itertools import count

from enginelab.study.session_sizes import MAX_OUTPUT_SHARE, prompt_limit, quantile, start_tokens
from enginelab.study.sessions import Percentiles, Sessions
from enginelab.workloads.turns import Block, Turn

_MAX_NEW_SHARE = 0.15  # of the context; the recorded tail includes compactions, which are made apart here


def think_s(spec: Sessions, rng: random.Random) -> float:
    return spec.scale * min(spec.max_think_s, quantile(spec.think_s, rng.random()))


def session(spec: Sessions, context: int, user: int, seed: str) -> Iterator[Turn]:
    """Yield a user's turns without end. The first is the history that the user already has."""
    rng, limit = random.Random(f"{seed}/{user}"), prompt_limit(context)

    def draw_length(spread: Percentiles, least: int, share: float) -> int:
        return max(least, round(min(spec.scale * quantile(spread, rng.random()), share * context)))

    system: Block = ("system", max(1, round(spec.scale * spec.system_tokens)))
    blocks: tuple[Block, ...] = (system, ((user, 0), max(1, start_tokens(spec, context, user) - system[1])))
    yield Turn(blocks, 1, session=user)
    for number in count(1):
        # As in the recorded sessions, the new tokens hold the last reply and the tool's result.
        new_tokens = draw_length(spec.new_tokens, 1, _MAX_NEW_SHARE)
        if sum(tokens for _, tokens in blocks) + new_tokens > limit:
            blocks, new_tokens = (system,), max(1, round(spec.summary_share * context))
        blocks += (((user, number), new_tokens),)
        yield Turn(blocks, draw_length(spec.output_tokens, 2, MAX_OUTPUT_SHARE), think_s(spec, rng), user)
