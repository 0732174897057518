"""The trial that our client would have stored: its own times, and only the metrics that the engine has."""

from array import array
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from enginelab.engines import ENGINES
from enginelab.runner.trial.replica_metrics import combined
from enginelab.stats.bottlenecks.server import server_facts
from enginelab.store.metrics import ENGINE_GAUGES
from enginelab.store.records import ReplicaLoad, TrialMetadata
from enginelab.store.trial import Trial, request_table
from scripted_engine.account import Account
from scripted_engine.cases import Case
from scripted_engine.requests import Request
from scripted_engine.servers import Server

_PERIOD_S = 0.5  # as in runner/trial/monitor.py
_MOST_SAMPLES = 1200
_LOST_SHARE = 0.03  # of the readings


def trial_of(case: Case, account: Account, repeat: int = 0) -> Trial:
    rng = np.random.default_rng([case.seed, repeat])
    ours = sorted((request for request in account.requests if request.is_ours), key=lambda one: one.sent_s)
    events_ns = [_events_ns(request, case.server, rng) for request in ours]
    rows = [_row(case, request, times_ns[-1]) for request, times_ns in zip(ours, events_ns, strict=True)]
    end_s = max(times_ns[-1] for times_ns in events_ns) / 1e9
    meta = TrialMetadata(
        cell=case.point.cell_of("scripted"),
        arm="scripted",
        repeat=repeat,
        succeeded=len(rows),
        samples=_samples(case, account, end_s, rng) if case.has_metrics else [],
        server=server_facts(case.arm, case.known_engine, None if case.arm.url else case.server.sequences, {}),
    )
    return Trial(meta, request_table(rows, events_ns))


def replicated_trial_of(case: Case, accounts: list[Account]) -> Trial:
    """Each account is that of one replica, and all ran at the same time."""
    whole = replace(accounts[0], requests=[request for account in accounts for request in account.requests])
    trial = trial_of(replace(case, has_metrics=False), whole)
    if case.has_metrics:
        end_s = max(trial.table["end_ns"].to_pylist()) / 1e9
        sampled = [_samples(case, account, end_s, np.random.default_rng(case.seed)) for account in accounts]
    else:
        sampled = [[] for _ in accounts]
    trial.meta.replicas = [ReplicaLoad(samples=samples) for samples in sampled]
    trial.meta.samples = [combined(own) | {"at_ns": own[0]["at_ns"]} for own in zip(*sampled, strict=True)]
    return trial


def _events_ns(request: Request, server: Server, rng: np.random.Generator) -> "array[int]":
    left_s = np.array(request.token_s)
    if server.flush_s:
        left_s += -left_s % server.flush_s
    jitter_s = rng.exponential(1e-4 + server.delay_s / 10, len(left_s))
    seen_s = np.maximum.accumulate(left_s + server.delay_s + jitter_s)
    seen_s = seen_s.clip(max=request.token_s[-1] + server.delay_s)  # when its user sends the next
    return array("q", (1e9 * seen_s).astype(np.int64).tobytes())


def _row(case: Case, request: Request, end_ns: int) -> dict[str, object]:
    omits_zero = case.server.engine == "sglang" and not request.cached_tokens
    return {
        "warmup": False,
        "user": request.user,
        "due_ns": round(1e9 * request.sent_s),
        "sent_ns": round(1e9 * request.sent_s),
        "end_ns": end_ns,
        "status": 200,
        "streamed": True,
        "max_tokens": request.output_tokens,
        "prompt_tokens": request.prompt_tokens,
        "reusable_tokens": request.reusable_tokens,
        "images": 0,
        "input_tokens": request.prompt_tokens,
        "output_tokens": request.output_tokens,
        "cached_tokens": request.cached_tokens if case.reports_cached and not omits_zero else None,
        "merged_events": 0,
        "clock": "kernel",
        "degenerate": False,
    }


def _samples(case: Case, account: Account, end_s: float, rng: np.random.Generator) -> list[dict[str, float]]:
    engine = ENGINES[case.server.engine]
    period_s = _PERIOD_S
    while end_s / period_s > _MOST_SAMPLES:
        period_s *= 2
    during_s = np.arange(period_s, end_s, period_s + 0.004)  # a reading takes a moment
    during_s = during_s[rng.random(len(during_s)) > _LOST_SHARE]
    times_s = np.array([-0.001, *during_s, end_s + 0.001])

    refreshed_s = times_s
    if engine.gauge_period_s:
        refreshed_s = times_s - (times_s + rng.uniform(0, engine.gauge_period_s)) % engine.gauge_period_s
    at_s, running, waiting, kv_use, kv_use_per_s = np.array(account.gauges).T
    latest = np.maximum(0, at_s.searchsorted(refreshed_s, "right") - 1)
    columns = _counters(case, account, times_s) | {
        "running": running[latest],
        "waiting": waiting[latest],
        "kv_use": np.minimum(1, kv_use[latest] + kv_use_per_s[latest] * (refreshed_s - at_s[latest])),
        "sequence_limit": np.full(len(times_s), case.server.sequences),
    }
    is_fresh = times_s >= engine.gauge_period_s if engine.gauge_period_s else np.full(len(times_s), True)
    if engine.gauge_page:  # it is read only if a step has ended since the last reading
        is_fresh = (np.diff(latest, prepend=latest[0]) > 0) | (kv_use_per_s[latest] > 0)
    exported = {*engine.metrics, *(engine.gauge_page.names if engine.gauge_page else ())} & columns.keys()
    return [
        {"at_ns": round(1e9 * time_s)}
        | {
            name: float(columns[name][index])
            for name in sorted(exported)
            if is_fresh[index] or name not in ENGINE_GAUGES
        }
        for index, time_s in enumerate(times_s)
    ]


def _counters(case: Case, account: Account, times_s: np.ndarray) -> dict[str, np.ndarray]:
    """Each counts a request when it ends."""
    requests = sorted(account.requests, key=lambda request: request.token_s[-1])
    ended = np.searchsorted([request.token_s[-1] for request in requests], times_s, "right")

    def total(amount: Callable[[Request], float]) -> np.ndarray:
        return np.cumsum([0, *map(amount, requests)])[ended]

    asks_cache = case.server.prefix_caching or case.server.engine != "vllm"
    worked_s = account.worked_s
    ended_share = ended / len(requests)
    return {
        "generated_tokens": total(lambda request: request.output_tokens),
        "preemptions": total(lambda request: len(request.preempted_s)),
        "timed_requests": ended,
        "queue_s": total(lambda request: request.scheduled_s - request.queued_s),
        "prefill_s": total(lambda request: request.token_s[0] - request.scheduled_s),
        "decode_s": total(lambda request: request.token_s[-1] - request.token_s[0]),
        "prefix_query_tokens": total(lambda request: request.prompt_tokens * asks_cache),
        "prefix_hit_tokens": total(lambda request: request.cached_tokens),
        "batch_prefill_s": ended_share * (worked_s.total() - worked_s["decode"]),
        "batch_decode_s": ended_share * worked_s["decode"],
    }
