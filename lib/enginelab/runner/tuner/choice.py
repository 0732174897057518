"""Choose the next settings to try, and the best so far. It launches nothing, so it can be simulated.

It starts from the arm as it is, and changes one setting of the best candidate at a time. Once every value has
had its turn, the launches that are left measure the two best again.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from enginelab.engines.knobs import Knob
from enginelab.store.records import Candidate, Glance
from enginelab.study.vary import Changes

# What a change must gain to be kept. Launches differ by about this much, so a smaller gain is likely luck.
_LEAST_GAIN = 0.03
_MAX_WORK_OFF = 0.05


@dataclass(frozen=True)
class Attempt:
    candidate: Candidate
    glances: Sequence[Glance]

    @property
    def is_out(self) -> bool:
        return bool(self.candidate.ruled_out or self.candidate.error or self.candidate.worse_answers)


@dataclass(frozen=True)
class Proposal:
    changes: Changes
    parent: str | None = None
    led_by: str | None = None


def ranked(attempts: Sequence[Attempt], margin: float) -> list[Attempt]:
    """The best come first: the fastest within the SLO, and then those that miss it by least."""
    sound = [each for each in attempts if each.glances and not each.is_out]
    work = [fmean(glance.output_share for glance in each.glances) for each in sound]

    def score(attempt: Attempt) -> tuple[bool, float]:
        over = fmean(max(glance.against_slo.values(), default=0) for glance in attempt.glances)
        value = fmean(math.log(glance.speed) for glance in attempt.glances) if over <= 1 else -math.log(over)
        return over <= 1, value - len(attempt.candidate.changes) * max(margin, _LEAST_GAIN)

    # One that cuts its replies short would win by doing less.
    equal = (each for each, share in zip(sound, work, strict=True) if share > work[0] - _MAX_WORK_OFF)
    return sorted(equal, key=score, reverse=True)


def propose(attempts: Sequence[Attempt], knobs: Sequence[Knob], margin: float) -> Proposal | None:
    """None if nothing is left to try. Changes that were tried before ask for another launch of them."""
    if not attempts:
        return Proposal({})
    if unfinished := next((each for each in attempts if not each.glances and not each.is_out), None):
        return Proposal(unfinished.candidate.changes)
    best, tried = ranked(attempts, margin), [each.candidate.changes for each in attempts]
    start = best[0] if best else attempts[0]  # a change may mend an arm that crashes as it is
    for proposal in (*_new_values(start, tried, knobs), *_simpler(start)):
        if proposal.changes not in tried:
            return proposal
    return Proposal(min(best[:2], key=lambda each: len(each.glances)).candidate.changes) if best else None


def _new_values(start: Attempt, tried: Sequence[Changes], knobs: Sequence[Knob]) -> list[Proposal]:
    """First what may mend a problem of the last trial, and then each setting in turn."""
    changes, signs = start.candidate.changes, _signs(start)
    seen = {(key, repr(value)) for each in tried for key, value in each.items()}
    turns, options = Counter(key for key, _ in seen), []
    for knob in knobs:
        for value in (value for value in knob.values if (knob.key, repr(value)) not in seen):
            sign = next((sign for sign in signs if sign in knob.helps(value, changes.get(knob.key))), None)
            proposal = Proposal(changes | {knob.key: value}, start.candidate.name, sign)
            options.append(((sign is None, turns[knob.key]), proposal))
    return [proposal for _, proposal in sorted(options, key=lambda option: option[0])]


def _signs(attempt: Attempt) -> list[str]:
    if not attempt.glances:
        return []
    last = attempt.glances[-1]
    return [*(key.partition("_")[0] for key, share in last.against_slo.items() if share > 1), *last.signs]


def _simpler(start: Attempt) -> Iterator[Proposal]:
    """An early change may have been luck, or may no longer matter."""
    changes = start.candidate.changes
    for key in changes:
        yield Proposal(
            {other: value for other, value in changes.items() if other != key}, start.candidate.name
        )
