"""Docker Compose itself, from conda-forge: Debian has only the retired first version."""

import os
import subprocess

import pytest

from enginelab.common.errors import LaunchError
from enginelab.deploy.front import CADDY_VERSION
from enginelab.serving.runtimes import conda

SPECS = ("docker-compose 5.*",)
CADDY_SPECS = (f"caddy =={CADDY_VERSION}",)


def installed(specs):
    """The folder of these packages' programs."""
    try:
        conda.install(specs)
    except LaunchError as fault:
        pytest.skip(f"this test needs {specs[0]}: {fault}")
    return conda.prefix(specs) / "bin"


def compose(folder, *words, status=0, **variables):
    ours = ("ENGINELAB_", "HF_TOKEN", "COMPOSE_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)} | variables
    program = installed(SPECS) / "docker-compose"
    done = subprocess.run([program, *words], cwd=folder, env=env, capture_output=True, text=True, timeout=180)
    assert done.returncode == status, done.stdout + done.stderr
    return done
