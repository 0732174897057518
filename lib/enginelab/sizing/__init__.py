"""Memory and speed from arithmetic alone: `deploy` a config on a GPU, then `fit`, `floor` or `predict`."""

from enginelab.sizing.deployment import Deployment, deploy
from enginelab.sizing.gpus import GPUS, GpuSpec, find_gpu, identify_gpu
from enginelab.sizing.limits import Floor, Load, floor
from enginelab.sizing.memory import Fit, fit, why_not_fit
from enginelab.sizing.speed import Prediction, predict
from enginelab.sizing.units import Range

__all__ = [
    "GPUS",
    "Deployment",
    "Fit",
    "Floor",
    "GpuSpec",
    "Load",
    "Prediction",
    "Range",
    "deploy",
    "find_gpu",
    "fit",
    "floor",
    "identify_gpu",
    "predict",
    "why_not_fit",
]
