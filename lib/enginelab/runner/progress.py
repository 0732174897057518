"""How far a run has come, and how long the rest should take."""

import math
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from enginelab.common.text import count, duration, strip_controls
from enginelab.runner.task import Task
from enginelab.store.records import TrialMetadata
from enginelab.study.schema import Study


@dataclass(frozen=True)
class Update:
    text: str
    done: int
    total: int
    remaining_s: float | None
    is_notice: bool = False  # it stays in view while the run goes on

    def __str__(self) -> str:
        left = "" if self.remaining_s is None else f", about {duration(self.remaining_s)} remaining"
        return strip_controls(f"[{self.done}/{self.total}{left}] {self.text}" if self.total else self.text)


class Progress:
    def __init__(self, study: Study, show: Callable[[Update], None]) -> None:
        self.began_s = time.monotonic()
        self.lanes = 1  # arms that run at once
        self._study, self._show = study, show
        self._pending: set[Task] = set()
        self._foreseen = 0  # trials of a search, which are not known in advance
        self._deadline_s = math.inf
        self._done = 0
        # Total seconds and number of trials, by cell, by load point, by arm, and under "" for all.
        self._trials_s: dict[str, tuple[float, int]] = {}
        self._launches_s: dict[str, float] = {}

    def expect(self, pending: Iterable[Task], stored: Iterable[TrialMetadata]) -> None:
        self._pending = set(pending)
        for meta in stored:
            self._learn(meta)

    def foresee(self, trials: int, deadline_s: float) -> None:
        self._foreseen, self._deadline_s = trials, deadline_s

    def launched(self, arm: str, took_s: float) -> None:
        self._launches_s[arm] = took_s

    def finished(self, task: Task, meta: TrialMetadata) -> None:
        self._pending.discard(task)
        self._foreseen = max(0, self._foreseen - 1)
        self._learn(meta)
        parts = [f"{count(meta.succeeded + meta.failed, 'request')} in {duration(meta.took_s)}"]
        if meta.failed:
            parts.append(f"{meta.failed:,} failed")
        if meta.meets_slo is not None:
            parts.append("SLO met" if meta.meets_slo else "SLO missed")
        if meta.halted:
            parts.append(meta.halted)
        self.say(f"{task.arm}, {task.point}, repeat {task.repeat + 1}: {', '.join(parts)}")

    def skip(self, arm: str, cause: str) -> None:
        self._pending = {task for task in self._pending if task.arm != arm}
        self.say(f"{arm} is skipped: {cause}")

    def say(self, text: str) -> None:
        self._show(
            Update(text, self._done, self._done + len(self._pending) + self._foreseen, self.remaining_s())
        )

    def announce(self, text: str) -> None:
        self._show(Update(text, 0, 0, None, is_notice=True))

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

    def _learn(self, meta: TrialMetadata) -> None:
        self._done += 1
        for key in (meta.cell, "/" + meta.cell.rpartition("/")[2], meta.arm, ""):
            total_s, number = self._trials_s.get(key, (0, 0))
            self._trials_s[key] = total_s + meta.took_s, number + 1
