"""Where a request's time goes, on average."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from enginelab.stats.figures import known, ratio
from enginelab.stats.requests import Floats
from enginelab.stats.trial import Pool


@dataclass(frozen=True)
class TimeSplit:
    """NaN is unknown. The engine's own times leave out the network, so they may add up to less."""

    queue_ms: float = math.nan
    prefill_ms: float = math.nan
    decode_ms: float = math.nan
    ttft_ms: float = math.nan
    latency_ms: float = math.nan

    @classmethod
    def of(cls, pool: Pool) -> Self:
        """From the engine's own clock where it exports that, and otherwise from its gauges and our clock."""
        if pool.has_summaries:
            return cls()
        requests = pool.requests.successes()
        ttft_ms = _mean(requests.ttft_ms)
        queue_ms = engine_ms(pool, "queue_s")
        prefill_ms = engine_ms(pool, "prefill_s")
        if math.isnan(queue_ms):
            queue_ms = _queue_ms_by_gauge(pool)
            queue_ms = float(np.minimum(queue_ms, ttft_ms - np.nan_to_num(prefill_ms)).clip(0))
        if math.isnan(prefill_ms):
            prefill_ms = float(np.maximum(0, ttft_ms - queue_ms))
        decode_ms = engine_ms(pool, "decode_s")
        if math.isnan(decode_ms):
            decode_ms = _mean(requests.latency_ms - requests.ttft_ms)
        return cls(queue_ms, prefill_ms, decode_ms, ttft_ms, _mean(requests.latency_ms))

    def with_wait(self, share: float) -> Self:
        """Requests are known to wait for that share of their time, whatever the engine accounts for."""
        queue_ms = float(np.minimum(share * self.latency_ms, self.ttft_ms))
        if math.isnan(queue_ms) or queue_ms <= self.queue_ms:
            return self
        prefill_ms = float(np.fmin(self.prefill_ms, self.ttft_ms - queue_ms))
        return replace(self, queue_ms=queue_ms, prefill_ms=prefill_ms)


def engine_ms(pool: Pool, counter: str) -> float:
    """One of the engine's own times, for each request."""
    requests = pool.growth("timed_requests")
    return ratio(1e3 * pool.growth(counter), pool.requests.ok.sum() if math.isnan(requests) else requests)


def _queue_ms_by_gauge(pool: Pool) -> float:
    """Little's law: the mean queue, times the time that it was watched, over the requests that passed."""
    watched = (trial.under_load(trial.samples) for trial in pool.trials)
    queues = [np.array([sample["waiting"] for sample in samples]) for samples in watched]
    waited_s = sum(
        _mean(queue) * trial.totals.window_s for queue, trial in zip(queues, pool.trials, strict=True)
    )
    return ratio(1e3 * waited_s, len(pool.requests))


def _mean(values: Floats) -> float:
    return ratio(np.nansum(values), len(known(values)))
