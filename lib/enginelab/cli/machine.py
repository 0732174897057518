"""The commands about this machine: `doctor` and `clean`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from enginelab import resources
from enginelab.cli.run import Assignments, read_study
from enginelab.text import inert

if TYPE_CHECKING:
    from enginelab.launch.checks import Finding


def doctor(
    study: Annotated[
        str | None, typer.Argument(help="Default: h100-quick with a GPU, the quick start without.")
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Check this machine, and each arm of a study, without pulling or launching anything."""
    from enginelab.runtimes import gpus
    from enginelab.study.schema import Study
    from enginelab.sweep import examination

    name = study or ("h100-quick" if gpus.detect() else resources.QUICK_START)
    parsed = Study.parse(read_study(name, assignments))
    failed = _show("This machine", examination.machine_findings())
    _show("Load that it can time accurately", examination.timing_findings())
    for arm in parsed.arms:
        failed |= _show(f"{name}: {arm}", examination.arm_findings(parsed, arm))
    raise typer.Exit(failed)


def _show(title: str, findings: Iterable["Finding"]) -> bool:
    print(inert(title), flush=True)
    levels = []
    for finding in findings:
        levels.append(finding.level)
        print(f"  {finding.level:<8}{inert(finding.text)}", flush=True)
    return "failed" in levels


def clean() -> None:
    """Remove the engines that an ended run of ours left. Those of a live run, and all others, stay."""
    from enginelab.runtimes import CONTAINERS, local

    removed = [each for runtime in CONTAINERS.values() for each in runtime.remove_leftovers()]
    removed += local.remove_leftovers()
    print("\n".join(f"Removed {inert(each)}" for each in removed) or "Nothing was left behind.")
