"""The `run` command."""

import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from enginelab.common import resources
from enginelab.common.errors import InputError, LabError
from enginelab.common.text import strip_controls

if TYPE_CHECKING:
    from enginelab.report.run import Run
    from enginelab.store.directory import RunDirectory
    from enginelab.study.schema import Study

_STOP_WAIT_S = 45
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key, such as repeats=5 or arms.vllm.tp=2."),
]
OwnNotebook = Annotated[
    Path | None,
    typer.Option("--notebook", metavar="FILE", help="Make the report from this notebook of your own."),
]


def run(
    study: Annotated[
        str, typer.Argument(help=f"A YAML file, or one of: {', '.join(resources.studies())}.")
    ] = resources.QUICK_START,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: runs/NAME. What it holds is resumed.")
    ] = None,
    assignments: Assignments = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the commands and cells; run nothing.")
    ] = False,
    smoke: Annotated[bool, typer.Option("--smoke", help="Launch each arm once, for one tiny cell.")] = False,
    notebook: OwnNotebook = None,
) -> None:
    """Run a study through its notebook, and write report.html."""
    from enginelab.study.report_studies import REPORT_STUDIES
    from enginelab.study.schema import Study
    from enginelab.workloads.sources import at_recorded_speed

    parameters = read_study(study, assignments) | ({"out": str(out)} if out else {})
    if reader := REPORT_STUDIES.get(str(parameters.get("notebook"))):
        reading = reader.parse(parameters)
        if dry_run:
            print(
                f"# {reading.notebook} measures nothing; it would write {reading.directory / 'report.html'}"
            )
            return
        from enginelab.report.rebuild import write

        report = reading.directory / "report.html"
        write(
            reading.notebook, reading.parameters(), report, reading.directory / "notebook.ipynb", own=notebook
        )
        print(f"Report: {report}")
        return
    parsed = at_recorded_speed(Study.parse(parameters | ({"smoke": True} if smoke else {})))
    if dry_run:
        from enginelab.runner.preflight.dry_run import describe

        print(strip_controls(describe(parsed)))
    else:
        _measure(parsed, notebook)


def read_study(study: str, assignments: list[str] | None) -> dict[str, Any]:
    from enginelab.study.files import override, parse_assignments, read_parameters

    return override(read_parameters(study), parse_assignments(assignments or ()))


def _measure(study: "Study", own: Path | None) -> None:
    from enginelab.runner.main import check_study
    from enginelab.runner.run_state import what_is_stored

    # The measuring process checks this too, but a refusal should not wait for a kernel.
    directory = check_study(study).directory
    if directory.path.exists():
        with directory.locked():
            pass
    try:
        _measure_and_report(study, directory, own)
    except InputError:
        raise
    except (KeyboardInterrupt, LabError) as fault:
        _wait_for_engines(directory)
        if isinstance(fault, KeyboardInterrupt) and directory.holds_run():
            print(
                f"\nInterrupted. {what_is_stored(directory)} The same command resumes, "
                f"and `enginelab report {shlex.quote(str(directory.path))}` shows the results so far.",
                file=sys.stderr,
            )
        raise
    from enginelab.report.run import load_run

    stored = load_run(directory.path)
    _print_answer(stored)
    print(strip_controls(f"\nReport: {directory.report_path}"))
    exit_for(stored)


def _print_answer(stored: "Run") -> None:
    from enginelab.report.text.words import terms

    answer = stored.answer
    first_screen = filter(None, [answer.question, answer.headline, answer.margin])
    caveats = [f"Catch: {caveat}" for caveat in answer.caveats]
    lines = ["", *first_screen, *answer.causes, *caveats, "", terms(stored.study.slo), *answer.details]
    print(strip_controls("\n".join(lines)))


def _measure_and_report(study: "Study", directory: "RunDirectory", own: Path | None) -> None:
    from enginelab.report import layouts, rebuild

    if not (own := own or layouts.named_by_study(study.notebook)):
        rebuild.write(
            study.notebook, study.parameters(), directory.report_path, directory.notebook_path, own=None
        )
        return
    from enginelab.runner.child import measure_in_child

    # The user's notebook only reads the run, so that nothing in it can change or lose what is measured.
    rebuild.read_own(own)
    measure_in_child(study, lambda update: print(update, file=sys.stderr, flush=True))
    rebuild.rebuild([directory.path], own=own, judges=False)


def _wait_for_engines(directory: "RunDirectory") -> None:
    """The measuring process holds the lock until its engine has stopped."""
    if directory.holds_run():
        with suppress(InputError), directory.locked(_STOP_WAIT_S):
            pass


def exit_for(stored: "Run") -> None:
    for failure in stored.failures:
        print(strip_controls(f"enginelab: {failure}"), file=sys.stderr)
    raise typer.Exit(1 if stored.failures else 0)
