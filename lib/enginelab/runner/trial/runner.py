"""One trial against one endpoint: warm up, send the load, and keep every record."""

import asyncio
import math
import random
import statistics
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, islice, takewhile
from typing import Any

from enginelab.load import schedule
from enginelab.load.client import Client
from enginelab.load.loop_monitor import LoopStats, monitor_loop
from enginelab.load.processes import fork_workers
from enginelab.load.record import Record
from enginelab.load.sharing import Share, Team
from enginelab.load.wire.dialect import Request
from enginelab.runner.task import Assignment
from enginelab.runner.trial import spread
from enginelab.runner.trial.monitor import Monitor
from enginelab.runner.trial.rows import table_of
from enginelab.runner.trial.stagger import RequestSpeed, certain_output_tokens
from enginelab.runner.trial.watchdog import ServerWatchdog
from enginelab.serving.endpoint import Endpoint
from enginelab.stats.overload import SloBreach
from enginelab.store.records import ProbeResult, SessionStats, TrialMetadata, now
from enginelab.store.trial import Trial
from enginelab.study.point import Point
from enginelab.study.schema import Study
from enginelab.workloads.workload import Workload

_WARMUP_USERS = 256
_WARMUP_TOKENS = 8
_HISTORIES_AT_ONCE = 2  # on each replica
_READY_BYTES = 1 << 30  # of requests made before the clock starts; any more are made between sends
_READY_REQUESTS = 4096
Load = Callable[[Client], Awaitable[list[Record]]]


@dataclass(frozen=True)
class Measurement:
    trial: Trial
    more_processes: int | None  # that the host's idle cores would allow, should the client have fallen behind


@dataclass
class _ProcessShare:
    """What one process sent."""

    records: list[Record]
    strain: LoopStats
    latest_turns: Mapping[int, Any] = field(default_factory=dict)  # of its agents, by user


