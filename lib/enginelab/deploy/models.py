"""How the measured model reaches another host: the engine downloads it, or it lies in `models/`."""

import glob
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from enginelab.common.errors import LaunchError
from enginelab.common.text import slug
from enginelab.engines.base import Engine
from enginelab.serving.weights import convert, hub
from enginelab.store.records import Launch
from enginelab.study.arm import Arm

MODELS = "/models"  # in the container, for the folder `models` beside the written file


@dataclass(frozen=True)
class ModelSource:
    weights: str  # as the engine is given it
    hub_revision: str | None = None  # if the engine downloads it
    step: str | None = None  # otherwise, how it gets into `models/`
    files: dict[str, Path] = field(default_factory=dict)  # that this machine has, by their names there
    origin: str | None = None  # where the user had it. The written file never says so.
    is_pinned: bool = True
    download: tuple[str, ...] = ()  # the command of `step`, if the model is on the Hub
    revision: str | None = None  # of a model that is not


def main_model(arm: Arm, engine: Engine, launch: Launch) -> ModelSource:
    if engine.reads_gguf and not arm.gguf:
        return _converted(arm.model or "", launch)
    name = arm.gguf or arm.model or ""
    revision = launch.revision or (None if arm.gguf else arm.revision)
    # A split GGUF file has more than one address.
    if engine.deploy.downloads and _is_on_hub(name, revision) and hub.gguf_parts(name) == name:
        return ModelSource(name, revision or "main", is_pinned=bool(revision))
    return in_folder(name, revision)


def in_folder(name: str, revision: str | None) -> ModelSource:
    if not _is_on_hub(name, revision):
        return _local(name, revision)
    repo = name
    file = ""
    if name.endswith(".gguf"):
        owner, repository, file = name.split("/", 2)
        repo = f"{owner}/{repository}"
    folder = f"{slug(repo)}-{slug(revision or 'main')[:12]}"
    words = ["hf", "download", repo, *(["--include", hub.gguf_parts(file)] if file else [])]
    words += ["--revision", revision or "main", "--local-dir", f"models/{folder}"]
    step = f"Download the model, with the `hf` program of huggingface_hub: {shlex.join(words)}"
    weights = str(PurePosixPath(MODELS, folder, file))
    return ModelSource(weights, step=step, is_pinned=bool(revision), download=tuple(words))


def _is_on_hub(name: str, revision: str | None) -> bool:
    """By the run's record, since the folders of this machine need not be those that were measured."""
    if revision:
        return not revision.startswith("local-")
    return not name.startswith(("/", ".", "~")) and (name.count("/") >= 2 or not name.endswith(".gguf"))


def _local(name: str, revision: str | None) -> ModelSource:
    path = Path(name).expanduser()
    files = {}
    last = path.name.strip(".") or "model"
    with suppress(OSError, LaunchError):  # it is taken only if it is still the file that was measured
        if path.is_file() and hub.gguf_file(str(path.absolute()), None).revision == revision:
            files = {part.name: part for part in path.parent.glob(hub.gguf_parts(glob.escape(path.name)))}
    parts = ", with its other parts" if hub.gguf_parts(last) != last else ""
    step = f"The model is not on the Hub, so models/{last} must hold a copy of it{parts}."
    return ModelSource(f"{MODELS}/{last}", step=step, files=files, origin=name, revision=revision)


def _converted(model: str, launch: Launch) -> ModelSource:
    file_type = re.sub(r"^gguf\s*", "", (launch.format or "").lower()) or "q8_0"
    name = f"{slug(PurePosixPath(model).name)}-{slug(file_type)}.gguf"
    revision = launch.revision or ""
    step = (
        f"enginelab converted the model to models/{name}, so copy that along with this file. "
        "If it is missing, run `enginelab deploy` again on the machine that measured it"
    )
    if _is_on_hub(model, revision) and revision:
        step += f", or after `{shlex.join(['hf', 'download', model, '--revision', revision])}`"
    file = _converted_file(model, revision, file_type)
    files = {name: file} if file else {}
    return ModelSource(f"{MODELS}/{name}", step=f"{step}.", files=files, revision=revision)


def _converted_file(model: str, revision: str, file_type: str) -> Path | None:
    """From the cache, or made again from the same checkpoint. This does not use the network."""
    if (kept := convert.converted_path(revision, file_type)).is_file():
        return kept
    is_local = not _is_on_hub(model, revision)
    folder = Path(model).expanduser() if is_local else hub.downloaded(model, "", revision)
    if not (revision and folder and folder.is_dir()):
        return None
    with suppress(LaunchError):
        if not is_local or hub.checkpoint(model, None).revision == revision:
            convert.check(hub.config(str(folder), None), file_type)
            return convert.as_gguf(hub.Weights(folder, revision), file_type).path
    return None
