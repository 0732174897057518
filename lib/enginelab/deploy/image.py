"""The image that a deployed arm runs in, and the GPUs that it is given."""

from dataclasses import dataclass

from enginelab.analysis.arms import ArmRecord
from enginelab.engines.base import Engine
from enginelab.study.arm import Arm


@dataclass(frozen=True)
class ImageChoice:
    image: str
    gpu_count: int  # of each replica
    differences: list[str]
    warnings: list[str]


def choose_image(record: ArmRecord, arm: Arm, engine: Engine) -> ImageChoice:
    launch = record.latest
    if (measured := launch.image or arm.image) and not (measured.endswith(".sif") and engine.image):
        image, warnings = _pinned(measured.removeprefix("docker://"), launch.digest, arm, engine)
        return ImageChoice(image, record.gpus_per_replica, [], warnings)
    assert engine.image is not None
    origin = {"conda": "conda-forge's build", "apptainer": "an Apptainer file"}.get(
        launch.runtime or "", "the arm's `executable`"
    )
    version = f", version {record.version}" if record.version else ""
    image = (not record.gpus_per_replica and engine.image.cpu_name) or engine.image.name
    differences = [
        f"It runs {image}, pinned by its tag. What was measured is {origin}{version}, so speed may differ."
    ]
    if len(arm.executable) > 1:
        differences.append("The further words of `executable` are left out. Only `args` are kept.")
    if record.gpus_per_replica or engine.image.cpu_name:
        return ImageChoice(image, record.gpus_per_replica, differences, [])
    differences.append("That image needs a GPU, and the arm was measured without one.")
    return ImageChoice(image, arm.layout.gpus, differences, [])


def _pinned(image: str, digest: str | None, arm: Arm, engine: Engine) -> tuple[str, list[str]]:
    warnings = []
    if arm.image and not engine.deploy.start_script:
        warnings.append(f"The health check needs {engine.deploy.http_client} in the arm's own image.")
    if "@" in image:
        return image, warnings
    # An image that was never pushed has only an id, which no registry knows.
    if image.startswith("localhost/") or "/" not in image or image.endswith(".sif"):
        return image, [*warnings, f"{image} is in no registry, so build or load it on the other host."]
    if not (digest or "").startswith("sha256:"):
        return image, [*warnings, f"The run has no digest of {image}, so only its tag pins it."]
    if arm.image:
        warnings.append("If the arm's own image was never pushed, load it there and remove its digest here.")
    return f"{image}@{digest}", warnings
