"""Find a model's files, in a folder or on the Hugging Face Hub."""

import fnmatch
import hashlib
import json
import re
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from enginelab.common.errors import LaunchError
from enginelab.sizing.declared import BESIDE

DEADLINE_S = 10.0  # for a small question, not for a download of weights
_Reply = TypeVar("_Reply")
CHECKPOINT = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja", "*.tiktoken", "*.py"]
QUANTIZATION_FILES = {
    "hf_quant_config.json": "modelopt",
    "quantize_config.json": "gptq",
    "quant_config.json": "awq",
}
# Second copies of the weights, in other formats.
COPIES = ["original/*", "onnx/*", "metal/*", "consolidated*"]

# Importing the Hub's client in a kernel warns that its progress bars have no widget. We show our own.
warnings.filterwarnings("ignore", "IProgress not found")


@dataclass(frozen=True)
class Weights:
    path: Path  # a checkpoint's folder, or a GGUF file
    revision: str  # the Hub's commit, or a fingerprint of local files


def _local(path: Path) -> Weights:
    files = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
    digest = hashlib.sha256()
    for file in files:
        # Hashing 140 GB would take minutes. The size and the tail tell one checkpoint from another.
        with file.open("rb") as stream:
            stream.seek(max(0, file.stat().st_size - (1 << 20)))
            digest.update(f"{file.name}:{file.stat().st_size}".encode() + stream.read())
    return Weights(path.absolute(), f"local-{digest.hexdigest()[:16]}")


def fingerprint_beside_weights(folder: Path) -> str:
    """Of the small files that decide how a checkpoint's weights are used."""
    patterns = ("*.json", "*.model", "*.jinja", "*.tiktoken", "*.py", "merges.txt", "vocab.txt")
    digest = hashlib.sha256()
    for file in sorted(file for pattern in patterns for file in folder.glob(pattern)):
        if re.search(r"config|token|vocab|merges|template|\.py$", file.name) and file.is_file():
            digest.update(file.name.encode() + file.read_bytes())
    return f"sha256:{digest.hexdigest()[:16]}"


class HubError(LaunchError):
    """The Hub did not give what was asked for."""


def ask(repo: str, question: Callable[[ModuleType], _Reply], deadline_s: float | None = None) -> _Reply:
    """Call `question` with `huggingface_hub`. Every request to the Hub goes through here.

    The Hub's client retries, takes its timeouts from the environment, and has none for a name lookup.
    So it runs in a thread, which is abandoned at the deadline.
    """
    import huggingface_hub  # slow to import, and a local model does not need it
    from huggingface_hub.errors import GatedRepoError, HFValidationError, RepositoryNotFoundError

    reply: Future[_Reply] = Future()

    def work() -> None:
        try:
            reply.set_result(question(huggingface_hub))
        except Exception as fault:  # the client raises its HTTP library's errors as well as its own
            reply.set_exception(fault)

    threading.Thread(target=work, daemon=True).start()
    if not wait([reply], deadline_s).done:
        raise HubError(f"the Hub did not answer for {repo} in {deadline_s:g} s")
    if isinstance(fault := reply.exception(), GatedRepoError):
        raise HubError(f"{repo} is gated: accept its terms on the Hub and export HF_TOKEN")
    if isinstance(fault, RepositoryNotFoundError | HFValidationError):
        raise HubError(f"'{repo}' is neither on this machine nor a Hub model that you can read")
    if fault:
        raise HubError(f"cannot download {repo}: {' '.join(str(fault).split())[:300]}")
    return reply.result()


def _snapshot(repo: str, revision: str | None, patterns: list[str]) -> Weights:
    options = {"revision": revision, "allow_patterns": patterns, "ignore_patterns": COPIES}
    folder = Path(ask(repo, lambda client: client.snapshot_download(repo, **options)))
    return Weights(folder, folder.name)


def checkpoint(model: str, revision: str | None) -> Weights:
    folder = Path(model).expanduser()
    weights = _local(folder) if folder.is_dir() else _snapshot(model, revision, CHECKPOINT)
    if not any(weights.path.glob("*.safetensors")):
        raise LaunchError(f"{model} has no safetensors weights")
    return weights


def split_gguf(name: str) -> tuple[str, str] | None:
    """OWNER/REPO/FILE.gguf as its repository and file; None for a path."""
    if name.count("/") < 2 or name.startswith(("/", ".", "~")) or Path(name).exists():
        return None
    owner, repo, file = name.split("/", 2)
    return f"{owner}/{repo}", file


