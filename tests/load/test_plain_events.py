"""Skimming plain events must give what parsing every one of them gives."""

import asyncio
import json
import random

import pytest

from enginelab.client import Client, Request
from enginelab.load.wire import plain_events
from enginelab.load.wire.reply import Reply

HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
TEXTS = [" the", "\n", '"', "\\", "é", "😀", '","content":"x', "data: {", "0\r\n\r\n", " ", ""]


def sse(document, **options):
    return b"data: %s\n\n" % json.dumps(document, **options).encode()


def chat(text, number, rng, **more):
    delta = {"reasoning_content" if number < 20 else "content": text}
    about = {"id": "chatcmpl-1", "created": 1000 + number // 7, "model": "m"}
    return sse(about | {"choices": [{"index": 0, "delta": delta} | more]}, ensure_ascii=rng.random() < 0.5)


def ollama(text, number, rng, **more):
    line = {
        "model": "m",
        "created_at": f"2026-01-01T00:00:00.{number}Z",
        "response": text,
        "done": bool(more),
    }
    return json.dumps(line, separators=(",", ":")).encode() + b"\n"


def tgi(text, number, rng, **more):
    token = {"id": number, "text": text, "logprob": -rng.random() / 1e6, "special": number % 31 == 30}
    return sse({"index": number, "token": token, "generated_text": "all" if more else None, "details": None})


def chunk(body):
    return b"%x\r\n%s\r\n" % (len(body), body)


def send(url, api="chat", tokens=10_000, **options):
    async def sending():
        async with Client(url, "m", api=api, **options) as client:
            return await client.send(Request("Hi", tokens))

    return asyncio.run(sending())


@pytest.fixture
def parsed(monkeypatch):
    """The events that were parsed in full."""
    parse, seen = Reply._parse, []
    monkeypatch.setattr(Reply, "_parse", lambda self, payload: seen.append(payload) or parse(self, payload))
    monkeypatch.setattr(plain_events, "_patterns", {})
    return seen


@pytest.mark.parametrize(("api", "event"), [("chat", chat), ("ollama", ollama), ("tgi", tgi)])
@pytest.mark.parametrize("seed", range(3))
def test_any_stream_in_any_reads_gives_the_same_record(servers, monkeypatch, parsed, api, event, seed):
    rng = random.Random(seed)
    events = [event(rng.choice(TEXTS[:-1] * 4 + TEXTS), number, rng) for number in range(150)]
    steps, held = [HEAD], b""
    for each in map(chunk, [*events, event("!", 150, rng, finish_reason="stop")]):
        cut = rng.choice([len(each)] * 6 + [0, rng.randrange(len(each))])
        steps, held = (
            [*steps, *([held + each[:cut], 0.001] if cut else [])],
            each[cut:] if cut else held + each,
        )
    url = servers.script([*steps, held + b"0\r\n\r\n"])
    skimmed, in_full = send(url, api), len(parsed)
    monkeypatch.setattr(Reply, "can_skim", False)
    whole = send(url, api)
    assert (skimmed.error, skimmed.text, len(skimmed.event_ns)) == (None, whole.text, len(whole.event_ns))
    assert (skimmed.finish_reason, len(parsed) - in_full) == (whole.finish_reason, 151)
    assert in_full < 130


def steady(number):
    return [HEAD, *(step for _ in range(number) for step in (chunk(chat("a", 30, random.Random(0))), 0.002))]


def test_reads_that_are_cut_by_their_size_are_still_skimmed(servers, parsed):
    plain, last = (chunk(chat("a", 30, random.Random(0), **more)) for more in ({}, {"finish_reason": "stop"}))
    record = send(servers.script([*steady(5), plain * 5000 + last + b"0\r\n\r\n"]))
    assert (record.error, record.text, len(parsed) < 2500) == (None, "a" * 5006, True)


@pytest.mark.parametrize(
    ("then", "options", "said"),
    [
        ([chunk(sse({"error": "out of memory"}))], {}, "out of memory"),
        ([chunk(chat("a", 30, random.Random(0))) * 400], {"tokens": 1}, "far past the tokens asked for"),
        (
            [chunk(chat("b", 30, random.Random(0)).replace(b'"b"', rb'"\q"')), b"0\r\n\r\n"],
            {},
            "unreadable event",
        ),
        ([5], {"timeout_s": 0.3}, "no token for 0.3 s"),
        ([], {}, "broke after 9 events"),
    ],
)
def test_faults_and_limits_hold_in_mid_stream(servers, parsed, then, options, said):
    assert said in send(servers.script([*steady(9), *then]), **options).error
    assert len(parsed) < 9


def test_a_count_on_every_event_is_never_skipped(servers):
    def counted(number):
        choice = {"text": "a", "finish_reason": "stop" if number == 20 else None}
        return chunk(
            sse(
                {"choices": [choice]} | ({"usage": {"completion_tokens": number // 5}} if number < 20 else {})
            )
        )

    steps = [step for number in range(21) for step in (counted(number), 0.001)]
    assert send(servers.script([HEAD, *steps, b"0\r\n\r\n"]), "completions").output_tokens == 3
