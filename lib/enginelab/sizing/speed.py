"""Predicted speed: the floor's terms at the efficiencies that real engines reach, plus fixed costs.

benchmarks/fit_speed_model.py writes the constants and their errors to speed_model.json.
"""

import json
import math
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from enginelab.sizing.deployment import Deployment
from enginelab.sizing.limits import Load, Work, floor, work
from enginelab.sizing.memory import fit
from enginelab.sizing.units import Range

MODEL_FILE = Path(__file__).with_name("speed_model.json")


@dataclass(frozen=True)
class Constants:
    bandwidth_share: float  # of the datasheet's, in reading weights and cache
    compute_share: float  # of the datasheet's, in matrix products
    layer_us: float  # kernel launches and small operations, for each layer and step
    sync_us: float  # a layer's two all-reduces, for each doubling of the GPUs
    exchange_ps: float  # those all-reduces again, for each hidden value that a GPU sends


@dataclass(frozen=True)
class Prediction:
    tpot_ms: Range[float]
    request_s: Range[float]  # from sent to the last token, waiting included
    output_tokens_per_s: Range[float]
    running: int  # fewer than the users if memory makes the rest wait; 0 if the model does not fit
    unvalidated: tuple[str, ...]  # how this case lies outside the evidence; empty if it lies inside


@cache
def fitted() -> dict[str, Any]:
    model: dict[str, Any] = json.loads(MODEL_FILE.read_text(encoding="utf-8"))
    return model


def time_factors(*, is_validated: bool) -> Range[float]:
    """The model's known error: what measured times have been, as multiples of predicted ones."""
    low, high = fitted()["measured_over_predicted"]["inside" if is_validated else "outside"]
    return Range(low, 1.0, high)


def prompt_and_step_s(deployment: Deployment, load: Load) -> tuple[float, float]:
    """The time to read one prompt, and that of one decode step with all the users running."""
    cost = work(deployment, load, best_case=False)
    return _prompt_and_step_s(deployment, load, cost, Constants(**fitted()["constants"]))


def times_s(deployment: Deployment, load: Load, cost: Work, constants: Constants) -> tuple[float, float]:
    """One request's TPOT and latency, with all the users running."""
    prompt_s, step_s = _prompt_and_step_s(deployment, load, cost, constants)
    # While one request of a closed loop decodes, every other user sends one prompt, and each holds it up.
    stalls_s = 0 if load.batch else (load.users - 1) * prompt_s / load.output_tokens
    return step_s + stalls_s, load.users * prompt_s + max(1.0, load.steps) * step_s


def _prompt_and_step_s(
    deployment: Deployment, load: Load, cost: Work, constants: Constants
) -> tuple[float, float]:
    shape = deployment.shape
    tp = deployment.tp
    exchange_s = shape.layers * shape.hidden * (tp - 1) / tp * constants.exchange_ps * 1e-12
    fixed_s = shape.layers * (constants.layer_us + math.log2(tp) * constants.sync_us) * 1e-6
    matrices_s = max(
        cost.weights_s / constants.bandwidth_share, load.users * cost.token_s / constants.compute_share
    )
    sequence_s = cost.cache_s / constants.bandwidth_share + exchange_s
    prompt_s = cost.prompt_s / constants.compute_share + load.new_tokens * exchange_s
    return prompt_s, fixed_s + matrices_s + load.users * sequence_s


def running_users(deployment: Deployment, load: Load) -> int:
    """How many users fit at once. A batch reaches its full length, and a closed loop averages half way."""
    tokens = load.input_tokens + load.output_tokens / (1 if load.batch else 2)
    return min(load.users, fit(deployment, math.ceil(tokens)).sequences.likely)


def predict(deployment: Deployment, load: Load) -> Prediction:
    """Predict a well-tuned engine's speed without speculation. If nothing fits, memory is ignored."""
    model = fitted()
    constants = Constants(**model["constants"])
    running = running_users(deployment, load)
    served = replace(load, users=running or load.users)
    cost = work(deployment, served, best_case=False)
    tpot_s, request_s = times_s(deployment, served, cost, constants)
    request_s *= load.users / served.users
    unvalidated = _outside(deployment, load, running, model["evidence"])
    low, _, high = time_factors(is_validated=not unvalidated)
    limit = floor(deployment, served)
    tokens = load.users * load.output_tokens
    least_s = tokens / limit.output_tokens_per_s
    latency = Range(*(max(factor * request_s, least_s) for factor in (low, 1, high)))
    return Prediction(
        tpot_ms=Range(max(1e3 * low * tpot_s, limit.tpot_ms), 1e3 * tpot_s, 1e3 * high * tpot_s),
        request_s=latency,
        output_tokens_per_s=Range(*(tokens / seconds for seconds in reversed(latency))),
        running=running,
        unvalidated=unvalidated,
    )


def _outside(deployment: Deployment, load: Load, running: int, evidence: dict[str, Any]) -> tuple[str, ...]:
    def beyond(name: str, value: float) -> bool:
        least, most = evidence[name]
        return not least <= value <= most

    shape = deployment.shape
    weights = deployment.weight_format
    fewest_users, most_users = evidence["users"]
    reasons = {
        f"the {deployment.gpu.name}": deployment.gpu.name not in evidence["gpus"],
        f"{weights} weights": weights not in evidence["weight_formats"],
        f"a {deployment.kv_bits:g}-bit cache": deployment.kv_bits not in evidence["kv_bits"],
        f"tp {deployment.tp}": beyond("tp", deployment.tp),
        f"{shape.parameters / 1e9:,.1f} B parameters": beyond("parameters", shape.parameters),
        f"a concurrency under {fewest_users}": load.users < fewest_users,
        f"a concurrency over {most_users}": load.users > most_users,
        f"prompts of length {load.input_tokens:,.0f}": beyond("input_tokens", load.input_tokens),
        f"outputs of length {load.output_tokens:,.0f}": beyond("output_tokens", load.output_tokens),
        "static batches": load.batch,
        "cached prompts": load.cached_share > 0,
        "more sequences than fit": running < load.users,
    }
    return (*shape.features, *(reason for reason, applies in reasons.items() if applies))
