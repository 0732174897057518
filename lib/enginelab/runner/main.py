"""Run a study to its end, or resume it."""

from collections.abc import Callable
from pathlib import Path

from enginelab.runner.kinds import scheduler_for
from enginelab.runner.progress import Progress, Update
from enginelab.runner.readiness import set_up_all
from enginelab.runner.run_state import RunState
from enginelab.runner.runner import Report, Runner
from enginelab.store.directory import RunDirectory
from enginelab.store.location import directory_of
from enginelab.study.schema import Study
from enginelab.workloads.sources import Sources
from enginelab.workloads.tokenizer import find_tokenizer
from enginelab.workloads.workload import Workload


def check_study(study: Study) -> RunState:
    """Raise InputError if the study cannot run here, or cannot resume its directory. Nothing is written."""
    conditions = scheduler_for(study).conditions(study)
    set_up_all(study)
    return RunState(study, directory_of(study), conditions)


def run_study(study: Study, show: Callable[[Update], None], report: Report = None) -> Path:
    """`report` is called now and then in a long run, while no engine of ours is up."""
    state, scheduler, progress = check_study(study), scheduler_for(study), Progress(study, show)
    sources = Sources.read(study, state.manifest.prompt_shape)
    tokenizer, about = find_tokenizer(study, state.manifest.tokenizer)
    state.refuse_changed_inputs(Workload(study, 0, tokenizer, sources))  # still before anything is written
    with (directory := RunDirectory(state.directory.path)).locked():
        state = RunState(study, directory, scheduler.conditions(study))  # again, now that nobody else writes
        notes = (workload := Workload(study, state.seed, tokenizer, sources)).notes
        if not tokenizer:
            notes.append(
                f"Prompt lengths are approximate, and token counts are the server's: no tokenizer ({about})."
            )
        for note in [*directory.notes(), *notes]:
            progress.say(note)
        state.open(
            workload, about if tokenizer else None, notes, retry_failed=scheduler.retries_failed_trials
        )
        scheduler.run(Runner(state.study, state, workload, progress, report))
    return directory.path
