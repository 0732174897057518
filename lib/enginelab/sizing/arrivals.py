"""The latencies of one replica when requests arrive at random, and the highest rate that it takes.

The speed model says how fast a replica finishes requests with any number of them running. With Poisson
arrivals, that number is a birth-death process, whose percentiles give those of the latencies.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from enginelab.sizing.deployment import Deployment
from enginelab.sizing.limits import Load
from enginelab.sizing.speed import prompt_and_step_s, running_users

_BISECTIONS = 30


class LatencyLimit(NamedTuple):
    latency: str  # ttft, tpot or latency
    percentile: int
    limit_ms: float


class Replica:
    """`load` has the requests' lengths, and the most requests that the engine runs at once."""

    def __init__(self, deployment: Deployment, load: Load) -> None:
        self.most_running = max(1, running_users(deployment, load))
        running = np.arange(1, self.most_running + 1)
        times_s = [prompt_and_step_s(deployment, replace(load, users=users)) for users in running.tolist()]
        self._prompt_s = times_s[0][0]
        # Each of these arrays has one value for each number of running requests.
        self._step_s = np.array([step_s for _, step_s in times_s])
        self._tpot_s = self._step_s + (running - 1) * self._prompt_s / load.output_tokens
        self._request_s = running * self._prompt_s + max(1.0, load.steps) * self._step_s
        self._finished_per_s = running / self._request_s

    @property
    def saturation_rate(self) -> float:
        """In requests a second. At this rate or more, its queue grows without end."""
        return float(self._finished_per_s[-1])

    def highest_rate(self, limits: Sequence[LatencyLimit], time_factor: float = 1.0) -> float:
        """Within the limits, if everything takes `time_factor` times as long. It is 0 if no rate is."""
        met = 0.0
        missed = self.saturation_rate
        for _ in range(_BISECTIONS):
            rate = (met + missed) / 2
            if all(time_factor * self.latency_ms(rate, limit) <= limit.limit_ms for limit in limits):
                met = rate
            else:
                missed = rate
        return met / time_factor

    def latency_ms(self, rate: float, limit: LatencyLimit) -> float:
        """The percentile that the limit is on, at a rate under the saturation rate."""
        in_flight = self.in_flight(rate, limit.percentile)
        running = min(in_flight, self.most_running)
        queued_s = (in_flight - running) / self.saturation_rate
        prefill_s = self._prompt_wait_s(rate, limit.percentile) + self._prompt_s
        times_s = {
            "ttft": queued_s + prefill_s + self._step_s[running - 1],
            "tpot": self._tpot_s[running - 1],
            "latency": queued_s + self._request_s[running - 1],
        }
        return 1e3 * float(times_s[limit.latency])

    def in_flight(self, rate: float, percentile: int) -> int:
        """A percentile of the number of requests that a new one finds, itself included."""
        log_weights = np.concatenate([[0.0], np.cumsum(np.log(rate / self._finished_per_s))])
        weights = np.exp(log_weights - log_weights.max())
        # Once the engine is full, each further place in its queue is less likely by this factor.
        use = rate / self.saturation_rate
        queue_weight = weights[-1] * use / (1 - use)
        allowed_above = (1 - percentile / 100) * (weights.sum() + queue_weight)
        if queue_weight > allowed_above:
            return len(weights) + math.ceil(math.log(allowed_above / queue_weight, use))
        above = weights.sum() + queue_weight - np.cumsum(weights)
        return 1 + int(np.argmax(above <= allowed_above))

    def _prompt_wait_s(self, rate: float, percentile: int) -> float:
        """Prompts are read in turn, which is an M/D/1 queue. This is its heavy-traffic approximation."""
        busy = rate * self._prompt_s
        allowed_above = 1 - percentile / 100
        if busy <= allowed_above:
            return 0.0
        return self._prompt_s * math.log(busy / allowed_above) / (2 * (1 - busy))
