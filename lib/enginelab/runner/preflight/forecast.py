"""How long the rest of a run should take: its own strategy is played through, on the results to expect."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from enginelab import sizing
from enginelab.common.text import count
from enginelab.engines.knobs import Knob
from enginelab.runner.preflight.expected_arms import (
    TYPICAL_GAP,
    EarlierResults,
    ExpectedArms,
    Luck,
    RacingArms,
    poolable,
)
from enginelab.runner.preflight.forecast_text import assumptions, range_sentences, rough, span
from enginelab.runner.preflight.simulation import Overheads, SimulatedArms, Simulation
from enginelab.runner.preflight.time_sources import Arithmetic, Compilation, ScaledTimes
from enginelab.runner.strategies.base import SearchSpace, Strategy
from enginelab.runner.strategies.bisection import bracket_of
from enginelab.runner.strategies.history import History
from enginelab.runner.strategies.times import MeasuredTimes
from enginelab.runner.strategies.wording import Forecast, gpu_hours_clause
from enginelab.study.keys import AUTO
from enginelab.study.vary import Changes

_SIMULATED_LIMITS = 32
_LIMIT_ERRORS = (0.5, 2)  # a real limit over a predicted one
_CHECK_SHARES = {-1: 0.1, 0: 0.5, 1: 1}  # of `max_time_s`, until a check is timed: short, typical and long


@dataclass(frozen=True)
class _NothingRuledOut:
    """Ruling a candidate out is slow, and only passes its launch on to another."""

    space: SearchSpace

    def knobs(self, arm: str) -> Sequence[Knob]:
        return self.space.knobs(arm)

    def why_ruled_out(self, arm: str, changes: Changes, launched: Sequence[Changes]) -> None:
        return None


class Forecaster:
    """Forecasts for the run that `strategy` drives, from its history as that is at each call."""

    def __init__(
        self,
        strategy: Strategy,
        arithmetic: Arithmetic,
        overheads: Callable[[], Overheads] = Overheads,
        earlier: EarlierResults | None = None,
    ) -> None:
        self._strategy = strategy
        self._study = strategy.study
        self._history = strategy.history
        self._arithmetic = arithmetic
        self._overheads = overheads
        self._earlier = earlier or {}

    @property
    def report_s(self) -> float:
        return self._overheads().report_s

    def play(self, running: Collection[str] = ()) -> Simulation:
        """The typical rest of the run, within its time budget."""
        return self._play(self._copy(), self._expected(Luck.TYPICAL), running)

    def forecast(self, if_unknown: str) -> Forecast:
        """`if_unknown` is its sentence where no time can be predicted."""
        played = self._play_without_budget(self._expected(Luck.TYPICAL))
        base_arms = [visit.base_arm for visit in played.visits]
        gpus = map(self._arithmetic.gpus_of, base_arms)
        trial_counts = self._trials_by_limit.values()
        forecast = Forecast(
            arms=list(dict.fromkeys(base_arms)),
            trials=len(played.tasks),
            total_s=None,
            gpu_s=sum(visit.took_s * taken for visit, taken in zip(played.visits, gpus, strict=True)),
            sentence=if_unknown,
            fewest_trials=min(trial_counts, default=0),
            most_trials=max(trial_counts, default=0),
        )
        if played.total_s is None:
            return forecast
        total_s = self._whole_s(played)
        shortest_s = [
            self._whole_s(self._play_without_budget(arms, -1)) for arms in self._outcomes(Luck.QUICK)
        ]
        longest_s = [self._whole_s(self._play_without_budget(arms, 1)) for arms in self._outcomes(Luck.CLOSE)]
        low_s = min(total_s, *shortest_s)
        high_s = max(total_s, *longest_s)
        sentences = [
            *self._time_sentences(span(total_s, low_s, high_s), forecast, played.compiled),
            *self._cluster_sentences(forecast.arms),
            *self._budget_sentences(total_s, high_s),
        ]
        return replace(forecast, total_s=total_s, low_s=low_s, high_s=high_s, sentence=" ".join(sentences))

    def _copy(self) -> History:
        return self._history.copy(poolable) if self._study.kind.races else self._history.copy()

    def _play_without_budget(
        self, arms: SimulatedArms, lean: int = 0, lanes: int | None = None
    ) -> Simulation:
        """`lean` is -1 for times at the short end of what they may be, and 1 for the long end."""
        history = self._copy()
        history.time_left_s = math.inf
        history.lanes = lanes or history.lanes
        if lean:
            history.times = ScaledTimes(history.times, lean, self._study.trial_s)
        return self._play(history, arms, lean=lean)

    def _play(
        self, history: History, arms: SimulatedArms, running: Collection[str] = (), lean: int = 0
    ) -> Simulation:
        strategy = type(self._strategy)(self._study, history, _NothingRuledOut(self._strategy.space))
        overheads = replace(self._overheads(), checks_s=self._checks_s(lean))
        return Simulation(strategy, arms, running, self._still_to_compile(), overheads).run()

    def _whole_s(self, played: Simulation) -> float:
        """With the last report, and with the command's start, which takes about as long as a report."""
        return (played.total_s or 0) + 2 * self.report_s

    def _checks_s(self, lean: int) -> dict[str, float]:
        quality = self._study.quality
        if not quality:
            return {}
        times = self._history.times
        checks_s = dict.fromkeys(self._study.arms, _CHECK_SHARES[lean] * quality.max_time_s)
        if isinstance(times, MeasuredTimes):
            for arm in checks_s:
                if timed_s := times.checks_s(arm):
                    checks_s[arm] = min(timed_s * times.spread(arm) ** lean, quality.max_time_s)
        return checks_s

    def _expected(self, luck: Luck) -> SimulatedArms:
        if self._study.kind.races:
            return RacingArms(self._study, self._history, self._earlier, luck)
        is_level = luck is Luck.CLOSE or self._study.repeats != AUTO
        return self._limited(1, self._typical_limit, 1 if is_level else TYPICAL_GAP)

    def _outcomes(self, luck: Luck) -> list[SimulatedArms]:
        """Those among which the shortest or the longest run should be."""
        outcomes = [self._expected(luck)]
        if trials := self._trials_by_limit:
            extreme = (min if luck is Luck.QUICK else max)(trials, key=trials.__getitem__)
            gap = 2 if luck is Luck.QUICK and self._study.repeats == AUTO else 1
            outcomes += [self._limited(error, extreme, gap) for error in _LIMIT_ERRORS]
        return outcomes

    def _limited(self, error: float, unpredicted: int, gap: float) -> ExpectedArms:
        """Each arm's limit is near the predicted one, `gap` under the last arm's, and as its trials allow."""
        if not self._searches_load:
            return ExpectedArms(self._study, {})
        limits = {}
        for place, arm in enumerate(self._study.arms):
            predicted = self._sessions_that_fit.get(arm, self._history.predicted_limits.get(arm))
            guess = round((unpredicted if predicted is None else error * predicted) / gap ** min(place, 3))
            bracket = bracket_of(self._study, self._history, arm)
            limits[arm] = self._study.load_scale.level(max(bracket.holds, min(guess, bracket.fails_at - 1)))
        return ExpectedArms(self._study, limits)

    def _still_to_compile(self) -> dict[str, Compilation]:
        compilations = self._arithmetic.compilations.items()
        done = {compilation for arm, compilation in compilations if self._has_launched(arm)}
        return {arm: compilation for arm, compilation in compilations if compilation not in done}

    def _has_launched(self, arm: str) -> bool:
        times = self._history.times
        is_timed = isinstance(times, MeasuredTimes) and times.has_launched(arm)
        return is_timed or bool(self._history.trials_of(arm))

    @property
    def _searches_load(self) -> bool:
        return self._study.kind.searches_load and not self._study.smoke

    @cached_property
    def _sessions_that_fit(self) -> dict[str, int]:
        session = self._arithmetic.session
        deployments = {arm: self._arithmetic.deployment_of(arm) for arm in self._study.arms}
        return {
            arm: sizing.sessions_that_fit(deployment, session).likely
            * self._study.resolved_arms[arm].separate_caches
            for arm, deployment in deployments.items()
            if deployment and session
        }

    @cached_property
    def _typical_limit(self) -> int:
        """The one that takes the median number of trials to find."""
        limits = sorted(self._trials_by_limit, key=self._trials_by_limit.__getitem__)
        return limits[len(limits) // 2] if limits else 0

    @cached_property
    def _trials_by_limit(self) -> dict[int, int]:
        """How many trials a whole search gives one arm, for limits all over the range of loads."""
        if not self._searches_load:
            return {}
        scale = self._study.load_scale
        arm, *others = self._study.arms
        trials = {}
        for limit in [*range(0, scale.most, max(1, scale.most // _SIMULATED_LIMITS)), scale.most]:
            history = History(self._study, self._history.times)
            history.time_left_s = math.inf
            history.failures = dict.fromkeys(others, "it is left out")
            history.predicted_limits = self._history.predicted_limits
            played = self._play(history, ExpectedArms(self._study, {arm: scale.level(limit)}))
            trials[limit] = len(played.tasks)
        return trials

    def _time_sentences(self, time: str, forecast: Forecast, compiled: Sequence[Compilation]) -> list[str]:
        total = time + gpu_hours_clause(self._study, forecast.gpu_s)
        about_range = range_sentences(self._study)
        if source := self._history.times.source:
            return [f"Predicted from {source}: {total}, without downloads.", *about_range]
        never_launched = [arm for arm in forecast.arms if not self._has_launched(arm)]
        rests_on = assumptions(self._study, self._arithmetic, never_launched, compiled)
        return [f"Predicted: {total}.", *rests_on, *about_range]

    def _cluster_sentences(self, arms: Sequence[str]) -> list[str]:
        launched = [arm for arm in arms if not self._study.resolved_arms[arm].url]
        if not self._study.cluster or self._history.lanes > 1 or len(launched) < 2:
            return []
        lanes = sum(map(self._history.lanes_of, launched))
        played = self._play_without_budget(self._expected(Luck.TYPICAL), lanes=lanes)
        places = count(lanes, "GPU" if any(map(self._arithmetic.gpus_of, launched)) else "worker")
        return [
            "The cluster's size is unknown until the run connects, so that is for one arm at a time. "
            f"On {places}, it takes about {rough(self._whole_s(played))}."
        ]

    def _budget_sentences(self, total_s: float, high_s: float) -> list[str]:
        budget_s = self._study.time_budget
        if not budget_s or high_s <= budget_s:
            return []
        if total_s <= budget_s:
            return [f"The `time_budget` cuts that range at {rough(budget_s)}."]
        end_s = min(self._whole_s(self.play()), budget_s + self.report_s)
        return [f"With its `time_budget`, it should end after about {rough(end_s)}."]
