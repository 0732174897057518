"""What each arm was, from the study and from its launches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from enginelab import sizing
from enginelab.common.errors import LabError

Launch = Mapping[str, Any]


@dataclass(frozen=True)
class ArmRecord:
    name: str
    settings: Mapping[str, Any]
    launches: Sequence[Launch]
    origin: str

    def fact(self, key: str) -> Any:
        """From the last launch that knew it."""
        return next((launch[key] for launch in reversed(self.launches) if launch.get(key)), None)

    def probed(self, key: str) -> Any:
        probes = (launch.get("probe", {}) for launch in reversed(self.launches))
        return next((probe[key] for probe in probes if probe.get(key) is not None), None)

    def logged(self, key: str) -> str | None:
        facts = (launch.get("log_facts", {}) for launch in reversed(self.launches))
        return next((each[key] for each in facts if key in each), None)

    @property
    def engine(self) -> str | None:
        return self.settings.get("engine")

    @property
    def version(self) -> str | None:
        package = self.fact("package")
        return (
            package.rsplit("-", 2)[1]
            if package
            else self.fact("version") or (self.fact("image") or "").partition(":")[2] or None
        )

    @property
    def gpu_count(self) -> int:
        return len(self.fact("gpus") or ())

    @property
    def hardware(self) -> str | None:
        kinds = dict.fromkeys(filter(None, map(hardware_of, self.launches)))
        return ", ".join(f"{self.gpu_count} × {kind}" if self.gpu_count else kind for kind in kinds) or None

    @property
    def failure(self) -> Launch | None:
        """The last launch, if it ended badly."""
        return self.launches[-1] if self.launches and self.launches[-1].get("error") else None

    @property
    def notes(self) -> list[str]:
        """Differences that stand beside a ranking without changing it."""
        notes = [note for launch in self.launches for note in launch.get("notes", ())]
        if "speculation" in self.settings:
            notes.append("it speculates, and the gain depends on the text: synthetic prompts may mislead")
        if (
            len(
                {
                    (each["sequences"], each["slot_tokens"])
                    for each in self.launches
                    if each.get("probe") and "sequences" in each
                }
            )
            > 1
        ):
            notes.append("loads were added later, so its launches differ in how many sequences they allow")
        if (
            len({(each.get("digest"), each.get("version")) for each in self.launches if each.get("version")})
            > 1
        ):
            notes.append("its version or image changed between launches")
        return list(dict.fromkeys(notes))

    @property
    def gpu(self) -> sizing.GpuSpec | None:
        cards = _cards(next((each for each in reversed(self.launches) if each.get("gpus")), {}))
        return sizing.identify_gpu(cards[0]["name"], cards[0]["memory_bytes"] or 0) if cards else None

    def deployment(self) -> sizing.Deployment | None:
        """None unless arithmetic knows both the GPU and the model."""
        if not (self.gpu and (config := self.fact("model_config"))):
            return None
        keys = ("kv_dtype", "dtype", "memory_share", *["quantization"] * (not self.fact("gguf_bytes")))
        options = {key: self.settings.get(key) for key in keys}
        try:
            return sizing.deploy(
                config, self.gpu, tp=self.gpu_count, gguf_bytes=self.fact("gguf_bytes"), **options
            )
        except LabError:
            return None


def _cards(launch: Launch) -> list[Any]:
    return [gpu for gpu in launch.get("machine", {}).get("gpus", ()) if gpu["index"] in launch["gpus"]]


def hardware_of(launch: Launch) -> str | None:
    """None for a server that enginelab did not start."""
    if not (machine := launch.get("machine")):
        return None
    names = sorted({gpu["name"] for gpu in _cards(launch)})
    return " and ".join(names) or f"{machine['cores']} cores of {machine['cpu']}"


def read_arms(manifest: Mapping[str, Any], launches: Sequence[Launch]) -> dict[str, ArmRecord]:
    by_arm = {
        arm: list(group)
        for arm, group in groupby(sorted(launches, key=lambda each: each["arm"]), lambda each: each["arm"])
    }
    return {
        name: ArmRecord(name, settings, by_arm.get(name, []), manifest["origin"])
        for name, settings in manifest["arms"].items()
    }
