"""What each GPU can hold, move and compute.

The rates are NVIDIA's datasheet figures for dense matrices, as others copied them:

- aiconfigurator: github.com/ai-dynamo/aiconfigurator at 095f58a, its `systems/*.yaml`
- ml-engineering: github.com/stas00/ml-engineering at 744d01e, `compute/accelerator/README.md`
- nvidia.com: agreeing quotations of nvidia.com/en-us/data-center/h100
- community: tables in huataihuang/cloud-atlas and RajBhope/gpu-runtime-predictor; the weakest rows

Memory is what CUDA offers a process, as public logs print it; drivers differ by about 0.1 GiB.
"""

import re
from dataclasses import dataclass

from enginelab.common.errors import InputError
from enginelab.common.text import unknown
from enginelab.sizing.units import GIB


@dataclass(frozen=True)
class GpuSpec:
    name: str
    memory_gib: float
    bandwidth_gb_per_s: float
    tflops_16bit: float
    tflops_fp8: float | None
    source: str
    nvml_pattern: str

    @property
    def memory_bytes(self) -> int:
        return round(self.memory_gib * GIB)


_BOTH = "aiconfigurator, ml-engineering"
GPUS = {
    gpu.name: gpu
    for gpu in (
        GpuSpec("a100-40-pcie", 39.5, 1555, 312, None, "community", r"\bA100\b.*PCIE"),
        GpuSpec("a100-40-sxm", 39.5, 1555, 312, None, "community", r"\bA100\b.*SXM"),
        GpuSpec("a100-80-pcie", 79.1, 1935, 312, None, _BOTH, r"\bA100\b.*PCIE"),
        GpuSpec("a100-80-sxm", 79.1, 2039, 312, None, _BOTH, r"\bA100\b.*SXM"),
        GpuSpec("h100-pcie", 79.1, 2000, 756, 1513, _BOTH, r"\bH100\b.*PCIE"),
        GpuSpec("h100-sxm", 79.1, 3350, 989, 1979, f"{_BOTH}, nvidia.com", r"\bH100\b.*(HBM3|SXM)"),
        GpuSpec("h100-nvl", 93.1, 3900, 835, 1670, "nvidia.com", r"\bH100 NVL"),
        GpuSpec("h200", 139.8, 4800, 989, 1979, _BOTH, r"\bH200\b(?! NVL)"),
    )
}


def find_gpu(name: str) -> GpuSpec:
    key = re.sub(r"[\s_]+", "-", name.strip().lower()).replace("gb", "").replace("h200-sxm", "h200")
    if key in GPUS:
        return GPUS[key]
    if variants := [known for known in GPUS if known.startswith(f"{key}-")]:
        raise InputError(f"'{name}' is several GPUs of different speed; choose from {', '.join(variants)}")
    raise InputError(unknown("GPU", name, GPUS))


def identify_gpu(nvml_name: str, memory_bytes: int) -> GpuSpec | None:
    """Find a card by NVML's name. It is None for an unlisted card, and for a MIG slice of a listed one."""
    for gpu in GPUS.values():
        whole = abs(memory_bytes / gpu.memory_bytes - 1) < 0.04 and "MIG" not in nvml_name
        if whole and re.search(gpu.nvml_pattern, nvml_name, re.IGNORECASE):
            return gpu
    return None
