"""What the notebooks call to measure or load. It behaves alike in JupyterLab and under papermill."""

import difflib
import os
import shlex
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from IPython.core.getipython import get_ipython

from enginelab.analysis.compare.combine import combine
from enginelab.analysis.stored_parameters import apply_parameters
from enginelab.common import resources
from enginelab.common.errors import InputError, Interrupted, LabError
from enginelab.common.strict import Role
from enginelab.common.text import join, unknown
from enginelab.report.progress import CellProgress, tell
from enginelab.report.run import Run, load_run
from enginelab.report.templating import HEADLESS
from enginelab.runner.child import measure_in_child
from enginelab.runner.preflight.validation import strategy_for
from enginelab.runner.run_state import what_is_stored
from enginelab.store.directory import RunDirectory
from enginelab.store.location import directory_of
from enginelab.study.files import load_study, override, read_parameters
from enginelab.study.parameter_cell import ParameterCell, injected_names
from enginelab.study.report_studies import ClaimsStudy, ComparisonStudy, ReportStudy
from enginelab.study.schema import Study
from enginelab.workloads.sources import at_recorded_speed

if TYPE_CHECKING:
    from enginelab.claims.sections import Claims

__all__ = ["audit_claims", "compare", "measure", "raise_if_failed", "start", "study_of"]
_ReportStudy = TypeVar("_ReportStudy", bound=ReportStudy)
_KEYS = [*Study.model_fields, "study", "stored_run"]
_cell: ParameterCell | None = None


def start(notebook: str) -> None:
    """Call this in the cell before the parameters cell. From then on, only that cell sets parameters.

    It also moves a kernel that started under notebooks/ to the checkout's root, so that a relative path means
    the same here as in a command.
    """
    global _cell
    resources.enter_checkout()
    if _cell:
        _cell.notebook = notebook
    elif shell := get_ipython():
        _cell = ParameterCell(shell, notebook)


def measure(parameters: Mapping[str, Any], default_study: str = resources.QUICK_START) -> Run:
    """Run or resume the study that the parameters describe, or with `stored_run` read that run instead.

    Pass `globals()` in a notebook, or any dict of study keys.
    """
    given = _given(parameters, _KEYS)
    if "stored_run" in given:
        return _read_stored(given, lenient=_is_unwatched(parameters))
    study, progress = _study(given, default_study), CellProgress()
    try:
        run = load_run(measure_in_child(study, progress))
    except KeyboardInterrupt:
        raise Interrupted(f"{what_is_stored(directory_of(study))} Run this cell again to resume.") from None
    lines = [f"The run is stored in `{resources.as_typed(run.path)}`.", _update_report(run, progress)]
    if isinstance(given.get("arms"), str | list | tuple):
        run = run.select(arm=list(study.arms))
    elif others := [name for name in run.arms if name not in study.arms]:
        lines.append(f"It also holds earlier results of {join(others)}, which `run.select` can leave out.")
    tell(" ".join(lines), on_terminal=not _is_unwatched(parameters))
    return run


def study_of(parameters: Mapping[str, Any], default_study: str = resources.QUICK_START) -> Study:
    """The study that `measure` would run, or the one that `stored_run` ran."""
    given = _given(parameters, _KEYS, quietly=True)
    if stored := given.get("stored_run"):
        chosen = {key: given[key] for key in Study.keys_with(Role.JUDGES) if key in given}
        return Study.parse(RunDirectory(resources.run_path(stored)).manifest().parameters | chosen)
    return _study(given, default_study)


def compare(parameters: Mapping[str, Any]) -> Run:
    """The runs that the parameter `runs` names, as one."""
    asked = _report_study(ComparisonStudy, parameters)
    run = Run(combine([resources.run_path(run) for run in asked.runs]))
    judging = asked.model_dump(include=set(Study.keys_with(Role.JUDGES)), exclude_none=True)
    return run.rejudge(**judging) if judging else run


def audit_claims(parameters: Mapping[str, Any]) -> "Claims":
    """The published claims, with the runs and the claims of your own that the parameters name."""
    from enginelab.claims.sections import Claims

    return Claims.read(_report_study(ClaimsStudy, parameters))


