"""Search each arm's settings, and then measure it anew, tuned and untuned.

The best of several equal candidates looks better than it is, so the search's own trials decide no gain.
"""

import math
import time
from collections.abc import Mapping
from typing import Any

from enginelab.common.errors import InputError
from enginelab.common.text import count, duration, join
from enginelab.engines.knobs import changes_answers
from enginelab.runner import forecast, outlook
from enginelab.runner.kinds import Scheduler, sweep
from enginelab.runner.runner import Runner
from enginelab.runner.tuner import space
from enginelab.runner.tuner.search import ArmTuner
from enginelab.serving.setup import Setup, set_up
from enginelab.store.records import TuningLog
from enginelab.study.keys import AUTO
from enginelab.study.schema import Study
from enginelab.study.vary import value_words


def _check(study: Study) -> None:
    sweep.SCHEDULER.check(study)
    if len(study.points) > 1 or AUTO in (study.concurrency, study.request_rate):
        raise InputError(
            "a tuning study takes one load and one pair of lengths, since the best settings depend on them"
        )
    if study.cluster or not study.relaunch:
        raise InputError(
            f"`{'cluster' if study.cluster else 'relaunch: false'}` does not apply to a tuning study"
        )
    for name in study.arms:
        if clash := next(
            (each for each in study.arms if each == f"{name}-tuned" or each.startswith(f"{name}#")), None
        ):
            raise InputError(f"the tuner needs the name '{clash}' for a variant of '{name}'; rename that arm")
        space.check_vary(study, name)


def _conditions(study: Study) -> dict[str, Any]:
    # They choose the settings, so unlike in a sweep they cannot change.
    return {"load": f"tuning at {study.points[0]}", "slo": study.slo}


def _forecast(study: Study, setups: Mapping[str, Setup | None]) -> list[str]:
    lines = [
        f"Each arm gets {study.launches:,} launches to search at {study.points[0]}, "
        f"and then up to {2 * study.repeats} to measure it tuned and untuned.",
        forecast.of_sweep(study, setups, study.launches + 2 * study.repeats)
        or "How long it takes is known after the first trial.",
    ]
    if study.time_budget:
        lines.append(f"The search stops early if it must, to end within {duration(study.time_budget)}.")
    return [*lines, *forecast.of_checks(study)]


def _describe(study: Study, setups: Mapping[str, Setup | None]) -> list[str]:
    lines = []
    for name, setup in setups.items():
        knobs = [
            f"{knob.key} ({', '.join(map(value_words, knob.values))})"
            for knob in space.knobs_of(study, name, setup)
        ]
        lines.append(
            f"For {name}, the tuner chooses from {join(knobs)}." if knobs else f"{name} has nothing to tune."
        )
    return [f"# {line}" for line in (*lines, *_forecast(study, setups))]


class Tuning:
    def __init__(self, runner: Runner) -> None:
        self._runner, self._state, self._study = runner, runner.state, runner.state.asked
        self._log = runner.state.manifest.tuning = runner.state.manifest.tuning or TuningLog()
        self._deadline_s = runner.progress.began_s + (self._study.time_budget or math.inf)

    def run(self) -> None:
        runner, study = self._runner, self._study
        runner.progress.expect([], self._state.trials.values())
        tuners = [ArmTuner(runner, self._log, arm) for arm in study.arms if arm not in self._log.chosen]
        if tuners := [each for each in tuners if each.knobs]:
            arms = [each.arm for each in tuners]
            lines = _forecast(study, {name: set_up(study, name) for name in arms})
            runner.progress.announce(" ".join([*lines, outlook.downloads(study, arms)]))
            runner.prepare(study.reference_first)
            self._search([each for each in tuners if each.arm in runner.prepared])
        self._confirm()

    def _search(self, tuners: list[ArmTuner]) -> None:
        runner, study = self._runner, self._study
        if study.quality and any(changes_answers(knob.key) for each in tuners for knob in each.knobs):
            runner.finish_checks(lambda arm: study.quality is not None and arm == study.quality.reference)
        confirming = 2 * study.repeats * len(study.arms)
        for launch in range(study.launches):
            waiting = [each for each in tuners if each.launches <= launch]
            # A turn is begun only if every arm can have it, so that they all get the same number.
            if launch and len(waiting) == len(tuners) and not self._has_time(len(waiting) + confirming):
                self._note(f"ended the search after {launch:,} of {study.launches:,} launches for each arm.")
                break
            for tuner in waiting:
                runner.progress.foresee(
                    sum(study.launches - each.launches for each in tuners) + confirming, self._deadline_s
                )
                tuner.launch_once()
        for tuner in tuners:
            tuner.choose()

    def _confirm(self) -> None:
        runner, tuned = self._runner, self._log.tuned_arms
        arms = [name for arm in self._study.reference_first for name in (arm, tuned.get(arm)) if name]
        rounds = [
            [tasks for tasks in each if self._state.is_pending(tasks[0])]
            for each in sweep.rounds(self._study, arms)
        ]
        self._state.plan(tasks := [task for each in rounds for session in each for task in session])
        runner.progress.foresee(0, self._deadline_s)
        runner.progress.expect(tasks, [])
        needed = {task.arm for task in tasks} | set(runner.unchecked())
        runner.prepare(
            [arm for arm in arms if arm in needed - runner.prepared.keys() - runner.skipped.keys()]
        )
        for repeat, each in enumerate(rounds):
            if each and not self._has_time(len(each)):
                self._note(
                    f"left time for only {count(repeat, 'fresh repeat')}; running again adds the rest."
                )
                return
            for session in each:
                runner.measure(session[0].arm, session, launches_again=repeat + 1 < len(rounds))
            runner.report_if_worthwhile()
        runner.finish_checks(lambda _: self._has_time(1))

    def _has_time(self, launches: int) -> bool:
        progress, quality = self._runner.progress, self._study.quality
        checks_s = quality.max_time_s * len(self._runner.unchecked()) if quality else 0
        needed_s = launches * (progress.trial_s() + progress.launch_s("")) + checks_s
        return time.monotonic() + needed_s <= self._deadline_s

    def _note(self, what: str) -> None:
        note = f"The time budget of {duration(self._study.time_budget or 0)} {what}"
        self._state.manifest.notes.append(note)
        self._state.save()
        self._runner.progress.say(note)


SCHEDULER = Scheduler(
    check=_check,
    conditions=_conditions,
    describe=_describe,
    run=lambda runner: Tuning(runner).run(),
    retries_failed_trials=False,  # a crash is a result
)
