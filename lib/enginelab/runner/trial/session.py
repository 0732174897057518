"""One visit to an arm: launch its engine, probe it, run its trials and checks, and stop it."""

import asyncio
import socket
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, Self

from enginelab.common.errors import LaunchError, OutOfTime
from enginelab.common.text import slug
from enginelab.quality.plan import demand
from enginelab.runner.task import Assignment
from enginelab.runner.trial.engine_metrics import MetricsReader, engine_behind
from enginelab.runner.trial.monitor import Monitor
from enginelab.runner.trial.probe import Probe
from enginelab.runner.trial.quality_check import CheckAssignment, run_check
from enginelab.runner.trial.replica_metrics import ReplicaMetrics
from enginelab.runner.trial.replica_probe import find_stuck, probe_the_rest
from enginelab.runner.trial.runner import Measurement, TrialRunner
from enginelab.runner.trial.stagger import RequestSpeed
from enginelab.runner.trial.watchdog import ServerWatchdog
from enginelab.serving import checks, identity, router
from enginelab.serving.endpoint import Endpoint, api_of
from enginelab.serving.group import GroupPlan, ServerGroup, plan_group, ports_needed
from enginelab.serving.prepare import Prepared
from enginelab.serving.runtimes import cores, gpus, machine
from enginelab.serving.server import free_ports
from enginelab.stats.bottlenecks.server import server_facts
from enginelab.store.quality import CheckResult
from enginelab.store.records import SERVER_CHANGED, Facts, Launch, ProbeResult, now, what_changed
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

    `prepared` is None for an arm with a `url`. `facts` are those of the arm's earlier trials, and a server
    that differs from them is refused.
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
        self.launch = new_launch(arm)
        self._study = study
        self._arm = arm
        self._workload = workload
        self._prepared = prepared
        self._store = store
        self._say = say
        self._thorough = thorough
        self._facts = dict(facts)
        self._secrets = study.secrets
        self._gpus = prepared.setup.gpus if prepared else ()
        self._server: ServerGroup | None = None
        self._endpoint: Endpoint | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._stop(wait=kind in (None, LaunchError))

    def start(self) -> Endpoint:
        """Raises LaunchError, which is stored too, if the arm cannot be measured."""
        if self._endpoint:
            return self._endpoint
        began_s = time.monotonic()
        self.launch = new_launch(self._arm)
        self.launch.host = socket.gethostname()
        try:
            endpoint = self._reach_server()
            first = endpoint.replicas[0]
            probe = Probe(first, self._study, self._workload)
            found = asyncio.run(probe.run(thorough=self._thorough))
            endpoint.refused_fields = first.refused_fields
            if endpoint.replica_urls and found.ttft_ms is not None:
                asyncio.run(probe_the_rest(endpoint, self._workload))
            self.launch.probe = found
        except LaunchError as fault:
            was_ready = self.launch.ready_s is not None
            if not (was_ready and self._fail_if_dead("on its first request")):
                self._fail(str(fault))
            raise LaunchError(self.launch.error) from None
        except OutOfTime:
            self.launch = new_launch(self._arm)  # it says nothing of the arm, so it is not stored
            raise
        self.launch.notes += probe.notes
        self._identify(first, probe.served_by)
        self.launch.took_s = time.monotonic() - began_s
        self._store.write_launch(self.launch.blanked(self._secrets))
        self._engine = engine_behind(endpoint)
        self._own_gpu_processes = len(gpus.processes(self._gpus))
        self._thorough = False
        self._endpoint = endpoint
        return endpoint

    def speed(self) -> RequestSpeed:
        return asyncio.run(Probe(self.start(), self._study, self._workload).speed())

    def measure(self, assignment: Assignment) -> Measurement:
        point = assignment.task.point
        if self._server and not self._server.is_running:
            self._fail(self._server.explain("between cells"))
        endpoint = self.start()
        server = self._server
        if server:
            server.forget_log_tails()
        routing = server.plan.router if server else None
        watchdog = ServerWatchdog(
            lambda: server is None or server.is_running, point.users, len(endpoint.replicas)
        )
        replicas = ReplicaMetrics(endpoint.replicas, self._engine, routing) if routing else None
        monitor = Monitor(replicas or MetricsReader(endpoint, self._engine), self._gpus)
        probe = self.launch.probe or ProbeResult()
        runner = TrialRunner(self._study, self._workload, endpoint, assignment, probe, monitor, watchdog)
        with cores.running_on(self._prepared.setup.cpus[1] if self._prepared else ()):
            measurement = runner.run()
        meta = measurement.trial.meta
        meta.launch = self.launch.id
        meta.replicas = replicas.loads() if replicas else []
        arm = self._study.resolved_arms[self._arm]
        meta.server = server_facts(
            arm, self._engine, self.launch.sequences, server.log_facts if server else {}
        )
        meta.gpu_shared = monitor.most_processes > self._own_gpu_processes or bool(self.launch.gpu_in_use)
        if server and routing and watchdog.cause == "hang":
            server.blame(asyncio.run(find_stuck(endpoint, self._workload)))
        if server and (watchdog.cause or not server.is_running or (meta.failed and not server.is_healthy())):
            meta.halted = server.explain(f"at {point}")
            self._fail(meta.halted)
        elif watchdog.cause:
            meta.halted = f"the server hung at {point}; lower the load, or raise the timeout"
            self._endpoint = None  # the next trial probes it first
        return measurement

    def check(self, assignment: CheckAssignment) -> CheckResult:
        endpoint = self.start().replicas[0]  # the router knows neither the engine's own routes nor all fields
        began_s = time.monotonic()
        checking = run_check(assignment, endpoint, self._study, self._workload, self.launch)
        result = asyncio.run(checking)
        result.launch = self.launch.id
        result.took_s = time.monotonic() - began_s
        if result.may_recover and self._fail_if_dead("during a quality check"):
            result.crashed = True
            result.error = self.launch.error
        return result

    def _reach_server(self) -> Endpoint:
        arm = self._study.resolved_arms[self._arm]
        api = api_of(arm, self._workload.needs_chat)
        self.launch.api = api
        if not self._prepared:
            return Endpoint(arm.url or "", arm.model or "", api, arm.engine_spec, self._study, self._arm)
        plan = self._start_engine(self._prepared)
        model = self._prepared.setup.engine.served_name(plan.replicas[0].config)
        replica_urls = plan.router.worker_urls if plan.router else ()
        return Endpoint(plan.url, model, api, arm.engine_spec, self._study, self._arm, replica_urls)

    def _start_engine(self, prepared: Prepared) -> GroupPlan:
        needed = demand(self._study, self._workload)
        ports = free_ports(ports_needed(prepared.setup))
        plan = plan_group(prepared.setup, self._study, prepared.files, needed, ports)
        self._idle_bytes = gpus.used_bytes(self._gpus)
        _describe_engine(self.launch, prepared, plan)
        self._say(f"{self._arm}: starting")
        began_s = time.monotonic()
        self._server = ServerGroup(prepared.setup, plan, self._store.log_path(self.launch.id), self._secrets)
        self._server.start(self._study.startup_timeout_s)
        self.launch.ready_s = time.monotonic() - began_s
        return plan

    def _identify(self, endpoint: Endpoint, served_by: str | None) -> None:
        launch = self.launch
        launch.version = endpoint.version()
        if self._prepared:
            launch.version = launch.version or self._prepared.version
            launch.identity = identity.facts_here(self._prepared.setup)
        else:
            launch.identity = identity.facts_of_server(endpoint)
            if served_by:
                named = self._secrets.blank(served_by)[:200]
                launch.identity["the model or build that its replies name"] = named
        facts = launch.blanked(self._secrets).facts
        if change := what_changed(self._facts, facts):
            # Nothing of this launch is kept, since it would pass for a description of the earlier trials.
            self.launch = Launch(id=launch.id, arm=launch.arm, started=launch.started, host=launch.host)
            self._fail(f"{SERVER_CHANGED}: {change}; give the changed arm a new name")
            raise LaunchError(self.launch.error)
        self._facts |= facts

    def _fail_if_dead(self, when: str) -> bool:
        """Whether our engine has died. The next request then starts it again."""
        if not self._server or self._server.is_healthy():
            return False
        self._fail(self._server.explain(when))
        return True

    def _fail(self, cause: str) -> None:
        self.launch.error = self._secrets.blank(cause)
        if self._server:
            self.launch.log_tail = self._server.log_tail(_TAIL_LINES)
        self._stop(wait=True)

    def _stop(self, *, wait: bool) -> None:
        server = self._server
        self._server = None
        self._endpoint = None
        if server:
            server.stop()
            self.launch.notes += server.log_notes
            self.launch.log_facts = server.log_facts
        if self.launch.host:  # it was started
            self._store.write_launch(self.launch.blanked(self._secrets))
        if server and wait and not gpus.wait_until_free(self._gpus, self._idle_bytes):
            self._say(f"{self._arm}: the GPU's memory is still not free, so the next arm may not be ranked")


def _describe_engine(launch: Launch, prepared: Prepared, group: GroupPlan) -> None:
    setup = prepared.setup
    plan = group.replicas[0]
    launch.command, *launch.other_commands = group.commands()
    launch.router = router.RELEASE if group.router else None
    launch.working_dir = str(Path.cwd())
    launch.notes = [*setup.notes, *plan.command.notes]
    launch.runtime = setup.runtime
    launch.image = setup.image
    launch.digest = prepared.digest
    launch.package = prepared.package
    launch.revision = prepared.files.revision
    launch.format = prepared.files.format
    launch.config = prepared.files.config
    launch.gguf_bytes = prepared.files.gguf_bytes
    launch.sequences = plan.config.sequences
    launch.slot_tokens = plan.config.slot_tokens
    launch.equal_memory = plan.config.equal_memory
    launch.memory = plan.memory.record(plan.config.context)
    launch.machine = machine.describe()
    launch.gpus = list(setup.gpus)
    launch.gpu_in_use = checks.other_users(setup.gpus)
