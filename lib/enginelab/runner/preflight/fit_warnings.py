"""What arithmetic says, before an arm is launched, will not fit or will not be fair."""

import math
from collections.abc import Iterator

from enginelab import sizing
from enginelab.quality.plan import demand
from enginelab.runner.preflight.typical_request import TypicalRequest, typical_request
from enginelab.serving.checks import Diagnostic
from enginelab.serving.command import LaunchPlan
from enginelab.serving.fitting import deployment_of
from enginelab.serving.setup import Setup
from enginelab.study.point import Point
from enginelab.study.schema import Study
from enginelab.study.session_sizes import typical_session
from enginelab.workloads.workload import Workload

_RUN_ON_TOKENS = 64  # a shorter prompt has no room for the ending that makes a model run on


def fit_warnings(study: Study, setup: Setup, workload: Workload) -> list[Diagnostic]:
    texts = list(_too_large(study, setup, workload))
    has_short_prompts = any(tokens and tokens < _RUN_ON_TOKENS for tokens in study.inputs)
    is_bare = study.has_sessions or study.trace or has_short_prompts
    if setup.gpus and study.forces_length and not setup.engine.force_length and is_bare:
        texts.append("it cannot be forced to a length, so on these prompts it may stop early and go unranked")
    return [Diagnostic("warning", text) for text in texts]


def agent_sessions(study: Study, deployment: sizing.Deployment | None) -> sizing.Range[int] | None:
    """The count that `plan` gives too. It is None unless the study's users are generated agents."""
    is_known = study.has_sessions and not study.trace
    session = typical_session(study.sessions, study.context or 0) if is_known else None
    return sizing.sessions_that_fit(deployment, session) if deployment and session else None


def unsized_slots(setup: Setup, plan: LaunchPlan) -> list[Diagnostic]:
    if not (setup.gpus and setup.engine.has_slots) or plan.memory.deployment or setup.keeps_first_defaults:
        return []
    tokens = plan.config.sequences * plan.config.slot_tokens
    unknown = "the model's config or the GPU is unknown"
    text = f"{unknown}, so slots of {tokens:,} tokens in all may not fit; see `max_sequences`"
    return [Diagnostic("warning", text)]


def _too_large(study: Study, setup: Setup, workload: Workload) -> Iterator[str]:
    deployment = deployment_of(study, setup)
    if not deployment:
        return
    needed = demand(study, workload)
    window = needed.slot_tokens(setup.arm) if setup.engine.has_slots else needed.context(setup.arm)
    if why := sizing.why_not_fit(deployment, window):
        yield f"by arithmetic this arm cannot start: {why}"
        return
    if not sizing.fit(deployment, window).sequences.likely:
        yield (
            f"by arithmetic this arm may not start: one sequence of {window:,} tokens fits "
            "beside the weights only if the engine's overhead is smaller than usual"
        )
    if study.has_sessions:
        yield from _too_many_sessions(study, setup, workload, deployment)
    else:
        yield from _too_many_requests(study, setup, workload, deployment)


def _too_many_sessions(
    study: Study, setup: Setup, workload: Workload, deployment: sizing.Deployment
) -> Iterator[str]:
    sessions = agent_sessions(study, deployment)
    trace = workload.sources.trace
    request = typical_request(study, workload, study.points[0])
    if trace and trace.sessions and request:
        recorded = sizing.SessionSize(trace.longest_tokens, request.tokens, shared_tokens=0)
        sessions = sizing.sessions_that_fit(deployment, recorded)
    caches = setup.arm.separate_caches * setup.layout.data_ranks
    wanted = math.ceil((study.users or 1) / caches)
    if sessions and sessions.high < wanted and not setup.arm.kv_offload_gb:
        yield f"by arithmetic its cache holds about {sessions.likely:,} of the {wanted:,} sessions wanted"


def _too_many_requests(
    study: Study, setup: Setup, workload: Workload, deployment: sizing.Deployment
) -> Iterator[str]:
    shares_prefix = not setup.engine.has_slots and setup.arm.prefix_caching is not False
    shared_tokens = study.prefix_tokens if shares_prefix else 0
    for point in study.points:
        request = typical_request(study, workload, point)
        if not request:
            continue
        own_tokens = max(1, request.tokens - shared_tokens)
        in_flight = math.ceil(_in_flight(deployment, point, request) / setup.model_copies)
        if why := sizing.why_not_fit(deployment, own_tokens, in_flight):
            overlap = f"about {in_flight:,} would overlap; " if point.axis == "request_rate" else ""
            yield f"at {point}, requests will wait for memory: {overlap}{why}"


def _in_flight(deployment: sizing.Deployment, point: Point, request: TypicalRequest) -> int:
    """At an arrival rate this is Little's law, with the least time that a reply can take."""
    if point.axis != "request_rate" or not deployment.gpu.bandwidth_gb_per_s:
        return point.users
    alone = sizing.Load(1, request.input_tokens, request.output_tokens)
    reply_s = request.output_tokens * sizing.floor(deployment, alone).tpot_ms / 1e3
    return math.ceil(point.level * reply_s)
