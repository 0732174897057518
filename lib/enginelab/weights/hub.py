"""Find a model's files, in a folder or on the Hugging Face Hub."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from enginelab.errors import LaunchError

_CHECKPOINT = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja", "*.tiktoken"]
# Second copies of the weights, in other formats.
_COPIES = ["original/*", "onnx/*", "metal/*", "consolidated*"]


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


def _snapshot(repo: str, revision: str | None, patterns: list[str]) -> Weights:
    try:
        folder = huggingface_hub.snapshot_download(
            repo, revision=revision, allow_patterns=patterns, ignore_patterns=_COPIES
        )
    except GatedRepoError as fault:
        raise LaunchError(f"{repo} is gated: accept its terms on the Hub and export HF_TOKEN") from fault
    except RepositoryNotFoundError as fault:
        raise LaunchError(f"'{repo}' is neither a folder nor a Hub model that you can read") from fault
    except Exception as fault:  # the Hub client raises its HTTP library's errors as well as its own
        raise LaunchError(f"cannot download {repo}: {' '.join(str(fault).split())[:300]}") from fault
    return Weights(Path(folder), Path(folder).name)


def checkpoint(model: str, revision: str | None) -> Weights:
    folder = Path(model).expanduser()
    weights = _local(folder) if folder.is_dir() else _snapshot(model, revision, _CHECKPOINT)
    if not any(weights.path.glob("*.safetensors")):
        raise LaunchError(f"{model} has no safetensors weights")
    return weights


def gguf_file(name: str, revision: str | None) -> Weights:
    """A path, or OWNER/REPO/FILE.gguf on the Hub. The other parts of a split file come along."""
    if (path := Path(name).expanduser()).is_file():
        return _local(path)
    owner, repo, file = name.split("/", 2)
    snapshot = _snapshot(f"{owner}/{repo}", revision, [file.replace("-00001-of-", "-*-of-")])
    if not (snapshot.path / file).is_file():
        raise LaunchError(f"{owner}/{repo} has no file {file}")
    return Weights(snapshot.path / file, snapshot.revision)


def tokenizer_file(model: str, revision: str | None) -> tuple[Path, str | None]:
    """The file, and the Hub's commit if it came from there."""
    path, commit = Path(model).expanduser(), None
    if not path.exists():
        snapshot = _snapshot(model, revision, ["tokenizer.json"])
        path, commit = snapshot.path, snapshot.revision
    file = path / "tokenizer.json" if path.is_dir() else path
    if not file.is_file():
        raise LaunchError(f"{model} has no tokenizer.json")
    return file, commit
