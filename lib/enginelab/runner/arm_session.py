"""One arm's turn: launch its engine, probe it, run its trials, and stop it."""

import asyncio
import socket
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, Self

from enginelab.common.errors import LaunchError
from enginelab.common.text import slug
from enginelab.quality.plan import demand
from enginelab.runner.early_stop import ServerWatchdog
from enginelab.runner.monitor import Monitor, find_metrics
from enginelab.runner.probe import Probe
from enginelab.runner.stagger import Speed
from enginelab.runner.task import Assignment
from enginelab.runner.trial import TrialRunner
from enginelab.serving import checks, command, identity
from enginelab.serving.endpoint import Endpoint, api_of
from enginelab.serving.prepare import Prepared
from enginelab.serving.runtimes import cores, gpus, machine
from enginelab.serving.server import Server, free_port
from enginelab.store.records import SERVER_CHANGED, Facts, Launch, ProbeResult, now, what_changed
from enginelab.store.trial import Trial
from enginelab.study.schema import Study
from enginelab.workloads.workload import Workload

_TAIL_LINES = 30


class LaunchStore(Protocol):
    """Where a session's launches and logs go."""

    def write_launch(self, launch: Launch) -> None: ...

    def log_path(self, launch_id: str) -> Path: ...


def new_launch(arm: str, error: str | None = None) -> Launch:
    started = now()
    stamp = "".join(filter(str.isdigit, started[:23]))
    return Launch(id=f"{stamp}-{slug(arm)}-{uuid.uuid4().hex[:4]}", arm=arm, started=started, error=error)


