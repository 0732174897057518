"""The highest load within the SLO that arithmetic predicts for each arm, where its search starts."""

from bisect import bisect_left

from enginelab import sizing
from enginelab.runner.preflight.time_sources import Arithmetic
from enginelab.runner.preflight.typical_request import TypicalRequest, typical_request
from enginelab.serving.fitting import most_users
from enginelab.sizing.arrivals import Replica
from enginelab.sizing.fleet_plan import MOST_RUNNING
from enginelab.stats.slo import Limits, latency_limits, latency_of
from enginelab.study.schema import Study
from enginelab.workloads.workload import Workload


def predicted_limits(study: Study, workload: Workload | None, arithmetic: Arithmetic) -> dict[str, int]:
    """In the steps of the study's scale. It lacks the arms of which arithmetic cannot say."""
    if not (workload and study.chooses_first_load and study.forces_length):
        return {}
    deployments = {arm: found for arm in study.arms if (found := arithmetic.deployment_of(arm))}
    request = typical_request(study, workload, study.points[0]) if deployments else None
    if not request:
        return {}
    return {arm: _limit(study, arm, deployment, request) for arm, deployment in deployments.items()}


def _limit(study: Study, arm: str, deployment: sizing.Deployment, request: TypicalRequest) -> int:
    scale = study.load_scale
    settings = study.resolved_arms[arm]
    running = settings.max_sequences or most_users(study)
    if scale.counts_users:
        load = _most_users(deployment, request, study.slo, min(running, scale.most))
    else:
        full_load = sizing.Load(min(running, MOST_RUNNING), request.input_tokens, request.output_tokens)
        load = Replica(deployment, full_load).highest_rate(latency_limits(study.slo))
    return min(max(1, scale.steps(settings.replica_count * load)), scale.most)


def _most_users(deployment: sizing.Deployment, request: TypicalRequest, limits: Limits, most: int) -> float:
    def misses(users: int) -> bool:
        load = sizing.Load(users, request.input_tokens, request.output_tokens)
        return _misses(sizing.predict(deployment, load), request, limits)

    return max(1, bisect_left(range(1, most + 1), True, key=misses))


def _misses(prediction: sizing.Prediction, request: TypicalRequest, limits: Limits) -> bool:
    latency_ms = 1e3 * prediction.request_s.likely
    tpot_ms = prediction.tpot_ms.likely
    ttft_ms = latency_ms - (request.output_tokens - 1) * tpot_ms
    predicted_ms = {"latency": latency_ms, "tpot": tpot_ms, "ttft": ttft_ms}
    return any(predicted_ms[latency_of(key)] > limit_ms for key, limit_ms in limits.items())
