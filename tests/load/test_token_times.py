"""Counts of tokens against their events. Each server makes 40 tokens: one at 200 ms, then one each 20 ms."""

import pytest
from test_wire import delta, sse

from enginelab.common.secrets import Secrets
from enginelab.load.wire.apis import dialect
from enginelab.load.wire.reply import Reply
from enginelab.load.wire.token_times import fit, pace

TIMES_MS = [200 + 20 * index for index in range(40)]


def said(at_ms, tokens=1, key="content"):
    return at_ms, delta(**{key: " fern" * tokens})


def each(times_ms, **options):
    return [said(at_ms, **options) for at_ms in times_ms]


def timed(events, has_tokenizer, finish_ms=980, tokens=40, reasoning=None):
    usage = {"completion_tokens": tokens, "completion_tokens_details": {"reasoning_tokens": reasoning}}
    reply = Reply(dialect("chat"), 40, Secrets())
    reply.begin(200, {})
    finish = (finish_ms, delta("length") | {"usage": usage})
    for at_ms, event in [(1, delta(role="assistant", content="")), *events, finish]:
        reply.feed(sse(event), round(1e6 * at_ms))
    reply.close()
    found = fit(reply, reply.text, tokens, (lambda text: len(text.split())) if has_tokenizer else None)
    event_ns = sorted([*reply.event_ns, *found.silent_ns])
    result = pace(0, event_ns, tokens, found.early_tokens, found.miscounted)
    return result.unknown_because or (pytest.approx(result.tpot_ms, abs=0.1), round(event_ns[-1] / 1e6))


SUPPORTED = {
    "one token an event": (each(TIMES_MS), {}),
    "a late finish": (each(TIMES_MS), {"finish_ms": 3000}),
    "four tokens an event": (each(TIMES_MS[3::4], tokens=4), {}),
    "four tokens an event, and a late finish": (each(TIMES_MS[3::4], tokens=4), {"finish_ms": 1500}),
    "speculation": ([said(200), *each(TIMES_MS[3::3], tokens=3)], {}),
    "ten in the first event": ([said(380, 10), *each(TIMES_MS[10:])], {}),
    "a buffer of eight events": (
        [said(TIMES_MS[index | 7] - 0.01 * (7 - index % 8)) for index in range(40)],
        {},
    ),
    "empty tokens at the end": (each(TIMES_MS[:5]) + each(TIMES_MS[5:], tokens=0), {}),
    "only the first has text": (each(TIMES_MS[:1]) + each(TIMES_MS[1:], tokens=0), {}),
    "no events for the last tokens": (each(TIMES_MS[:5]), {}),
    "no events for some in the middle": (each(TIMES_MS[:10] + TIMES_MS[30:]), {}),
    "no events in the middle, nor at the end": (each(TIMES_MS[:8] + TIMES_MS[26:32]), {}),
    "empty tokens at the start": (each(TIMES_MS[:10], tokens=0) + each(TIMES_MS[10:]), {}),
    "empty keep-alives": (
        each(range(10, 200, 10), tokens=0) + each(TIMES_MS) + [said(1200, 0)],
        {"finish_ms": 1300},
    ),
    "reasoning that is counted but not sent": (each(TIMES_MS[30:]), {"reasoning": 30}),
    "reasoning that is sent": (each(TIMES_MS[:30], key="reasoning") + each(TIMES_MS[30:]), {"reasoning": 30}),
    "half a token an event": (
        [(at_ms, delta(content=half)) for at_ms in TIMES_MS for half in (" fe", "rn")],
        {},
    ),
}


@pytest.mark.parametrize("has_tokenizer", [False, True])
@pytest.mark.parametrize("name", SUPPORTED)
def test_tpot_and_latency_are_true_where_the_stream_supports_them(name, has_tokenizer):
    events, options = SUPPORTED[name]
    assert timed(events, has_tokenizer, **options) == (20, 980)


@pytest.mark.parametrize("has_tokenizer", [False, True])
@pytest.mark.parametrize(
    ("events", "options", "cause"),
    [
        (each([980] * 40), {}, "buffered"),
        (each([950 + 0.5 * index for index in range(40)]), {}, "buffered"),
        ([said(980, 40)], {}, "buffered"),
        ([said(950, 40)], {}, "buffered"),
        ([said(970, 38), said(975), said(980)], {}, "buffered"),
        (each([970] * 39 + [980]), {}, "buffered"),
        (each(TIMES_MS[30:]), {}, "miscounted"),
        (each(TIMES_MS), {"tokens": 400}, "miscounted"),
        (each(TIMES_MS), {"tokens": 1}, "miscounted"),
    ],
)
def test_otherwise_tpot_is_unknown(events, options, cause, has_tokenizer):
    assert timed(events, has_tokenizer, **options) == cause
