"""The highest load within the SLO that arithmetic predicts for each arm, where its search starts."""

from bisect import bisect_left

from enginelab import sizing
from enginelab.runner.preflight.time_sources import Arithmetic
from enginelab.runner.preflight.typical_request import TypicalRequest, typical_request
from enginelab.stats.slo import Limits, latency_of
from enginelab.study.schema import Study
from enginelab.workloads.workload import Workload

_USERS_AT_A_RATE = 256  # more in flight add little throughput
_BUSY_SHARE = 0.8  # random arrivals queue up before a server is fully busy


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
    replicas = study.resolved_arms[arm].replica_count

    def predict(users: int) -> sizing.Prediction:
        return sizing.predict(deployment, sizing.Load(users, request.input_tokens, request.output_tokens))

    most_users = scale.most if scale.counts_users else _USERS_AT_A_RATE
    most_users = min(most_users, study.resolved_arms[arm].max_sequences or most_users)
    loads = range(1, most_users + 1)
    users = max(1, bisect_left(loads, True, key=lambda users: _misses(predict(users), request, study.slo)))
    if scale.counts_users:
        return min(users * replicas, scale.most)
    rate = _BUSY_SHARE * replicas * users / predict(users).request_s.likely  # Little's law
    return min(max(1, scale.steps(rate)), scale.most)


def _misses(prediction: sizing.Prediction, request: TypicalRequest, limits: Limits) -> bool:
    latency_ms = 1e3 * prediction.request_s.likely
    tpot_ms = prediction.tpot_ms.likely
    ttft_ms = latency_ms - (request.output_tokens - 1) * tpot_ms
    predicted_ms = {"latency": latency_ms, "tpot": tpot_ms, "ttft": ttft_ms}
    return any(predicted_ms[latency_of(key)] > limit_ms for key, limit_ms in limits.items())
