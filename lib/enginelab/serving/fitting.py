"""An arm on its GPUs, as arithmetic sees it before it is launched."""

import math
from contextlib import suppress

from enginelab import sizing
from enginelab.common.errors import LabError
from enginelab.serving.memory_plan import MemoryPlan, Need, plan_memory
from enginelab.serving.model_files import ModelFiles, expected_files, gguf_format, gguf_type
from enginelab.serving.runtimes import gpus
from enginelab.serving.setup import Setup
from enginelab.serving.weights.config import format_in_name, known_config
from enginelab.study.schema import Study
from enginelab.study.session_sizes import typical_session

_OPEN_LOOP_SEQUENCES = 256


def most_users(study: Study) -> int:
    return _OPEN_LOOP_SEQUENCES if study.request_rate else study.most_users


def memory_plan(study: Study, setup: Setup, files: ModelFiles, longest_tokens: int) -> MemoryPlan:
    agents = math.ceil(study.users / setup.arm.replica_count) if study.has_sessions and study.users else None
    # A router may leave any share of the users on one replica, so each is sized for them all.
    need = Need(most_users(study), longest_tokens, agents, _pooled_session(study, setup, longest_tokens))
    arm = setup.arm
    wanted = min(setup.arm.max_sequences or need.users, setup.engine.most_sequences)
    if not setup.gpus:
        return MemoryPlan(arm.memory_share, wanted, None)
    plan = plan_memory(setup.engine, arm, _deployment(study, setup, files), need)
    if not (setup.earlier and setup.keeps_first_defaults):
        return plan
    # The engine's own default then decides its share, so nothing is predicted.
    slots = min(wanted, max(plan.sequences, setup.earlier.sequences or 0))
    return MemoryPlan(arm.memory_share, slots if setup.engine.has_slots else wanted, None)


def _pooled_session(study: Study, setup: Setup, longest_tokens: int) -> sizing.SessionSize | None:
    """None without agents, and for an arm whose stored trials had no states set aside for them."""
    stored = setup.earlier.memory if setup.earlier else None
    if not study.has_sessions or (stored and not stored.pooled_sessions):
        return None
    if study.trace:  # its histories grow from nothing to the longest
        return sizing.SessionSize(longest_tokens, longest_tokens // 2, shared_tokens=0)
    return typical_session(study.sessions, study.context or 0)


def deployment_of(study: Study, setup: Setup) -> sizing.Deployment | None:
    """One replica, from what is on this machine already. It is None if the GPU or the model is unknown."""
    if not setup.gpus:
        return None
    return memory_plan(
        study, setup, expected_files(setup), study.longest_tokens or setup.arm.context or 1
    ).deployment


def timed_deployment_of(study: Study, setup: Setup | None) -> sizing.Deployment | None:
    """The same, but None unless the card's speed is known too."""
    deployment = deployment_of(study, setup) if setup else None
    return deployment if deployment and deployment.gpu.bandwidth_gb_per_s else None


def _deployment(study: Study, setup: Setup, files: ModelFiles) -> sizing.Deployment | None:
    arm = setup.arm
    engine = setup.engine
    config = files.config or known_config(arm.model or "")
    gpu: sizing.GpuSpec | str | None = study.plan_gpu
    if cards := [card for card in gpus.detect() if card.index in setup.gpus]:
        smallest = min(cards, key=lambda card: card.memory_bytes or 0)
        gpu = sizing.identify_gpu(smallest.name, smallest.memory_bytes or 0, study.plan_gpu)
    if not (gpu and config) or setup.layout.stages > 1:  # the arithmetic knows no pipeline
        return None
    quantization = arm.quantization or (None if files.config else format_in_name(arm.model or ""))
    if engine.reads_gguf:  # a name that says nothing is taken for the largest usual type
        quantization = (gguf_format(arm.gguf) or "f16") if arm.gguf else gguf_type(setup)
    with suppress(LabError):
        return sizing.deploy(
            config,
            gpu,
            tp=setup.layout.tp,
            quantization=quantization,
            kv_dtype=arm.kv_dtype or engine.memory.default_kv_dtype,
            dtype=arm.dtype,
            checkpoint_bytes=files.checkpoint_bytes,
            gguf_bytes=files.gguf_bytes,
        )
    return None
