"""Send one request and time it. A fault comes back in the record: nothing is retried or raised."""

import asyncio
import fcntl
import hashlib
import os
import re
import resource
import socket
import string
import sys
import uuid
from array import array
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from time import monotonic_ns
from typing import Any, Self
from urllib.parse import quote

import aiohttp
import orjson
from yarl import URL

from enginelab.common.errors import InputError
from enginelab.common.secrets import Secrets
from enginelab.load.record import SILENCE, Record
from enginelab.load.transport.clock import ask_for_stamps
from enginelab.load.transport.connection import CURRENT, Exchange, StampedConnector
from enginelab.load.transport.idle_timeout import IdleTimeout
from enginelab.load.transport.send_queue import SendQueue
from enginelab.load.transport.setup_limiter import SetupLimiter
from enginelab.load.transport.stream_poller import StreamPoller
from enginelab.load.wire.apis import Address, dialect
from enginelab.load.wire.dialect import Json, Request, merged
from enginelab.load.wire.reply import MAX_ERROR_CHARS, Reply
from enginelab.load.wire.token_times import fit

_CONNECT_TIMEOUT_S = 15
_SETUPS_A_PASS = 2
_WRONG_ADDRESS = (404, 405)


class Client:
    """A streaming client for one endpoint. Use it in `async with`.

    `extra_body` is merged into every request, and None there removes a field. `timeout_s` limits
    silence, not length. `count_tokens` stands in where the server sends no usage.
    """

    def __init__(
        self,
        url: str,
        model: str,
        *,
        api: str | None = None,
        streaming: bool = True,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
        timeout_s: float = 600,
        count_tokens: Callable[[str], int] | None = None,
    ) -> None:
        address = Address.of(url)
        self._dialect = dialect(api or address.api or "completions", streaming)
        self._aim(address.url_of(self._dialect.path, model), Secrets([api_key or ""]))
        self._headers = dict(headers or {})
        self._model = model
        self._api_key = api_key
        self._extra_body = {**self._dialect.optional, **(extra_body or {})}
        self._timeout_s = timeout_s
        self._count_tokens = count_tokens
        self._session_header: str | None = None

    def _aim(self, url: str, secrets: Secrets) -> None:
        self._url = url
        self._secrets = secrets
        # aiohttp would respell the escapes of a signed query.
        self._target = URL(quote(url, safe=string.punctuation), encoded=True) if url.isascii() else URL(url)

    async def __aenter__(self) -> Self:
        if not isinstance(loop := asyncio.get_running_loop(), asyncio.SelectorEventLoop):
            raise InputError(
                f"the client cannot take timestamps on {type(loop).__module__}'s event loop, "
                "which reads the sockets itself; run it on asyncio's own loop"
            )
        # The kernel stamps packets only while some socket wants it, and switches on with a delay.
        self._stamp_holder = socket.socket()
        ask_for_stamps(self._stamp_holder)
        _grow_descriptor_table(self._stamp_holder.fileno(), allow_many_files())
        headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
        if self._api_key:
            headers["Authorization"] = f"Bearer {self._api_key}"
        self._poller = StreamPoller() if sys.platform == "linux" else None
        self._setup_limiter = SetupLimiter(_SETUPS_A_PASS)
        self._send_queue = SendQueue()
        self._session = aiohttp.ClientSession(
            connector=StampedConnector(self._poller, self._send_queue),
            headers=headers | self._headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_TIMEOUT_S),
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        self._send_queue.close()
        await self._session.close()
        self._stamp_holder.close()
        if self._poller:
            self._poller.close()

    async def send(
        self,
        request: Request,
        *,
        due_ns: int | None = None,
        gate: Callable[[], Awaitable[object]] | None = None,
    ) -> Record:
        """Connect now; write once `gate` has returned and the monotonic clock has reached `due_ns`."""
        if request.images and not self._dialect.takes_images:
            raise ValueError(f"{self._dialect.path} takes no images; use the chat API")
        began_ns = monotonic_ns()
        await self._setup_limiter.enter()
        self._send_queue.send_due()
        body = merged(self._dialect.body(self._model, request), self._extra_body)
        payload = orjson.dumps(self._dialect.finish(body) if self._dialect.finish else body)
        headers = self._routing_headers(request)
        exchange = Exchange(Reply(self._dialect, request.max_tokens, self._secrets), due_ns or began_ns, gate)
        token = CURRENT.set(exchange)
        try:
            broken = await self._exchange(exchange, payload, headers, max(began_ns, exchange.due_ns))
        finally:
            CURRENT.reset(token)
        exchange.reply.close(broken)
        record = self._record(request, exchange)
        # Several choices share one stream and one count, so neither gives the pace of a single one.
        record.miscounted |= body.get("n", 1) != 1
        return record

    def _routing_headers(self, request: Request) -> dict[str, str] | None:
        """A request outside any session is one of its own, so that such requests spread over the replicas."""
        return {self._session_header: request.session or uuid.uuid4().hex} if self._session_header else None

    async def _exchange(
        self, exchange: Exchange, payload: bytes, headers: dict[str, str] | None, since_ns: int
    ) -> str | None:
        """Returns why the connection broke, if it did."""
        reply = exchange.reply
        idle = IdleTimeout(reply, since_ns, self._timeout_s)
        try:
            async with (
                idle.timeout,
                self._session.post(
                    self._target, data=payload, headers=headers, allow_redirects=False
                ) as response,
            ):
                await response.content.wait_eof()
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as fault:
            if idle.timeout.expired():
                return None if reply.finish_ns else f"{SILENCE} {self._timeout_s:g} s"
            if exchange.socket is None:
                return f"cannot connect to {self._url}: {_cause(fault)}"
            return f"the connection broke after {len(reply.event_ns)} events: {_cause(fault)}"
        finally:
            idle.cancel()
        return None

    def _record(self, request: Request, exchange: Exchange) -> Record:
        reply = exchange.reply
        sock = exchange.socket
        text = exchange.reply.text
        if self._dialect.bare:
            text = text.removeprefix(request.prompt)
        sent_ns = (sock and sock.sent_ns) or exchange.due_ns
        record = Record(
            due_ns=exchange.due_ns,
            sent_ns=sent_ns,
            end_ns=max(sent_ns, sock.arrived_ns if sock and not reply.error else monotonic_ns()),
            event_ns=reply.event_ns,
            status=reply.status,
            error=self._error(reply),
            finish_reason=reply.finish_reason,
            streamed=reply.streamed,
            max_tokens=request.max_tokens,
            prompt_tokens=request.prompt_tokens,
            reusable_tokens=request.reusable_tokens,
            images=len(request.images),
            input_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
            cached_tokens=reply.cached_tokens,
            token_source="server" if reply.output_tokens else None,
            merged_events=reply.merged_events,
            clock="process" if sock and not sock.kernel_stamps else "kernel",
            prompt_hash=_fingerprint(request),
            text=text,
            label=request.label,
            served_by=_served_by(reply.last_payload),
        )
        if record.ok and self._count_tokens and None in (record.output_tokens, record.input_tokens):
            record.output_tokens = record.output_tokens or self._count_tokens(text)
            record.input_tokens = record.input_tokens or (None if request.images else request.prompt_tokens)
            record.token_source = "tokenizer"
        if record.ok and record.output_tokens:
            found = fit(reply, text, record.output_tokens, self._count_tokens)
            record.early_tokens = found.early_tokens
            record.miscounted = found.miscounted
            if found.silent_ns:
                record.event_ns = array("q", sorted([*reply.event_ns, *found.silent_ns]))
        return record

    def _error(self, reply: Reply) -> str | None:
        status = reply.status or 0
        if 300 <= status < 400:
            where = (
                f"{self._url} redirects to {reply.location or 'no address'}, and redirects are not followed"
            )
            return self._secrets.blank(f"HTTP {status}: {where}")[:MAX_ERROR_CHARS]
        if status in _WRONG_ADDRESS:
            return f"{(reply.error or '')[:300]} (the request went to {self._secrets.blank(self._url)})"
        return reply.error


