"""Whether an arm can be deployed, and the command that does it."""

import shlex

from enginelab.analysis.arms import ArmRecord
from enginelab.analysis.decisions.decision import Recommendation
from enginelab.analysis.decisions.fleet import FleetRecommendation
from enginelab.analysis.results import Results
from enginelab.common import resources
from enginelab.store.scrub import HIDDEN_NOTE


def why_not_deployable(arm: ArmRecord) -> str | None:
    name = arm.name
    engine = arm.settings.engine_spec
    if arm.origin == "imported" or arm.latest.tool:
        return f"{name} was imported from another tool's results, which do not say how its server was started"
    if arm.settings.url:
        return f"{name} was already running at a `url`, so the run does not know how it was started"
    if not engine:
        return f"{name} names no engine that this release knows"
    if not (engine.image or arm.settings.image):
        return f"{engine.name} has no official image; measure {name} with an `image` of your own"
    if not arm.latest.command:
        return f"{name} was never launched, so it has no measured settings"
    return None


def deploy_command(results: Results, name: str) -> str | None:
    """As a report shows it. A published page is made from a copy, whose path would lead nowhere."""
    if results.manifest.origin != "measured" or why_not_deployable(results.stored_arms[name]):
        return None
    is_copy = HIDDEN_NOTE in results.manifest.notes
    run = resources.run_name(results.path) if is_copy else resources.run_argument(results.path)
    return shlex.join(["enginelab", "deploy", run, "--arm", name, "--out", "deploy"])


def arms_with_commands(recommendation: Recommendation) -> list[str]:
    """A leader that holds fewer users than were wanted has them too, since several copies of it may do."""
    return recommendation.leading_arms if recommendation.meets_slo and not recommendation.doubts else []


def fleet_flags(recommendation: Recommendation, arm: str) -> str:
    """What follows an arm's command. `deploy` reads the stored run, whose demand may not be the one asked."""
    if not isinstance(recommendation, FleetRecommendation):
        return ""
    return f" --replicas {recommendation.fleets[arm].replicas}"