def raise_if_failed(run: Run) -> None:
    """Fail if an arm or a cell had no successful request, as `enginelab run` does with exit status 1."""
    if run.failures:
        raise LabError(f"the run is stored, but part of it failed. {'; '.join(run.failures)}")


def _update_report(run: Run, progress: CellProgress) -> str:
    """An interim report, or an earlier run's, would pass for this one's. Returns a sentence for the user."""
    page = RunDirectory(run.path).report_path
    is_commands_kernel = HEADLESS in os.environ  # its next cells make the report
    if is_commands_kernel or page.exists():
        progress.say("measuring is done, and the report is being written")
    if page.exists() and not is_commands_kernel:
        try:
            run.write_report(page)
        except InputError as fault:  # the run is still worth returning
            return f"Its report is out of date: {fault}."
        return f"Its report is `{resources.as_typed(page)}`."
    command = shlex.join(["enginelab", "report", resources.as_typed(run.path)])
    return f'For its report, use `{command}` or `run.write_report("report.html")`.'


def _listed(keys: list[str]) -> str:
    return join(f"`{key}`" for key in keys)


def _is_unwatched(parameters: Mapping[str, Any]) -> bool:
    """Whether these are all the variables of a script, or of a notebook that does not call `start`."""
    return "__builtins__" in parameters and not (_cell and parameters is _cell.shell.user_ns)


def _given(parameters: Mapping[str, Any], known: Collection[str], *, quietly: bool = False) -> dict[str, Any]:
    """The parameters that are set. A misspelled one is refused."""
    if _cell and parameters is _cell.shell.user_ns:
        parameters = _cell.values()
        names = list(parameters)
        if not quietly and (changed := _cell.changed_elsewhere([key for key in known if key != "notebook"])):
            tell(
                f"Only the parameters cell counts, so what another cell gave {_listed(changed)} is not used."
            )
    elif _is_unwatched(parameters):
        names = injected_names(parameters.get("In", []))
    else:  # a dict may hold other things too, but not a near miss of a key
        names = [name for name in parameters if difflib.get_close_matches(name, known, cutoff=0.85)]
    for name in names:
        if name not in known:
            raise InputError(unknown("parameter", name, known))
    return {key: parameters[key] for key in known if parameters.get(key) is not None}


def _study(given: Mapping[str, Any], default_study: str) -> Study:
    keys = {key: value for key, value in given.items() if key != "study"}
    names = keys.pop("arms") if isinstance(keys.get("arms"), str | list | tuple) else None
    base = given.get("study") or (None if "arms" in keys else default_study)
    parameters = read_parameters(base) if base else {}
    if names is not None:  # they choose among the study's own arms
        names, arms = [names] if isinstance(names, str) else names, parameters.get("arms") or {}
        for name in names:
            if not isinstance(name, str) or name not in arms:
                raise InputError(unknown("arm", str(name), arms))
        keys["arms"] = {name: arms[name] for name in names}
        if parameters.get("baseline") in arms.keys() - set(names):
            del parameters["baseline"]
    study = at_recorded_speed(load_study(parameters, keys))
    strategy_for(study)
    return study


def _read_stored(given: dict[str, Any], *, lenient: bool) -> Run:
    run = load_run(given.pop("stored_run"))
    if lenient:  # any variable may share a key's name, so none of them may stop the notebook
        unused = [key for key in given if key not in ("notebook", *Study.keys_with(Role.JUDGES))]
        if unused:
            tell(
                f"A stored run is read, so {_listed(unused)} cannot apply.",
                on_terminal=True,
            )
        given = {key: value for key, value in given.items() if key not in unused}
    if base := given.pop("study", None):
        given = override(read_parameters(base), given)
    return Run(apply_parameters(run.results, given))


def _report_study(kind: type[_ReportStudy], parameters: Mapping[str, Any]) -> _ReportStudy:
    asked = kind.parse({"notebook": kind.__name__} | _given(parameters, kind.model_fields))
    if asked.out:
        tell("Only `enginelab run` uses `out`. This notebook writes no file by itself.", on_terminal=True)
    return asked
