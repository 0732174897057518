"""Which arm of a run is deployed."""

import shlex

from enginelab.analysis.kinds import decide
from enginelab.analysis.results import Results
from enginelab.common import resources
from enginelab.common.errors import InputError
from enginelab.common.text import join, unknown


def obstacle(run: Results, name: str) -> str | None:
    """Why the arm cannot be deployed, or None if it can."""
    arm = run.arms[name]
    if arm.origin == "imported" or arm.latest.tool:
        return f"{name} was imported from another tool's results, which do not say how its server was started"
    if arm.settings.url:
        return f"{name} was already running at a `url`, so the run does not know how it was started"
    if not (engine := arm.settings.engine_spec):
        return f"{name} names no engine that this release knows"
    if not (engine.image or arm.settings.image):
        return f"{engine.name} has no official image; measure {name} with an `image` of your own"
    if not arm.latest.command:
        return f"{name} was never launched, so it has no measured settings"
    return None


def choose(run: Results, asked: str | None) -> tuple[str, list[str]]:
    """The named arm or else the recommended one, with what the user should hear of that choice."""
    if asked is not None:
        if asked not in run.arms:
            raise InputError(unknown("arm", asked, run.arms))
        return asked, []
    answer = decide(run)
    able = [name for name in run.arms if not obstacle(run, name)]
    if not able:
        obstacles = "; ".join(obstacle(run, name) or "" for name in run.arms)
        raise InputError(f"no arm can be deployed: {obstacles}")
    others = f"`--arm` can name one of these: {', '.join(able)}."
    if not answer.arms:
        raise InputError(f"this run recommends no arm. {answer.headline} {others}")
    if not (name := next((name for name in answer.arms if name in able), None)):
        raise InputError(f"the recommended arm cannot be deployed: {obstacle(run, answer.arms[0])}. {others}")
    if len(answer.arms) == 1:
        return name, []
    return name, [f"The run recommends {join(answer.arms)} alike. This is {name}; `--arm` names another."]


def ranking_warnings(run: Results, name: str) -> list[str]:
    cells = run.cells[run.cells["arm"] == name]
    warnings = []
    for why, times in cells[~cells["ranked"]]["not_ranked_because"].value_counts(sort=False).items():
        where = "" if times == len(cells) else f" at {times} of {len(cells)} load points"
        warnings.append(f"{name} is not ranked{where}: {why}.")
    return warnings


def deploy_command(run: Results, name: str) -> str | None:
    """As a report shows it. A page may be published, so it names the run's folder and not its path."""
    if run.manifest.origin != "measured" or obstacle(run, name):
        return None
    bundled = (short for short, path in resources.examples().items() if path == run.path)
    return shlex.join(["enginelab", "deploy", next(bundled, run.path.name), "--arm", name, "--out", "deploy"])
