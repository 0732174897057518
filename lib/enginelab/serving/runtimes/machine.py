"""This machine, as a run records it."""

import os
import platform
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil

from enginelab.serving.runtimes import gpus


def _cpu() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.machine()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe() -> dict[str, Any]:
    driver = gpus.driver()
    return {
        "cpu": _cpu(),
        "cores": cores(),
        "memory_bytes": psutil.virtual_memory().total,
        "gpus": [asdict(gpu) for gpu in gpus.detect()],
        "driver": driver and driver[0],
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }
