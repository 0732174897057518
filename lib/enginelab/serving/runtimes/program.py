"""What a runtime is asked to run, and the host process that it makes of it."""

import os
import socket
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import psutil

OWNER_LABEL = "enginelab.owner"
OWNER_VARIABLE = "ENGINELAB_OWNER"


@dataclass(frozen=True, kw_only=True)
class Program:
    argv: list[str]
    env: dict[str, str]
    secrets: dict[str, str]  # variables whose values must appear in no command line
    gpus: tuple[str, ...]  # indexes or UUIDs
    state_dir: Path
    image: str = ""
    host_port: int = 0
    port: int = 0  # inside the container
    mounts: tuple[Path, ...] = ()  # read-only
    cpus: tuple[int, ...] = ()  # that it may use; empty for all


@dataclass(frozen=True)
class HostCommand:
    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)  # shown with the command
    hidden_env: dict[str, str] = field(default_factory=dict)
    tracked_argv: list[str] | None = None  # `argv` with the name and label that clean-up goes by
    path: tuple[str, ...] = ()  # folders that go before the others on PATH
    cleanup: list[str] = field(default_factory=list)


def owner() -> str:
    """A token for this process, which no later process with the same id will share."""
    return f"{socket.gethostname()}/{os.getpid()}/{psutil.Process().create_time() - psutil.boot_time():.0f}"


def is_alive(token: str) -> bool:
    """An owner on another host counts as alive: it may share this Docker daemon."""
    try:
        host, pid, started_s = token.split("/")
        if host != socket.gethostname():
            return True
        process = psutil.Process(int(pid))
        same = abs(process.create_time() - psutil.boot_time() - float(started_s)) < 2
        return same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except (ValueError, psutil.Error):
        return True


def ask(argv: list[str], timeout_s: float = 30) -> tuple[bool, str]:
    """Whether a short command succeeded, with its output if so and its complaint if not."""
    try:
        done = subprocess.run(
            argv,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout_s,
            stdin=subprocess.DEVNULL,
        )
    except subprocess.TimeoutExpired:
        return False, f"no answer in {timeout_s:g} s"
    except OSError as fault:
        return False, f"{argv[0]}: {fault.strerror}"
    return done.returncode == 0, (done.stdout if done.returncode == 0 else done.stderr or done.stdout).strip()
