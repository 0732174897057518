"""`concurrency: auto` and `request_rate: auto` search for each arm's highest load within the SLO."""

from collections.abc import Mapping
from typing import Any

from enginelab.common.errors import InputError
from enginelab.common.text import count, duration
from enginelab.runner import forecast
from enginelab.runner.kinds import Scheduler, sweep
from enginelab.runner.search import Search
from enginelab.serving.setup import Setup
from enginelab.study.schema import Study


def _check(study: Study) -> None:
    sweep.SCHEDULER.check(study)
    asked = f"`{study.axis}: auto`"
    if not study.slo:
        raise InputError(f"{asked} searches for the highest load that meets an `slo`, so it needs one")
    if len(study.points) > 1:
        raise InputError(f"{asked} takes one `input_tokens` and one `output_tokens`, or a `mix`")
    for key in ("cluster", *(("users", "max_users") if study.request_rate else ())):
        if getattr(study, key):
            raise InputError(f"`{key}` does not apply with {asked}")
    if study.most_users < (study.users or 0):
        raise InputError("`max_users` is below `users`")


def _conditions(study: Study) -> dict[str, Any]:
    # The SLO chooses the next trial, and the table has one row for each arm, so neither can change.
    return {"load": f"{study.axis}: auto", "slo": study.slo, "lengths": study.points[0].lengths}


def _forecast(study: Study, _: Mapping[str, Setup | None]) -> list[str]:
    scale, each = study.load_scale, f" of {duration(study.trial_s)}" if study.trial_s else ""
    most = max(forecast.search_trials(study, round(scale.most * share)) for share in (0.1, 0.3, 0.55, 0.99))
    lines = [
        f"Each arm's search starts at {scale.words(scale.start)} and goes up to {scale.words(scale.most)}, "
        f"in up to about {count(most, 'trial')}{each}."
    ]
    if study.time_budget:
        lines.append(f"The `time_budget` ends it after {duration(study.time_budget)}.")
    return [*lines, *forecast.of_checks(study)]


SCHEDULER = Scheduler(
    check=_check,
    conditions=_conditions,
    describe=lambda study, setups: [f"# {line}" for line in _forecast(study, setups)],
    run=lambda runner: Search(runner, _forecast).run(),
    retries_failed_trials=False,  # a load that no request survives is an answer
)
