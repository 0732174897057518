"""What arithmetic says of a study before it runs: what cannot fit, and how long it should take."""

import math
from collections.abc import Mapping
from typing import Any

from enginelab import sizing
from enginelab.errors import LabError
from enginelab.launch.checks import Finding
from enginelab.launch.files import gguf_format, gguf_type
from enginelab.launch.setup import Setup
from enginelab.runtimes import gpus
from enginelab.weights.known import known_config
from enginelab.study.point import Point
from enginelab.study.schema import GGUF_ENGINES, Study
from enginelab.weights import hub

LAUNCH_S = 180  # assumed, not measured: loading weights, compiling and capturing graphs


def deployment_of(study: Study, setup: Setup, config: Mapping[str, Any] | None) -> sizing.Deployment | None:
    """None where the GPU or the model is one that the arithmetic does not know."""
    present = [gpu for gpu in gpus.detect() if gpu.index in setup.gpus]
    gpu = sizing.identify_gpu(present[0].name, present[0].memory_bytes or 0) if present else study.plan_gpu
    if not (gpu and config and setup.gpus):
        return None
    arm, quantization = setup.arm, setup.arm.quantization
    if setup.engine.name in GGUF_ENGINES:
        quantization = gguf_format(arm.gguf) if arm.gguf else gguf_type(setup)
    try:
        return sizing.deploy(
            config,
            gpu,
            tp=len(setup.gpus),
            quantization=quantization,
            kv_dtype=arm.kv_dtype,
            dtype=arm.dtype,
            memory_share=arm.memory_share,
        )
    except LabError:
        return None


def offline_config(setup: Setup) -> Mapping[str, Any] | None:
    model = setup.arm.model or ""
    return hub.config_at_hand(model, setup.arm.revision) or known_config(model)


def fit_warnings(study: Study, setup: Setup) -> list[Finding]:
    if not setup.gpus or not (deployment := deployment_of(study, setup, offline_config(setup))):
        return []
    if why := sizing.why_not_fit(deployment, setup.arm.context or study.longest_tokens or 1):
        return [Finding("warning", f"by arithmetic this arm cannot start: {why}")]
    findings = []
    for point in study.points:
        tokens = (point.input_tokens or 0) + (point.output_tokens or 0)
        if (
            tokens
            and point.axis != "request_rate"
            and (why := sizing.why_not_fit(deployment, tokens, point.users))
        ):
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
