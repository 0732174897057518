"""What every kind of study needs: prepare the arms, measure trials, store them, and report progress."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path

from enginelab.common.errors import LaunchError
from enginelab.runner.arm_session import ArmSession, new_launch
from enginelab.runner.progress import Progress
from enginelab.runner.readiness import make_ready
from enginelab.runner.run_state import RunState, Task
from enginelab.serving.prepare import Prepared
from enginelab.store.trial import Trial
from enginelab.study.schema import Study
from enginelab.workloads.workload import Workload

Report = Callable[[Path], None] | None
_WORTH_A_REPORT_S = 300  # both since the last one, and until the end


class Runner:
    def __init__(
        self, study: Study, state: RunState, workload: Workload, progress: Progress, report: Report
    ) -> None:
        self.study, self.state, self.workload, self.progress = study, state, workload, progress
        self.prepared: dict[str, Prepared | None] = {}
        self._report, self._reported_s = report, time.monotonic()
        self._probed: set[str] = set()

    def prepare(self, arms: list[str]) -> None:
        revisions = self.state.manifest.revisions
        ready = make_ready(self.study, arms, self.workload.demand, revisions, self.progress.say)
        self.state.save()
        self.prepared = ready.prepared
        for arm, cause in ready.failures.items():
            self.state.directory.write_launch(new_launch(arm, cause))
            self.progress.skip(arm, cause)

    def report_if_worthwhile(self) -> None:
        since_s = time.monotonic() - self._reported_s
        if self._report and min(since_s, self.progress.remaining_s() or 0) > _WORTH_A_REPORT_S:
            self._report(self.state.directory.path)
            self._reported_s = time.monotonic()
            self.progress.say(f"the report so far is {self.state.directory.report_path}")

    def needs_thorough_probe(self, arm: str) -> bool:
        """True once for each arm, on its first launch."""
        is_first = arm not in self._probed
        self._probed.add(arm)
        return is_first and self.study.kind.probes_thoroughly

    def measure(self, arm: str, tasks: Iterable[Task]) -> None:
        """Run the tasks on one launch. An arm that cannot be launched is skipped from then on."""
        if arm not in self.prepared:
            return
        directory, thorough = self.state.directory, self.needs_thorough_probe(arm)
        try:
            with ArmSession(
                self.study,
                arm,
                self.workload,
                self.prepared[arm],
                directory,
                self.progress.say,
                thorough=thorough,
            ) as session:
                for task in tasks:
                    session.start()
                    self.progress.launched(arm, session.launch.took_s)
                    self.keep(task, session.measure(task, self.state.first_prompt(task)))
        except LaunchError as fault:
            self.skip(arm, str(fault))

    def keep(self, task: Task, trial: Trial) -> None:
        self.state.add(trial)
        self.progress.finished(task, trial.meta)

    def skip(self, arm: str, cause: str) -> None:
        self.prepared.pop(arm, None)
        self.progress.skip(arm, cause)
