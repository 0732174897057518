"""Fetch what an arm needs, and hold our flags against the program's own help."""

from collections.abc import Callable, MutableMapping
from dataclasses import dataclass, replace

from enginelab.common.errors import LaunchError
from enginelab.common.text import join
from enginelab.engines.flags import flag_names
from enginelab.serving import command, model_files, router
from enginelab.serving.checks import Diagnostic
from enginelab.serving.help import offered_flags, program_version
from enginelab.serving.runtimes import CONTAINERS, conda
from enginelab.serving.setup import Setup


@dataclass(frozen=True)
class Prepared:
    setup: Setup
    files: model_files.ModelFiles
    digest: str | None  # of the image
    package: str | None  # from conda-forge
    version: str | None = None  # as its program gives it


def prepare(setup: Setup, revisions: MutableMapping[str, str], say: Callable[[str], None]) -> Prepared:
    digest = package = None
    if setup.arm.router_policy and not router.is_installed():
        say(f"installing {router.RELEASE}")
        router.install()
    if setup.runtime == "conda":
        if not conda.is_installed(setup.engine.conda_specs):
            say(f"installing {setup.engine.name} from conda-forge")
            conda.install(setup.engine.conda_specs)
        package = conda.package(setup.engine.conda_specs)
    elif setup.image:
        runtime = CONTAINERS[setup.runtime]
        if runtime.digest(setup.image) is None:
            say(f"pulling {setup.image}")
            runtime.pull(setup.image)
        digest = runtime.digest(setup.image)
    version = program_version(setup, say)
    say(f"fetching {setup.arm.gguf or setup.arm.model}")
    return Prepared(setup, model_files.fetch(setup, revisions), digest, package, version)


def without_absent_flags(setup: Setup, plan: command.LaunchPlan, say: Callable[[str], None]) -> Setup:
    """Leave out the flags that we can do without, where an older release or a fork lacks them."""
    offered = offered_flags(setup, _needed(plan), say) if plan.command.optional_flags else set()
    absent = [
        flag for flag in plan.command.optional_flags if flag in plan.command.flags and flag not in offered
    ]
    if not absent or not offered:
        return setup
    arm = setup.arm.model_copy(update={"without_flags": [*setup.arm.without_flags, *absent]})
    return replace(
        setup, arm=arm, notes=(*setup.notes, f"its release has no {join(absent)}, so that is not set")
    )


def _needed(plan: command.LaunchPlan) -> set[str]:
    return flag_names(list(plan.command.flags)) - set(plan.command.optional_flags)


def check_flags(setup: Setup, plan: command.LaunchPlan, say: Callable[[str], None]) -> list[Diagnostic]:
    if plan.command.conflict:
        raise LaunchError(plan.command.conflict)
    if not setup.engine.help_flag:
        return []
    if not (offered := offered_flags(setup, _needed(plan), say)):
        return [Diagnostic("warning", "the engine printed no help, so its flags were not checked")]
    if unknown := sorted(_needed(plan) - offered):
        raise LaunchError(
            f"{setup.image or setup.engine.name} has no {join(unknown)}; use the pinned release, or leave "
            f"ours out with `without_flags: [{', '.join(unknown)}]` and add its own spelling to `args`"
        )
    # A parser may take abbreviations and aliases that its help does not list.
    if unlisted := sorted(flag_names(setup.arm.args) - offered):
        return [Diagnostic("warning", f"the engine's help does not list {join(unlisted)}")]
    return [Diagnostic("ok", "the engine's help lists every flag")]