@dataclass(frozen=True)
class _Sent:
    warmups: list[Record]
    shares: list[_ProcessShare]
    sessions: SessionStats | None = None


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
    def _point(self) -> Point:
        return self.assignment.task.point

    def run(self) -> Measurement:
        task = self.assignment.task
        started = now()
        began_s = time.monotonic()
        sent = self._send_sessions() if self.study.has_sessions else self._send_requests()
        warmups = sent.warmups
        records = [record for share in sent.shares for record in share.records]
        records.sort(key=lambda record: record.sent_ns)
        if self.watchdog.cause and not records:
            records = warmups  # the only evidence of what went wrong
            warmups = []
        succeeded = sum(record.ok for record in records)
        meta = TrialMetadata(
            cell=task.cell,
            arm=task.arm,
            repeat=task.repeat,
            round=task.round,
            started=started,
            first_prompt=self.assignment.first_prompt,
            size=self.assignment.size,
            took_s=time.monotonic() - began_s,
            succeeded=succeeded,
            failed=len(records) - succeeded,
            processes=len(sent.shares),
            strain=LoopStats.worst_of(share.strain for share in sent.shares),
            samples=self.monitor.samples,
            energy_j=self.monitor.energy_j,
            sessions=sent.sessions,
        )
        trial = Trial(meta, table_of(warmups, records, self.endpoint.secrets))
        if self.study.client_processes:
            return Measurement(trial, None)
        return Measurement(
            trial, spread.more(len(sent.shares), self.monitor.idle_cores, self._most_processes)
        )

    def _send_sessions(self) -> _Sent:
        user_count = self._point.users
        duration_s = self.study.trial_s
        users = self.workload.users(user_count, self.assignment.first_prompt)
        warmups = asyncio.run(self._send_histories(users.histories()))
        rng = random.Random(self.assignment.first_prompt)
        first_think_shares = [rng.random() for _ in range(user_count)]
        turns = [users.turns(user) for user in range(user_count)]
        breach = SloBreach(self.study.slo, user_count * duration_s / self.workload.mean_think_s)

        def see(record: Record) -> None:
            self.watchdog.see(record)
            breach.see(record)

        def has_ended() -> bool:
            return bool(self.watchdog.cause) or breach.lost

        def send_share(share: Share) -> _ProcessShare:
            options: dict[str, Any] = {"duration_s": duration_s, "on_record": see, "has_ended": has_ended}
            sent = self._send(
                lambda client: schedule.thinking_loop(client, turns, first_think_shares, share, **options)
            )
            sent.latest_turns = {user: users.latest[user] for user in share.of(range(user_count))}
            return sent

        shares = self._spread(send_share, self._processes(guess=1))
        for share in shares:
            users.latest |= share.latest_turns
        sessions = SessionStats(
            users=user_count,
            working_set_tokens=users.mean_working_set(),
            cut_short=breach.lost,
        )
        return _Sent(warmups, shares, sessions)

    def _send_requests(self) -> _Sent:
        point = self._point
        warmups = asyncio.run(self._warm_up_replicas())
        speed = self._speed_of(warmups)
        requests = self._requests(speed.request_s(certain_output_tokens(self.study, point)))
        processes = self._processes(guess=spread.at_first(point, speed.tpot_ms / 1e3))

        def send_share(share: Share) -> _ProcessShare:
            return self._send(lambda client: self._load(client, requests, share))

        return _Sent(warmups, self._spread(send_share, processes))

    def _spread(self, send_share: Callable[[Share], _ProcessShare], processes: int) -> list[_ProcessShare]:
        team = Team(processes) if processes > 1 else None
        workers = fork_workers(
            lambda index: send_share(Share(index, team)), processes, self.watchdog.check_server
        )
        with workers as gather, self.monitor:
            return gather()

    def _client_of(self, endpoint: Endpoint) -> Client:
        tokenizer = self.workload.tokenizer
        return endpoint.client(tokenizer.count if tokenizer else None)

    def _send(self, load: Load) -> _ProcessShare:
        async def sending() -> _ProcessShare:
            async with self._client_of(self.endpoint) as client, monitor_loop() as strain:
                records = await load(client)
            return _ProcessShare(records, strain)

        return asyncio.run(sending())

    def _until_halt(self, requests: Iterator[Request]) -> Iterator[Request]:
        return takewhile(lambda _: self.watchdog.cause is None, requests)

    async def _warm_up(self, requests: Iterator[Request], users: int, endpoint: Endpoint) -> list[Record]:
        going = self._until_halt(requests)
        async with self._client_of(endpoint) as client:
            return await schedule.closed_loop(client, going, users, on_record=self.watchdog.see)

    async def _send_histories(self, histories: list[Request]) -> list[Record]:
        """In a long run every replica comes to hold every session, unless the router keeps them apart."""
        replicas = self.endpoint.replicas
        if self.endpoint.keeps_sessions:
            return await self._warm_up(iter(histories), _HISTORIES_AT_ONCE * len(replicas), self.endpoint)
        waves = (self._warm_up(iter(histories), _HISTORIES_AT_ONCE, replica) for replica in replicas)
        return list(chain.from_iterable(await asyncio.gather(*waves)))

    async def _warm_up_replicas(self) -> list[Record]:
        """Each one directly, since a router might pass one over."""
        replicas = self.endpoint.replicas
        sharers = 1 if self.study.prefix_tokens else len(replicas)  # any slot may come to need the prefix
        users = min(math.ceil(self._point.users / sharers), _WARMUP_USERS)
        waves = await asyncio.gather(*(self._warm_up_with_throwaways(replica, users) for replica in replicas))
        return list(chain.from_iterable(waves))

    async def _warm_up_with_throwaways(self, replica: Endpoint, users: int) -> list[Record]:
        asked = self.study.warmup_requests
        # By default one short wave, so that whatever the engine builds for this load is built.
        # A prefix always needs a whole wave, since an engine may keep a cache for each slot.
        wave = users if asked is None or self.study.prefix_tokens else 0
        total = max(asked or 0, wave)
        if not total:
            return []
        throwaways = self.workload.throwaways(self._point, self.assignment.first_prompt)
        short = (
            replace(request, max_tokens=min(request.max_tokens, _WARMUP_TOKENS)) for request in throwaways
        )
        requests = islice(chain(islice(throwaways, asked or 0), short), total)
        return await self._warm_up(requests, users, replica)

    def _speed_of(self, warmups: list[Record]) -> RequestSpeed:
        """An estimate on the low side, so that the client is ready for at least this pace."""
        answered = [record for record in warmups if record.ok]
        ttft_ms = min((record.ttft_ms or record.latency_ms or 0 for record in answered), default=None)
        tpots_ms = [record.tpot_ms for record in answered if record.tpot_ms]
        tpot_ms = statistics.median(tpots_ms) if tpots_ms else self.probe.tpot_ms
        return RequestSpeed(ttft_ms or self.probe.ttft_ms or 0, tpot_ms or 0)

    @property
    def _most_processes(self) -> int:
        return 1 if self.workload.needs_one_process else self._point.users

    def _processes(self, guess: int) -> int:
        wanted = self.study.client_processes or self.assignment.processes or guess
        return max(1, min(wanted, self._most_processes))

    def _requests(self, latency_s: float) -> Iterator[Request]:
        """The trial's requests. As many as it is likely to send are made now, before the clock starts."""
        point = self._point
        total = self.assignment.size or self.study.requests_at(point)
        per_s = point.level if point.axis == "request_rate" else point.users / max(latency_s, 0.01)
        likely = total or math.ceil(point.users + 1.5 * per_s * (self.study.duration_s or 0))
        most_ready = min(likely, max(_READY_REQUESTS, point.users))
        requests = self.workload.requests(point, self.assignment.first_prompt)
        ready: list[Request] = []
        ready_bytes = 0
        while len(ready) < most_ready and ready_bytes < _READY_BYTES:
            request = next(requests)
            ready.append(request)
            ready_bytes += len(request.prompt) + sum(map(len, request.images))
        return self._until_halt(islice(chain(ready, requests), total))

    async def _load(self, client: Client, requests: Iterator[Request], share: Share) -> list[Record]:
        point = self._point
        duration_s = None if self.study.requests_at(point) else self.study.duration_s
        options: dict[str, Any] = {"duration_s": duration_s, "on_record": self.watchdog.see}
        if point.axis == "request_rate":
            times_s = self.workload.times_s(point, self.assignment.task.repeat)
            arrivals = zip(times_s, requests, strict=False)
            return await schedule.share_of_arrivals(client, arrivals, share, **options)
        if point.axis == "batch_size":
            return await schedule.share_of_batches(client, requests, point.users, share, **options)
        options["stagger_s"] = self.assignment.stagger_s
        return await schedule.share_of_users(client, requests, point.users, share, **options)
