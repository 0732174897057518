"""Docker Compose itself, from conda-forge: Debian has only the retired first version."""

import os
import subprocess

import pytest

from enginelab.common.errors import LaunchError
from enginelab.serving.runtimes import conda

SPECS = ("docker-compose 5.*",)


def compose(folder, *words, status=0, **variables):
    try:
        conda.install(SPECS)
    except LaunchError as fault:
        pytest.skip(f"this test needs Docker Compose: {fault}")
    ours = ("ENGINELAB_", "HF_TOKEN", "COMPOSE_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)} | variables
    program = conda.prefix(SPECS) / "bin" / "docker-compose"
    done = subprocess.run([program, *words], cwd=folder, env=env, capture_output=True, text=True, timeout=180)
    assert done.returncode == status, done.stdout + done.stderr
    return done
