"""A sweep measures every arm at every load point, in rounds."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from enginelab.common.errors import InputError
from enginelab.common.text import count, duration
from enginelab.runner import forecast, outlook
from enginelab.runner.kinds import Scheduler
from enginelab.runner.runner import Runner
from enginelab.runner.task import Task
from enginelab.serving.setup import Setup, set_up
from enginelab.study.schema import Study


def _check(study: Study) -> None:
    if "sessions" in study.given() and not study.trace:
        raise InputError("`sessions` does not apply to a sweep; it needs `notebook: capacity`")


def rotated(arms: Sequence[str], repeat: int, repeats: int) -> list[str]:
    """Each arm comes early, midway and late in turn, so that drift falls on all alike."""
    shift = repeat * math.ceil(len(arms) / repeats) % len(arms)
    return [*arms[shift:], *arms[:shift]]


def rounds(study: Study, arms: Sequence[str]) -> list[list[list[Task]]]:
    """Each round is a list of arm sessions, and each arm session lists the tasks that one launch serves."""
    points = study.points
    if not study.relaunch and any(not arm.url for arm in study.resolved_arms.values()):
        return [
            [[Task(arm, point, each) for each in range(study.rounds) for point in points] for arm in arms]
        ]
    return [
        [[Task(arm, point, repeat) for point in points] for arm in rotated(arms, repeat, study.rounds)]
        for repeat in range(study.rounds)
    ]


def _run(runner: Runner) -> None:
    study, state = runner.study, runner.state
    pending = [
        [list(filter(state.is_pending, session)) for session in each]
        for each in rounds(study, study.reference_first)
    ]
    sessions = [session for each in pending for session in each if session]
    all_tasks = [task for session in sessions for task in session]
    runner.progress.expect(all_tasks, state.trials.values())
    if all_tasks:
        _announce(runner, all_tasks)
    else:
        runner.progress.say("every cell is already stored, so nothing is measured again")
    # A running server is measured from here, since its address may mean nothing on a cluster's worker.
    here = [name for name, arm in study.resolved_arms.items() if arm.url or not study.cluster]
    launches = Counter(session[0].arm for session in sessions)
    runner.prepare([arm for arm in here if launches[arm] or arm in runner.unchecked()])
    for each in pending:
        for tasks in filter(None, each):
            launches[arm := tasks[0].arm] -= 1
            runner.measure(arm, tasks, launches_again=launches[arm] > 0)
        runner.report_if_worthwhile()
    runner.finish_checks()
    if away := [session for session in sessions if session[0].arm not in here]:
        from enginelab.runner.cluster.coordinator import run_on_cluster  # Dask is an extra

        run_on_cluster(runner, away)


def _announce(runner: Runner, tasks: list[Task]) -> None:
    study, arms = runner.study, list(dict.fromkeys(task.arm for task in tasks))
    time = outlook.time_from_history(study, runner.state, tasks)
    time = time or forecast.of_sweep(study, {name: set_up(study, name) for name in arms})
    time = time or "How long it takes is known after the first trial."
    runner.progress.announce(
        " ".join(
            [
                f"This measures {count(len(tasks), 'trial')}.",
                outlook.downloads(study, arms),
                time,
                *forecast.of_checks(study),
            ]
        )
    )


def _describe(study: Study, setups: Mapping[str, Setup | None]) -> list[str]:
    lines = ["# Cells, for each arm"]
    for point in study.points:
        requests = study.requests_at(point)
        lines.append(f"#   {point}: {count(requests, 'request') if requests else duration(study.trial_s)}")
    unknown = "No time is predicted. That needs `duration_s`, or a GPU (`plan_gpu`) and the model's config."
    return [
        *lines,
        "",
        *(f"# {line}" for line in (forecast.of_sweep(study, setups) or unknown, *forecast.of_checks(study))),
    ]


SCHEDULER = Scheduler(
    check=_check, conditions=lambda study: {"load": study.axis}, describe=_describe, run=_run
)
