"""What can be checked before anything is pulled or downloaded. A failure skips its arm alone."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from enginelab.common import resources
from enginelab.common.errors import LaunchError
from enginelab.common.text import count, join
from enginelab.serving import disk, model_files, router
from enginelab.serving.runtimes import CONTAINERS, gpus, platforms
from enginelab.serving.setup import Setup
from enginelab.serving.weights import convert, hub
from enginelab.serving.weights.config import known_config

_GIB = 1 << 30
_IMAGE_BYTES = 30 * _GIB  # room to unpack one of the larger images
IDLE_GPU_BYTES = 2 * _GIB  # the driver's own share, and a desktop's


@dataclass(frozen=True)
class Diagnostic:
    level: Literal["ok", "warning", "failed"]
    text: str


Diagnostics = Iterator[Diagnostic]


def check(setup: Setup, downloads: disk.Downloads) -> list[Diagnostic]:
    """Stops at the first failure, since the later checks build on the earlier ones."""
    diagnostics: list[Diagnostic] = []
    try:
        _refuse_other_platforms(setup)
        diagnostics += check_runtime(setup)
        diagnostics += check_gpus(setup)
        if lack := next(lacks(setup), None):
            raise LaunchError(lack)
        diagnostics += _check_router(setup)
        diagnostics += _check_image(setup, downloads)
        diagnostics += _check_model(setup, downloads)
    except LaunchError as fault:
        diagnostics.append(Diagnostic("failed", str(fault)))
    return diagnostics


def _refuse_other_platforms(setup: Setup) -> None:
    """It comes first, since installing a container runtime would not help."""
    cause = _rocm_image(setup) or (setup.gpus and platforms.other_platform())
    if cause:
        raise LaunchError(f"{cause}; {platforms.WHERE_WE_LAUNCH}")


def _rocm_image(setup: Setup) -> str | None:
    return f"{setup.image} is an image for AMD's ROCm" if platforms.is_for_rocm(setup.image or "") else None


def lacks(setup: Setup) -> Iterator[str]:
    """What an arm cannot start without, as far as that shows with no network, runtime or GPU."""
    arm = setup.arm
    program = (arm.executable or setup.engine.program)[0]
    if setup.runtime == "local" and not shutil.which(os.path.expanduser(program)):  # noqa: PTH111
        yield f"cannot run {program}: no such program"
    image = setup.image or ""
    if cause := _rocm_image(setup):
        yield f"{cause}; {platforms.WHERE_WE_LAUNCH}"
    if (image.startswith("localhost/") or image.endswith(".sif")) and not CONTAINERS[setup.runtime].digest(
        image
    ):
        yield f"there is no image {image}; build it first"
    for name, _ in model_files.sources(setup):
        if not hub.on_hub(name) and not Path(name).expanduser().exists():
            yield f"there is no {'file' if name.endswith('.gguf') else 'checkpoint'} {name}"
    config = hub.config_at_hand(arm.model or "", arm.revision)
    try:
        if setup.engine.reads_gguf and not arm.gguf and (shape := config or known_config(arm.model or "")):
            convert.check(shape, model_files.gguf_type(setup))
    except LaunchError as fault:
        yield str(fault)
    if setup.gpus and gpus.detect():
        yield from _lacks_on_this_host(setup)


def _lacks_on_this_host(setup: Setup) -> Iterator[str]:
    present = [gpu.index for gpu in gpus.detect()]
    if setup.problem:
        yield setup.problem
    elif missing := [index for index in setup.gpus if index not in present]:
        yield f"there is no GPU {missing[0]}; `gpus` holds indexes, and this machine has {present}"
    offload_gb = setup.arm.kv_offload_gb or 0
    replicas = setup.arm.replica_count
    for_each = f" for each of {replicas} replicas" if replicas > 1 else ""
    free_bytes = {"memory": psutil.virtual_memory().available}
    if setup.engine.memory.offloads_to_shm and setup.arm.kv_offload_backend != "lmcache":
        free_bytes["/dev/shm"] = disk.free_bytes(Path("/dev/shm"))
    for place, room_bytes in reversed(free_bytes.items()):
        if offload_gb * _GIB * replicas > room_bytes:
            free = f"{room_bytes / _GIB:.1f} GiB is free"
            yield f"`kv_offload_gb: {offload_gb:g}` needs that much {place}{for_each}, and {free}"


def check_runtime(setup: Setup) -> Diagnostics:
    if setup.runtime in CONTAINERS:
        if problem := CONTAINERS[setup.runtime].problem():
            way_out = "on a host that cannot run containers, give the arm an `executable`"
            raise LaunchError(f"{problem}; {way_out}")
        if setup.gpus and gpus.detect() and (problem := CONTAINERS[setup.runtime].gpu_problem()):
            yield Diagnostic("warning", problem)
        if setup.cpus[0] and (problem := CONTAINERS[setup.runtime].cpus_problem()):
            yield Diagnostic("warning", problem)
    yield Diagnostic("ok", f"runtime: {setup.runtime}")


def check_gpus(setup: Setup) -> Diagnostics:
    if not setup.gpus:
        if other := platforms.other_platform():
            yield Diagnostic("warning", f"{other}, so this arm gets no GPU; {platforms.WHERE_WE_LAUNCH}")
        return
    present = {gpu.index: gpu for gpu in gpus.detect()}
    if not present:
        raise LaunchError(f"no NVIDIA GPU was found (does nvidia-smi work?); {platforms.WHERE_WE_LAUNCH}")
    if lack := next(_lacks_on_this_host(setup), None):
        raise LaunchError(lack)
    if users := other_users(setup.gpus):
        if not setup.arm.memory_share:
            raise LaunchError(
                f"the GPU is in use by {users}; stop that, choose other `gpus`, or try `enginelab clean`"
            )
        yield Diagnostic("warning", f"the GPU is in use by {users}, so this arm will not be ranked")
    yield Diagnostic("ok", "GPU: " + join(f"{index} ({present[index].name})" for index in setup.gpus))


def other_users(indexes: tuple[int, ...]) -> str | None:
    """Name whoever else uses these GPUs. In a container NVML may list no process, so memory counts too."""
    if pids := gpus.processes(indexes):
        return f"process {join(map(str, sorted(pids)))}"
    used_bytes = gpus.used_bytes(indexes) or 0
    if used_bytes > IDLE_GPU_BYTES * len(indexes):
        return f"something that holds {used_bytes / _GIB:.0f} GiB"
    return None


def _check_router(setup: Setup) -> Diagnostics:
    if not (policy := setup.arm.router_policy):
        return
    if problem := router.install_problem():
        raise LaunchError(problem)
    state = "is installed" if router.is_installed() else "is installed on first use"
    replicas = count(setup.arm.replica_count, "replica")
    yield Diagnostic("ok", f"router: {router.RELEASE} {state}, for {replicas} by {policy}")


def _check_image(setup: Setup, downloads: disk.Downloads) -> Diagnostics:
    if not setup.image:
        return
    runtime = CONTAINERS[setup.runtime]
    if runtime.digest(setup.image):
        yield Diagnostic("ok", f"image {setup.image} is on this machine")
        return
    published = runtime.is_published(setup.image)
    if published is False:
        raise LaunchError(f"there is no image {setup.image}, or it needs a login; name another with `image`")
    if published:
        yield Diagnostic("ok", f"image {setup.image} can be pulled")
    else:
        yield Diagnostic("warning", f"could not ask the registry about {setup.image}")
    if folder := runtime.storage_dir():
        downloads.add(folder, name := f"image {setup.image}", _IMAGE_BYTES)
        needed_bytes = downloads.total_with(folder, name, _IMAGE_BYTES, images=True)
        if needed_bytes > disk.free_bytes(folder):
            yield Diagnostic("warning", f"with this image, {_shortage(folder, needed_bytes, 'may need')}")


def _check_model(setup: Setup, downloads: disk.Downloads) -> Diagnostics:
    arm = setup.arm
    if not arm.gguf:
        config = hub.config(arm.model or "", arm.revision)
        if setup.engine.reads_gguf:
            convert.check(config, model_files.gguf_type(setup))
        elif "quantization_config" in config or not model_files.looks_quantized(arm.model or ""):
            model_files.check_quantization(setup, model_files.quantization_of(config))
    for name, revision in model_files.sources(setup):
        yield from _check_download(name, revision, downloads)
    if disk.free_bytes(resources.cache_dir()) < 2 * _GIB:
        yield Diagnostic("warning", f"{resources.cache_dir()} has under 2 GiB free; ENGINELAB_CACHE moves it")
    yield Diagnostic("ok", f"model {arm.gguf or arm.model} can be read")


def _check_download(name: str, revision: str | None, downloads: disk.Downloads) -> Diagnostics:
    if not (on_hub := hub.on_hub(name)):
        return
    (repo, file) = on_hub
    folder = hub.cache_dir()
    if not (
        size_bytes := hub.missing_bytes(repo, revision, [hub.gguf_parts(file)] if file else hub.CHECKPOINT)
    ):
        return
    free_bytes = disk.free_bytes(folder)
    key = f"{name}@{revision}"
    surely, perhaps = (
        downloads.total_with(folder, key, size_bytes, images=with_images) for with_images in (False, True)
    )
    if surely > free_bytes:
        raise LaunchError(f"with {name}, {_shortage(folder, surely, 'need')}; HF_HOME moves it")
    downloads.add(folder, key, size_bytes)
    if perhaps > free_bytes:
        yield Diagnostic("warning", f"with {name} and the images, {_shortage(folder, perhaps, 'may need')}")
    yield Diagnostic("ok", f"{size_bytes / _GIB:.1f} GiB of {repo} to download")


def _shortage(folder: Path, needed_bytes: int, need: str) -> str:
    free = f"{folder} has {disk.free_bytes(folder) / _GIB:.0f} GiB free"
    return f"the study's downloads {need} {needed_bytes / _GIB:.0f} GiB, and {free}"
