"""A notebook's one call that measures or loads. It behaves alike in JupyterLab and under papermill."""

import ast
import os
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from IPython.display import display

from enginelab.analysis.comparison import combine
from enginelab.analysis.run import Run, load_run
from enginelab.common import resources
from enginelab.common.errors import InputError
from enginelab.common.text import unknown
from enginelab.report import markup
from enginelab.runner.child import measure_in_child
from enginelab.runner.kinds import scheduler_for
from enginelab.runner.progress import Update
from enginelab.store.directory import RunDirectory
from enginelab.study.files import load_study, read_parameters
from enginelab.study.report_studies import ClaimsStudy, ComparisonStudy, ReportStudy
from enginelab.study.schema import Study

if TYPE_CHECKING:
    from enginelab.report.claims.sections import Claims

__all__ = ["audit_claims", "compare", "measure", "study_of"]
_Reading = TypeVar("_Reading", bound=ReportStudy)
_SHOWN_LINES = 8


def measure(parameters: Mapping[str, Any], default_study: str = resources.QUICK_START) -> Run:
    """Run or resume the study that a notebook's variables describe. Pass it `globals()`."""
    refuse_unknown(parameters, [*Study.model_fields, "study", "stored_run"])
    if stored := parameters.get("stored_run"):
        return load_run(resources.run_path(stored))
    return load_run(measure_in_child(study_of(parameters, default_study), _Display()))


def compare(parameters: Mapping[str, Any]) -> Run:
    """The runs that the variable `runs` names, as one."""
    return combine([resources.run_path(run) for run in _report_study(ComparisonStudy, parameters).runs])


def audit_claims(parameters: Mapping[str, Any]) -> "Claims":
    """The published claims, with the runs and the claims of your own that the notebook names."""
    from enginelab.report.claims.sections import Claims

    return Claims.read(_report_study(ClaimsStudy, parameters))


def _report_study(kind: type[_Reading], parameters: Mapping[str, Any]) -> _Reading:
    refuse_unknown(parameters, kind.model_fields)
    return kind.parse({key: parameters[key] for key in kind.model_fields if parameters.get(key) is not None})


def study_of(parameters: Mapping[str, Any], default_study: str = resources.QUICK_START) -> Study:
    """The study that `measure` would run."""
    if stored := parameters.get("stored_run"):
        return Study.parse(RunDirectory(resources.run_path(stored)).manifest().parameters)
    given = {key: parameters[key] for key in Study.model_fields if parameters.get(key) is not None}
    base = parameters.get("study") or (None if "arms" in given else default_study)
    scheduler_for(study := load_study(read_parameters(base) if base else {}, given))
    return study


def refuse_unknown(parameters: Mapping[str, Any], known: Collection[str]) -> None:
    """papermill only warns of a parameter that the notebook lacks, so read the cell that it injected."""
    for source in parameters.get("In", ()):
        if source.startswith("# Parameters\n"):
            for node in ast.walk(ast.parse(source)):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id not in known:
                    raise InputError(unknown("key", node.id, known))


class _Display:
    """A bar in the cell, and lines on the terminal that started the kernel, for a headless run."""

    def __init__(self) -> None:
        self._handle = display(markup.note("Starting…"), display_id=True)
        self._lines: list[str] = []
        # ipykernel sends descriptor 2 to the cell, and keeps the real one under this name.
        self._terminal: int = getattr(sys.stderr, "_original_stdstream_copy", 2)

    def __call__(self, update: Update) -> None:
        self._lines = [*self._lines, str(update)][-_SHOWN_LINES:]
        with suppress(OSError):  # a dropped SSH connection must not end the run
            os.write(self._terminal, f"{update}\n".encode(errors="replace"))
        if self._handle:
            self._handle.update(markup.progress(update.done, update.total, self._lines))
