"""One trial against one endpoint: warm up, send the load, and keep every record."""

import asyncio
import math
import random
import statistics
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice, takewhile
from typing import Any

from enginelab.common.text import is_degenerate
from enginelab.load import schedule
from enginelab.load.client import Client
from enginelab.load.loop_monitor import LoopStats, monitor_loop
from enginelab.load.processes import Rendezvous, fork_workers
from enginelab.load.record import Record
from enginelab.load.schedule import thinking_loop
from enginelab.load.wire.dialect import Request
from enginelab.runner import spread
from enginelab.runner.early_stop import ServerWatchdog, SloBreach, slo_columns
from enginelab.runner.glance import glance
from enginelab.runner.monitor import Monitor
from enginelab.runner.task import Assignment, Task
from enginelab.serving.endpoint import Endpoint
from enginelab.store.records import ProbeResult, SessionStats, TrialMetadata, now
from enginelab.store.trial import SCALARS, Trial, request_table
from enginelab.study import slo
from enginelab.study.schema import Study
from enginelab.workloads.workload import Workload

_WARMUP_USERS = 256
_WARMUP_TOKENS = 8
_READY_BYTES = 1 << 30  # of requests made before the clock starts; any more are made between sends
_READY_REQUESTS = 4096
_KEPT_CHARS = 200
_LOOKAHEAD_CHARS = 1000  # enough to recognise a secret that starts within what is kept
_FIELDS = [name for name in SCALARS.names if name in Record.__slots__]
Load = Callable[[Client], Awaitable[list[Record]]]


@dataclass
class Share:
    """What one process sent."""

    records: list[Record]
    strain: LoopStats
    cause: str | None  # of a halt


