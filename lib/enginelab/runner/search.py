"""Find the most users that each arm holds within the SLO, in as few trials as will do."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from enginelab.common.errors import LaunchError
from enginelab.common.text import duration
from enginelab.runner.run_state import Task
from enginelab.study.bracket import Bracket
from enginelab.study.point import Point

if TYPE_CHECKING:
    from enginelab.runner.runner import Runner

Choice = Callable[[str], int | None]  # an arm's next number of users, or None when it has had enough


class Search:
    """The passes are ordered so that the run has its best answer so far whenever it stops."""

    def __init__(self, runner: "Runner") -> None:
        self._runner, self._study, self._state = runner, runner.study, runner.state
        self._target = self._study.users or 1
        self._most = self._study.most_users
        self._deadline_s = runner.progress.began_s + (self._study.time_budget or math.inf)
        self._starved = False

    def run(self) -> None:
        self._runner.progress.expect([], self._state.trials.values())
        if pending := [
            arm
            for arm in self._study.arms
            if self._narrow(arm) or self._unconfirmed(arm, self._study.repeats)
        ]:
            self._runner.prepare(pending)
        if self._study.time_budget and len(pending) > 1:
            self._each_arm(lambda arm: None if self.bracket(arm).trials else self._target)
            self._each_arm(self._narrow_unless_beaten)
            self._confirm(lambda arm: not self._is_beaten(arm))
        self._each_arm(self._narrow)
        self._confirm(lambda _: True)
        if self._starved:
            note = (
                f"The time budget of {duration(self._study.time_budget or 0)} "
                "ended the search; running again goes on with it."
            )
            self._state.manifest["notes"].append(note)
            self._state.save()
            self._runner.progress.say(note)

    def bracket(self, arm: str) -> Bracket:
        trials = (facts for facts in self._state.trials.values() if facts["arm"] == arm)
        return Bracket.of((facts["sessions"]["users"], facts["meets_slo"]) for facts in trials)

    def _narrow(self, arm: str) -> int | None:
        return self.bracket(arm).next_users(self._target, self._most)

    def _lead(self) -> int:
        return max(self.bracket(arm).holds for arm in self._study.arms)

    def _is_beaten(self, arm: str) -> bool:
        return self.bracket(arm).fails_at <= self._lead()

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
            trials = [facts for facts in self._state.trials.values() if facts["arm"] == arm]
            return self.bracket(arm).holds, max(
                (facts["succeeded"] / facts["took_s"] for facts in trials), default=0
            )

        for arm in sorted(self._runner.prepared, key=promise, reverse=True):
            if choose(arm) and self._has_time(arm, launching=True):
                try:
                    self._run_session(arm, choose)
                except LaunchError as fault:
                    self._runner.skip(arm, str(fault))
                self._runner.report_if_worthwhile()

    def _run_session(self, arm: str, choose: Choice) -> None:
        with self._runner.session(arm) as session:
            while (users := choose(arm)) and self._has_time(arm, launching=False):
                point = Point("concurrency", users, None, None)
                tasks = (Task(arm, point, repeat) for repeat in range(1 << 16))
                self._state.plan([task := next(filter(self._state.is_pending, tasks))])
                self._runner.progress.foresee(self._trials_left(), self._deadline_s)
                self._runner.measure(session, task)

    def _trials_left(self) -> int:
        def left(arm: str) -> int:
            bracket = self.bracket(arm)
            span = min(bracket.fails_at, self._most) - bracket.holds
            narrowing = (
                math.ceil(math.log2(max(2, span / max(1, bracket.holds // 10)))) if self._narrow(arm) else 0
            )
            return narrowing + 2 * (self._study.repeats - 1) * bool(
                narrowing or self._unconfirmed(arm, self._study.repeats)
            )

        return sum(map(left, self._runner.prepared))

    def _has_time(self, arm: str, *, launching: bool) -> bool:
        progress = self._runner.progress
        needed_s = progress.trial_s(arm) + launching * progress.launch_s(arm)
        enough = time.monotonic() + needed_s <= self._deadline_s or not self._state.trials
        self._starved |= not enough
        return enough
