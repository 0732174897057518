"""A capacity study searches for the most coding agents that each arm holds within the SLO."""

from collections.abc import Mapping
from typing import Any

from enginelab.common.errors import InputError
from enginelab.common.strict import Role
from enginelab.common.text import count
from enginelab.runner import forecast
from enginelab.runner.kinds import Scheduler
from enginelab.runner.search import Search
from enginelab.serving.setup import Setup
from enginelab.study.point import AXES
from enginelab.study.schema import Study
from enginelab.workloads.agents import typical_session


def _check(study: Study) -> None:
    given, context = study.given(), study.context or 0
    for key in ("users", "slo") if study.trace else ("users", "slo", "context"):
        if key not in given:
            raise InputError(f"a capacity study needs `{key}`")
    for key in (*Study.keys_with(Role.GENERATED), *AXES, "requests", "warmup_requests", "cluster"):
        if key in given:
            raise InputError(f"`{key}` does not apply to a capacity study")
    if study.most_users < (study.users or 0):
        raise InputError("`max_users` is below `users`")
    if not study.trace and not typical_session(study.sessions, context):
        raise InputError("the system prompt takes over 40% of the `context`; lower `sessions.scale`")
    for name, arm in study.resolved_arms.items():
        if (arm.context or 0) < context:
            raise InputError(f"the arm '{name}' has a shorter `context` than the sessions grow to")


def _conditions(study: Study) -> dict[str, Any]:
    # The SLO chooses the next trial and ends trials early, so unlike in a sweep it cannot change.
    return {"load": "users", "slo": study.slo, "context": study.context}


def _describe(study: Study, setups: Mapping[str, Setup | None]) -> list[str]:
    search = f"starts at {count(study.users or 1, 'user')} and goes up to {study.most_users:,}"
    return [
        f"# {line}" for line in (f"Cells: each arm's search {search}.", *forecast.of_search(study, setups))
    ]


SCHEDULER = Scheduler(
    check=_check,
    conditions=_conditions,
    describe=_describe,
    run=lambda runner: Search(runner, forecast.of_search).run(),
    retries_failed_trials=False,  # a load that no request survives is an answer
)
