"""An arm on its GPUs, as arithmetic sees it before it is launched."""

from enginelab import sizing
from enginelab.common.errors import LabError
from enginelab.serving.model_files import gguf_format, gguf_type
from enginelab.serving.runtimes import gpus
from enginelab.serving.setup import Setup
from enginelab.serving.weights import hub
from enginelab.serving.weights.config import known_config
from enginelab.study.schema import Study


def deployment_of(study: Study, setup: Setup, gguf_bytes: int | None = None) -> sizing.Deployment | None:
    """The arm on its GPUs, or None if the sizing arithmetic does not know the GPU or the model."""
    model = setup.arm.model or ""
    config = setup.gpus and (hub.config_at_hand(model, setup.arm.revision) or known_config(model))
    present = [gpu for gpu in gpus.detect() if gpu.index in setup.gpus]
    gpu = sizing.identify_gpu(present[0].name, present[0].memory_bytes or 0) if present else study.plan_gpu
    if not (gpu and config):
        return None
    arm, quantization = setup.arm, setup.arm.quantization
    if setup.engine.reads_gguf:
        quantization = gguf_format(arm.gguf) if arm.gguf else gguf_type(setup)
    try:
        return sizing.deploy(
            dict(config),
            gpu,
            tp=len(setup.gpus),
            quantization=quantization,
            kv_dtype=arm.kv_dtype,
            dtype=arm.dtype,
            gguf_bytes=gguf_bytes,
            memory_share=arm.memory_share,
        )
    except LabError:
        return None