def gguf_parts(file: str) -> str:
    """A pattern for the file and, if it is the first of a split file, the rest."""
    return file.replace("-00001-of-", "-*-of-")


def gguf_file(name: str, revision: str | None) -> Weights:
    if (on_hub := split_gguf(name)) is None:
        if not (path := Path(name).expanduser()).is_file():
            raise LaunchError(f"there is no file {name}; `gguf` is a path or OWNER/REPO/FILE.gguf")
        return _local(path)
    repo, file = on_hub
    snapshot = _snapshot(repo, revision, [gguf_parts(file)])
    if not (snapshot.path / file).is_file():
        raise LaunchError(f"{repo} has no file {file}")
    return Weights(snapshot.path / file, snapshot.revision)


def cached(repo: str, file: str, revision: str | None) -> Path | None:
    """The file, if it has been downloaded. This does not use the network."""
    from huggingface_hub import try_to_load_from_cache

    try:
        found = try_to_load_from_cache(repo, file, revision=revision)
    except ValueError:
        return None
    return Path(found) if isinstance(found, str) else None


def downloaded(repo: str, gguf_file: str, revision: str | None) -> Path | None:
    """The GGUF file, or else the checkpoint's folder, if it is on this machine already."""
    found = cached(repo, gguf_file or "config.json", revision)
    if gguf_file or not found:
        return found
    return found.parent if any(found.parent.glob("*.safetensors")) else None


def on_hub(name: str) -> tuple[str, str] | None:
    """The repository and any GGUF file that a model's name stands for, or None if the name is a path."""
    if Path(name).expanduser().exists() or name.startswith(("/", ".", "~")):
        return None
    return split_gguf(name) if name.endswith(".gguf") else (name, "")


def one_file(model: str, file: str, revision: str | None, deadline_s: float | None = None) -> Path:
    if (folder := Path(model).expanduser()).is_dir():
        if not (folder / file).is_file():
            raise LaunchError(f"{model} has no {file}")
        return folder / file
    return cached(model, file, revision) or Path(
        ask(model, lambda client: client.hf_hub_download(model, file, revision=revision), deadline_s)
    )


def config(model: str, revision: str | None, deadline_s: float | None = None) -> dict[str, Any]:
    """Read the model's config.json. That also proves access to a gated model."""
    try:
        file = one_file(model, "config.json", revision, deadline_s)
        return dict(json.loads(file.read_bytes())) | declared_beside(file.parent)
    except (ValueError, TypeError):
        raise LaunchError(f"the config.json of {model} is not a JSON object") from None


def declared_beside(folder: Path) -> dict[str, Any]:
    """Some quantizers declare their format in a file of their own. This adds it to a config."""
    for name, method in QUANTIZATION_FILES.items():
        if (file := folder / name).is_file():
            try:
                declared = dict(json.loads(file.read_bytes()))
                return {BESIDE: {"quant_method": method, **declared.get("quantization", declared)}}
            except (ValueError, TypeError, RecursionError):
                raise LaunchError(f"{file} is not a JSON object") from None
    return {}


def config_at_hand(model: str, revision: str | None) -> dict[str, Any] | None:
    """The model's config if it is on this machine already, or else None."""
    try:
        is_here = Path(model).expanduser().is_dir() or cached(model, "config.json", revision)
        return config(model, revision) if is_here else None
    except LaunchError:
        return None


@cache  # a run asks once to announce its downloads, and again to check the disk
def file_sizes(repo: str, revision: str | None, deadline_s: float = DEADLINE_S) -> dict[str, int] | None:
    """Each file's bytes, or None if the Hub could not say."""
    try:
        info = ask(
            repo, lambda client: client.model_info(repo, revision=revision, files_metadata=True), deadline_s
        )
    except HubError:
        return None
    return {file.rfilename: file.size or 0 for file in info.siblings or ()}


def missing_bytes(repo: str, revision: str | None, patterns: list[str]) -> int | None:
    """What is still to be downloaded, or None if the Hub could not say."""

    def matches(name: str, any_of: list[str]) -> bool:
        return any(fnmatch.fnmatch(name, pattern) for pattern in any_of)

    if (sizes := file_sizes(repo, revision)) is None:
        return None
    if not (names := [name for name in sizes if matches(name, patterns)]):
        raise LaunchError(f"{repo} has no file {patterns[0]}")
    return sum(
        sizes[name] for name in names if not matches(name, COPIES) and not cached(repo, name, revision)
    )


def cache_dir() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)
