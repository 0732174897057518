"""Run a study to its end, or resume it."""

from collections.abc import Callable
from pathlib import Path

from enginelab.errors import LaunchError
from enginelab.study.schema import Study
from enginelab.sweep.ledger import Ledger, Task, directory_of
from enginelab.sweep.progress import Progress, Update
from enginelab.sweep.readiness import make_ready, set_up_all
from enginelab.sweep.rounds import rounds
from enginelab.sweep.visit import Visit, new_launch
from enginelab.workloads.tokens import find_tokenizer
from enginelab.workloads.workload import Workload

_WORTH_A_REPORT_S = 600


def run_study(
    study: Study, show: Callable[[Update], None], report: Callable[[Path], None] | None = None
) -> Path:
    """`report` is called between the rounds of a long run, while no engine of ours is up."""
    set_up_all(study)
    directory, progress = directory_of(study), Progress(study, show)
    seed = Ledger(study, directory).seed
    tokenizer, about = find_tokenizer(study)
    workload = Workload(study, seed, tokenizer)
    with directory.locked():
        ledger = Ledger(study, directory)  # again, now that nobody else can write
        if ledger.trials:
            workload.seed = ledger.seed
        ledger.seed = workload.seed
        ledger.open(about if tokenizer else None)
        if not tokenizer:
            note = (
                f"Prompt lengths are approximate, and token counts are the server's: no tokenizer ({about})."
            )
            ledger.manifest["notes"].append(note)
            ledger.save()
            progress.say(note)
        Runner(study, ledger, workload, progress, report).run()
    return directory.path


class Runner:
    def __init__(
        self,
        study: Study,
        ledger: Ledger,
        workload: Workload,
        progress: Progress,
        report: Callable[[Path], None] | None,
    ) -> None:
        self.study, self.ledger, self.workload, self.progress = study, ledger, workload, progress
        self._report = report
        self._probed: set[str] = set()

    def run(self) -> None:
        owed = [
            [[task for task in visit if self.ledger.is_owed(task)] for visit in each]
            for each in rounds(self.study)
        ]
        tasks = [task for each in owed for visit in each for task in visit]
        self.progress.expect(tasks, self.ledger.trials.values())
        if not tasks:
            self.progress.say("every cell is already stored")
            return
        self.prepare([arm for arm in self.study.arms if any(task.arm == arm for task in tasks)])
        for each in owed:
            for visit in filter(None, each):
                self._visit(visit)
            if any(each) and (self.progress.remaining_s() or 0) > _WORTH_A_REPORT_S:
                self.report()

    def prepare(self, arms: list[str]) -> None:
        revisions = self.ledger.manifest["revisions"]
        ready = make_ready(self.study, arms, self.workload.demand, revisions, self.progress.say)
        self.ledger.save()
        self.prepared = ready.prepared
        for arm, cause in ready.failures.items():
            self.ledger.directory.write_launch(new_launch(arm) | {"error": cause})
            self.progress.skip(arm, cause)

    def report(self) -> None:
        if self._report:
            self._report(self.ledger.directory.path)

    def visit(self, arm: str) -> Visit:
        # A profile should start at once, and has no other arm to be held against.
        thorough = arm not in self._probed and self.study.notebook != "endpoint_profile"
        self._probed.add(arm)
        directory, say = self.ledger.directory, self.progress.say
        return Visit(self.study, arm, self.workload, self.prepared[arm], directory, say, thorough=thorough)

    def measure(self, visit: Visit, task: Task) -> None:
        visit.start()
        self.progress.launched(task.arm, visit.launch["took_s"])
        trial = visit.measure(task, self.ledger.first_prompt(task))
        self.ledger.add(trial)
        self.progress.finished(task, trial.facts)

    def _visit(self, tasks: list[Task]) -> None:
        if (arm := tasks[0].arm) not in self.prepared:
            return
        try:
            with self.visit(arm) as visit:
                for task in tasks:
                    self.measure(visit, task)
        except LaunchError as fault:
            del self.prepared[arm]
            self.progress.skip(arm, str(fault))
