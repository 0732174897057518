"""Find the highest load that each arm holds within the SLO, in as few trials as will do."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial

from enginelab.common.groups import group_by
from enginelab.common.text import duration
from enginelab.runner.strategies.base import Strategy
from enginelab.runner.strategies.history import History
from enginelab.runner.strategies.steps import Notice, RunChecks, Stage, Step, Visit, Work
from enginelab.runner.task import Task
from enginelab.sizing.fleet import replicas_needed
from enginelab.stats.bracket import Bracket, LoadLatency
from enginelab.stats.figures import ratio
from enginelab.stats.race_ranking import ONE_REPEAT_FACTOR
from enginelab.stats.slo import OVERLOADED
from enginelab.stats.trial import Pool, TrialStats
from enginelab.study.keys import AUTO
from enginelab.study.schema import Study

NextLoad = Callable[[str], int | None]  # an arm's next load in steps, or None when it has had enough
_REMEMBERED_LOADS = 1024  # every choice of a trial looks at all the earlier ones again
_LONGEST_LEAP = 8  # times the first load, since a trial far over the limit takes long


def bracket_of(study: Study, history: History, arm: str) -> Bracket:
    """A trial that cannot show that it met the SLO counts as a miss, or its load would be tried for ever."""
    by_load = group_by(history.trials_of(arm), lambda trial: study.load_scale.steps(trial.point.level))
    loads = {load: _latency_of(tuple(trials)) for load, trials in by_load.items()}
    return Bracket.of(loads, lambda latency: bool(latency.meets(study.slo)))


@lru_cache(maxsize=_REMEMBERED_LOADS)
def _latency_of(trials: tuple[TrialStats, ...]) -> LoadLatency:
    pool = Pool(trials)
    pooled = OVERLOADED if pool.is_overloaded else pool.latency
    return LoadLatency(pooled, [trial.sustained_latency for trial in trials])


class Bisection(Strategy):
    """Its passes over the arms are ordered so that the run has its best answer so far whenever it stops."""

    retries_failed_trials = False  # a load that no request survives is an answer
    is_adaptive = True

    def steps(self) -> Iterator[Step]:
        arms = self.study.reference_first
        unfinished = [arm for arm in arms if self._needs_trial(arm) or self._needs_checks(arm)]
        if self.study.time_budget and len(unfinished) > 1:
            yield self._pass(self._first_load)
            yield self._pass(self._narrow_unless_beaten)
            yield from self._confirm(lambda arm: not self._is_beaten(arm))
        yield self._pass(self._narrow)
        yield from self._confirm_until_settled()
        yield from self.remaining_checks(arms)
        if any(self._ran_out_of_time(arm) for arm in arms):
            budget = duration(self.study.time_budget or 0)
            text = f"The time budget of {budget} ended the search; running again goes on with it."
            yield Notice(text, is_stored=True)

    def _confirm_until_settled(self) -> Iterator[Stage]:
        """A leader whose limit falls may bring back an arm that had been left behind."""
        while True:
            trials_before = self.history.trial_count
            yield from self._confirm(lambda arm: True)
            is_open = self.study.repeats == AUTO and any(map(self._needs_trial, self.study.arms))
            if not is_open or self.history.trial_count == trials_before:
                return

    def _confirm(self, is_wanted: Callable[[str], bool]) -> Iterator[Stage]:
        """Repeat the trials on both sides of the limit, after a relaunch. If the limit moves, search on."""

        def next_load(repeats: int, arm: str) -> int | None:
            if not is_wanted(arm):
                return None
            return self._narrow(arm) or self._unconfirmed_load(arm, repeats)

        for repeats in range(2, self.study.fixed_repeats + 1):
            yield self._pass(partial(next_load, repeats))

    def _pass(self, next_load: NextLoad) -> Stage:
        arms = sorted(self.study.reference_first, key=self._promise, reverse=True)
        return Stage([Visit(arm, self._work(arm, next_load), then_report=True) for arm in arms])

    def _promise(self, arm: str) -> tuple[int, float]:
        trials = self.history.trials_of(arm)
        rates = [ratio(trial.meta.succeeded, trial.meta.took_s) for trial in trials if trial.meta.took_s]
        return self._bracket(arm).holds, max(rates, default=0)

    def _work(self, arm: str, next_load: NextLoad) -> Iterator[Work]:
        is_launched = False
        while load := next_load(arm):
            point = replace(self.study.points[0], level=self.study.load_scale.level(load))
            task = self.history.next_repeat(arm, point)
            if not self._has_time_for(task, is_launched=is_launched):
                break
            yield task
            is_launched = True
        if is_launched:
            yield RunChecks()

    def _has_time_for(self, task: Task, *, is_launched: bool) -> bool:
        """However short the budget, a run gets its first trial."""
        history = self.history
        needed_s = (history.trial_s(task) or 0) + history.checks_s(task.arm)
        if not is_launched:
            needed_s += history.launch_s(task.arm)
        return needed_s <= history.time_left_s or not history.trial_count

    def _bracket(self, arm: str) -> Bracket:
        return bracket_of(self.study, self.history, arm)

    def _first_load(self, arm: str) -> int | None:
        return None if self.history.trials_of(arm) else self._target(arm)

    def _narrow(self, arm: str) -> int | None:
        if self.study.repeats == AUTO and self._fails_quality(arm):
            return None
        bracket = self._bracket(arm)
        target = self._target(arm) if bracket.fails_at == math.inf else 0  # a miss leaves only bisection
        return bracket.next_load(target, self.study.load_scale.most)

    def _target(self, arm: str) -> int:
        """Where the arm's limit is expected. The search goes straight there, unless a lighter load missed."""
        scale = self.study.load_scale
        if not self.study.chooses_first_load:
            return scale.start
        expected = self.history.predicted_limits.get(arm) or self._lowest_limit() or self._extrapolated(arm)
        return scale.rung_under(expected) if expected else scale.start

    def _lowest_limit(self) -> int:
        """Of those that were found so far, or 0. Too light a load wastes less time than too heavy a one."""
        most = self.study.load_scale.most
        brackets = (self._bracket(arm) for arm in self.study.arms if self.history.trials_of(arm))
        found = (bracket.holds for bracket in brackets if bracket.next_load(0, most) is None)
        return min(filter(None, found), default=0)

    def _extrapolated(self, arm: str) -> int:
        """From the arm's first trial, as if it served one request at a time. It is 0 without one."""
        trials = self.history.trials_of(arm)
        if len(trials) != 1:
            return 0
        scale = self.study.load_scale
        level = trials[0].point.level
        latencies_ms = trials[0].latency.most_ms
        leaps = [
            limit_ms / latencies_ms[key] for key, limit_ms in self.study.slo.items() if latencies_ms[key]
        ]
        if not scale.counts_users:
            leaps.append(1e3 / (latencies_ms["latency_p50_ms"] or math.inf) / level)
        return int(scale.steps(level) * min([*leaps, _LONGEST_LEAP]))

    def _unconfirmed_load(self, arm: str, repeats: int) -> int | None:
        if self.study.repeats == AUTO and not self._could_lead(arm):
            return None
        return self._bracket(arm).unconfirmed_load(repeats)

    def _could_lead(self, arm: str) -> bool:
        """A miss may have been bad luck, so it rules an arm out only well under a load that another holds."""
        if self._fails_quality(arm):
            return False
        rivals = [rival for rival in self.study.arms if rival != arm and self._is_recommendable(rival)]
        bracket = self._bracket(arm)
        most = ONE_REPEAT_FACTOR * max(bracket.fails_at, bracket.high + 1)
        if self.study.demand:
            return self._could_be_cheapest(arm, most, rivals)
        return most > max((self._bracket(rival).low for rival in rivals), default=0)

    def _could_be_cheapest(self, arm: str, most: float, rivals: Sequence[str]) -> bool:
        """Replicas may overrule a prediction, so in a study that has some, only they rule an arm out."""
        study = self.study
        assert study.demand
        arms = study.resolved_arms
        replicated = [name for name, settings in arms.items() if settings.replica_count > 1]
        if arm in replicated or study.demand.counts_users != study.load_scale.counts_users:
            return True
        load = study.demand.with_headroom / study.load_scale.step

        def gpus_needed(name: str, held: float) -> int:
            return replicas_needed(load, held / arms[name].replica_count) * arms[name].layout.gpus

        held = {rival: self._bracket(rival).low for rival in rivals if rival in replicated or not replicated}
        rivals_gpus = [gpus_needed(rival, low) for rival, low in held.items() if low]
        return gpus_needed(arm, most) <= min(rivals_gpus, default=math.inf)

    def _is_recommendable(self, arm: str) -> bool:
        history = self.history
        is_out = arm in history.failures or arm in history.review.unranked or self._fails_quality(arm)
        return not (is_out or self._needs_checks(arm))

    def _narrow_unless_beaten(self, arm: str) -> int | None:
        """One trial at the leader's load tells whether an arm is worth more."""
        if self._is_beaten(arm):
            return None
        if self.study.demand:  # an arm that holds less may yet cost less
            return self._narrow(arm)
        lead = self._lead()
        return lead if self._bracket(arm).holds < lead else self._narrow(arm)

    def _lead(self) -> int:
        eligible = (arm for arm in self.study.arms if not self._fails_quality(arm))
        return max((self._bracket(arm).holds for arm in eligible), default=0)

    def _is_beaten(self, arm: str) -> bool:
        if self.study.demand:
            return not self._could_lead(arm)
        return self._fails_quality(arm) or self._bracket(arm).fails_at <= self._lead()

    def _fails_quality(self, arm: str) -> bool:
        return bool(self.history.quality_of(arm).why_it_fails)

    def _needs_trial(self, arm: str) -> bool:
        return bool(self._narrow(arm) or self._unconfirmed_load(arm, self.study.fixed_repeats))

    def _needs_checks(self, arm: str) -> bool:
        return self.history.quality_of(arm).is_pending

    def _ran_out_of_time(self, arm: str) -> bool:
        if arm in self.history.failures:
            return False
        return self._needs_trial(arm) or (self._needs_checks(arm) and not self.has_time_to_check(arm))
