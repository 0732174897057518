"""Keys that are each valid, but not together. Each fault is a ValueError, for pydantic to report."""

import re
from typing import TYPE_CHECKING

from enginelab.common import resources
from enginelab.common.text import unknown
from enginelab.study.arm import Arm
from enginelab.study.point import AXES
from enginelab.study.report_studies import REPORT_STUDIES

if TYPE_CHECKING:
    from enginelab.study.schema import Study

MAX_CELLS = 10_000
MAX_USERS = 16_384
_SHAPE_KEYS = (
    "input_tokens",
    "output_tokens",
    "input_tokens_stddev",
    "output_tokens_stddev",
    "images",
    "input_file",
    "arrival",
)


def check(study: "Study") -> None:
    if study.notebook not in resources.notebooks().keys() - REPORT_STUDIES:
        raise ValueError(unknown("notebook", study.notebook, resources.notebooks().keys() - REPORT_STUDIES))
    if not study.arms:
        raise ValueError("`arms` is empty")
    if study.baseline and study.baseline not in study.arms:
        raise ValueError(unknown("baseline arm", study.baseline, study.arms))
    if len(axes := [axis for axis in AXES if getattr(study, axis)]) > 1:
        raise ValueError(f"a study sweeps one kind of load, not both `{axes[0]}` and `{axes[1]}`")
    if study.requests and study.duration_s:
        raise ValueError("give `requests` or `duration_s`, not both")
    if study.burstiness != 1 and study.arrival != "gamma":
        raise ValueError("`burstiness` needs `arrival: gamma`")
    if study.arrival != "poisson" and not study.request_rate:
        raise ValueError("`arrival` needs `request_rate`")
    for key in ("input_tokens", "input_tokens_stddev"):
        if study.input_file and getattr(study, key):
            raise ValueError(f"`input_file` gives the prompts, so `{key}` cannot apply")
    _check_sessions(study)
    if study.most_users > MAX_USERS:
        raise ValueError(f"{study.axis}: {study.most_users:,} is over the limit of {MAX_USERS:,}")
    cells = len(study.arms) * len(study.levels) * len(study.inputs) * len(study.outputs)
    if cells > MAX_CELLS:
        raise ValueError(f"the study has {cells:,} cells, and the limit is {MAX_CELLS:,}")
    for name, arm in study.resolved_arms.items():
        _check_arm(study, name, arm)


def _check_sessions(study: "Study") -> None:
    given = study.given()
    needed = ("users", "slo", *["context"] * (not study.trace)) if study.is_capacity else ()
    if missing := [key for key in needed if key not in given]:
        raise ValueError(f"a capacity study needs `{missing[0]}`")
    unusable = dict.fromkeys(_SHAPE_KEYS, "a `trace`") if study.trace else {}
    if study.is_capacity:
        unusable |= dict.fromkeys(
            [*_SHAPE_KEYS, *AXES, "requests", "warmup_requests", "cluster"], "a capacity study"
        )
    else:
        keys = ["users", "max_users", "time_budget", *["sessions"] * (not study.trace)]
        unusable |= dict.fromkeys(keys, "a sweep; it needs `notebook: capacity`")
    if key := next((key for key in unusable if key in given), None):
        raise ValueError(f"`{key}` does not apply to {unusable[key]}")
    if study.is_capacity and study.most_users < (study.users or 0):
        raise ValueError("`max_users` is below `users`")
    if (
        study.is_capacity
        and not study.trace
        and study.sessions.scale * study.sessions.system_tokens > 0.4 * (study.context or 0)
    ):
        raise ValueError("the system prompt takes over 40% of the `context`; lower `sessions.scale`")


def _check_arm(study: "Study", name: str, arm: Arm) -> None:
    if not arm.model:
        raise ValueError(f"`model` is required: the arm '{name}' has none")
    if not arm.url and not re.match(r"[\w./~]", arm.model):
        raise ValueError(f"'{arm.model}' is neither a folder nor the name of a Hub model")
    if arm.context and study.longest_tokens > arm.context:
        raise ValueError(
            f"input plus output is {study.longest_tokens:,} tokens, "
            f"more than the context of {arm.context:,} for the arm '{name}'"
        )
    if study.is_capacity and (arm.context or 0) < (study.context or 0):
        raise ValueError(f"the arm '{name}' has a shorter `context` than the sessions grow to")
    if arm.gpus and arm.tp and len(arm.gpus) != arm.tp:
        raise ValueError(
            f"the arm '{name}' has tp {arm.tp}, but `gpus` lists {len(arm.gpus)}; "
            f"`gpus` holds indexes, such as {list(range(min(arm.tp, 8)))}"
        )
