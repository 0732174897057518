"""Find the highest load that each arm holds within the SLO, in as few trials as will do."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from enginelab.common.text import duration
from enginelab.runner import outlook
from enginelab.runner.runner import Runner
from enginelab.runner.task import Task
from enginelab.serving.setup import Setup, set_up
from enginelab.study.bracket import Bracket
from enginelab.study.point import Point
from enginelab.study.schema import Study

Choice = Callable[[str], int | None]  # an arm's next load in steps, or None when it has had enough
Forecast = Callable[[Study, Mapping[str, Setup | None]], list[str]]


class Search:
    """The passes are ordered so that the run has its best answer so far whenever it stops."""

    def __init__(self, runner: Runner, forecast: Forecast) -> None:
        self._runner, self._study, self._state = runner, runner.study, runner.state
        self._scale, self._forecast = self._study.load_scale, forecast
        self._target, self._most = self._scale.start, self._scale.most
        self._deadline_s = runner.progress.began_s + (self._study.time_budget or math.inf)
        self._out_of_time = False

    def run(self) -> None:
        self._runner.progress.expect([], self._state.trials.values())
        repeats = self._study.repeats
        if pending := [
            arm
            for arm in self._study.reference_first
            if self._narrow(arm) or self._unconfirmed(arm, repeats) or arm in self._runner.unchecked()
        ]:
            self._announce(pending)
            self._runner.prepare(pending)
        if self._study.time_budget and len(pending) > 1:
            self._each_arm(lambda arm: None if self.bracket(arm).trials else self._target)
            self._each_arm(self._narrow_unless_beaten)
            self._confirm(lambda arm: not self._is_beaten(arm))
        self._each_arm(self._narrow)
        self._confirm(lambda _: True)
        self._runner.finish_checks(lambda arm: self._has_time(arm, launching=True))
        if self._out_of_time:
            note = (
                f"The time budget of {duration(self._study.time_budget or 0)} "
                "ended the search; running again goes on with it."
            )
            self._state.manifest.notes.append(note)
            self._state.save()
            self._runner.progress.say(note)

    def _announce(self, arms: list[str]) -> None:
        study = self._study
        time = self._forecast(study, {name: set_up(study, name) for name in arms})
        resumed = ["The stored trials are not measured again."] if self._state.trials else []
        self._runner.progress.announce(" ".join([*time, *resumed, outlook.downloads(study, arms)]))

    def bracket(self, arm: str) -> Bracket:
        trials = (meta for meta in self._state.trials.values() if meta.arm == arm)
        levels = {cell.cell: Point.of(dict(cell)).level for cell in self._state.manifest.cells}
        return Bracket.of((self._scale.steps(levels[meta.cell]), bool(meta.meets_slo)) for meta in trials)

    def _narrow(self, arm: str) -> int | None:
        return self.bracket(arm).next_users(self._target, self._most)

    def _lead(self) -> int:
        return max(self.bracket(arm).holds for arm in self._study.arms if not self._fails_quality(arm))

    def _fails_quality(self, arm: str) -> bool:
        return bool(self._runner.quality and self._runner.quality.why_it_fails(arm))

    def _is_beaten(self, arm: str) -> bool:
        return self.bracket(arm).fails_at <= self._lead() or self._fails_quality(arm)

    def _narrow_unless_beaten(self, arm: str) -> int | None:
        """One trial at the leader's load tells whether an arm is worth more."""
        if self._is_beaten(arm):
            return None
        return self._lead() if self.bracket(arm).holds < self._lead() else self._narrow(arm)

    def _unconfirmed(self, arm: str, repeats: int) -> int | None:
        bracket = self.bracket(arm)
        ends = (users for users in bracket.trials if users in (bracket.holds, bracket.fails_at))
        return next((users for users in sorted(ends) if len(bracket.trials[users]) < repeats), None)

    def _confirm(self, wanted: Callable[[str], bool]) -> None:
        """Repeat the trials on both sides of the limit, after a relaunch. If the limit moves, search on."""

        def choose(repeats: int, arm: str) -> int | None:
            return (self._narrow(arm) or self._unconfirmed(arm, repeats)) if wanted(arm) else None

        for repeats in range(2, self._study.repeats + 1):
            self._each_arm(partial(choose, repeats))

    def _each_arm(self, choose: Choice) -> None:
        def promise(arm: str) -> tuple[int, float]:
            trials = [meta for meta in self._state.trials.values() if meta.arm == arm]
            return self.bracket(arm).holds, max((meta.succeeded / meta.took_s for meta in trials), default=0)

        arms = [arm for arm in self._study.reference_first if arm in self._runner.prepared]
        for arm in sorted(arms, key=promise, reverse=True):
            if choose(arm) and self._has_time(arm, launching=True):
                self._runner.measure(arm, self._next_trials(arm, choose))
                self._runner.report_if_worthwhile()

    def _next_trials(self, arm: str, choose: Choice) -> Iterator[Task]:
        while (users := choose(arm)) and self._has_time(arm, launching=False):
            point = replace(self._study.points[0], level=self._scale.level(users))
            tasks = (Task(arm, point, repeat) for repeat in range(1 << 16))
            self._state.plan([task := next(filter(self._state.is_pending, tasks))])
            self._runner.progress.foresee(
                sum(map(self._trials_left, self._runner.prepared)), self._deadline_s
            )
            yield task

    def _trials_left(self, arm: str) -> int:
        confirming = 2 * (self._study.repeats - 1)
        if not self._narrow(arm):
            return confirming if self._unconfirmed(arm, self._study.repeats) else 0
        bracket = self.bracket(arm)
        span = min(bracket.fails_at, self._most) - bracket.holds
        return confirming + math.ceil(math.log2(max(2, span / max(1, bracket.holds // 10))))

    def _has_time(self, arm: str, *, launching: bool) -> bool:
        progress = self._runner.progress
        needed_s = progress.trial_s(arm) + (progress.launch_s(arm) if launching else 0)
        if self._study.quality and arm in self._runner.unchecked():
            needed_s += self._study.quality.max_time_s
        enough = time.monotonic() + needed_s <= self._deadline_s or not self._state.trials
        self._out_of_time |= not enough
        return enough
