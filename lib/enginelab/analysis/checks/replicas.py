"""Did the router spread the load evenly over an arm's replicas?"""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

from enginelab.analysis.finding import Finding
from enginelab.stats.replicas import replica_shares
from enginelab.stats.trial import Pool, TrialStats

_MOST_OVER_EVEN = 1.25  # times the even share
_LEAST_DEVIATIONS = 3  # over the even share, of the counts that choosing at random would give
_LEAST_EXTRA_IN_FLIGHT = 1  # less is what is left over from dividing the users
_LEAST_REQUESTS = 10  # for each replica, before its queue says anything
_LEAST_SAMPLES = 10  # of each replica's queue


class UnevenLoad(Finding):
    requests: Sequence[int]  # that each replica got, in the most uneven trial


class UnevenQueues(Finding):
    """They got as many requests as each other, but one was slower to serve its own."""

    in_flight: Sequence[float]  # on average on each replica, in the most uneven trial


def check_balance(pool: Pool) -> Iterator[Finding]:
    """Trial by trial, since the busiest replica may be another one each time, which pooling would hide."""
    trials = [trial for trial in pool.trials if len(trial.meta.replicas) > 1 and not trial.meta.halted]
    counts = ([share.requests for share in replica_shares(trial)] for trial in trials)
    watched = filter(_was_watched_long_enough, trials)
    queues = ([share.in_flight_mean for share in replica_shares(trial)] for trial in watched)
    if requests := max(filter(_counts_differ, counts), key=_times_even, default=None):
        yield UnevenLoad(tuple(map(int, requests)))
    elif in_flight := max(filter(_queues_differ, queues), key=_times_even, default=None):
        yield UnevenQueues(tuple(in_flight))


def _times_even(loads: Sequence[float]) -> float:
    return max(loads) / fmean(loads)


def _counts_differ(requests: Sequence[float]) -> bool:
    even = fmean(requests)
    deviation = math.sqrt(even * (1 - 1 / len(requests)))  # of a binomial count
    return max(requests) > even + _LEAST_DEVIATIONS * deviation and _times_even(requests) > _MOST_OVER_EVEN


def _queues_differ(in_flight: Sequence[float]) -> bool:
    has_more = max(in_flight) >= fmean(in_flight) + _LEAST_EXTRA_IN_FLIGHT
    return has_more and _times_even(in_flight) > _MOST_OVER_EVEN


def _was_watched_long_enough(trial: TrialStats) -> bool:
    samples = min(len(trial.under_load(own)) for own in trial.replica_samples)
    return samples >= _LEAST_SAMPLES and trial.meta.succeeded >= _LEAST_REQUESTS * len(trial.meta.replicas)
