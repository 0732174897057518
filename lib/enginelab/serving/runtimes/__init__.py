"""Ways to run a program. Nothing here knows about engines."""

import shutil
from functools import cache

from enginelab.serving.runtimes.apptainer import Apptainer
from enginelab.serving.runtimes.docker import Docker

CONTAINERS: dict[str, Docker | Apptainer] = {
    "docker": Docker("docker"),
    "podman": Docker("podman"),
    "apptainer": Apptainer(),
}


@cache
def find_container_runtime() -> str:
    """The first runtime that works. If none does, the one to name in a command or an error."""
    installed = [name for name in CONTAINERS if shutil.which(name)]
    working = (name for name in installed if CONTAINERS[name].problem() is None)
    return next(working, installed[0] if installed else "docker")
