"""Run a study to its end, or resume it."""

import time
from collections.abc import Callable
from pathlib import Path

from enginelab.common.errors import LaunchError
from enginelab.runner.arm_session import ArmSession, new_launch
from enginelab.runner.progress import Progress, Update
from enginelab.runner.readiness import make_ready, set_up_all
from enginelab.runner.rounds import rounds
from enginelab.runner.run_state import RunState, Task, directory_of
from enginelab.runner.search import Search
from enginelab.serving.prepare import Prepared
from enginelab.store.trial import Trial
from enginelab.study.schema import Study
from enginelab.workloads.tokenizer import find_tokenizer
from enginelab.workloads.workload import Sources, Workload

Report = Callable[[Path], None] | None
_WORTH_A_REPORT_S = 300  # both since the last one, and until the end


def run_study(study: Study, show: Callable[[Update], None], report: Report = None) -> Path:
    """`report` is called now and then in a long run, while no engine of ours is up."""
    set_up_all(study)
    directory, progress, sources = directory_of(study), Progress(study, show), Sources.read(study)
    RunState(study, directory)
    tokenizer, about = find_tokenizer(study)
    Workload(study, 0, tokenizer, sources)  # the last of the refusals, still before anything is written
    with directory.locked():
        state = RunState(study, directory)  # again, now that nobody else can write
        notes = list(sources.trace.notes) if sources.trace else []
        if not tokenizer:
            notes.append(
                f"Prompt lengths are approximate, and token counts are the server's: no tokenizer ({about})."
            )
        state.open(about if tokenizer else None, notes)
        for note in notes:
            progress.say(note)
        runner = Runner(study, state, Workload(study, state.seed, tokenizer, sources), progress, report)
        if study.is_capacity and not study.smoke:
            Search(runner).run()
        else:
            runner.sweep()
    return directory.path


class Runner:
    def __init__(
        self, study: Study, state: RunState, workload: Workload, progress: Progress, report: Report
    ) -> None:
        self.study, self.state, self.workload, self.progress = study, state, workload, progress
        self.prepared: dict[str, Prepared | None] = {}
        self._report, self._reported_s = report, time.monotonic()
        self._probed: set[str] = set()

    def sweep(self) -> None:
        pending = [
            [list(filter(self.state.is_pending, session)) for session in each] for each in rounds(self.study)
        ]
        tasks = [task for each in pending for session in each for task in session]
        self.progress.expect(tasks, self.state.trials.values())
        if not tasks:
            self.progress.say("every cell is already stored, so nothing is measured again")
        # A running server is measured from here, since its address may mean nothing elsewhere.
        here = [name for name, arm in self.study.resolved_arms.items() if arm.url or not self.study.cluster]
        self.prepare([arm for arm in here if any(task.arm == arm for task in tasks)])
        for each in pending:
            for session in filter(None, each):
                self._run_session(session)
            self.report_if_worthwhile()
        if away := [
            session for each in pending for session in each if session and session[0].arm not in here
        ]:
            from enginelab.runner.cluster.coordinator import run_on_cluster  # Dask is an extra

            run_on_cluster(self, away)

    def prepare(self, arms: list[str]) -> None:
        revisions = self.state.manifest["revisions"]
        ready = make_ready(self.study, arms, self.workload.demand, revisions, self.progress.say)
        self.state.save()
        self.prepared = ready.prepared
        for arm, cause in ready.failures.items():
            self.state.directory.write_launch(new_launch(arm) | {"error": cause})
            self.progress.skip(arm, cause)

    def report_if_worthwhile(self) -> None:
        since_s = time.monotonic() - self._reported_s
        if self._report and min(since_s, self.progress.remaining_s() or 0) > _WORTH_A_REPORT_S:
            self._report(self.state.directory.path)
            self._reported_s = time.monotonic()
            self.progress.say(f"the report so far is {self.state.directory.report_path}")

    def is_first_session(self, arm: str) -> bool:
        # A profile should start at once, and has no other arm to be held against.
        first = arm not in self._probed and self.study.notebook != "endpoint_profile"
        self._probed.add(arm)
        return first

    def session(self, arm: str) -> ArmSession:
        directory, say, thorough = self.state.directory, self.progress.say, self.is_first_session(arm)
        return ArmSession(
            self.study, arm, self.workload, self.prepared[arm], directory, say, thorough=thorough
        )

    def measure(self, session: ArmSession, task: Task) -> None:
        session.start()
        self.progress.launched(task.arm, session.launch["took_s"])
        self.keep(task, session.measure(task, self.state.first_prompt(task)))

    def keep(self, task: Task, trial: Trial) -> None:
        self.state.add(trial)
        self.progress.finished(task, trial.facts)

    def skip(self, arm: str, cause: str) -> None:
        self.prepared.pop(arm, None)
        self.progress.skip(arm, cause)

    def _run_session(self, tasks: list[Task]) -> None:
        if (arm := tasks[0].arm) not in self.prepared:
            return
        try:
            with self.session(arm) as session:
                for task in tasks:
                    self.measure(session, task)
        except LaunchError as fault:
            self.skip(arm, str(fault))
