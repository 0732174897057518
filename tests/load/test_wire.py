"""Bytes to events: streams recorded from real engines, any split of them, and damage."""

import json
import random
import re

import pytest

from enginelab.common.secrets import Secrets
from enginelab.load.wire import framing
from enginelab.load.wire.apis import Address, dialect
from enginelab.load.wire.chunked import Chunked
from enginelab.load.wire.reply import Reply
from helpers import DATA

CAPTURES = sorted(path for path in (DATA / "captures").iterdir() if "metrics" not in path.name)


def read(pieces, api="chat", status=200, streaming=True):
    reply = Reply(dialect(api, streaming), 64, Secrets())
    reply.begin(status, {})
    for at_ns, piece in enumerate(pieces, 1):
        reply.feed(piece, at_ns)
    reply.close()
    return reply


def outcome(reply):
    return (
        reply.error,
        reply.text,
        len(reply.event_ns),
        reply.input_tokens,
        reply.output_tokens,
        reply.cached_tokens,
        reply.finish_reason,
    )


def capture(name):
    head, _, body = (DATA / "captures" / f"{name}.txt").read_bytes().partition(b"\r\n\r\n")
    return body, {"api": "ollama" if "native" in name else "chat", "status": int(head.split()[1])}


def cut(data, rng):
    ends = sorted(rng.sample(range(len(data) + 1), min(len(data), rng.choice([1, 3, 40]))))
    return [data[start:end] for start, end in zip([0, *ends], [*ends, len(data)], strict=True)]


def sse(*events):
    return b"".join(b"data: %s\n\n" % json.dumps(event, ensure_ascii=False).encode() for event in events)


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


@pytest.mark.parametrize(
    ("name", "input_tokens", "output_tokens"),
    [
        ("llamacpp-completion-stream", 5, 8),
        ("llamacpp-chat-stream", 37, 8),
        ("ollama-chat-stream", 16, 8),
        ("ollama-completion-stream", 14, 8),
        ("ollama-native-generate-stream", 5, 8),
        ("transformers5.17-chat-stream", 37, 8),
        ("transformers5.17-completion-stream", 5, 8),
        ("vllm-completion-stream", 5, 8),
        ("vllm-len-ignore_eos", 42, 40),
    ],
)
def test_real_streams_give_the_servers_counts(name, input_tokens, output_tokens):
    body, options = capture(name)
    reply = read([body], **options)
    assert (reply.error, reply.input_tokens, reply.output_tokens) == (None, input_tokens, output_tokens)


@pytest.mark.parametrize("name", ["llamacpp-err-too-long", "vllm-err-too-long", "ollama-native-err-too-long"])
def test_real_refusals_keep_their_message(name):
    body, options = capture(name)
    assert re.match(r"HTTP 400: [^{]*context", read([body], **options).error)


@pytest.mark.parametrize("path", CAPTURES, ids=lambda path: path.stem)
def test_any_split_gives_the_same_events(path):
    body, options = capture(path.stem)
    whole, rng = outcome(read([body], **options)), random.Random(path.name)
    assert outcome(read([bytes([byte]) for byte in body], **options)) == whole
    assert outcome(read(body.splitlines(keepends=True), **options)) == whole
    for _ in range(20):
        assert outcome(read(cut(body, rng), **options)) == whole


def test_the_quick_path_agrees_with_the_standard_on_any_lines():
    rng, lines = (
        random.Random(1),
        [b"data: {}", b"data: {}", b"data:{}", b"data: ", b": ping", b"event: error", b"", b"", b"", b"x}"],
    )
    for _ in range(3000):
        data = b"".join(
            rng.choice(lines) + rng.choice([b"\n"] * 9 + [b"\r\n", b"\r"]) for _ in range(rng.randrange(9))
        )
        results = []
        for pieces in ([data], cut(data, rng), [bytes([byte]) for byte in data]):
            stream = framing.EventStream()
            results.append([payload for piece in pieces for payload in stream.feed(piece)] + stream.close())
        assert results[0] == results[1] == results[2], data


def test_any_split_of_chunks_gives_the_same_body():
    rng = random.Random(2)
    for _ in range(300):
        parts = [rng.randbytes(rng.choice([1, 2, 17, 300])) for _ in range(rng.randrange(5))]
        data = (
            b"".join(b"%X%s\r\n%s\r\n" % (len(part), rng.choice([b"", b";x=1"]), part) for part in parts)
            + b"0\r\n\r\n"
        )
        chunked = Chunked()
        assert (b"".join(map(chunked.feed, cut(data, rng))), chunked.ended) == (b"".join(parts), True)


