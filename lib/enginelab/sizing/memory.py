"""How many sequences fit beside the weights."""

from dataclasses import dataclass

from enginelab.sizing.deployment import Deployment
from enginelab.sizing.units import GIB, Range, size

# Activations, CUDA graphs and buffers, on each GPU. vLLM's logs show 2.4 to 3.3 GiB on one GPU
# (vllm-project/vllm#10517), and imply up to 8 with tensor parallelism (vllm-project/vllm#21348).
_OVERHEAD_GIB = Range(1.5, 3.0, 5.0)
_PARALLEL_OVERHEAD_GIB = Range(1.5, 3.0, 8.0)
_GGUF_OVERHEAD_GIB = Range(1.0, 2.0, 4.0)


@dataclass(frozen=True)
class Fit:
    """Sizes are for all the GPUs together."""

    budget_bytes: int
    overhead_bytes: Range[int]
    cache_bytes: Range[int]
    sequence_bytes: int
    sequences: Range[int]


def fit(deployment: Deployment, context: int) -> Fit:
    """How many sequences of `context` tokens fit, if none shares a prefix."""
    each_gib = _OVERHEAD_GIB if deployment.tp == 1 else _PARALLEL_OVERHEAD_GIB
    each_gib = _GGUF_OVERHEAD_GIB if deployment.gguf else each_gib
    overhead = Range(*(round(gib * GIB * deployment.tp) for gib in each_gib))
    budget = round(deployment.gpu.memory_bytes * deployment.tp * deployment.memory_share)
    cache = Range(*(max(0, budget - deployment.weight_bytes - taken) for taken in reversed(overhead)))
    sequence = deployment.sequence_bytes(context)
    return Fit(budget, overhead, cache, sequence, Range(*(room // sequence for room in cache)))


def why_not_fit(deployment: Deployment, context: int, users: int = 1) -> str | None:
    """Say why the sequences do not fit even with the least overhead, or return None if they may."""
    room = fit(deployment, context)
    if room.sequences.high >= users:
        return None
    where = f"{deployment.tp} × {deployment.gpu.name}"
    if not room.cache_bytes.high:
        return (
            f"the weights take {size(deployment.weight_bytes)}, which leaves no cache "
            f"in the {size(room.budget_bytes)} that an engine uses of {where}"
        )
    who = "one sequence" if users == 1 else f"{users:,} sequences"
    return (
        f"the cache for {who} of {context:,} tokens is {size(users * room.sequence_bytes)}, and {where} "
        f"has at most {size(room.cache_bytes.high)} beside the weights, enough for {room.sequences.high:,}"
    )
