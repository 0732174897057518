"""One program that serves HTTP, from start to stop: an engine, or the router before several."""

import socket
import time
from contextlib import ExitStack
from pathlib import Path

from enginelab.common import files, web
from enginelab.common.secrets import Secrets
from enginelab.engines.base import Engine
from enginelab.serving import diagnosis
from enginelab.serving.command import LaunchPlan
from enginelab.serving.log import EngineLog
from enginelab.serving.runtimes import cores
from enginelab.serving.runtimes.guard import Guarded
from enginelab.serving.runtimes.program import HostCommand
from enginelab.serving.setup import Setup

_CLEANUP_S = 20  # a container's client ends only once it has removed the container


def free_ports(number: int) -> list[int]:
    """All are held until the last is found, so no two are the same."""
    ports = []
    with ExitStack() as held:
        for _ in range(number):
            probe = held.enter_context(socket.socket())
            probe.bind(("127.0.0.1", 0))
            ports.append(int(probe.getsockname()[1]))
    return ports


def free_port() -> int:
    return free_ports(1)[0]


class Daemon:
    """Starts at once. Whatever happens next, call `stop`. `engine` is None for a router."""

    def __init__(
        self,
        command: HostCommand,
        health_url: str,
        cpus: tuple[int, ...],
        log_path: Path,
        secrets: Secrets,
        engine: Engine | None = None,
    ) -> None:
        self._health_url = health_url
        with cores.running_on(cpus):
            self._process = Guarded(command)
        self.log = EngineLog(log_path, self._process.output, engine, secrets)

    @property
    def is_running(self) -> bool:
        return self._process.exit_status() is None

    def answers(self, timeout_s: float) -> bool:
        return web.call(self._health_url, timeout_s=timeout_s).ok

    def is_healthy(self) -> bool:
        """Whether it still runs and answers. It is asked after requests have failed."""
        if not self.is_running:
            return False
        asked_s = time.monotonic()
        if self.answers(timeout_s=_CLEANUP_S):
            return True
        # A closed port refuses at once. Waiting for the exit status then tells a crash from a hang.
        self._process.exit_status(max(0, asked_s + _CLEANUP_S - time.monotonic()))
        return False

    def finish_starting(self) -> None:
        """Call it once the program answers."""

    def explain(self, when: str) -> str:
        self.log.copy(to_the_end=True)
        return diagnosis.explain(self.log.tail(), self._process.exit_status(), when, "the router")

    def stop(self) -> None:
        try:
            self._process.stop()
        finally:
            self.log.copy(to_the_end=True)


class EngineProcess(Daemon):
    """One replica of an arm's engine."""

    def __init__(self, setup: Setup, plan: LaunchPlan, log_path: Path, secrets: Secrets) -> None:
        self._setup = setup
        self._plan = plan
        self._leftovers: list[Path] = []
        files.make_folder(plan.config.state_dir)
        for path, text in plan.command.files.items():
            files.write_text(path, text)
        health_url = plan.url + setup.engine.ready_path
        super().__init__(plan.host, health_url, setup.replica_cpus, log_path, secrets, setup.engine)

    def finish_starting(self) -> None:
        engine = self._setup.engine
        if pattern := engine.leftover_files:  # found now, since a crash would close them
            self._leftovers = [path for path in self._process.open_files() if path.match(pattern)]
        if engine.load_model:
            engine.load_model(self._plan.url, self._plan.config)

    def explain(self, when: str) -> str:
        self.log.copy(to_the_end=True)
        where = f"on {self._setup.replica_name} " if self._setup.arm.router_policy else ""
        return diagnosis.explain(self.log.tail(), self._process.exit_status(), where + when)

    def stop(self) -> None:
        super().stop()
        for path in self._leftovers:
            path.unlink(missing_ok=True)