@dataclass(frozen=True)
class TrialRunner:
    study: Study
    workload: Workload
    endpoint: Endpoint
    assignment: Assignment
    probe: ProbeResult
    monitor: Monitor
    watchdog: ServerWatchdog

    @property
    def task(self) -> Task:
        return self.assignment.task

    def run(self) -> Trial:
        began_s = time.monotonic()
        task = self.task
        meta = TrialMetadata(cell=task.cell, arm=task.arm, repeat=task.repeat, started=now())
        warmups, shares = self._sessions(meta) if self.study.has_sessions else self._sweep()
        records = sorted(
            (record for share in shares for record in share.records), key=lambda each: each.sent_ns
        )
        self.watchdog.cause = next(filter(None, (share.cause for share in shares)), None)
        if self.watchdog.cause and not records:
            warmups, records = [], warmups  # the only evidence of what went wrong
        meta.first_prompt, meta.processes = self.assignment.first_prompt, len(shares)
        meta.took_s = time.monotonic() - began_s
        meta.succeeded, meta.failed = sum(each.ok for each in records), sum(not each.ok for each in records)
        meta.strain = LoopStats.worst_of(share.strain for share in shares)
        if not self.study.client_processes:
            idle_cores, most = self.monitor.idle_cores, self._most_processes
            meta.processes_wanted = spread.more(records, meta.strain, len(shares), idle_cores, most)
        meta.samples, meta.energy_j = self.monitor.samples, self.monitor.energy_j
        if self.study.kind.searches_load:
            columns = slo_columns(records)
            is_behind = task.point.axis == "request_rate" and slo.queue_grows(columns)
            meta.meets_slo = bool(records) and not slo.missed(columns, self.study.slo) and not is_behind
        if self.study.kind.tunes:
            at_a_rate = task.point.axis == "request_rate"
            meta.glance = glance(records, meta.samples, self.study.slo, at_a_rate=at_a_rate)
        rows = [self._row(record, True) for record in warmups] + [self._row(each, False) for each in records]
        return Trial(meta, request_table(rows, [record.event_ns for record in warmups + records]))

    def _send(self, load: Load) -> Share:
        async def sending() -> Share:
            tokenizer = self.workload.tokenizer
            async with (
                self.endpoint.client(tokenizer.count if tokenizer else None) as client,
                monitor_loop() as strain,
            ):
                records = await load(client)
            return Share(records, strain, self.watchdog.cause)

        return asyncio.run(sending())

    def _until_halt(self, requests: Iterator[Request]) -> Iterator[Request]:
        return takewhile(lambda _: self.watchdog.cause is None, requests)

    def _warm_up(self, requests: Iterator[Request], users: int) -> list[Record]:
        going = self._until_halt(requests)
        return self._send(
            lambda client: schedule.closed_loop(client, going, users, on_record=self.watchdog.see)
        ).records

    def _sessions(self, meta: TrialMetadata) -> tuple[list[Record], list[Share]]:
        number, duration_s = self.task.point.users, self.study.trial_s
        users = self.workload.users(number, self.assignment.first_prompt)
        warmups = self._warm_up(iter(users.histories()), min(number, 2))
        processes, rng = self._processes(1), random.Random(self.assignment.first_prompt)
        first_shares = [rng.random() for _ in range(number)]

        def share(index: int) -> tuple[Share, bool, Mapping[int, Any]]:
            own = range(index, 0 if self.watchdog.cause else number, processes)
            breach = SloBreach(self.study.slo, number * duration_s / self.workload.mean_think_s)
            self.watchdog.users = len(own)

            def go_on(record: Record) -> bool:
                self.watchdog.see(record)
                breach.see(record)
                return not (self.watchdog.cause or breach.lost)

            turns, firsts = [users.turns(user) for user in own], [first_shares[user] for user in own]
            sent = self._send(lambda client: thinking_loop(client, turns, firsts, duration_s, go_on))
            for record in sent.records:
                record.user = own[record.user]
            return sent, breach.lost, {user: users.latest[user] for user in own}

        with fork_workers(share, processes) as gather, self.monitor:
            shares, lost, latest = zip(*gather(), strict=True)
        for each in latest:
            users.latest |= each
        meta.sessions = SessionStats(
            users=number, working_set_tokens=users.mean_working_set(), cut_short=any(lost)
        )
        return warmups, list(shares)

    def _sweep(self) -> tuple[list[Record], list[Share]]:
        # By default one short wave, so that whatever the engine builds for this load is built.
        point, asked = self.task.point, self.study.warmup_requests
        users, throwaways = (
            min(point.users, _WARMUP_USERS),
            self.workload.throwaways(point, self.assignment.first_prompt),
        )
        if asked is None:
            throwaways = (
                replace(each, max_tokens=min(each.max_tokens, _WARMUP_TOKENS)) for each in throwaways
            )
        warmups = (
            self._warm_up(islice(throwaways, users if asked is None else asked), users) if asked != 0 else []
        )
        ttft_s, tpot_s = self._pace_s(warmups)
        latency_s = ttft_s + tpot_s * (((self.study.forces_length and point.output_tokens) or 1) - 1)
        requests, processes = self._requests(latency_s), self._processes(spread.at_first(point, tpot_s))
        others = Rendezvous(processes) if point.axis == "batch_size" and processes > 1 else None

        def share(index: int) -> Share:
            return self._send(lambda client: self._load(client, requests, index, processes, others))

        with fork_workers(share, processes) as gather, self.monitor:
            return warmups, gather()

    def _pace_s(self, warmups: list[Record]) -> tuple[float, float]:
        """Estimate TTFT and TPOT on the low side, so that the client is ready for at least this pace."""
        answered = [record for record in warmups if record.ok]
        first_ms = min((each.ttft_ms or each.latency_ms or 0 for each in answered), default=None)
        tpots_ms = [record.tpot_ms for record in answered if record.tpot_ms]
        tpot_ms = statistics.median(tpots_ms) if tpots_ms else self.probe.tpot_ms
        return (first_ms or self.probe.ttft_ms or 0) / 1e3, (tpot_ms or 0) / 1e3

    @property
    def _most_processes(self) -> int:
        """Agents who are dealt the arrivals of one trace must take them in turn, in one process."""
        trace = self.workload.sources.trace
        return 1 if self.study.has_sessions and trace and not trace.sessions else self.task.point.users

    def _processes(self, guess: int) -> int:
        return max(
            1, min(self.study.client_processes or self.assignment.processes or guess, self._most_processes)
        )

    def _requests(self, latency_s: float) -> Iterator[Request]:
        point, total = self.task.point, self.study.requests_at(self.task.point)
        per_s = point.level if point.axis == "request_rate" else point.users / max(latency_s, 0.01)
        likely = total or math.ceil(point.users + 1.5 * per_s * (self.study.duration_s or 0))
        requests, size_bytes = self.workload.requests(point, self.assignment.first_prompt), 0
        ready: list[Request] = []
        while len(ready) < min(likely, max(_READY_REQUESTS, point.users)) and size_bytes < _READY_BYTES:
            ready.append(request := next(requests))
            size_bytes += len(request.prompt) + sum(map(len, request.images))
        return self._until_halt(islice(chain(ready, requests), total))

    async def _load(
        self, client: Client, requests: Iterator[Request], index: int, shares: int, others: Rendezvous | None
    ) -> list[Record]:
        """Send the share of the users, or of the arrivals, that falls to process `index`."""
        point = self.task.point
        duration_s = None if self.study.requests_at(point) else self.study.duration_s
        options: dict[str, Any] = {"duration_s": duration_s, "on_record": self.watchdog.see}
        if point.axis == "request_rate":
            timed = zip(self.workload.times_s(point, self.task.repeat), requests, strict=False)
            return await schedule.on_schedule(client, islice(timed, index, None, shares), **options)
        own = (request for number, request in enumerate(requests) if number % point.users % shares == index)
        self.watchdog.users = users = len(range(index, point.users, shares))
        if point.axis == "batch_size":
            return await schedule.share_of_batches(client, own, users, others, **options)
        records = await schedule.closed_loop(
            client, own, users, stagger_s=self.assignment.stagger_s, **options
        )
        for record in records:
            record.user = record.user * shares + index
        return records

    def _row(self, record: Record, warmup: bool) -> dict[str, Any]:
        blank = self.endpoint.secrets.blank
        return {name: getattr(record, name) for name in _FIELDS} | {
            "warmup": warmup,
            "error": record.error and blank(record.error),
            "finish_reason": record.finish_reason and blank(record.finish_reason)[:_KEPT_CHARS],
            "degenerate": record.ok and is_degenerate(record.text),
            "text": blank(record.text[: _KEPT_CHARS + _LOOKAHEAD_CHARS])[:_KEPT_CHARS],
        }
