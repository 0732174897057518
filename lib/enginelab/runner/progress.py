"""How far a run has come, and how long the rest should take."""

import math
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from enginelab.common.text import count, duration, strip_controls
from enginelab.runner.run_state import Task
from enginelab.study.schema import Study


@dataclass(frozen=True)
class Update:
    text: str
    done: int
    total: int
    remaining_s: float | None

    def __str__(self) -> str:
        left = "" if self.remaining_s is None else f", about {duration(self.remaining_s)} remaining"
        return f"[{self.done}/{self.total}{left}] " * bool(self.total) + strip_controls(self.text)


class Progress:
    def __init__(self, study: Study, show: Callable[[Update], None]) -> None:
        self.began_s = time.monotonic()
        self.lanes = 1  # arms that run at once
        self._study, self._show = study, show
        self._pending: set[Task] = set()
        self._foreseen = 0  # trials of a search, which are not known in advance
        self._deadline_s = math.inf
        self._done = 0
        self._trials_s: dict[
            str, tuple[float, int]
        ] = {}  # sum and number, by cell, point, arm, and "" for all
        self._launches_s: dict[str, float] = {}

    def expect(self, pending: Iterable[Task], stored: Iterable[dict[str, Any]]) -> None:
        self._pending = set(pending)
        for facts in stored:
            self._learn(facts)

    def foresee(self, trials: int, deadline_s: float) -> None:
        self._foreseen, self._deadline_s = trials, deadline_s

    def launched(self, arm: str, took_s: float) -> None:
        self._launches_s[arm] = took_s

    def finished(self, task: Task, facts: dict[str, Any]) -> None:
        self._pending.discard(task)
        self._foreseen = max(0, self._foreseen - 1)
        self._learn(facts)
        parts = [f"{count(facts['succeeded'] + facts['failed'], 'request')} in {duration(facts['took_s'])}"]
        parts += [f"{facts['failed']:,} failed"] * bool(facts["failed"])
        parts += [f"SLO {'met' if facts['meets_slo'] else 'missed'}"] if "meets_slo" in facts else []
        parts += filter(None, [facts.get("halted")])
        self.say(f"{task.arm}, {task.point}, repeat {task.repeat + 1}: {', '.join(parts)}")

    def skip(self, arm: str, cause: str) -> None:
        self._pending = {task for task in self._pending if task.arm != arm}
        self.say(f"{arm} is skipped: {cause}")

    def say(self, text: str) -> None:
        self._show(
            Update(text, self._done, self._done + len(self._pending) + self._foreseen, self.remaining_s())
        )

    def trial_s(self, *keys: str) -> float:
        known = (self._trials_s[key] for key in (*keys, "") if key in self._trials_s)
        return next((total_s / number for total_s, number in known), self._study.trial_s)

    def launch_s(self, arm: str) -> float:
        return self._launches_s.get(arm) or statistics.fmean(self._launches_s.values() or [0])

    def remaining_s(self) -> float | None:
        if not (self._pending or self._foreseen) or not self.trial_s():
            return None
        sessions = {(task.arm, self._study.relaunch and task.repeat) for task in self._pending}
        total_s = sum(self.trial_s(task.cell, f"/{task.point.key}", task.arm) for task in self._pending)
        total_s += sum(self.launch_s(arm) for arm, _ in sessions) + self._foreseen * self.trial_s()
        return max(0, min(total_s / self.lanes, self._deadline_s - time.monotonic()))

    def _learn(self, facts: dict[str, Any]) -> None:
        self._done += 1
        for key in (facts["cell"], "/" + facts["cell"].rpartition("/")[2], facts["arm"], ""):
            total_s, number = self._trials_s.get(key, (0, 0))
            self._trials_s[key] = total_s + facts["took_s"], number + 1
