"""The commands that work from stored runs: `export`, `report`, `import` and `publish`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from enginelab.cli.run import OwnNotebook
from enginelab.common import resources
from enginelab.common.errors import InputError
from enginelab.common.text import strip_controls

Runs = Annotated[list[str], typer.Argument(metavar="RUN...", help="Run directories.")]


def export(
    run: Annotated[str, typer.Argument(help="A run directory, or a bundled run such as `example`.")],
    table: Annotated[
        Literal[
            "decision",
            "fleet",
            "requests",
            "cells",
            "verdicts",
            "trials",
            "checks",
            "bottlenecks",
            "samples",
            "quality",
            "capacity",
            "tuning",
            "candidates",
        ],
        typer.Option(),
    ] = "cells",
    file_format: Annotated[Literal["csv", "json"], typer.Option("--format")] = "csv",
) -> None:
    """Print one of a run's tables."""
    from enginelab.report.frames.export import to_csv, to_json
    from enginelab.report.run import load_run

    stored = load_run(run)
    for sentence in stored.results.left_out:
        print(strip_controls(f"enginelab: {sentence}"), file=sys.stderr)
    if table == "fleet" and not stored.study.demand:
        print("enginelab: this run has no `demand`, so its `fleet` table is empty", file=sys.stderr)
    frame = getattr(stored, table)
    sys.stdout.buffer.write((to_csv if file_format == "csv" else to_json)(frame).encode())


def report(
    runs: Runs,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: RUN/report.html, or comparison.html.")
    ] = None,
    notebook: OwnNotebook = None,
) -> None:
    """Rebuild a run's report, or compare several runs. Nothing is measured."""
    from enginelab.report.rebuild import rebuild

    if out and out.is_dir():
        raise InputError(f"--out names the HTML file, and {out} is a directory")
    print(f"Report: {rebuild([resources.run_path(run) for run in runs], out, notebook)}")


def import_files(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...", help="Results of vllm bench serve, SGLang, AIPerf, GenAI-Perf or GuideLLM."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The new run.")],
    arms: Annotated[
        list[str] | None,
        typer.Option(
            "--arm",
            metavar="NAME",
            help=(
                "Once for all files, or once for each. An arm's results for one "
                "workload and load are its repeats. Default: the file's name."
            ),
        ),
    ] = None,
) -> None:
    """Turn other tools' result files into a run."""
    from enginelab.importers.run import import_results

    for line in import_results(files, out, arms or []):
        print(line)


def publish(
    runs: Runs,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The site's folder.")] = Path("reports"),
    keep_private: Annotated[
        bool,
        typer.Option(
            "--keep-private",
            help="Show everything that the run stores, not only what is known to be harmless.",
        ),
    ] = False,
    notebook: OwnNotebook = None,
) -> None:
    """Add reports to a static site with an index."""
    from enginelab.report.site import publish_runs

    for page in publish_runs(
        [resources.run_path(run) for run in runs], out, notebook, keep_private=keep_private
    ):
        print(page)
