"""Did the router spread the load evenly over an arm's replicas?"""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

from enginelab.analysis.finding import Finding
from enginelab.stats.replicas import replica_shares
from enginelab.stats.trial import Pool, TrialStats

_MOST_OFF_EVEN = 0.25  # of the even share
_LEAST_DEVIATIONS = 3  # from the even share, of the counts that choosing at random would give
_LEAST_REQUESTS_OFF = 1  # in flight; less is what is left over from dividing the users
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
    if requests := max(filter(_counts_differ, counts), key=_share_off_even, default=None):
        yield UnevenLoad(tuple(map(int, requests)))
    elif in_flight := max(filter(_queues_differ, queues), key=_share_off_even, default=None):
        yield UnevenQueues(tuple(in_flight))


def _off_even(loads: Sequence[float]) -> float:
    """An idle replica counts as a busy one does: among many, it leaves the others only a little more."""
    even = fmean(loads)
    return max(abs(load - even) for load in loads)


def _share_off_even(loads: Sequence[float]) -> float:
    return _off_even(loads) / fmean(loads)


def _counts_differ(requests: Sequence[float]) -> bool:
    deviation = math.sqrt(fmean(requests) * (1 - 1 / len(requests)))  # of a binomial count
    return _off_even(requests) > _LEAST_DEVIATIONS * deviation and _share_off_even(requests) > _MOST_OFF_EVEN


def _queues_differ(in_flight: Sequence[float]) -> bool:
    return _off_even(in_flight) >= _LEAST_REQUESTS_OFF and _share_off_even(in_flight) > _MOST_OFF_EVEN


def _was_watched_long_enough(trial: TrialStats) -> bool:
    samples = min(len(trial.under_load(own)) for own in trial.replica_samples)
    requests_each = trial.figures["requests"] / len(trial.meta.replicas)
    return samples >= _LEAST_SAMPLES and requests_each >= _LEAST_REQUESTS
