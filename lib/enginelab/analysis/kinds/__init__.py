"""The concluding half of each kind of study. Each module defines `conclude(run)`, which gives an `Answer`."""

from importlib import import_module

from enginelab.analysis.answer import Answer, caveats
from enginelab.analysis.run import Run
from enginelab.common.text import count


def decide(run: Run) -> Answer:
    """The conclusion that the run's kind draws, with the caveats that hold for every kind."""
    if run.study.smoke:
        answered = f"{run.cells['error'].isna().sum()} of {count(len(run.cells), 'arm')} answered"
        answer = Answer(f"Smoke test: {answered}. It says nothing of their speed.")
    else:
        answer = import_module(f"{__name__}.{run.study.kind.module}").conclude(run)
    answer.caveats = [*caveats(run), *answer.caveats, *run.manifest.notes]
    return answer
