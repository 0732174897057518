"""How long a study should take, and what that costs."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from enginelab import sizing
from enginelab.common.text import count, duration, join
from enginelab.runner.fit_warnings import agent_sessions
from enginelab.serving.fitting import timed_deployment_of
from enginelab.serving.setup import Setup
from enginelab.study.bracket import Bracket
from enginelab.study.point import Point
from enginelab.study.schema import Study
from enginelab.workloads.agents import typical_session

LAUNCH_S = 180  # assumed, not measured: loading weights, compiling and capturing graphs
_SIMULATED_LIMITS = 64


@dataclass(frozen=True)
class _ArmTime:
    load_s: float
    launches: int
    setup: Setup | None

    @property
    def gpus(self) -> int:
        return len(self.setup.gpus) if self.setup else 0

    @property
    def total_s(self) -> float:
        return self.load_s + (self.launches * LAUNCH_S if self.gpus else 0)


def of_sweep(study: Study, setups: Mapping[str, Setup | None], rounds: int | None = None) -> str | None:
    times, rounds = [], rounds or study.rounds
    for setup in setups.values():
        deployment = timed_deployment_of(study, setup)
        trials_s = [_trial_s(study, point, deployment) for point in study.points]
        if None in trials_s:
            return None
        times.append(_ArmTime(rounds * sum(filter(None, trials_s)), rounds if study.relaunch else 1, setup))
    return _in_words(study, times)


def of_checks(study: Study) -> list[str]:
    if not (study.quality and study.quality_checks):
        return []
    each, checks = duration(study.quality.max_time_s), join(f"`{check}`" for check in study.quality_checks)
    return [f"Checking {checks} against {study.quality.reference} adds at most {each} for each arm."]


def of_search(study: Study, setups: Mapping[str, Setup | None]) -> list[str]:
    """The search is played through for each arm, with its limit where memory predicts it."""
    step = max(1, study.most_users // _SIMULATED_LIMITS)
    possible = sorted(
        search_trials(study, limit) for limit in [*range(0, study.most_users, step), study.most_users]
    )
    times, firsts, trials = [], [], 0
    for setup in setups.values():
        deployment = timed_deployment_of(study, setup)
        sessions = agent_sessions(study, deployment)
        expected = search_trials(study, sessions.likely) if sessions else possible[len(possible) // 2]
        each_s, trials = study.trial_s + _histories_s(study, deployment), trials + expected
        # With a budget, every arm first gets a launch for one trial.
        launches = study.repeats + bool(study.time_budget and len(setups) > 1)
        times.append(_ArmTime(expected * each_s, launches, setup))
        firsts.append(_ArmTime(each_s, 1, setup))
    lines = [
        f"The whole search takes about {count(trials, 'trial')} of {duration(study.trial_s)}, "
        f"which is {possible[0]} to {possible[-1]} for each arm, depending on its limit.",
        _in_words(study, times),
        *of_checks(study),
    ]
    budget_s, total_s = study.time_budget or math.inf, sum(each.total_s for each in times)
    if budget_s < (first_s := sum(each.total_s for each in firsts)):
        lines.append(
            f"Warning: the `time_budget` of {duration(budget_s)} cannot cover one trial of each arm, "
            f"which takes {duration(first_s)}."
        )
    elif budget_s < total_s:
        gpu_hours = _gpu_hours(study, sum(each.total_s * each.gpus for each in times) * budget_s / total_s)
        lines.append(
            f"The `time_budget` ends it sooner, after {duration(budget_s)}{gpu_hours}. "
            "The most promising arms are searched first."
        )
    return lines


def search_trials(study: Study, limit: int) -> int:
    """The trials that find an arm's limit, and then repeat the loads on both sides of it."""
    tried: list[tuple[int, bool]] = []
    while users := Bracket.of(tried).next_users(study.load_scale.start, study.load_scale.most):
        tried.append((users, users <= limit))
    return len(tried) + (study.repeats - 1) * len({met for _, met in tried})


def _histories_s(study: Study, deployment: sizing.Deployment | None) -> float:
    """Before each trial, every user's history is read once."""
    session = None if study.trace else typical_session(study.sessions, study.context or 0)
    if not (session and deployment):
        return 0
    load = sizing.Load(1, session.depth_tokens, 1, cached_share=session.shared_tokens / session.depth_tokens)
    return (study.users or 1) * sizing.predict(deployment, load).request_s.likely


def _trial_s(study: Study, point: Point, deployment: sizing.Deployment | None) -> float | None:
    requests, request_s = study.requests_at(point), None
    if deployment and point.input_tokens and point.output_tokens:
        load = sizing.Load(point.users, point.input_tokens, point.output_tokens, point.axis == "batch_size")
        request_s = sizing.predict(deployment, load).request_s.likely
    if requests is None or point.axis == "request_rate":  # then the last requests drain
        return (requests / point.level if requests else study.duration_s or 0) + (request_s or 0)
    return request_s and request_s * math.ceil(requests / point.users)


def _gpu_hours(study: Study, gpu_s: float) -> str:
    price = study.gpu_price_per_hour
    cost = f", costing {gpu_s / 3600 * price:,.2f}" if price else ""
    return f", or {gpu_s / 3600:.1f} GPU hours{cost}" if gpu_s else ""


def _in_words(study: Study, times: Iterable[_ArmTime]) -> str:
    times = list(times)
    total = duration(sum(each.total_s for each in times))
    if not (gpu_s := sum(each.total_s * each.gpus for each in times)):
        return f"Predicted: {total} of load, without downloads and launches."
    text = f"Predicted: {total}{_gpu_hours(study, gpu_s)}. "
    text += f"That assumes {duration(LAUNCH_S)} a launch, and leaves out downloads."
    deployments = filter(None, (timed_deployment_of(study, each.setup) for each in times))
    if cards := dict.fromkeys(each.gpu.name for each in deployments if not each.gpu.is_validated):
        text += f" Predictions for the {join(cards)} are unvalidated."
    return text if study.gpu_price_per_hour else f"{text} For the cost, set `gpu_price_per_hour`."
