"""A model's config.json and the size of its weights, without downloading the weights."""

import json
import re
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from enginelab.common import files, resources
from enginelab.common.errors import InputError

HUB_DEADLINE_S = 10.0
_LIMIT_BYTES = 64 << 20
_INDEX = "model.safetensors.index.json"
_SHARD = re.compile(r"model.*\.safetensors")  # not consolidated.safetensors, which is a second copy


class HubError(InputError):
    """The Hub gave no config."""


@dataclass(frozen=True)
class ModelConfig:
    config: dict[str, Any]
    checkpoint_bytes: int | None  # None where it cannot be had


def read_config(model: str, revision: str | None = None) -> ModelConfig:
    """From a config file, a checkpoint's folder or a Hub id. Never waits longer than HUB_DEADLINE_S."""
    path = Path(model).expanduser()
    if path.suffix == ".gguf":
        raise InputError("a GGUF file has no config.json; name the original model, and the file's type")
    try:
        is_folder, exists = path.is_dir(), path.exists()
    except OSError as fault:
        raise InputError(f"cannot read {model:.200}: {fault.strerror}") from None
    if is_folder:
        return _from_folder(path)
    if exists:
        # Under another name, a config need not describe the weights that lie beside it.
        return _from_folder(path.parent) if path.name == "config.json" else ModelConfig(_object(path), None)
    if path.suffix == ".json" or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model):
        raise InputError(f"there is no file or folder '{model}', and it is not the id of a Hub model")
    return _from_hub(model, revision)


def _object(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(files.read_text(path, _LIMIT_BYTES))
    except (ValueError, RecursionError) as fault:
        raise InputError(f"{path} is not valid JSON: {fault}") from None
    if not isinstance(value, dict):
        raise InputError(f"{path} should hold a JSON object")
    return value


def _from_folder(folder: Path) -> ModelConfig:
    return ModelConfig(_object(folder / "config.json"), _folder_bytes(folder))


def _folder_bytes(folder: Path) -> int | None:
    if (folder / _INDEX).is_file():  # it is right even while shards are missing
        metadata = _object(folder / _INDEX).get("metadata")
        total = metadata.get("total_size") if isinstance(metadata, dict) else None
        if isinstance(total, int | float) and 0 < total < 1e15:
            return int(total)
    files = [file for file in folder.glob("*.safetensors") if _SHARD.fullmatch(file.name) and file.is_file()]
    parts = [int(match[1]) for file in files if (match := re.search(r"-of-(\d+)", file.name))]
    sizes = [file.stat().st_size for file in files]
    # A clone without Git LFS leaves pointers of some 130 bytes.
    whole = sizes and min(sizes) > 1024 and all(number <= len(files) for number in parts)
    return sum(sizes) if whole else None


def _from_hub(repo: str, revision: str | None) -> ModelConfig:
    import huggingface_hub  # slow to import, and a local config does not need it

    cached = huggingface_hub.try_to_load_from_cache(repo, "config.json", revision=revision)
    if isinstance(cached, str) and (known := _from_folder(Path(cached).parent)).checkpoint_bytes:
        return known
    found: dict[str, Any] = {"file": cached} if isinstance(cached, str) else {}

    def ask() -> None:
        try:
            found["file"] = huggingface_hub.hf_hub_download(repo, "config.json", revision=revision)
        except Exception as fault:  # the Hub client raises its HTTP library's errors as well as its own
            found["fault"] = fault
            return
        with suppress(Exception):  # the size is then counted from the config
            files = huggingface_hub.model_info(repo, revision=revision, files_metadata=True).siblings or []
            sizes = [file.size for file in files if _SHARD.fullmatch(file.rfilename)]
            found["bytes"] = sum(filter(None, sizes)) if all(sizes) else None

    # The client's own timeouts come from the environment, it retries, and none covers a name lookup.
    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(HUB_DEADLINE_S)
    if "file" not in found:
        raise HubError(f"{_why(repo, found.get('fault'))}; or give the path of its config.json")
    return ModelConfig(_object(Path(found["file"])), found.get("bytes") or None)


def _why(repo: str, fault: Exception | None) -> str:
    from huggingface_hub import errors

    if isinstance(fault, errors.GatedRepoError):
        return f"{repo} is gated: accept its terms on the Hub and export HF_TOKEN"
    if isinstance(fault, errors.RepositoryNotFoundError):
        return f"'{repo}' is neither a folder nor a Hub model that you can read: check the name"
    if fault is None:
        return f"the Hub did not answer for {repo} in {HUB_DEADLINE_S:g} s: try again"
    return f"the Hub gave no config.json for {repo} ({type(fault).__name__}): check the name and the network"


_QUANTIZED = "awq|gptq|int4|fp8|nvfp4|gguf"


def model_key(name: str) -> str:
    """One spelling for the editions of a model, which differ in tuning or format but not in shape."""
    last = name.rstrip("/").rpartition("/")[2].lower().replace(" ", "-").removeprefix("meta-")
    return re.sub(f"(-(instruct|hf|{_QUANTIZED}))+$", "", last)


def is_named_as_quantized(model: str) -> bool:
    return bool(re.search(f"-({_QUANTIZED})", model.lower()))


@cache
def _shapes() -> dict[str, dict[str, Any]]:
    models = yaml.safe_load((resources.data_dir() / "published" / "models.yaml").read_bytes())
    return {model_key(name): model["config"] for model in models for name in model["names"]}


def known_config(model: str) -> dict[str, Any] | None:
    return _shapes().get(model_key(model))
