"""Run a study to its end, or resume it."""

from collections.abc import Callable
from pathlib import Path

from enginelab.runner.kinds import scheduler_for
from enginelab.runner.progress import Progress, Update
from enginelab.runner.readiness import set_up_all
from enginelab.runner.run_state import RunState, directory_of
from enginelab.runner.runner import Report, Runner
from enginelab.study.schema import Study
from enginelab.workloads.tokenizer import find_tokenizer
from enginelab.workloads.workload import Sources, Workload


def check_study(study: Study) -> RunState:
    """Raise InputError if the study cannot run here, or cannot resume its directory. Nothing is written."""
    conditions = scheduler_for(study).conditions(study)
    set_up_all(study)
    return RunState(study, directory_of(study), conditions)


def run_study(study: Study, show: Callable[[Update], None], report: Report = None) -> Path:
    """`report` is called now and then in a long run, while no engine of ours is up."""
    directory, scheduler = check_study(study).directory, scheduler_for(study)
    progress, sources = Progress(study, show), Sources.read(study)
    tokenizer, about = find_tokenizer(study)
    Workload(study, 0, tokenizer, sources)  # the last of the refusals, still before anything is written
    with directory.locked():
        state = RunState(study, directory, scheduler.conditions(study))  # again, now that nobody else writes
        notes = list(sources.trace.notes) if sources.trace else []
        if not tokenizer:
            notes.append(
                f"Prompt lengths are approximate, and token counts are the server's: no tokenizer ({about})."
            )
        state.open(about if tokenizer else None, notes, retry_failed=scheduler.retries_failed_trials)
        for note in notes:
            progress.say(note)
        scheduler.run(Runner(study, state, Workload(study, state.seed, tokenizer, sources), progress, report))
    return directory.path
