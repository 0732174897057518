"""How far a run has come, and how long the rest should take."""

import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from enginelab.study.schema import Study
from enginelab.sweep.ledger import Task
from enginelab.text import duration, inert


@dataclass(frozen=True)
class Update:
    text: str
    done: int
    total: int
    elapsed_s: float
    remaining_s: float | None

    def __str__(self) -> str:
        left = "" if self.remaining_s is None else f", about {duration(self.remaining_s)} remaining"
        return f"[{self.done}/{self.total}{left}] {inert(self.text)}"


class Progress:
    def __init__(self, study: Study, show: Callable[[Update], None]) -> None:
        self._study, self._show = study, show
        self._began_s = time.monotonic()
        self._owed: set[Task] = set()
        self._done = 0
        self._trials_s: dict[str, list[float]] = {}  # by cell, by point, by arm, and under "" for all
        self._launches_s: dict[str, float] = {}
        self.lanes = 1  # arms that run at once

    def expect(self, owed: Iterable[Task], stored: Iterable[dict[str, Any]]) -> None:
        self._owed = set(owed)
        for facts in stored:
            self.learn(facts)

    def learn(self, facts: dict[str, Any]) -> None:
        self._done += 1
        for key in (facts["cell"], "/" + facts["cell"].rpartition("/")[2], facts["arm"], ""):
            self._trials_s.setdefault(key, []).append(facts["took_s"])

    def launched(self, arm: str, took_s: float) -> None:
        self._launches_s[arm] = took_s

    def finished(self, task: Task, facts: dict[str, Any]) -> None:
        self._owed.discard(task)
        self.learn(facts)
        failed = f", {facts['failed']:,} failed" if facts["failed"] else ""
        outcome = f"{facts['succeeded'] + facts['failed']:,} requests in {duration(facts['took_s'])}{failed}"
        halted = f"; {facts['halted']}" if facts.get("halted") else ""
        self.say(f"{task.arm}, {task.point}, repeat {task.repeat + 1}: {outcome}{halted}")

    def skip(self, arm: str, cause: str) -> None:
        self._owed = {task for task in self._owed if task.arm != arm}
        self.say(f"{arm} is skipped: {cause}")

    def say(self, text: str) -> None:
        total, elapsed_s = self._done + len(self._owed), time.monotonic() - self._began_s
        self._show(Update(text, self._done, total, elapsed_s, self.remaining_s()))

    def remaining_s(self) -> float | None:
        if not self._owed or not (self._trials_s or self._study.duration_s):
            return None
        means_s = {key: statistics.fmean(seen) for key, seen in self._trials_s.items()}

        def trial_s(task: Task) -> float:
            known = (means_s.get(key) for key in (task.cell, f"/{task.point.key}", task.arm, ""))
            return next(filter(None, known), self._study.duration_s or 0)

        visits = {(task.arm, self._study.relaunch and task.repeat) for task in self._owed}
        usual_s = statistics.fmean(self._launches_s.values() or [0])
        launches_s = sum(self._launches_s.get(arm, usual_s) for arm, _ in visits)
        return (sum(map(trial_s, self._owed)) + launches_s) / self.lanes
