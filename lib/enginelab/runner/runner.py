"""What every kind of study needs: prepare the arms, measure trials, store them, and report progress."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path

from enginelab.common.errors import LaunchError
from enginelab.common.text import map_text
from enginelab.quality.plan import CheckPlan, demand
from enginelab.runner import stagger
from enginelab.runner.arm_session import ArmSession, new_launch
from enginelab.runner.progress import Progress
from enginelab.runner.quality_checks import QualityChecks
from enginelab.runner.readiness import make_ready
from enginelab.runner.run_state import RunState
from enginelab.runner.task import Assignment, Task
from enginelab.serving.prepare import Prepared
from enginelab.store.trial import Trial
from enginelab.study.schema import Study
from enginelab.workloads.workload import Workload

Report = Callable[[Path], None] | None
_WORTH_A_FIRST_REPORT_S = 20  # until the end
_WORTH_A_REPORT_S = 300  # both since the last one, and until the end


class Runner:
    def __init__(
        self, study: Study, state: RunState, workload: Workload, progress: Progress, report: Report
    ) -> None:
        self.study, self.state, self.workload, self.progress = study, state, workload, progress
        self.prepared: dict[str, Prepared | None] = {}
        self.skipped: dict[str, str] = {}  # each arm that could not be launched, with the cause
        self.checked_candidates: set[str] = set()  # the tuner's other candidates get no quality checks
        self._report = report
        self._reported_s: float | None = None
        self._probed: set[str] = set()
        self._speeds: dict[str, stagger.Speed] = {}
        plan = CheckPlan(study, study.quality, workload) if study.quality and study.quality_checks else None
        self.quality = QualityChecks(plan, state, progress.say) if plan else None

    def unchecked(self) -> list[str]:
        """The arms that still need a quality check."""
        return [
            arm
            for arm in self.study.arms
            if self.quality and self.quality.pending(arm) and not self.state.is_candidate(arm)
        ]

    def finish_checks(self, may_launch: Callable[[str], bool] = lambda _: True) -> None:
        """Launch each arm once more whose checks could not follow its trials."""
        for arm in self.study.reference_first:
            if self.quality and arm in self.unchecked() and self.quality.is_ready(arm) and may_launch(arm):
                self.measure(arm, [])

    def prepare(self, arms: list[str]) -> None:
        revisions = self.state.manifest.revisions
        ready = make_ready(
            self.study,
            arms,
            demand(self.study, self.workload),
            revisions,
            self.state.earlier,
            self.progress.say,
        )
        self.state.save()
        self.prepared |= ready.prepared
        for arm, cause in map_text(ready.failures, self.study.secrets.blank).items():
            self.state.directory.write_launch(new_launch(arm, cause))
            self.skip(arm, cause)

    def add_variants(self) -> None:
        """Call this after the tuner's log has changed. Its candidates are arms like any other."""
        self.study = self.state.add_variants()

    def report_if_worthwhile(self) -> None:
        """The first comes as soon as there is a wait ahead, and later ones now and then."""
        left_s = self.progress.remaining_s() or 0
        if self._reported_s is None:
            is_due = left_s > _WORTH_A_FIRST_REPORT_S
        else:
            is_due = min(left_s, time.monotonic() - self._reported_s) > _WORTH_A_REPORT_S
        if self._report and is_due:
            self._report(self.state.directory.path)
            self._reported_s = time.monotonic()
            self.progress.say(f"the report so far is {self.state.directory.report_path}")

    def needs_thorough_probe(self, arm: str) -> bool:
        """True once for each arm, on its first launch."""
        is_first = arm not in self._probed
        self._probed.add(arm)
        return is_first and self.study.kind.probes_thoroughly and not self.state.is_candidate(arm)

    def measure(self, arm: str, tasks: Iterable[Task], *, launches_again: bool = False) -> None:
        """Run the tasks, and then any checks, on one launch. An arm that cannot start is skipped for good."""
        if arm not in self.prepared:
            return
        try:
            with self._session(arm, thorough=self.needs_thorough_probe(arm)) as session:
                for task in tasks:
                    session.start()
                    self.progress.launched(arm, session.launch.took_s)
                    self.keep(task, self._measure_unsaturated(task, session))
                if self.quality and (arm in self.checked_candidates or not self.state.is_candidate(arm)):
                    self.quality.run(arm, session, launches_again=launches_again)
        except LaunchError as fault:
            self.skip(arm, str(fault))

    def _measure_unsaturated(self, task: Task, session: ArmSession) -> Trial:
        """While the client falls behind and cores are idle, try again with more processes and new prompts."""
        attempt = 0
        while (trial := session.measure(self.assign(task, session, attempt))).meta.processes_wanted:
            if trial.meta.halted:
                break
            attempt, processes = attempt + 1, trial.meta.processes_wanted
            self.state.manifest.client_processes[task.point.key] = processes
            self.state.directory.write_superseded(trial)
            self.progress.say(
                f"{task.arm}, {task.point}: the load client could not keep up, "
                f"so this load is sent from {processes} processes from now on"
            )
        return trial

    def assign(self, task: Task, session: ArmSession | None = None, attempt: int = 0) -> Assignment:
        """The first trial at a load point settles the stagger for all the others."""
        point, settled = task.point, self.state.manifest.stagger_s
        if stagger.is_staggered(self.study, point) and point.key not in settled:
            if session and task.arm not in self._speeds:
                self._speeds[task.arm] = session.speed()
            self._time_running_servers()
            arms = self.study.arms if self.study.cluster else self.prepared
            speeds = (self._speeds.get(arm) or stagger.best_case(self.study, arm, point) for arm in arms)
            settled[point.key] = stagger.stagger_s(self.study, point, speeds)
        return Assignment(
            task,
            self.state.first_prompt(task, attempt),
            settled.get(point.key, 0),
            self.state.manifest.client_processes.get(point.key),
        )

    def _time_running_servers(self) -> None:
        for arm in [arm for arm, engine in self.prepared.items() if not engine and arm not in self._speeds]:
            try:
                with self._session(arm, thorough=False) as session:
                    self._speeds[arm] = session.speed()
            except LaunchError as fault:
                self.skip(arm, str(fault))

    def _session(self, arm: str, *, thorough: bool) -> ArmSession:
        state, say = self.state, self.progress.say
        return ArmSession(
            self.study,
            arm,
            self.workload,
            self.prepared[arm],
            state.directory,
            say,
            thorough=thorough,
            facts=state.facts[arm],
        )

    def keep(self, task: Task, trial: Trial) -> None:
        self.state.add(trial)
        self.progress.finished(task, trial.meta)

    def skip(self, arm: str, cause: str) -> None:
        self.prepared.pop(arm, None)
        self.skipped[arm] = self.study.secrets.blank(cause)
        self.progress.skip(arm, cause)
