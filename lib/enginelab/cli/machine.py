"""The commands about this machine: `doctor` and `clean`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from enginelab.cli.run import Assignments, read_study
from enginelab.common import resources
from enginelab.common.text import strip_controls

if TYPE_CHECKING:
    from enginelab.serving.checks import Diagnostic


def doctor(
    study: Annotated[
        str | None, typer.Argument(help="Default: h100-quick with a GPU, the quick start without.")
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Check this machine, and each arm of a study, without pulling or launching anything."""
    from enginelab.runner.preflight.doctor import (
        arm_diagnostics,
        machine_diagnostics,
        planned_workload,
        timing_diagnostics,
    )
    from enginelab.runner.preflight.validation import strategy_for
    from enginelab.serving.disk import Downloads
    from enginelab.serving.runtimes import gpus
    from enginelab.study.schema import Study
    from enginelab.workloads.sources import at_recorded_speed

    name = study or ("h100-quick" if gpus.visible() else resources.QUICK_START)
    parsed = at_recorded_speed(Study.parse(read_study(name, assignments)))
    strategy_for(parsed)
    workload = planned_workload(parsed)
    failed = _show("This machine", machine_diagnostics())
    _show("Load that it can time accurately", timing_diagnostics())
    downloads = Downloads()
    for arm in parsed.arms:
        failed |= _show(f"{name}: {arm}", arm_diagnostics(parsed, arm, workload, downloads, _say))
    raise typer.Exit(failed)


def _say(text: str) -> None:
    print(f"  {'':<8}{strip_controls(text)}", flush=True)


def _show(title: str, diagnostics: Iterable["Diagnostic"]) -> bool:
    print(strip_controls(title), flush=True)
    levels = []
    for diagnostic in diagnostics:
        levels.append(diagnostic.level)
        print(f"  {diagnostic.level:<8}{strip_controls(diagnostic.text)}", flush=True)
    return "failed" in levels


def clean() -> None:
    """Remove the engines that an ended run of ours left. Those of a live run, and all others, stay."""
    from enginelab.serving.runtimes import CONTAINERS, local

    removed = [leftover for runtime in CONTAINERS.values() for leftover in runtime.remove_leftovers()]
    removed += local.remove_leftovers()
    print(
        "\n".join(f"Removed {strip_controls(leftover)}" for leftover in removed) or "Nothing was left behind."
    )
