"""This machine, as a run records it."""

import platform
import re
from pathlib import Path

import psutil

from enginelab.serving.runtimes import gpus
from enginelab.serving.runtimes.cores import allowed
from enginelab.store.records import Machine


def _cpu() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.machine()


def cores() -> int:
    return len(allowed())


def describe() -> Machine:
    driver = gpus.driver()
    return Machine(
        cpu=_cpu(),
        cores=cores(),
        memory_bytes=psutil.virtual_memory().total,
        gpus=gpus.detect(),
        driver=driver[0] if driver else None,
        system=f"{platform.system()} {platform.machine()}",
        python=platform.python_version(),
    )
