"""What a log says of its traffic: the lengths, the mean and peak rate, and the demand that follows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from enginelab.common.rows.times import utc_text
from enginelab.common.text import count, duration, rounded
from enginelab.workloads.request_log import Calls, RequestLog

_WINDOWS_S = (60, 10)  # the longest that the log covers twice is taken; a shorter one would measure chance
_BURST_S = 10
_BURST_RATIO = 2  # to the peak rate, from which a burst is pointed out
_LEAST_SPAN_S = 1
_SHORT_LOG_S = 3600
_FEW_REQUESTS = 30
_HEADROOM_PERCENT = 20
_ROUNDING_S = 5e-7  # of an epoch time as a float


@dataclass(frozen=True)
class Period:
    length_s: float
    first: int  # the index of its first request
    requests: int

    @property
    def rate(self) -> float:
        return self.requests / self.length_s

    def of(self, calls: Calls) -> Calls:
        return calls[self.first : self.first + self.requests]


def busiest(at_s: NDArray[np.float64], length_s: float) -> Period:
    """The period with the most of these sorted times. It may start at any of them."""
    ends = np.searchsorted(at_s, at_s + (length_s - _ROUNDING_S))
    requests = np.maximum(1, ends - np.arange(len(at_s)))
    return Period(length_s, int(requests.argmax()), int(requests.max()))


def summary(log: RequestLog) -> list[str]:
    calls = log.calls
    size = f"The log has {count(len(calls), 'request')}"
    if calls.span_s < _LEAST_SPAN_S:
        return [f"{size}, with no second between any two, so it gives no peak rate. {lengths(calls)}"]
    # A coarse clock's last tick is covered to its end. Otherwise the log ends with an arrival.
    span_s = calls.span_s + log.tick_s
    mean_rate = (len(calls) if log.tick_s else len(calls) - 1) / span_s
    window_s = next((length_s for length_s in _WINDOWS_S if 2 * length_s <= span_s), None)
    rates = [f"Its mean rate is {rounded(mean_rate)} requests/s."]
    if window_s:
        peak = busiest(calls.at_s, max(window_s, log.tick_s))
        peak_rate = max(peak.rate, mean_rate)
        rates.append(f"Its peak rate is {rounded(peak_rate)} requests/s, with {described(log, peak)}.")
        rates += _doubts(log, peak)
    else:
        peak_rate = mean_rate
        rates.append("It is too short to show a peak rate, so the mean stands in for that.")
    if span_s < _SHORT_LOG_S:
        rates.append("A log of under an hour may miss your real peak.")
    demand = f"demand: {{request_rate: {_rounded_up(peak_rate):g}, headroom_percent: {_HEADROOM_PERCENT}}}"
    return [
        f"{size} over {duration(span_s)}. {lengths(calls)}",
        " ".join(rates),
        f"To size a fleet for this log, give the study `request_rate: auto`, an `slo` and `{demand}`.",
    ]


def described(log: RequestLog, period: Period) -> str:
    """The date is in the quotes that `publish` hides."""
    start = f", from “{utc_text(log.calls.at_s[period.first])}”" if log.has_dates else ""
    return f"{count(period.requests, 'request')} in the busiest {period.length_s:g} s{start}"


def _doubts(log: RequestLog, peak: Period) -> Iterator[str]:
    """What the peak rate alone would hide."""
    if peak.requests < _FEW_REQUESTS:
        yield "So few requests give only a rough rate."
    burst = busiest(log.calls.at_s, max(_BURST_S, log.tick_s))
    if burst.requests >= _FEW_REQUESTS and burst.rate >= _BURST_RATIO * peak.rate:
        yield f"A burst of {burst.length_s:g} s reached {rounded(burst.rate)} requests/s."
    offered = busiest(np.sort(np.concatenate([log.calls.at_s, log.unserved_at_s])), peak.length_s)
    if offered.requests > peak.requests:
        yield f"With the calls that failed or have no tokens, the peak is {rounded(offered.rate)} requests/s."


def lengths(calls: Calls) -> str:
    return f"Input tokens: {_spread(calls.input_tokens)}. Output tokens: {_spread(calls.output_tokens)}."


def _spread(tokens: NDArray[np.int32]) -> str:
    median, high = np.percentile(tokens, [50, 95])
    return f"mean {tokens.mean():,.0f}, median {median:,.0f}, p95 {high:,.0f}, longest {tokens.max():,}"


def _rounded_up(rate: float) -> float:
    """To three digits, so that the demand is never under the peak."""
    step = 10.0 ** (math.floor(math.log10(rate)) - 2)
    return math.ceil(round(rate / step, 3)) * step
