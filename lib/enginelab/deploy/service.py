"""What is deployed, in no format's terms. `compose.py` and `kubernetes/` each write it down."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from enginelab.deploy.fleet import DeployedFleet
from enginelab.deploy.models import ModelSource
from enginelab.deploy.options import OwnOptions
from enginelab.deploy.words import API_KEY, HF_TOKEN, Secret, Word, plain
from enginelab.engines.base import Command, Engine, ServerConfig, StartScript
from enginelab.serving.command import arguments, environment
from enginelab.study.arm import Arm

PUBLIC_PORT = 8000
STATE = Path("/state")  # a volume, for downloads and compiled kernels
START_LIMIT_S = 3600  # the first start may download the model, and compile kernels
CHOOSE_KEY = f"Choose a key, and keep it for your clients: export {API_KEY.variable}=$(openssl rand -hex 24)"


@dataclass(frozen=True)
class Container:
    image: str
    args: list[Word]
    env: dict[str, Word] = field(default_factory=dict)
    entrypoint: list[str] = field(default_factory=list)  # in place of the image's own

    @property
    def secrets(self) -> list[Secret]:
        parts = (part for word in (*self.args, *self.env.values()) for part in word)
        return list(dict.fromkeys(part for part in parts if isinstance(part, Secret)))


@dataclass(frozen=True)
class Service:
    arm: str
    engine: Engine
    replica: Container  # without the key
    health: tuple[str, ...]  # a command that succeeds in a replica that can serve
    gpu_count: int  # of each replica
    weight_bytes: int | None
    offload_bytes: int  # of its cache, that a replica keeps in /dev/shm
    sources: list[ModelSource]
    own_files: list[str]  # the names in `files/`
    option_files: dict[Path, str]  # that hold more of the engine's settings, by their paths in a replica
    fleet: DeployedFleet

    @property
    def has_router(self) -> bool:
        """Where vllm-router cannot stand before the engine, the gateway spreads the requests itself."""
        return self.fleet.policy is not None and not self.engine.router_problem


@dataclass(frozen=True)
class Rendered:
    """A service in one format, with what its reader must know of that format."""

    documents: list[dict[str, Any]]
    option_files: dict[str, str]  # to write beside it, by name
    sources: list[ModelSource]  # that the user provides, in `models/`
    checks_key: bool
    key_warning: str
    differences: list[str]
    warnings: list[str]
    start: list[str]  # the steps that bring it up


@dataclass(frozen=True)
class DeployFormat:
    file_name: str
    engine_host: str  # the address that an engine listens on
    own_changes: str  # where a user's changes belong
    render: Callable[[Service], Rendered]


def replica(
    engine: Engine,
    config: ServerConfig,
    ours: Command,
    own: OwnOptions,
    image: str,
    script: StartScript | None,
) -> Container:
    env: dict[str, Word] = {name: (value,) for name, value in environment(ours, config).items()}
    if config.hub_revision:
        env |= {"HF_HOME": (str(STATE / "huggingface"),), HF_TOKEN.variable: (HF_TOKEN,)}
    env |= own.env
    args = [*plain(arguments(ours)), *own.args]
    if script:
        return Container(image, args, env, ["/bin/sh", "-c", script.text, "start"])
    program = engine.program[engine.image.entrypoint_words if engine.image else 0 :]
    return Container(image, [*plain(program), *args], env)


def health_command(engine: Engine) -> tuple[str, ...]:
    return http_check(engine.deploy.http_client, engine.port, engine.ready_path)


def http_check(client: str, port: int, path: str) -> tuple[str, ...]:
    """It avoids any proxy, which Docker may set for every container."""
    if client == "curl":
        return ("curl", "-fsS", "--noproxy", "*", f"http://127.0.0.1:{port}{path}")
    code = (
        f"import http.client, sys; server = http.client.HTTPConnection('127.0.0.1', {port}); "
        f"server.request('GET', '{path}'); sys.exit(server.getresponse().status != 200)"
    )
    return ("python3", "-c", code)


def compatibility_variables(engine: Engine, arm: Arm, measured_command: str) -> dict[str, str]:
    """Those that let the measured image run on the measuring host's older driver."""
    variables = (engine.image and engine.image.compatibility_env) or {}
    words = measured_command.split()
    return {
        name: value for name, value in variables.items() if f"{name}={value}" in words and name not in arm.env
    }


def compatibility_warning(variable: str, own_changes: str) -> str:
    return (
        f"It sets {variable}, as the measured host's driver was too old for the image. "
        f"On a host with a newer driver, set that to 0 in {own_changes}."
    )
