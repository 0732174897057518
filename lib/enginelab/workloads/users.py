"""The users of one capacity trial, each with an endless session."""

import random
from array import array
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, count, islice

from enginelab.load.wire.dialect import Request
from enginelab.study.session_sizes import spaced
from enginelab.study.sessions import Sessions
from enginelab.workloads import agents
from enginelab.workloads.prompts import Prompts
from enginelab.workloads.recorded import Turns
from enginelab.workloads.traces import Trace
from enginelab.workloads.turns import Turn, Writer, cache_entries

Script = Iterator[tuple[Turn, int]]  # each turn with its owner; see `Writer.request`
_READY_TURNS = 64


class Users:
    def __init__(
        self, spec: Sessions, trace: Trace | None, context: int, users: int, prompts: Prompts, salt: int
    ) -> None:
        self._spec = spec
        self._writer = Writer(prompts, salt)
        self.latest: dict[int, tuple[Turn, int]] = {}
        self._working_sets: list[int] = []
        self._scripts: list[Script] = []
        shared = _laps(trace.arrivals) if trace else iter(())
        for user in range(users):
            seed = f"{prompts.seed}/{salt}"
            if trace is None:
                script: Script = ((turn, 0) for turn in agents.session(spec, context, user, seed))
            elif trace.sessions:
                script = self._recorded(trace.sessions, user, users)
            else:
                script = self._dealt(shared, random.Random(f"{seed}/{user}"))
            # Arrivals are dealt as users ask for them, which keeps the order that their sharing rests on.
            ready = [] if trace and not trace.sessions else list(islice(script, _READY_TURNS))
            self._writer.prepare(turn for turn, _ in ready)
            self._scripts.append(chain(ready, script))

    def histories(self) -> list[Request]:
        """What each user has sent before the trial. Sent once, it leaves the cache as a long run would."""
        requests = [replace(next(self.turns(user))[1], max_tokens=1) for user in range(len(self._scripts))]
        self._working_sets.append(self._working_set())
        return requests

    def turns(self, user: int) -> Iterator[tuple[float, Request]]:
        """Yield each think time and request. A request is made during the think time before it is due."""
        for turn, owner in self._scripts[user]:
            self.latest[user] = turn, owner
            yield (
                min(turn.think_s, self._spec.scale * self._spec.max_think_s),
                self._writer.request(turn, owner),
            )

    def mean_working_set(self) -> int:
        sizes = [*self._working_sets, self._working_set()]
        return round(sum(sizes) / len(sizes))

    def _working_set(self) -> int:
        """The tokens of every user's latest prompt, with what they share counted once."""
        held = {
            (owner, entry) for turn, owner in self.latest.values() for entry in cache_entries(turn.blocks)
        }
        return sum(tokens for _, (_, tokens) in held)

    def _recorded(self, sessions: list[Turns], user: int, users: int) -> Script:
        """A user starts part of the way through one session, then takes up others."""
        for number in count(user, users):
            turns = sessions[number % len(sessions)]
            start = int(spaced(user) * len(turns)) if number == user else 0
            yield from ((turn, number // len(sessions)) for turn in turns.after(start))

    def _dealt(self, shared: Script, rng: random.Random) -> Script:
        return ((replace(turn, think_s=agents.think_s(self._spec, rng)), owner) for turn, owner in shared)


def _laps(turns: Turns) -> Script:
    """Each lap has an owner of its own, so that it finds nothing of the last in a cache."""
    return ((turn, owner) for owner in count() for turn in turns)


def replayed(trace: Trace, prompts: Prompts, salt: int) -> Iterator[Request]:
    writer = Writer(prompts, salt)
    return (writer.request(turn, owner) for turn, owner in _laps(trace.arrivals))


def replay_times_s(trace: Trace, rate: float, requests: int) -> Iterator[float]:
    """The first arrivals, bursts and all, stretched so that these very ones have a mean rate of `rate`."""
    times_s = array("d", islice(trace.arrivals.times_s(), requests))
    if not times_s[-1]:  # they share one timestamp, so the trace does not say how they were spaced
        return (number / rate for number in range(requests))

    def recorded_s(number: int) -> float:
        lap, index = divmod(number, len(times_s))
        return lap * times_s[-1] * len(times_s) / (len(times_s) - 1) + times_s[index]

    stretch = (requests - 1) / rate / recorded_s(requests - 1)
    return (stretch * recorded_s(number) for number in range(requests))


def poisson_times_s(rate: float, requests: int, seed: str) -> Iterator[float]:
    """With exactly the mean rate, like a replay. Between its ends, a Poisson process is uniform."""
    rng = random.Random(seed)
    end_s = (requests - 1) / rate
    between_s = sorted(rng.uniform(0, end_s) for _ in range(requests - 2))
    return islice([0.0, *between_s, end_s], requests)
