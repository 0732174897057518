"""Where an arm runs on this machine: its runtime, GPUs and image."""

import re
from dataclasses import dataclass, field, replace

from enginelab.common.errors import InputError
from enginelab.common.text import count
from enginelab.engines.base import Engine
from enginelab.engines.parallel import Layout
from enginelab.serving.runtimes import CONTAINERS, cores, find_container_runtime, gpus
from enginelab.store.records import Launch
from enginelab.study.arm import Arm
from enginelab.study.schema import Study

_DATACENTER = re.compile(
    r"\b(A100|A800|A10G?|A30|A40|H100|H200|H800|H20|GH200|B200|L4|L40S?|T4|Server Edition)\b"
)


@dataclass(frozen=True)
class Setup:
    name: str
    arm: Arm
    engine: Engine
    runtime: str
    gpus: tuple[int, ...]  # of all its replicas, in their order
    image: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    problem: str | None = None  # why it cannot run on this machine's GPUs
    gpu_names: tuple[
        str, ...
    ] = ()  # its GPUs as the shell names them, where there is no NVML to look them up
    earlier: Launch | None = None  # the last that was measured, if the arm resumes
    replica: int = 0  # the index of the one that a command is made for

    @property
    def keeps_first_defaults(self) -> bool:
        """Whether the first release measured it. Its further trials must be like those."""
        return bool(self.earlier and not self.earlier.equal_memory)

    @property
    def layout(self) -> Layout:
        return self.arm.layout

    @property
    def cpus(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The engine's and the load client's. An engine that computes on the CPU keeps them all."""
        return cores.split() if self.gpus and not self.keeps_first_defaults else ((), ())

    @property
    def replicas(self) -> list["Setup"]:
        return [replace(self, replica=index) for index in range(self.arm.replica_count)]

    @property
    def model_copies(self) -> int:
        """Each has a cache of its own, whether it is a replica or one of an engine's data-parallel ranks."""
        return self.arm.replica_count * self.layout.data_ranks

    @property
    def replica_name(self) -> str:
        return f"replica {self.replica + 1} of {self.arm.replica_count}"

    @property
    def devices(self) -> tuple[str, ...]:
        """This replica's GPUs."""
        names = self.gpu_names or tuple(map(str, self.gpus))
        each = len(names) // self.arm.replica_count
        return names[self.replica * each : (self.replica + 1) * each]

    @property
    def own_cores(self) -> list[list[int]]:
        """Replicas that compute on the CPU divide its cores, since they would thrash on the same ones."""
        is_divided = self.arm.replica_count > 1 and not self.gpus
        return cores.share(self.replica, self.arm.replica_count) if is_divided else []

    @property
    def replica_cpus(self) -> tuple[int, ...]:
        return tuple(cpu for core in self.own_cores for cpu in core) or self.cpus[0]

    @property
    def core_notes(self) -> list[str]:
        if not self.own_cores:
            return []
        replicas = self.arm.replica_count
        total = len(cores.physical())
        if replicas > total:
            return [f"its {replicas} replicas take turns on {count(total, 'CPU core')}, with one thread each"]
        each = len(self.own_cores)
        return [f"its {replicas} replicas divide one machine's {total} CPU cores, and each has {each}"]


def set_up(study: Study, name: str, *, planning: bool = False) -> Setup | None:
    """Place the arm, or return None if it has a `url`. When `planning`, another machine may run it."""
    arm = study.resolved_arms[name]
    engine = arm.engine_spec
    if engine is None or arm.url:
        return None
    runtime = arm.runtime or _runtime(study, arm, engine)
    if runtime == "conda" and not engine.conda_specs:
        raise InputError(f"arms.{name}: conda-forge has no {engine.name}; use a container or `executable`")
    if runtime == "conda" and (arm.gpus or (arm.tp or 1) > 1):
        raise InputError(
            f"arms.{name}: `runtime: conda` installs a CPU build, so `gpus` and `tp` cannot apply"
        )
    if runtime in CONTAINERS and not (arm.image or engine.image):
        raise InputError(f"arms.{name}: {engine.name} has no official image; give `image` or `executable`")
    if engine.single_gpu and len(arm.gpus or ()) > arm.replica_count:
        raise InputError(f"arms.{name}: {engine.name} runs on one GPU; give this arm `gpus` of its own")
    if arm.gpus and len(arm.gpus) != arm.total_gpus:
        needed = count(arm.total_gpus, "GPU")
        raise InputError(f"arms.{name}: its `tp` and `args` need {needed}, but `gpus` lists {len(arm.gpus)}")
    pinned = runtime in CONTAINERS and not arm.image
    asks_for_gpus = arm.gpus or arm.tp or arm.layout.gpus > 1
    wants_gpu = pinned or asks_for_gpus or gpus.visible() or (planning and not engine.conda_specs)
    setup = Setup(name, arm, engine, runtime, tuple(arm.gpus or ()), arm.image)
    if wants_gpu and runtime != "conda" and not arm.gpus:
        setup = _on_visible_gpus(setup, arm.total_gpus)
    setup = replace(setup, notes=(*setup.core_notes, *_routing_notes(study, arm)))
    if runtime == "conda" and engine.conda_note:
        return replace(setup, notes=(engine.conda_note, *setup.notes))
    return _with_pinned_image(setup) if pinned else setup


def _routing_notes(study: Study, arm: Arm) -> list[str]:
    if arm.separate_caches == 1 or study.has_sessions or study.trace:
        return []
    return ["its requests belong to no session, so `cache_aware` only spreads them evenly"]


def _runtime(study: Study, arm: Arm, engine: Engine) -> str:
    if arm.executable:
        return "local"
    launched = [other for other in study.resolved_arms.values() if not other.url]
    for_gpu = any(other.gpus or other.tp or _needs_gpu(other) for other in launched)
    if not arm.image and (engine.image is None or not (for_gpu or gpus.visible())):
        return "conda"
    return "apptainer" if (arm.image or "").endswith(".sif") else find_container_runtime()


def _needs_gpu(arm: Arm) -> bool:
    return arm.engine_spec is not None and not (arm.engine_spec.conda_specs or arm.executable or arm.image)


def _on_visible_gpus(setup: Setup, wanted: int) -> Setup:
    names = gpus.visible_names()
    usable = [gpu.index for gpu in gpus.visible()]
    setup = replace(setup, gpus=tuple(usable[:wanted] if len(usable) >= wanted else range(wanted)))
    if len(usable) >= wanted:
        return setup
    if names is None:
        has_too_few = usable and setup.arm.replica_count > 1
        machine = f"this machine has {len(usable)}"
        return replace(setup, problem=_shortage(setup.arm, len(usable), machine)) if has_too_few else setup
    if not gpus.detect():  # a dry run for another machine
        return replace(setup, gpu_names=tuple(names[:wanted]) if len(names) >= wanted else ())
    is_slice = any(name.startswith("MIG-") for name in names)
    why = "a MIG slice cannot be measured" if is_slice else f"it needs {count(wanted, 'GPU')}"
    allowed = f"CUDA_VISIBLE_DEVICES={','.join(names)} names {len(usable)} of this machine's GPUs"
    if setup.arm.replica_count > 1 and not is_slice:
        return replace(setup, problem=_shortage(setup.arm, len(usable), allowed))
    return replace(setup, problem=f"{why}, and {allowed}")


def gpus_needed(arm: Arm) -> str:
    return (
        f"its {arm.replica_count} replicas on {count(arm.layout.gpus, 'GPU')} each need {arm.total_gpus} GPUs"
    )


def _shortage(arm: Arm, usable: int, what_there_is: str) -> str:
    fitting = usable // arm.layout.gpus
    remedy = f"lower `replicas` to {fitting}, and let `demand` predict a larger fleet"
    return f"{gpus_needed(arm)}, and {what_there_is}; {remedy if fitting else 'not even one replica fits'}"


def _with_pinned_image(setup: Setup) -> Setup:
    image = setup.engine.image
    driver = gpus.driver()
    assert image is not None
    setup = replace(setup, image=image.name)
    if driver is None or driver[1] >= image.cuda:
        return setup
    mismatch = f"driver {driver[0]} runs CUDA {driver[1]}, and {image.name} needs CUDA {image.cuda}"
    datacenter = all(_DATACENTER.search(gpu.name) for gpu in gpus.detect() if gpu.index in setup.gpus)
    # NVIDIA's forward compatibility is for data-centre cards only. Which drivers it admits varies by image.
    if image.compatibility_env is not None and datacenter and int(driver[0].partition(".")[0]) >= 535:
        note = f"{mismatch}, so it tries NVIDIA's compatibility mode"
        return replace(setup, env=dict(image.compatibility_env), notes=(note, *setup.notes))
    way_out = f"upgrade the driver, or give this arm an `image` built for CUDA {driver[1]}"
    return replace(setup, problem=setup.problem or f"{mismatch}; {way_out}")
