"""The order of a study's trials."""

import math
from collections.abc import Sequence

from enginelab.runner.run_state import Task
from enginelab.study.schema import Study


def rotated(arms: Sequence[str], repeat: int, repeats: int) -> list[str]:
    """Each arm comes early, midway and late in turn, so that drift falls on all alike."""
    shift = repeat * math.ceil(len(arms) / repeats) % len(arms)
    return [*arms[shift:], *arms[:shift]]


def rounds(study: Study) -> list[list[list[Task]]]:
    """Rounds of sessions. A session is the tasks that one launch serves."""
    arms, points = list(study.arms), study.points
    if not study.relaunch and any(not arm.url for arm in study.resolved_arms.values()):
        return [
            [[Task(arm, point, each) for each in range(study.rounds) for point in points] for arm in arms]
        ]
    return [
        [[Task(arm, point, repeat) for point in points] for arm in rotated(arms, repeat, study.rounds)]
        for repeat in range(study.rounds)
    ]
