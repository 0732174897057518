"""What the client's clock and the engine's metrics show of one load. NaN is unknown."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from enginelab.engines import ENGINES
from enginelab.stats.bottlenecks.occupancy import Occupancy
from enginelab.stats.bottlenecks.split import TimeSplit
from enginelab.stats.figures import ratio
from enginelab.stats.requests import Floats, Requests
from enginelab.stats.steps import Steps
from enginelab.stats.trial import Pool
from enginelab.store.records import ServerFacts

LEAST_WAIT_SHARE = 0.1  # of a request's time; a shorter wait is no bottleneck
LEAST_SAMPLES = 4  # of the gauges, under load


@dataclass(frozen=True, eq=False)
class Evidence:
    pool: Pool
    server: ServerFacts

    @cached_property
    def requests(self) -> Requests:
        return self.pool.requests.successes()

    @cached_property
    def split(self) -> TimeSplit:
        return TimeSplit.of(self.pool)

    @cached_property
    def occupancy(self) -> Occupancy | None:
        """None unless the replies streamed, and the times of sending and of each token are known."""
        requests = self.requests
        if requests.is_mostly_untimed or np.isnan(requests.sent_s + requests.ttft_ms).mean() > 0.1:
            return None
        if np.isnan(requests.merged_events).any():  # an import with only the first and the last token's times
            return None
        return Occupancy.of(trial.requests for trial in self.pool.trials)

    @cached_property
    def steps(self) -> Steps:
        return Steps.pooled(trial.steps for trial in self.pool.trials)

    @cached_property
    def samples(self) -> list[dict[str, float]]:
        """Empty if they are too few to describe the trials."""
        samples = [sample for trial in self.pool.trials for sample in trial.under_load(trial.samples)]
        return samples if len(samples) >= LEAST_SAMPLES else []

    def gauge(self, name: str) -> Floats:
        return np.array([sample.get(name, math.nan) for sample in self.samples], float)

    @cached_property
    def in_engine(self) -> Floats:
        """The requests that ran or waited in each sample, other people's included."""
        return self.gauge("running") + self.gauge("waiting")

    @property
    def has_slots(self) -> bool:
        """Such an engine sets a cache aside for each sequence, so a full cache never makes a request wait."""
        engine = ENGINES.get(self.server.engine or "")
        return bool(engine and engine.has_slots)

    @property
    def may_reserve_replies(self) -> bool:
        engine = ENGINES.get(self.server.engine or "")
        return not engine or engine.bottlenecks.may_reserve_replies

    @cached_property
    def wait_share(self) -> float:
        """Of a request's time. Without the engine's account, it is all beyond the quickest first token."""
        split = self.split
        if self.samples or not math.isnan(self.pool.growth("queue_s")):
            # Only the gauge sees a request wait again after a preemption.
            by_gauge = ratio(self.gauge("waiting").sum(), self.in_engine.sum())
            return float(np.fmax(ratio(split.queue_ms, split.latency_ms), by_gauge))
        return ratio(split.ttft_ms - np.fmin.reduce(self.requests.ttft_ms), split.latency_ms)

    @property
    def passed_over_share(self) -> float:
        """Of the requests in flight while the engine read no prompt, those that still waited for it."""
        return ratio(self.steps.passed_over_s, self.steps.plain_request_s) if self.occupancy else math.nan

    @property
    def passing_streams(self) -> float:
        """The replies that streamed while requests were passed over, on average."""
        return ratio(self.steps.passing_streams_s, self.steps.passed_over_s)

    @cached_property
    def most_running(self) -> int:
        most_streaming = self.occupancy.most_streaming if self.occupancy else 0
        return int(self.gauge("running").max(initial=most_streaming))

    @cached_property
    def most_in_flight(self) -> int:
        return int(max(self.in_engine.max(initial=0), *(trial.peak_in_flight for trial in self.pool.trials)))

    @cached_property
    def sequence_limit(self) -> int | None:
        """Data-parallel ranks each have their own, so a limit that was seen to be exceeded is none."""
        limit = max(self.pool.sampled("sequence_limit"), default=self.server.sequences)
        return int(limit) if limit and self.most_running <= limit else None

    @cached_property
    def shared_share(self) -> float:
        """Of the prompts' tokens, those that we sent before."""
        share = ratio(np.nansum(self.requests.reusable_tokens), self.requests.prompt_tokens.sum())
        return 0 if math.isnan(share) else share

    @cached_property
    def cached_share(self) -> float:
        requests = self.requests
        if not np.isnan(requests.cached_tokens).all():  # some servers leave the field out when it is zero
            return ratio(np.nansum(requests.cached_tokens), requests.input_tokens.sum())
        if self.server.prefix_caching is False:
            return 0
        return min(ratio(self.pool.growth("prefix_hit_tokens"), requests.input_tokens.sum()), 1)

    @property
    def new_tokens(self) -> float:
        """At most, of a prompt on average: those that the engine had to read."""
        return float(self.requests.input_tokens.mean() * (1 - np.nan_to_num(self.cached_share)))
