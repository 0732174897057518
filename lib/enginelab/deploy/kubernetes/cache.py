"""Each replica's volume, and how the model and the user's files get into it."""

import hashlib
import math
import shlex
from pathlib import PurePosixPath

from enginelab.common.text import join
from enginelab.deploy.kubernetes.names import Names
from enginelab.deploy.models import MODELS
from enginelab.deploy.options import FILES
from enginelab.deploy.service import STATE, Container, Service
from enginelab.deploy.words import HF_TOKEN, Word

ROOT = "/cache"  # the whole volume, in the container that fills it
FILLER = "fill-cache"
_FILLER_IMAGE = "docker.io/library/python:3.12-slim"
_HUB_CLIENT = "huggingface_hub==2.8.0"
_UNKNOWN_SIZE_GIB = 200
_SPARE_GIB = 20  # for compiled kernels, and a draft model


def size_gib(service: Service) -> int:
    """A repository may hold the weights in two formats, and Ollama keeps a copy of its own."""
    if service.weight_bytes is None:
        return _UNKNOWN_SIZE_GIB
    return math.ceil(2 * service.weight_bytes / 2**30) + _SPARE_GIB


def folders(service: Service) -> list[str]:
    """Those of a replica that lie in the volume, each under its own name."""
    paths = [str(STATE)]
    if not all(source.hub_revision for source in service.sources):
        paths.append(MODELS)
    return [*paths, FILES] if service.own_files else paths


def filler(service: Service) -> Container | None:
    """It runs before the engine, in `ROOT`. Marks in the volume keep it from doing anything twice."""
    lines = []
    env: dict[str, Word] = {}
    for source in service.sources:
        if source.download:
            env[HF_TOKEN.variable] = (HF_TOKEN,)
            env["HF_HUB_DISABLE_TELEMETRY"] = ("1",)
            mark = _mark("downloaded", source.download)
            lines += [
                f"if [ ! -e {mark} ]; then",
                f"  pip install --quiet {_HUB_CLIENT}",
                f"  {shlex.join(source.download)}",
                f"  touch {mark}",
                "fi",
            ]
    if _copied_folders(service):
        mark = _copy_mark(service)
        lines += [
            f"[ -e {mark} ] || echo 'Waiting for the files that the header of the manifests says to copy.'",
            f"until [ -e {mark} ]; do sleep 1; done",
        ]
    if not lines:
        return None
    return Container(_FILLER_IMAGE, [], env, ["/bin/sh", "-ec", "\n".join(lines) + "\n"])


def copy_steps(service: Service, names: Names) -> list[str]:
    """A cluster cannot see this machine's files, and a ConfigMap would put their content in the manifests."""
    copied = _copied_folders(service)
    if not copied:
        return []
    commands = [f"kubectl cp {folder} $pod:{ROOT} -c {FILLER}" for folder in copied]
    commands.append(f"kubectl exec $pod -c {FILLER} -- touch {ROOT}/{_copy_mark(service)}")
    pods = " ".join(names.pods(service.fleet.replicas))
    return [
        f"Each replica waits for a copy of {join(f'{folder}/' for folder in copied)}, which its volume then "
        f"keeps. Once {FILLER} runs in the pods: for pod in {pods}; do {' && '.join(commands)}; done"
    ]


def _copied_paths(service: Service) -> list[str]:
    models = [source.weights for source in service.sources if not (source.hub_revision or source.download)]
    return [*models, *(f"{FILES}/{name}" for name in service.own_files)]


def _copied_folders(service: Service) -> list[str]:
    return list(dict.fromkeys(PurePosixPath(path).parts[1] for path in _copied_paths(service)))


def _copy_mark(service: Service) -> str:
    revisions = [source.revision or "" for source in service.sources]
    return _mark("copied", (*_copied_paths(service), *revisions))


def _mark(verb: str, subject: tuple[str, ...]) -> str:
    return f"{verb}-{hashlib.sha256(repr(subject).encode()).hexdigest()[:8]}"
