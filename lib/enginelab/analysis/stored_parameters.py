"""What a notebook's parameters mean for a run that is read and not measured."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from enginelab.analysis.results import Results
from enginelab.common.errors import InputError
from enginelab.common.strict import Role
from enginelab.study.keys import AUTO, StudyKeys
from enginelab.study.point import AXES
from enginelab.study.secrets import find_secrets, without_secrets

_Results = TypeVar("_Results", bound=Results)
_COLUMNS = {axis: axis for axis in AXES} | {key: f"asked_{key}" for key in ("input_tokens", "output_tokens")}


def apply_parameters(run: _Results, parameters: Mapping[str, Any]) -> _Results:
    """Arms, loads and lengths select cells, and keys such as `slo` judge them. Others must be as stored."""
    parameters = without_secrets(parameters, find_secrets(parameters))  # as the run stores them
    given = {key: value for key, value in parameters.items() if value is not None and key != "notebook"}
    arms = given.pop("arms", None)
    judging = {key: given.pop(key) for key in StudyKeys.keys_with(Role.JUDGES) if key in given}
    asked = StudyKeys.parse(
        given | {"notebook": run.study.notebook, "arms": arms if isinstance(arms, Mapping) else {}}
    )
    stored = dict(run.study) | {
        "seed": run.manifest.seed,
        "headers": run.manifest.parameters.get("headers", {}),
    }
    differing = [key for key in given if key not in (*_COLUMNS, "out") and getattr(asked, key) != stored[key]]
    if asked.out and Path(asked.out).expanduser().resolve() != run.path.resolve():
        differing.append("out")
    for name, arm in asked.arms.items():
        if name in run.arms and not arm.given().items() <= _settings(run, name).items():
            differing.append(f"arms.{name}")
    if differing:
        raise InputError(
            f"`{differing[0]}` cannot apply, since `stored_run` reads a run that was measured otherwise; "
            "set one of the two to None"
        )
    wanted = {
        column: getattr(asked, key)
        for key, column in _COLUMNS.items()
        if key in given and not getattr(asked, key) == stored[key] == AUTO
    }
    if arms is not None:
        names = list(asked.arms) or ([arms] if isinstance(arms, str) else list(arms))
        tuned = run.manifest.tuning.tuned_arms if run.manifest.tuning else {}
        wanted["arm"] = [*names, *(tuned[name] for name in names if name in tuned)]
    if wanted:
        run = run.select(**wanted)
    return run.rejudge(**judging) if judging else run


def _settings(run: Results, arm: str) -> dict[str, Any]:
    """With the arm's own spelling of them, such as a `url` without its scheme."""
    return {**run.manifest.arms[arm], **run.manifest.parameters.get("arms", {}).get(arm, {})}
