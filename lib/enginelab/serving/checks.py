"""What can be checked before anything is pulled or downloaded. A failure skips its arm alone."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from enginelab.common import resources
from enginelab.common.errors import LaunchError
from enginelab.common.text import join
from enginelab.serving import model_files
from enginelab.serving.runtimes import CONTAINERS, gpus
from enginelab.serving.setup import Setup
from enginelab.serving.weights import convert, hub

_GIB = 1 << 30
_IMAGE_BYTES = 30 * _GIB  # room to unpack one of the larger images
IDLE_GPU_BYTES = 2 * _GIB  # the driver's own share, and a desktop's


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warning", "failed"]
    text: str


Findings = Iterator[Finding]


def check(setup: Setup) -> list[Finding]:
    """Stops at the first failure, since the later checks build on the earlier ones."""
    steps: list[Callable[[Setup], Findings]] = [check_runtime, check_gpus, check_image, check_model]
    findings: list[Finding] = []
    for step in steps:
        try:
            findings += step(setup)
        except LaunchError as fault:
            return [*findings, Finding("failed", str(fault))]
    return findings


def check_runtime(setup: Setup) -> Findings:
    if setup.runtime in CONTAINERS:
        if problem := CONTAINERS[setup.runtime].problem():
            way_out = "on a host that cannot run containers, give the arm an `executable`"
            raise LaunchError(f"{problem}; {way_out}")
        if setup.gpus and gpus.detect() and (problem := CONTAINERS[setup.runtime].gpu_problem()):
            yield Finding("warning", problem)
    elif setup.runtime == "local":
        program = (setup.arm.executable or setup.engine.program)[0]
        if not shutil.which(str(Path(program).expanduser()) if program.startswith("~") else program):
            raise LaunchError(f"cannot run {program}: no such program")
    yield Finding("ok", f"runtime: {setup.runtime}")


def check_gpus(setup: Setup) -> Findings:
    if not setup.gpus:
        return
    present = {gpu.index: gpu for gpu in gpus.detect()}
    if not present:
        raise LaunchError("no NVIDIA GPU was found; check that nvidia-smi works")
    if missing := [index for index in setup.gpus if index not in present]:
        raise LaunchError(
            f"there is no GPU {missing[0]}; `gpus` holds indexes, and this machine has {[*present]}"
        )
    if setup.driver_problem:
        raise LaunchError(setup.driver_problem)
    if users := other_users(setup.gpus):
        if not setup.arm.memory_share:
            raise LaunchError(
                f"the GPU is in use by {users}; stop that, choose other `gpus`, or try `enginelab clean`"
            )
        yield Finding("warning", f"the GPU is in use by {users}, so this arm will not be ranked")
    yield Finding("ok", "GPU: " + join(f"{index} ({present[index].name})" for index in setup.gpus))


def other_users(indexes: tuple[int, ...]) -> str | None:
    """Name whoever else uses these GPUs. In a container NVML may list no process, so memory counts too."""
    if pids := gpus.processes(indexes):
        return f"process {join(map(str, sorted(pids)))}"
    used_bytes = gpus.used_bytes(indexes) or 0
    if used_bytes > IDLE_GPU_BYTES * len(indexes):
        return f"something that holds {used_bytes / _GIB:.0f} GiB"
    return None


def check_image(setup: Setup) -> Findings:
    if not setup.image:
        return
    runtime = CONTAINERS[setup.runtime]
    if runtime.digest(setup.image):
        yield Finding("ok", f"image {setup.image} is on this machine")
        return
    is_local = setup.image.startswith("localhost/") or setup.image.endswith(".sif")
    published = False if is_local else runtime.is_published(setup.image)
    if published is False:
        raise LaunchError(f"there is no image {setup.image}, or it needs a login; name another with `image`")
    if published:
        yield Finding("ok", f"image {setup.image} can be pulled")
    else:
        yield Finding("warning", f"could not ask the registry about {setup.image}")
    if (folder := runtime.storage_dir()) and (free_bytes := free_disk_bytes(folder)) < _IMAGE_BYTES:
        yield Finding("warning", f"{folder} has {free_bytes / _GIB:.0f} GiB free, which an image may outgrow")


def check_model(setup: Setup) -> Findings:
    arm = setup.arm
    if arm.gguf:
        if on_hub := hub.split_gguf(arm.gguf):
            yield from _check_download(on_hub[0], None, (hub.gguf_parts(on_hub[1]),))
        else:
            hub.gguf_file(arm.gguf, None)
    else:
        config = hub.config(arm.model or "", arm.revision)
        if setup.engine.reads_gguf:
            convert.check(config, model_files.gguf_type(setup))
        elif "quantization_config" in config or not model_files.looks_quantized(arm.model or ""):
            model_files.check_quantization(setup, model_files.quantization_of(config))
        if not Path(arm.model or "").expanduser().is_dir():
            yield from _check_download(arm.model or "", arm.revision, tuple(hub.CHECKPOINT))
    if free_disk_bytes(resources.cache_dir()) < 2 * _GIB:
        yield Finding("warning", f"{resources.cache_dir()} has under 2 GiB free; ENGINELAB_CACHE moves it")
    yield Finding("ok", f"model {arm.gguf or arm.model} can be read")


@cache
def _check_download(repo: str, revision: str | None, patterns: tuple[str, ...]) -> list[Finding]:
    needed_bytes, free_bytes = (
        hub.missing_bytes(repo, revision, list(patterns)),
        free_disk_bytes(hub.cache_dir()),
    )
    if needed_bytes and needed_bytes > free_bytes:
        raise LaunchError(
            f"{repo} needs {needed_bytes / _GIB:.0f} GiB and "
            f"{hub.cache_dir()} has {free_bytes / _GIB:.0f} free; "
            "HF_HOME moves it"
        )
    return [Finding("ok", f"{needed_bytes / _GIB:.1f} GiB of {repo} to download")] if needed_bytes else []


def free_disk_bytes(path: Path) -> int:
    for folder in (path, *path.parents):
        try:
            return shutil.disk_usage(folder).free
        except OSError:
            continue  # not made yet, or root's
    return 0
