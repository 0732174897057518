"""What each arm was, from the study and from its launches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from enginelab import sizing
from enginelab.common.errors import LabError
from enginelab.store.records import Gpu, Launch, Manifest, ProbeResult
from enginelab.study.arm import Arm


@dataclass(frozen=True)
class ArmRecord:
    name: str
    settings: Arm
    launches: Sequence[Launch]
    origin: str

    @cached_property
    def latest(self) -> Launch:
        """All the launches as one, with each field from the last launch that knew it."""
        known: dict[str, Any] = {}
        log_facts: dict[str, str] = {}
        for launch in self.launches:
            known |= {name: value for name, value in launch if value}
            log_facts |= launch.log_facts
        return Launch(id="", arm=self.name).model_copy(update=known | {"log_facts": log_facts})

    @cached_property
    def probe(self) -> ProbeResult:
        known: dict[str, Any] = {}
        for launch in self.launches:
            known |= {name: value for name, value in launch.probe or () if value is not None}
        return ProbeResult().model_copy(update=known)

    @property
    def version(self) -> str | None:
        if self.latest.package:
            return self.latest.package.rsplit("-", 2)[1]
        return self.latest.version or (self.latest.image or "").partition(":")[2] or None

    @property
    def replica_count(self) -> int:
        return self.settings.replica_count

    @property
    def gpu_count(self) -> int:
        """Of all its replicas. It is 0 on a CPU, and for a server that enginelab did not start."""
        return len(self.latest.gpus or ())

    @property
    def gpus_per_replica(self) -> int:
        return self.gpu_count // self.replica_count

    @property
    def hardware(self) -> str | None:
        kinds = dict.fromkeys(filter(None, map(hardware_of, self.launches)))
        return ", ".join(f"{self.gpu_count} × {kind}" if self.gpu_count else kind for kind in kinds) or None

    @property
    def failure(self) -> Launch | None:
        """The last launch, if it ended badly."""
        return self.launches[-1] if self.launches and self.launches[-1].error else None

    @property
    def notes(self) -> list[str]:
        """What its launches noted."""
        return list(dict.fromkeys(note for launch in self.launches for note in launch.notes))

    @property
    def has_unlike_launches(self) -> bool:
        """Whether they allow different numbers of sequences, as they do when loads are added later."""
        started = [launch for launch in self.launches if launch.probe and launch.sequences]
        return len({(launch.sequences, launch.slot_tokens) for launch in started}) > 1

    @property
    def has_slots(self) -> bool:
        engine = self.settings.engine_spec
        return bool(engine and engine.has_slots)

    @property
    def predicted_cache_tokens(self) -> int | None:
        """An engine with slots takes only what its load needs, so its share of the GPU predicts nothing."""
        memory = self.latest.memory
        return memory.cache_tokens if memory and not self.has_slots else None

    @property
    def gpu(self) -> sizing.GpuSpec | None:
        cards = _cards(self.latest)
        return sizing.identify_gpu(cards[0].name, cards[0].memory_bytes or 0) if cards else None

    @cached_property
    def deployment(self) -> sizing.Deployment | None:
        """One replica. It is None unless arithmetic knows the GPU, the model and how that is split."""
        launch = self.latest
        layout = self.settings.layout
        if not (self.gpu and launch.config) or layout.gpus > layout.tp:
            return None
        options = self.settings.model_dump(include={"kv_dtype", "dtype", "memory_share", "quantization"})
        try:
            deployment = sizing.deploy(
                launch.config, self.gpu, tp=self.gpus_per_replica, gguf_bytes=launch.gguf_bytes, **options
            )
        except LabError:
            return None
        as_launched = launch.memory.model_dump(exclude={"cache_tokens"}) if launch.memory else {}
        return replace(deployment, **as_launched)

    def logged(self, name: str) -> int | None:
        """A number that the engine logged about itself."""
        text = self.latest.log_facts.get(name, "").replace(",", "")
        return int(text) if text.isdecimal() else None


def _cards(launch: Launch) -> list[Gpu]:
    return [gpu for gpu in launch.machine.gpus if gpu.index in (launch.gpus or ())] if launch.machine else []


def hardware_of(launch: Launch | None) -> str | None:
    """The launch's GPUs or CPU, or None for a server that enginelab did not start."""
    if not (launch and launch.machine):
        return None
    cards = sorted({gpu.name for gpu in _cards(launch)})
    return " and ".join(cards) or f"{launch.machine.cores} cores of {launch.machine.cpu}"


def read_arms(manifest: Manifest, launches: Sequence[Launch]) -> dict[str, ArmRecord]:
    # The settings are not validated again: an imported arm has no engine, and a published one hides values.
    arms = {}
    for name, settings in manifest.arms.items():
        own = [launch for launch in launches if launch.arm == name]
        arms[name] = ArmRecord(name, Arm.model_construct(**settings), own, manifest.origin)
    return arms
