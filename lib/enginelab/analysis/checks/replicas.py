"""Did the router spread the load evenly over an arm's replicas?"""

from collections.abc import Iterator, Sequence
from statistics import fmean

from enginelab.analysis.finding import Finding
from enginelab.stats.replicas import replica_shares
from enginelab.stats.trial import Pool

_MOST_OVER_EVEN = 1.25  # times the even share
_LEAST_EXCESS = 1  # requests over the even share; less is what is left over from dividing them


class UnevenLoad(Finding):
    requests: Sequence[int]  # that each replica got, in the most uneven trial


class UnevenQueues(Finding):
    """They got as many requests as each other, but one was slower to serve its own."""

    in_flight: Sequence[float]  # on average on each replica, in the most uneven trial


def check_balance(pool: Pool) -> Iterator[Finding]:
    """Trial by trial, since the busiest replica may be another one each time, which pooling would hide."""
    trials = [replica_shares(trial) for trial in pool.trials if trial.meta.replicas]
    if requests := _most_uneven([[share.requests for share in shares] for shares in trials]):
        yield UnevenLoad(tuple(map(int, requests)))
    elif in_flight := _most_uneven([[share.in_flight_mean for share in shares] for shares in trials]):
        yield UnevenQueues(tuple(in_flight))


def _most_uneven(trials: Sequence[list[float]]) -> list[float] | None:
    uneven = filter(_is_uneven, trials)
    return max(uneven, key=lambda loads: max(loads) / fmean(loads), default=None)


def _is_uneven(loads: list[float]) -> bool:
    even = fmean(loads)
    return max(loads) > _MOST_OVER_EVEN * even and max(loads) >= even + _LEAST_EXCESS