class AimedClient(Client):
    """The runner's client, which is given its exact URL and every secret that an error must not show."""

    def __init__(
        self, url: str, model: str, secrets: Secrets, session_header: str | None = None, **options: Any
    ) -> None:
        super().__init__(url, model, **options)
        self._session_header = session_header
        self._aim(url, secrets)


def _served_by(payload: Json) -> str | None:
    model = payload.get("model")
    build = payload.get("system_fingerprint")
    if re.fullmatch(r"fp_[0-9a-f]{10}", str(build)):  # OpenAI's own varies from one request to the next
        build = None
    return " ".join(part for part in (model, build) if part and isinstance(part, str)) or None


def _fingerprint(request: Request) -> str:
    # An image's size and tail tell it from another, without hashing megabytes on the measuring loop.
    parts = [request.prompt, *(f"{len(url)}{url[-256:]}" for url in request.images)]
    if tools := request.fields.get("tools"):
        parts.append(orjson.dumps(tools).decode())
    return hashlib.blake2b("".join(parts).encode(), digest_size=8).hexdigest()


def _cause(fault: BaseException) -> str:
    if isinstance(fault, aiohttp.ClientSSLError):
        return str(fault)
    if isinstance(fault, OSError) and fault.errno:
        return os.strerror(fault.errno) if fault.errno > 0 else str(fault.strerror)
    return str(fault) or type(fault).__name__


def allow_many_files() -> int:
    """Raise this process's limit on open files as far as it may go, and return it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 1 << 20 if hard == resource.RLIM_INFINITY else hard
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def _grow_descriptor_table(any_descriptor: int, limit: int) -> None:
    """The kernel takes 10 ms and more to grow it, so not in mid-load."""
    with suppress(ValueError, OSError):
        os.close(fcntl.fcntl(any_descriptor, fcntl.F_DUPFD, min(limit - 1, 1 << 15)))
