"""What each arm was, from the study and from its launches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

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
        known = {key: value for launch in self.launches for key, value in launch if value}
        known["log_facts"] = {key: value for each in self.launches for key, value in each.log_facts.items()}
        return Launch(id="", arm=self.name).model_copy(update=known)

    @cached_property
    def probe(self) -> ProbeResult:
        known = {key: value for each in self.launches for key, value in each.probe or () if value is not None}
        return ProbeResult().model_copy(update=known)

    @property
    def version(self) -> str | None:
        if self.latest.package:
            return self.latest.package.rsplit("-", 2)[1]
        return self.latest.version or (self.latest.image or "").partition(":")[2] or None

    @property
    def gpu_count(self) -> int:
        return len(self.latest.gpus or ())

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
        """Differences that a reader should know of, though they do not change the ranking."""
        notes = [note for launch in self.launches for note in launch.notes]
        if self.settings.speculation:
            notes.append("it speculates, and the gain depends on the text: synthetic prompts may mislead")
        started = [launch for launch in self.launches if launch.probe and launch.sequences]
        if len({(launch.sequences, launch.slot_tokens) for launch in started}) > 1:
            notes.append("loads were added later, so its launches differ in how many sequences they allow")
        return list(dict.fromkeys(notes))

    @property
    def gpu(self) -> sizing.GpuSpec | None:
        cards = _cards(self.latest)
        return sizing.identify_gpu(cards[0].name, cards[0].memory_bytes or 0) if cards else None

    def deployment(self) -> sizing.Deployment | None:
        """None unless the sizing arithmetic knows both the GPU and the model."""
        launch, settings = self.latest, self.settings
        if not (self.gpu and launch.config):
            return None
        options = settings.model_dump(include={"kv_dtype", "dtype", "memory_share", "quantization"})
        try:
            deployment = sizing.deploy(
                launch.config, self.gpu, tp=self.gpu_count, gguf_bytes=launch.gguf_bytes, **options
            )
        except LabError:
            return None
        return replace(
            deployment, **launch.memory.model_dump(exclude={"cache_tokens"}) if launch.memory else {}
        )

    def logged(self, name: str) -> int | None:
        """A number that the engine logged about itself."""
        text = self.latest.log_facts.get(name, "").replace(",", "")
        return int(text) if text.isdecimal() else None


def _cards(launch: Launch) -> list[Gpu]:
    return [gpu for gpu in launch.machine.gpus if gpu.index in (launch.gpus or ())] if launch.machine else []


def hardware_of(launch: Launch) -> str | None:
    """The launch's GPUs or CPU, or None for a server that enginelab did not start."""
    if not (machine := launch.machine):
        return None
    return (
        " and ".join(sorted({gpu.name for gpu in _cards(launch)}))
        or f"{machine.cores} cores of {machine.cpu}"
    )


def read_arms(manifest: Manifest, launches: Sequence[Launch]) -> dict[str, ArmRecord]:
    # The settings are not validated again: an imported arm has no engine, and a published one hides values.
    arms = {}
    for name, settings in manifest.arms.items():
        own = [launch for launch in launches if launch.arm == name]
        arms[name] = ArmRecord(name, Arm.model_construct(**settings), own, manifest.origin)
    return arms
