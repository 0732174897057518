"""What arithmetic says of a study before it runs: what cannot fit, and how long it should take."""

import math

from enginelab import sizing
from enginelab.serving.checks import Finding
from enginelab.serving.fitting import deployment_of
from enginelab.serving.setup import Setup
from enginelab.study.point import Point
from enginelab.study.schema import Study
from enginelab.workloads.agents import start_tokens

LAUNCH_S = 180  # assumed, not measured: loading weights, compiling and capturing graphs


def fit_warnings(study: Study, setup: Setup) -> list[Finding]:
    if not setup.gpus or not (deployment := deployment_of(study, setup)):
        return []
    if why := sizing.why_not_fit(deployment, setup.arm.context or study.longest_tokens or 1):
        return [Finding("warning", f"by arithmetic this arm cannot start: {why}")]
    if study.has_sessions and study.context and not study.trace and not setup.arm.kv_offload_gb:
        users = study.users or 1
        depth = sum(start_tokens(study.sessions, study.context, user) for user in range(users)) // users
        why = sizing.why_not_fit(
            deployment, max(1, depth - round(study.sessions.scale * study.sessions.system_tokens)), users
        )
        return [Finding("warning", f"by arithmetic its cache cannot hold the sessions: {why}")] if why else []
    findings = []
    for point in study.points:
        tokens = (point.input_tokens or 0) + (point.output_tokens or 0)
        is_closed_loop = point.axis != "request_rate"
        if tokens and is_closed_loop and (why := sizing.why_not_fit(deployment, tokens, point.users)):
            findings.append(Finding("warning", f"at {point}, requests will wait for memory: {why}"))
    return findings


def trial_s(study: Study, point: Point, deployment: sizing.Deployment | None) -> float | None:
    requests, request_s = study.requests_at(point), None
    if deployment and point.input_tokens and point.output_tokens:
        load = sizing.Load(point.users, point.input_tokens, point.output_tokens, point.axis == "batch_size")
        request_s = sizing.predict(deployment, load).request_s.likely
    if requests is None or point.axis == "request_rate":  # then the last requests drain
        return (requests / point.level if requests else study.duration_s or 0) + (request_s or 0)
    return request_s and request_s * math.ceil(requests / point.users)
