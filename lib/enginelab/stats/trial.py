"""The figures of one trial, and of a cell's trials pooled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from enginelab.stats.figures import Figures, from_summary, pool_summaries, ratio, summarize
from enginelab.stats.overload import queue_grows
from enginelab.stats.requests import Requests, read_requests
from enginelab.stats.samples import are_partial, values_of, without_engine_metrics
from enginelab.stats.slo import OVERLOADED, LatencyBounds, Limits, good_requests
from enginelab.stats.steps import Steps
from enginelab.stats.totals import Totals, peak_in_flight, totals_of
from enginelab.stats.validity import has_too_many_failures, is_client_saturated
from enginelab.store.records import TrialMetadata
from enginelab.store.trial import Trial
from enginelab.study.point import Point


@dataclass(frozen=True, eq=False)
class TrialStats:
    """All that the runner and the analysis need of a trial, so that its event times can leave memory."""

    meta: TrialMetadata
    point: Point
    requests: Requests
    totals: Totals
    samples: list[dict[str, float]]  # of the GPUs and the engine, with `at_s` on the requests' clock
    has_partial_metrics: bool = False  # so `samples` leaves out the engine's
    steps: Steps = field(default_factory=Steps)
    replica_samples: Sequence[list[dict[str, float]]] = ()  # of each engine behind our router

    @classmethod
    def of(cls, trial: Trial, point: Point) -> Self:
        meta = trial.meta
        requests, arrivals = read_requests(trial.table)
        if meta.window_s is not None:  # an imported file that does not say when each request was sent
            unknown_s = np.full(len(requests), math.nan)
            requests = replace(requests, sent_s=unknown_s, end_s=unknown_s)
        samples = _timed(meta.samples, arrivals.origin_ns)
        replica_samples = [_timed(replica.samples, arrivals.origin_ns) for replica in meta.replicas]
        is_partial = are_partial(samples, np.nan_to_num(requests.output_tokens[requests.ok]).tolist())
        if is_partial:
            samples = list(map(without_engine_metrics, samples))
        totals = totals_of(meta, requests, arrivals, point.axis)
        steps = Steps.of(requests, arrivals)
        return cls(meta, point, requests, totals, samples, is_partial, steps, replica_samples)

    @property
    def is_summary(self) -> bool:
        """Whether it was imported from a file that holds no requests."""
        return self.meta.summary is not None

    @property
    def was_cut_short(self) -> bool:
        return bool(self.meta.sessions and self.meta.sessions.cut_short)

    @cached_property
    def figures(self) -> Figures:
        if self.meta.summary:
            return from_summary(self.meta.summary)
        return summarize(self.requests, self.totals)

    @property
    def client_fell_behind(self) -> bool:
        return self.meta.strain is not None and is_client_saturated(self.requests, self.meta.strain)

    @cached_property
    def peak_in_flight(self) -> int:
        return peak_in_flight(self.requests)

    @cached_property
    def queue_grows(self) -> bool | None:
        """None in a closed loop, and where the times of sending are unknown."""
        if self.point.axis != "request_rate" or self.is_summary or self.meta.window_s is not None:
            return None
        return queue_grows(self.requests)

    @cached_property
    def latency(self) -> LatencyBounds:
        if self.is_summary:
            return LatencyBounds.of_summary(self.figures)
        bounds = LatencyBounds.of_requests(self.requests)
        return bounds.or_slower() if self.was_cut_short else bounds

    @property
    def sustained_latency(self) -> LatencyBounds:
        """What a search goes by. A load that the server cannot keep up would miss any SLO in the end."""
        is_overloaded = self.queue_grows or self.broke_down or _fails_too_often(self.figures)
        return OVERLOADED if is_overloaded else self.latency

    @property
    def broke_down(self) -> bool:
        return bool(self.meta.halted) or not self.figures["requests"]

    def under_load(self, samples: Sequence[dict[str, float]]) -> list[dict[str, float]]:
        """The samples of an engine's queue between the first request and the last token."""
        during = (sample for sample in samples if 0 < sample["at_s"] < self.totals.window_s)
        return [sample for sample in during if "waiting" in sample and "running" in sample]

    def sampled(self, name: str) -> list[float]:
        return values_of(self.samples, name)

    def growth(self, counter: str) -> float:
        """How much one of the engine's counters rose during the trial."""
        values = self.sampled(counter)
        return values[-1] - values[0] if len(values) > 1 else math.nan


@dataclass(frozen=True, eq=False)
class Pool:
    """One trial or more of one cell, taken together."""

    trials: Sequence[TrialStats]

    @property
    def has_summaries(self) -> bool:
        return any(trial.is_summary for trial in self.trials)

    @cached_property
    def requests(self) -> Requests:
        return Requests.pooled([trial.requests for trial in self.trials])

    @cached_property
    def totals(self) -> Totals:
        return Totals.pooled(trial.totals for trial in self.trials)

    @cached_property
    def figures(self) -> Figures:
        if not self.has_summaries:
            return summarize(self.requests, self.totals)
        names = {name for trial in self.trials for name in trial.meta.summary or ()}
        return pool_summaries([trial.figures for trial in self.trials], names)

    @cached_property
    def latency(self) -> LatencyBounds:
        if self.has_summaries:
            return LatencyBounds.of_summary(self.figures)
        bounds = LatencyBounds.of_requests(self.requests)
        return bounds.or_slower() if any(trial.was_cut_short for trial in self.trials) else bounds

    @property
    def is_overloaded(self) -> bool:
        """Whether the server could not keep this load up, whatever the SLO."""
        broke_down = any(trial.broke_down for trial in self.trials)
        return broke_down or bool(self.queue_grows) or _fails_too_often(self.figures)

    @property
    def queue_grows(self) -> bool | None:
        """Whether it did in half or more of the trials that can tell."""
        votes = [trial.queue_grows for trial in self.trials if trial.queue_grows is not None]
        return 2 * sum(votes) >= len(votes) if votes else None

    def goodput_per_s(self, limits: Limits) -> float:
        if self.has_summaries or not limits or not self.requests.ok.any():
            return math.nan
        return ratio(good_requests(self.requests, limits).sum(), self.totals.window_s)

    def sampled(self, name: str) -> list[float]:
        return [value for trial in self.trials for value in trial.sampled(name)]

    def growth(self, counter: str) -> float:
        return sum(trial.growth(counter) for trial in self.trials)


def _timed(samples: Sequence[dict[str, float]], origin_ns: int) -> list[dict[str, float]]:
    return [{**sample, "at_s": (sample["at_ns"] - origin_ns) / 1e9} for sample in samples]


def _fails_too_often(figures: Figures) -> bool:
    return has_too_many_failures(figures["requests"], figures["failed"])
