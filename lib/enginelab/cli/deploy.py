"""The `deploy` command."""

from pathlib import Path
from typing import Annotated

import typer

from enginelab.common import resources
from enginelab.common.text import strip_controls


def deploy(
    run: Annotated[str, typer.Argument(help="A run directory, or a bundled run such as `example`.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write in.")] = Path("deploy"),
    arm: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the recommended arm.")] = None,
    context: Annotated[
        str | None,
        typer.Option(
            metavar="N",
            help="The window in tokens, such as 16384 or 16k. Default: up to 32k as the model and the GPU "
            "allow, and never less than was measured.",
        ),
    ] = None,
    max_sequences: Annotated[
        str | None,
        typer.Option(
            metavar="N", help="Requests that may run at once on a replica. Default: as many as were measured."
        ),
    ] = None,
    replicas: Annotated[
        str | None,
        typer.Option(
            metavar="N", help="Copies of the engine. Default: the fleet table's, or else the arm's own."
        ),
    ] = None,
    router: Annotated[
        str | None,
        typer.Option(
            metavar="POLICY",
            help="How a replica is chosen: round_robin, least_load or cache_aware. Default: the arm's own.",
        ),
    ] = None,
    format: Annotated[
        str, typer.Option(metavar="compose|kubernetes", help="Writes compose.yaml or kubernetes.yaml.")
    ] = "compose",
) -> None:
    """Write a compose file or Kubernetes manifests that serve an arm to users."""
    from enginelab.analysis.tables.derive import read_results
    from enginelab.deploy.choice import choose
    from enginelab.deploy.folder import summary, write_folder
    from enginelab.deploy.plan import plan_deployment
    from enginelab.deploy.request import DeployRequest

    asked = DeployRequest.of(
        context=context, max_sequences=max_sequences, replicas=replicas, router=router, format=format
    )
    results = read_results(resources.run_path(run))
    name, remarks = choose(results, arm)
    plan = plan_deployment(
        results,
        name,
        asked.context,
        asked.max_sequences,
        replicas=asked.replicas,
        router=asked.router,
        format=asked.format,
    )
    if not plan.checks_key:
        remarks.append("Nothing here checks a key. `--router round_robin` adds a gateway that does.")
    written = write_folder(plan, out.expanduser())
    print(strip_controls("\n".join([*remarks, *summary(plan), "", *written])))