class ArmSession:
    """Runs one arm's trials inside `with`. The engine starts when first needed, and again after a fault.

    `facts` are those of the arm's earlier trials, and gain this session's. A server that differs is refused.
    """

    def __init__(
        self,
        study: Study,
        arm: str,
        workload: Workload,
        prepared: Prepared | None,
        store: LaunchStore,
        say: Callable[[str], None],
        *,
        thorough: bool,
        facts: Facts,
    ) -> None:
        self._study, self._arm, self._workload, self._prepared = study, arm, workload, prepared
        self._store, self._say, self._thorough = store, say, thorough
        self._facts, self._secrets = facts, study.secrets
        self._gpus = prepared.setup.gpus if prepared else ()
        self._server: Server | None = None
        self._endpoint: Endpoint | None = None
        self.launch = new_launch(arm)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._stop(wait=kind in (None, LaunchError))

    def start(self) -> Endpoint:
        """Raises LaunchError, which is stored too, if the arm cannot be measured."""
        if self._endpoint:
            return self._endpoint
        self.launch = launch = new_launch(self._arm)
        began_s, arm = time.monotonic(), self._study.resolved_arms[self._arm]
        launch.host, launch.api = socket.gethostname(), api_of(arm, self._workload.needs_chat)
        try:
            url, model = self._start_engine(self._prepared) if self._prepared else (arm.url, arm.model)
            endpoint = Endpoint(url or "", model or "", launch.api, arm.engine_spec, self._study, self._arm)
            probe = Probe(endpoint, self._study, self._workload)
            launch.probe = asyncio.run(probe.run(thorough=self._thorough))
        except LaunchError as fault:
            died = self._server and launch.ready_s is not None and not self._server.is_healthy()
            self._fail(self._server.explain("on its first request") if self._server and died else str(fault))
            raise LaunchError(launch.error) from None
        launch.notes += probe.notes
        self._identify(endpoint, probe.served_by)
        launch.took_s = time.monotonic() - began_s
        self._store.write_launch(launch.blanked(self._secrets))
        self._metrics, self._own_processes = find_metrics(endpoint), len(gpus.processes(self._gpus))
        self._endpoint, self._thorough = endpoint, False
        return endpoint

    def speed(self) -> Speed:
        return asyncio.run(Probe(self.start(), self._study, self._workload).speed())

    def measure(self, assignment: Assignment) -> Trial:
        task = assignment.task
        if self._server and not self._server.is_running:
            self._fail(self._server.explain("between cells"))
        endpoint, server = self.start(), self._server
        if server:
            server.log.forget_tail()
        watchdog = ServerWatchdog(lambda: server is None or server.is_running, task.point.users)
        monitor, probe = Monitor(endpoint, self._metrics, self._gpus), self.launch.probe or ProbeResult()
        runner = TrialRunner(self._study, self._workload, endpoint, assignment, probe, monitor, watchdog)
        with cores.running_on(self._prepared.setup.cpus[1] if self._prepared else ()):
            trial = runner.run()
        meta = trial.meta
        meta.launch = self.launch.id
        meta.gpu_shared = monitor.most_processes > self._own_processes or bool(self.launch.gpu_in_use)
        if server and (watchdog.cause or (meta.failed and not server.is_healthy())):
            meta.halted = server.explain(f"at {task.point}")
            self._fail(meta.halted)
        elif watchdog.cause:
            meta.halted = f"the server hung at {task.point}; lower the load, or raise the timeout"
            self._endpoint = None  # the next trial probes it first
        if meta.halted and meta.meets_slo:
            meta.meets_slo = False
        return trial

    def fail_if_dead(self, when: str) -> str | None:
        """Returns the cause if the engine has died. The next request then starts it again."""
        if not self._server or self._server.is_healthy():
            return None
        self._fail(self._server.explain(when))
        return self.launch.error

    def _identify(self, endpoint: Endpoint, served_by: str | None) -> None:
        launch = self.launch
        launch.version = endpoint.version()
        if self._prepared:
            launch.identity = identity.facts_here(self._prepared.setup)
        else:
            launch.identity = identity.facts_of_server(endpoint)
            if served_by:
                launch.identity["the model or build that its replies name"] = self._secrets.blank(served_by)[
                    :200
                ]
        facts = launch.blanked(self._secrets).facts
        if change := what_changed(self._facts, facts):
            # Nothing of this launch is kept, since it would pass for a description of the earlier trials.
            self.launch = Launch(id=launch.id, arm=launch.arm, started=launch.started, host=launch.host)
            self._fail(f"{SERVER_CHANGED}: {change}; give the changed arm a new name")
            raise LaunchError(self.launch.error)
        self._facts |= facts

    def _start_engine(self, prepared: Prepared) -> tuple[str, str]:
        setup, files, launch = prepared.setup, prepared.files, self.launch
        plan = command.build(setup, self._study, files, demand(self._study, self._workload), free_port())
        self._idle_bytes = gpus.used_bytes(self._gpus)
        launch.command, launch.notes = plan.text(), [*setup.notes, *plan.command.notes]
        launch.runtime, launch.image = setup.runtime, setup.image
        launch.digest, launch.package = prepared.digest, prepared.package
        launch.revision, launch.format = files.revision, files.format
        launch.config, launch.gguf_bytes = files.config, files.gguf_bytes
        launch.sequences, launch.slot_tokens = plan.config.sequences, plan.config.slot_tokens
        launch.equal_memory, launch.memory = plan.config.equal_memory, plan.memory.record(plan.config.context)
        launch.machine, launch.gpus = machine.describe(), list(self._gpus)
        launch.gpu_in_use = checks.other_users(self._gpus)
        self._say(f"{self._arm}: starting")
        began_s = time.monotonic()
        self._server = Server(setup, plan, self._store.log_path(launch.id), self._secrets)
        self._server.wait_until_ready(self._study.startup_timeout_s)
        launch.ready_s = time.monotonic() - began_s
        return plan.url, setup.engine.served_name(plan.config)

    def _fail(self, cause: str) -> None:
        self.launch.error = self._secrets.blank(cause)
        if self._server:
            self._server.log.copy(to_the_end=True)
            self.launch.log_tail = self._server.log.tail(_TAIL_LINES)
        self._stop(wait=True)

    def _stop(self, *, wait: bool) -> None:
        server, self._server, self._endpoint = self._server, None, None
        if server:
            server.stop()
            self.launch.notes += server.log.notes
            self.launch.log_facts = server.log.facts
        if self.launch.host:  # it was started
            self._store.write_launch(self.launch.blanked(self._secrets))
        if server and wait and not gpus.wait_until_free(self._gpus, self._idle_bytes):
            self._say(f"{self._arm}: the GPU's memory is still not free, so the next arm may not be ranked")
