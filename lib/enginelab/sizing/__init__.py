"""Memory and speed from arithmetic alone: `deploy` a config on a GPU, then `fit`, `floor` or `predict`."""

from enginelab.sizing.deployment import DEFAULT_SHARE, Deployment, deploy
from enginelab.sizing.gpus import GPUS, GpuSpec, find_gpu, identify_gpu
from enginelab.sizing.limits import Floor, Load, floor
from enginelab.sizing.memory import Fit, SessionSize, cache_tokens, fit, sessions_that_fit, why_not_fit
from enginelab.sizing.speed import Prediction, predict
from enginelab.sizing.units import Range

__all__ = [
    "DEFAULT_SHARE",
    "GPUS",
    "Deployment",
    "Fit",
    "Floor",
    "GpuSpec",
    "Load",
    "Prediction",
    "Range",
    "SessionSize",
    "cache_tokens",
    "deploy",
    "find_gpu",
    "fit",
    "floor",
    "identify_gpu",
    "predict",
    "sessions_that_fit",
    "why_not_fit",
]