@pytest.mark.parametrize("api", ["chat", "ollama", "tgi", "triton"])
def test_damaged_streams_never_raise_and_never_succeed_empty(api):
    rng, splinters = (
        random.Random(api),
        [b"null", b"[]", b"1e999", b"-1", b'"x"', b"{}", b"\xff", b"\n\n", b"true"],
    )
    for _ in range(600):
        body = bytearray(capture(rng.choice(CAPTURES).stem)[0][-1500:])
        for value in (
            rng.sample(list(re.finditer(rb'(?<=:)("[^"]*"|\w+)', body)), 1) if b":" in body[:-9] else ()
        ):
            body[value.start() : value.end()] = rng.choice(splinters)
        reply = read(cut(bytes(body[body.find(b"\n") + 1 :]), rng), api)
        assert reply.error or (reply.event_ns and reply.text)


@pytest.mark.parametrize(
    "respell",
    [
        lambda data: data.replace(b"data: ", b"data:"),
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: b": ping\n\n" + data.replace(b"\n\n", b"\n\n:\n\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b'"choices":', b'\ndata: "choices":'),
        lambda data: data.rstrip(),
    ],
)
def test_every_spelling_of_the_standard_reads_alike(respell):
    data = respell(sse(delta(content="né"), delta("stop", content="🙂")))
    assert outcome(read([bytes([byte]) for byte in data]))[:3] == (None, "né🙂", 2)


@pytest.mark.parametrize(
    "first",
    [
        *({key: "hm"} for key in ("reasoning", "reasoning_content", "reasoning_text", "thinking", "refusal")),
        {"reasoning": "hm", "reasoning_content": "hm", "reasoning_details": [{"type": "text", "text": "hm"}]},
        {"content": None, "reasoning_details": [{"type": "reasoning.summary", "summary": "hm"}]},
        {"thinking_blocks": [{"type": "thinking", "thinking": "hm"}]},
        {"content": [{"type": "text", "text": "hm"}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}]},
        {"audio": {"id": "a", "data": "AAAA", "transcript": "hm"}},
        {"function_call": {"name": "h", "arguments": "m"}},
        {"tool_calls": [{"function": {"name": "hm"}}]},
        {"tool_calls": {"index": 0, "function": {"name": None, "arguments": "hm"}}},
        {"tool_calls": [{"type": "custom", "custom": {"input": "hm"}}]},
    ],
)
def test_the_first_token_is_anything_generated(first):
    reply = read([sse(delta(role="assistant", content="")), sse(delta(**first)), sse(delta("stop"))])
    assert (reply.error, list(reply.event_ns), reply.text) == (None, [2], "hm")


@pytest.mark.parametrize(
    "last",
    [
        {"choices": [{"delta": {}, "finish_reason": "stop", "usage": {"completion_tokens": 3}}]},
        delta("stop") | {"x_groq": {"usage": {"completion_tokens": 3}}},
        delta("stop") | {"usage": {"output_tokens": 3}},
        {
            "choices": [{"delta": {}, "message": {"content": "a"}, "finish_reason": "stop"}],
            "usage": {"completion_tokens": 3, "completion_tokens_details": None},
        },
    ],
)
def test_usage_is_found_wherever_a_gateway_puts_it(last):
    reply = read([sse({"choices": [], "prompt_filter_results": []}, delta(content="a"), last)])
    assert (reply.error, reply.text, reply.output_tokens) == (None, "a", 3)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (sse(delta(content="a"), {"error": {"message": "out of blocks"}}), "out of blocks"),
        (sse(delta(content="a")) + b"event: error\ndata: overloaded\n\n", "overloaded"),
        (b"", "no finish reason"),
        (sse(*[delta(content="a")] * 3), "after 3 events with no finish reason"),
        (sse(delta("abort", content="a")), "abort"),
        (sse(delta("stop")), "empty"),
        (b"data: {oops\n\n", "unreadable"),
    ],
)
def test_failures_name_their_cause(data, cause):
    assert cause in read([data]).error


def test_a_long_line_is_read_and_a_longer_one_fails():
    assert len(read([sse(delta("stop", content="x" * (1 << 20)))]).text) == 1 << 20
    assert "limit of 16 MiB" in read([b"data: ", *[b"x" * (1 << 20)] * 17]).error


@pytest.mark.parametrize(
    "url",
    [
        "localhost:8080",
        "http://localhost:8080/",
        "localhost:8080/v1",
        "http://localhost:8080/v1/chat/completions/",
    ],
)
def test_urls_as_people_type_them(url):
    assert Address.of(url).shortest("m") == "http://localhost:8080"
