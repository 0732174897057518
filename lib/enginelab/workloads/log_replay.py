"""From a request log to the trace that a study replays."""

import math
from array import array
from dataclasses import replace

import numpy as np

from enginelab.study.schema import Study
from enginelab.workloads.log_summary import busiest, described, lengths, summary
from enginelab.workloads.recorded import Recording, Turns
from enginelab.workloads.request_log import TICKS_S, Calls, RequestLog
from enginelab.workloads.traces import Trace, note_on_cuts

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2  # its multiples fill the unit interval evenly, however few are taken
_GENERATED = "The prompts are generated and share no prefix, so a prefix cache gains nothing here."


def trace_of(log: RequestLog, study: Study, context: int | None) -> Trace:
    notes = [*summary(log), *log.notes]
    calls = log.calls
    if study.trace_peak:
        period = busiest(calls.at_s, max(study.trace_peak, log.tick_s))
        calls = period.of(calls)
        notes.append(f"`trace_peak` keeps only the {described(log, period)}. {lengths(calls)}")

    # A night's lull, squeezed into a search's trial with the day's requests, would make those one burst.
    keeps_times = bool(study.trace_peak) or not study.kind.searches_load
    if keeps_times and log.tick_s:
        calls = _spread_over(calls, log.tick_s)
        tick = TICKS_S[log.tick_s]
        notes.append(f"The log's times are whole {tick}s, so a request gets a random moment in its {tick}.")
    if study.kind.searches_load:
        calls = _evenly_mixed(calls)
    notes.append(f"{_how_played(study)} {_GENERATED}")

    scale = study.sessions.scale
    if scale != 1:
        notes.append(f"The log's figures are as recorded, before `sessions.scale` multiplies by {scale:g}.")
    arrivals = _recorded(calls, Recording(scale, context))
    notes += note_on_cuts(arrivals)
    return Trace(
        [],
        arrivals,
        arrivals.recording.longest_tokens,
        notes,
        has_separate_sessions=False,
        unusual_block_tokens=None,
        keeps_times=keeps_times,
    )


def _how_played(study: Study) -> str:
    source = "that period" if study.trace_peak else "the log"
    if not study.kind.searches_load:
        return f"Each trial plays {source} in order from its start, for as many requests as the trial has."
    drawn = f"Each trial draws its lengths evenly from all of {source}"
    if study.axis != "request_rate":
        return f"{drawn}."
    return f"{drawn}, and {'keeps its bursts' if study.trace_peak else 'has Poisson arrivals'}."


def _spread_over(calls: Calls, tick_s: int) -> Calls:
    """A clock that is too coarse for the traffic would make bursts that never happened."""
    moments_s = np.random.default_rng(0).uniform(0, tick_s, len(calls))
    return replace(calls, at_s=np.sort(calls.at_s + moments_s))


def _evenly_mixed(calls: Calls) -> Calls:
    """A trial plays only the first calls, so any number of those must be like the whole in size."""
    sizes = calls.input_tokens / calls.input_tokens.mean() + calls.output_tokens / calls.output_tokens.mean()
    quantiles = (0.5 + _GOLDEN_RATIO * np.arange(len(calls))) % 1
    order = np.empty(len(calls), np.intp)
    order[np.argsort(quantiles)] = np.argsort(sizes, kind="stable")
    return replace(calls[order], at_s=calls.at_s)


def _recorded(calls: Calls, recording: Recording) -> Turns:
    recording.origin_s = float(calls.at_s[0])
    all_lengths = zip(map(int, calls.input_tokens), map(int, calls.output_tokens), strict=True)
    for number, (at_s, pair) in enumerate(zip(calls.at_s, all_lengths, strict=True)):
        recording.add(number, at_s, pair, None)
    return Turns(recording, array("i", range(len(calls))))
