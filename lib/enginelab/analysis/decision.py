"""The answer that a run's kind of study asks for."""

from enginelab.analysis.answer import Answer, decide_sweep
from enginelab.analysis.capacity import decide_capacity
from enginelab.analysis.caveats import caveats
from enginelab.analysis.run import Run
from enginelab.common.text import count


def decide(run: Run) -> Answer:
    if run.manifest["study"].get("smoke"):
        answered = f"{run.cells['error'].isna().sum()} of {count(len(run.cells), 'arm')} answered"
        return Answer(f"Smoke test: {answered}. It says nothing of their speed.", caveats=caveats(run))
    return decide_capacity(run) if run.is_capacity else decide_sweep(run)
