"""Users who think between requests, so that fewer requests are in flight than users are connected."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from time import monotonic_ns

from enginelab.load.client import Client
from enginelab.load.record import Record
from enginelab.load.schedule import CONNECT_AHEAD_NS, Log
from enginelab.load.wire.dialect import Request


async def thinking_loop(
    client: Client,
    users: Sequence[Iterator[tuple[float, Request]]],
    first_shares: Sequence[float],
    duration_s: float,
    go_on: Callable[[Record], bool],
) -> list[Record]:
    """Each user yields think times and requests, and has `first_shares` of its first thought left."""
    stopped = asyncio.Event()
    log = Log(lambda record: None if go_on(record) else stopped.set())
    firsts = [next(turns) for turns in users]
    start_ns = monotonic_ns() + CONNECT_AHEAD_NS
    deadline_ns = start_ns + duration_s * 1e9

    async def user(index: int) -> None:
        think_s, request = firsts[index]
        due_ns = start_ns + round(1e9 * first_shares[index] * min(think_s, duration_s / 2))
        while due_ns < deadline_ns:
            with suppress(TimeoutError):
                await asyncio.wait_for(stopped.wait(), (due_ns - CONNECT_AHEAD_NS - monotonic_ns()) / 1e9)
            if stopped.is_set():
                return
            log.add(record := await client.send(request, due_ns=due_ns), index)
            think_s, request = next(users[index])
            due_ns = record.end_ns + round(1e9 * think_s)

    async with asyncio.TaskGroup() as group:
        for index in range(len(users)):
            group.create_task(user(index))
    return log.in_order_sent()
