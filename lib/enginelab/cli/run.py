"""The `run` command."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from enginelab.common import resources
from enginelab.common.errors import InputError, LabError
from enginelab.common.text import strip_controls

if TYPE_CHECKING:
    from enginelab.analysis.run import Run
    from enginelab.store.directory import RunDirectory
    from enginelab.study.schema import Study

_STOP_WAIT_S = 45
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key, such as repeats=5 or arms.vllm.tp=2."),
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
) -> None:
    """Run a study through its notebook, and write report.html."""
    from enginelab.study.report_studies import REPORT_STUDIES
    from enginelab.study.schema import Study

    parameters = read_study(study, assignments) | ({"out": str(out)} if out else {})
    if reader := REPORT_STUDIES.get(str(parameters.get("notebook"))):
        reading = reader.parse(parameters)
        if dry_run:
            print(
                f"# {reading.notebook} measures nothing; it would write {reading.directory / 'report.html'}"
            )
            return
        from enginelab.report.execute import execute

        report = reading.directory / "report.html"
        execute(reading.notebook, reading.parameters(), report, reading.directory / "notebook.ipynb")
        print(f"Report: {report}")
        return
    parsed = Study.parse(parameters | ({"smoke": True} if smoke else {}))
    if dry_run:
        from enginelab.runner.dry_run import describe

        print(strip_controls(describe(parsed)))
    else:
        _measure(parsed)


def read_study(study: str, assignments: list[str] | None) -> dict[str, Any]:
    from enginelab.study.files import override, parse_assignments, read_parameters

    return override(read_parameters(study), parse_assignments(assignments or ()))


def _measure(study: "Study") -> None:
    from enginelab.runner.main import check_study

    # The measuring process checks this too, but a refusal should not wait for a kernel.
    directory = check_study(study).directory
    if directory.path.exists():
        with directory.locked():
            pass
    try:
        from enginelab.report.execute import execute

        execute(study.notebook, study.parameters(), directory.report_path, directory.notebook_path)
    except InputError:
        raise
    except (KeyboardInterrupt, LabError) as fault:
        _wait_for_engines(directory)
        if isinstance(fault, KeyboardInterrupt) and directory.holds_run():
            print(
                "\nInterrupted. The same command resumes; "
                f"`enginelab report {directory.path}` shows what is stored.",
                file=sys.stderr,
            )
        raise
    from enginelab.analysis.kinds import decide
    from enginelab.analysis.run import load_run

    found = decide(stored := load_run(directory.path))
    lines = ["", found.headline, *found.details, "", f"Report: {directory.report_path}"]
    print(strip_controls("\n".join(lines)))
    exit_for(stored)


def _wait_for_engines(directory: "RunDirectory") -> None:
    """The measuring process holds the lock until its engine has stopped."""
    if directory.holds_run():
        with suppress(InputError), directory.locked(_STOP_WAIT_S):
            pass


def exit_for(stored: "Run") -> None:
    failed = stored.cells.dropna(subset="error").drop_duplicates(["arm", "error"])
    for arm, error in zip(failed["arm"], failed["error"], strict=True):
        print(strip_controls(f"enginelab: {arm}: {error}"), file=sys.stderr)
    raise typer.Exit(1 if len(failed) else 0)
