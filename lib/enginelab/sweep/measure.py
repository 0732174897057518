"""One trial against one endpoint: warm up, send the load, and keep every record."""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from itertools import chain, islice, takewhile
from typing import Any

from enginelab.launch.endpoint import Endpoint
from enginelab.load import schedule
from enginelab.load.client import Client
from enginelab.load.record import Record
from enginelab.load.strain import watch_strain
from enginelab.store.trial import SCALARS, Trial
from enginelab.study.schema import Study
from enginelab.sweep.ledger import Task, now
from enginelab.sweep.monitor import Monitor
from enginelab.text import is_degenerate, redact
from enginelab.wire.dialect import Request
from enginelab.workloads.workload import Workload

_WARMUP_USERS = 256
_WARMUP_TOKENS = 8
_READY_BYTES = 1 << 30  # of requests made before the clock starts; any more are made between sends
_READY_REQUESTS = 20_000
_KEPT_CHARS = 200
_FIELDS = [name for name in SCALARS.names if name in Record.__slots__]


@dataclass
class Halt:
    """Stops new requests once the server has died or hung. Each would otherwise wait out its timeout."""

    is_running: Callable[[], bool]
    users: int
    cause: str | None = None
    _silent: int = 0

    def see(self, record: Record) -> None:
        self._silent = 0 if record.ok else self._silent + record.timed_out
        if not record.ok and not self.is_running():
            self.cause = "crash"
        elif self._silent >= max(2, self.users):
            self.cause = "hang"


@dataclass(frozen=True)
class Measurement:
    study: Study
    workload: Workload
    endpoint: Endpoint
    task: Task
    first_prompt: int
    probe: dict[str, Any]
    monitor: Monitor
    halt: Halt

    async def run(self) -> Trial:
        tokenizer, began_s = self.workload.tokenizer, time.monotonic()
        async with self.endpoint.client(tokenizer.count if tokenizer else None) as client:
            warmups = await self._warm_up(client)
            latency_s = self._expected_latency_s(warmups)
            requests, started = self._requests(latency_s), now()
            with self.monitor:
                async with watch_strain() as strain:
                    records = await self._load(client, requests, latency_s)
        if self.halt.cause and not records:
            warmups, records = [], warmups  # the only evidence of what went wrong
        facts = {
            "cell": self.task.cell,
            "arm": self.task.arm,
            "repeat": self.task.repeat,
            "started": started,
            "took_s": time.monotonic() - began_s,
            "succeeded": sum(record.ok for record in records),
            "failed": sum(not record.ok for record in records),
            "first_prompt": self.first_prompt,
            "strain": asdict(strain),
            **self.monitor.facts(),
        }
        rows = [self._row(record, True) for record in warmups] + [self._row(each, False) for each in records]
        return Trial.of(facts, rows, [record.event_ns for record in warmups + records])

    def _until_halt(self, requests: Iterator[Request]) -> Iterator[Request]:
        return takewhile(lambda _: self.halt.cause is None, requests)

    async def _warm_up(self, client: Client) -> list[Record]:
        """By default one short wave, so that whatever the engine builds for this load is built."""
        point, asked = self.task.point, self.study.warmup_requests
        users = min(point.users, _WARMUP_USERS)
        requests = self.workload.throwaways(point)
        if asked is None:
            requests = (replace(each, max_tokens=min(each.max_tokens, _WARMUP_TOKENS)) for each in requests)
        requests = self._until_halt(islice(requests, users if asked is None else asked))
        return await schedule.closed_loop(client, requests, users, on_record=self.halt.see)

    def _expected_latency_s(self, warmups: list[Record]) -> float:
        """Rather too short than too long: all the users must be under way before the first one ends."""
        answered = [record for record in warmups if record.ok]
        first_ms = min((each.ttft_ms or each.latency_ms or 0 for each in answered), default=None)
        tpots_ms = [record.tpot_ms for record in answered if record.tpot_ms]
        tpot_ms = statistics.median(tpots_ms) if tpots_ms else self.probe.get("tpot_ms") or 0
        tokens = self.task.point.output_tokens if self.study.forces_length else None
        return ((first_ms or self.probe.get("ttft_ms") or 0) + tpot_ms * ((tokens or 1) - 1)) / 1e3

    def _requests(self, latency_s: float) -> Iterator[Request]:
        point, total = self.task.point, self.study.requests_at(self.task.point)
        per_s = point.level if point.axis == "request_rate" else point.users / max(latency_s, 0.01)
        likely = total or math.ceil(point.users + 1.5 * per_s * (self.study.duration_s or 0))
        requests, ready, size_bytes = self.workload.requests(point, self.first_prompt), [], 0
        while len(ready) < min(likely, _READY_REQUESTS) and size_bytes < _READY_BYTES:
            ready.append(request := next(requests))
            size_bytes += len(request.prompt) + sum(map(len, request.images))
        return self._until_halt(islice(chain(ready, requests), total))

    async def _load(self, client: Client, requests: Iterator[Request], latency_s: float) -> list[Record]:
        study, point, see = self.study, self.task.point, self.halt.see
        duration_s = None if study.requests_at(point) else study.duration_s
        if point.axis == "batch_size":
            return await schedule.lockstep(
                client, requests, point.users, duration_s=duration_s, on_record=see
            )
        if point.axis == "request_rate":
            return await schedule.open_loop(
                client,
                requests,
                point.level,
                arrival=study.arrival,
                burstiness=study.burstiness,
                seed=f"{self.workload.seed}/{point.key}/{self.task.repeat}",
                duration_s=duration_s,
                on_record=see,
            )
        stagger_s = min(latency_s / 2, (duration_s or math.inf) / 4)
        return await schedule.closed_loop(
            client, requests, point.users, stagger_s=stagger_s, duration_s=duration_s, on_record=see
        )

    def _row(self, record: Record, warmup: bool) -> dict[str, Any]:
        secrets = self.endpoint.secrets
        return {name: getattr(record, name) for name in _FIELDS} | {
            "warmup": warmup,
            "error": record.error and redact(record.error, secrets),
            "finish_reason": record.finish_reason and record.finish_reason[:_KEPT_CHARS],
            "degenerate": record.ok and is_degenerate(record.text),
            "text": redact(record.text, secrets)[:_KEPT_CHARS],
        }
