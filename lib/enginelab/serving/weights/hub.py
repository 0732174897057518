"""Find a model's files, in a folder or on the Hugging Face Hub."""

import fnmatch
import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub

from enginelab.common.errors import LaunchError

CHECKPOINT = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja", "*.tiktoken", "*.py"]
# Second copies of the weights, in other formats.
COPIES = ["original/*", "onnx/*", "metal/*", "consolidated*"]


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


@contextmanager
def _explained(repo: str) -> Iterator[None]:
    from huggingface_hub.errors import GatedRepoError, HFValidationError, RepositoryNotFoundError

    try:
        yield
    except GatedRepoError as fault:
        raise LaunchError(f"{repo} is gated: accept its terms on the Hub and export HF_TOKEN") from fault
    except (RepositoryNotFoundError, HFValidationError) as fault:
        raise LaunchError(f"'{repo}' is neither on this machine nor a Hub model that you can read") from fault
    except Exception as fault:  # the Hub client raises its HTTP library's errors as well as its own
        raise LaunchError(f"cannot download {repo}: {' '.join(str(fault).split())[:300]}") from fault


def _snapshot(repo: str, revision: str | None, patterns: list[str]) -> Weights:
    with _explained(repo):
        folder = huggingface_hub.snapshot_download(
            repo, revision=revision, allow_patterns=patterns, ignore_patterns=COPIES
        )
    return Weights(Path(folder), Path(folder).name)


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
    """Without using the network."""
    try:
        found = huggingface_hub.try_to_load_from_cache(repo, file, revision=revision)
    except ValueError:
        return None
    return Path(found) if isinstance(found, str) else None


def one_file(model: str, file: str, revision: str | None) -> Path:
    if (folder := Path(model).expanduser()).is_dir():
        if not (folder / file).is_file():
            raise LaunchError(f"{model} has no {file}")
        return folder / file
    with _explained(model):
        return cached(model, file, revision) or Path(
            huggingface_hub.hf_hub_download(model, file, revision=revision)
        )


def config(model: str, revision: str | None) -> dict[str, Any]:
    """ReportStudy it also proves access to a gated model."""
    try:
        return dict(json.loads(one_file(model, "config.json", revision).read_bytes()))
    except (ValueError, TypeError):
        raise LaunchError(f"the config.json of {model} is not a JSON object") from None


def config_at_hand(model: str, revision: str | None) -> dict[str, Any] | None:
    """Without using the network."""
    try:
        is_here = Path(model).expanduser().is_dir() or cached(model, "config.json", revision)
        return config(model, revision) if is_here else None
    except LaunchError:
        return None


def missing_bytes(repo: str, revision: str | None, patterns: list[str]) -> int | None:
    """What is still to be downloaded; None if the Hub could not say."""

    def matches(name: str, any_of: list[str]) -> bool:
        return any(fnmatch.fnmatch(name, pattern) for pattern in any_of)

    try:
        with _explained(repo):
            info = huggingface_hub.model_info(repo, revision=revision, files_metadata=True, timeout=10)
    except LaunchError:
        return None
    files = [file for file in info.siblings or () if matches(file.rfilename, patterns)]
    if not files:
        raise LaunchError(f"{repo} has no file {patterns[0]}")
    wanted = (file for file in files if not matches(file.rfilename, COPIES))
    return sum(file.size or 0 for file in wanted if not cached(repo, file.rfilename, revision))


def cache_dir() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


def folders_to_mount(paths: Iterable[str]) -> tuple[Path, ...]:
    """A snapshot is made of links, so the whole cache goes with it."""
    folders = set()
    for path in map(Path, paths):
        if not path.is_absolute() or path.is_relative_to(cache_dir()):
            folders.add(cache_dir())
            continue
        files = list(path.iterdir()) if path.is_dir() else [path]
        targets = [file.resolve() for file in files if file.is_symlink()]
        folders.add(path if path.is_dir() else path.parent)
        folders |= {cache_dir() if each.is_relative_to(cache_dir()) else each.parent for each in targets}
    return tuple(sorted(folders))
