"""One arm's turn: launch its engine, probe it, run its trials, and stop it."""

import asyncio
import socket
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, Self

from enginelab.common.errors import LaunchError
from enginelab.common.text import slug
from enginelab.engines import engine_of
from enginelab.runner.early_stop import ServerWatchdog
from enginelab.runner.monitor import Monitor, find_metrics
from enginelab.runner.probe import Probe
from enginelab.runner.run_state import Task, now
from enginelab.runner.trial import TrialRunner
from enginelab.serving import checks, command
from enginelab.serving.endpoint import Endpoint
from enginelab.serving.prepare import Prepared
from enginelab.serving.runtimes import gpus, machine
from enginelab.serving.server import Server, free_port
from enginelab.store.trial import Trial
from enginelab.study.schema import Study
from enginelab.workloads.workload import Workload

_TAIL_LINES = 30


class LaunchStore(Protocol):
    """Where a session's launches and logs go."""

    def write_launch(self, launch: dict[str, Any]) -> None: ...

    def log_path(self, launch_id: str) -> Path: ...


def new_launch(arm: str) -> dict[str, Any]:
    started = now()
    stamp = "".join(filter(str.isdigit, started[:23]))
    return {"id": f"{stamp}-{slug(arm)}-{uuid.uuid4().hex[:4]}", "arm": arm, "started": started, "notes": []}


class ArmSession:
    """Use it in `with`. The engine starts when first needed, and again after a crash or a hang."""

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
    ) -> None:
        self._study, self._arm, self._workload, self._prepared = study, arm, workload, prepared
        self._store, self._say, self._thorough = store, say, thorough
        self._gpus = prepared.setup.gpus if prepared else ()
        self._server: Server | None = None
        self._endpoint: Endpoint | None = None
        self.launch: dict[str, Any] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._stop(wait=kind in (None, LaunchError))

    def start(self) -> Endpoint:
        """Raises LaunchError, which is stored too, if the arm cannot be measured."""
        if self._endpoint:
            return self._endpoint
        self.launch, began_s = new_launch(self._arm), time.monotonic()
        self.launch |= {"host": socket.gethostname(), "api": self._workload.apis[self._arm]}
        try:
            arm = self._study.resolved_arms[self._arm]
            url, model = self._start_engine(self._prepared) if self._prepared else (arm.url, arm.model)
            engine = engine_of(self._arm, arm)
            endpoint = Endpoint(url or "", model or "", self.launch["api"], engine, self._study, self._arm)
            probe = asyncio.run(Probe(endpoint, self._study, self._workload).run(thorough=self._thorough))
        except LaunchError as fault:
            died = self._server and "ready_s" in self.launch and not self._server.is_healthy()
            self._fail(self._server.explain("on its first request") if self._server and died else str(fault))
            raise LaunchError(self.launch["error"]) from None
        self.launch["notes"] += probe.pop("notes")
        self.launch |= {"probe": probe, "version": endpoint.version(), "took_s": time.monotonic() - began_s}
        self._store.write_launch(self.launch)
        self._metrics, self._own_processes = find_metrics(endpoint), len(gpus.processes(self._gpus))
        self._endpoint, self._thorough = endpoint, False
        return endpoint

    def measure(self, task: Task, first_prompt: int) -> Trial:
        if self._server and not self._server.is_running:
            self._fail(self._server.explain("between cells"))
        endpoint, server = self.start(), self._server
        if server:
            server.log.forget_tail()
        watchdog = ServerWatchdog(lambda: server is None or server.is_running, task.point.users)
        monitor = Monitor(endpoint, self._metrics, self._gpus)
        probe = self.launch["probe"]
        measurement = TrialRunner(
            self._study, self._workload, endpoint, task, first_prompt, probe, monitor, watchdog
        )
        trial = measurement.run()
        facts = trial.facts
        shared = facts.pop("gpu_processes") > self._own_processes or self.launch.get("gpu_in_use")
        facts |= {"launch": self.launch["id"], "gpu_shared": bool(shared)}
        if server and (watchdog.cause or (facts["failed"] and not server.is_healthy())):
            facts["halted"] = server.explain(f"at {task.point}")
            self._fail(facts["halted"])
        elif watchdog.cause:
            facts["halted"] = f"the server hung at {task.point}; lower the load, or raise the timeout"
            self._endpoint = None  # the next trial probes it first
        if "halted" in facts and "meets_slo" in facts:
            facts["meets_slo"] = False
        return trial

    def _start_engine(self, prepared: Prepared) -> tuple[str, str]:
        setup, files = prepared.setup, prepared.files
        plan = command.build(setup, self._study, files, self._workload.demand, free_port())
        self._idle_bytes = gpus.used_bytes(self._gpus)
        self.launch |= {
            "command": plan.text(),
            "runtime": setup.runtime,
            "image": setup.image,
            "digest": prepared.digest,
            "package": prepared.package,
            "revision": files.revision,
            "format": files.format,
            "model_config": files.config,
            "gguf_bytes": files.gguf_bytes,
            "sequences": plan.config.sequences,
            "slot_tokens": plan.config.slot_tokens,
            "machine": machine.describe(),
            "gpus": list(self._gpus),
            "gpu_in_use": checks.other_users(self._gpus),
            "notes": [*setup.notes, *plan.command.notes],
        }
        self._say(f"{self._arm}: starting")
        began_s = time.monotonic()
        self._server = Server(setup, plan, self._store.log_path(self.launch["id"]))
        self._server.wait_until_ready(self._study.startup_timeout_s)
        self.launch["ready_s"] = time.monotonic() - began_s
        return plan.url, setup.engine.served_name(plan.config)

    def _fail(self, cause: str) -> None:
        self.launch["error"] = cause
        if self._server:
            self._server.log.copy(to_the_end=True)
            self.launch["log_tail"] = self._server.log.tail(_TAIL_LINES)
        self._stop(wait=True)

    def _stop(self, *, wait: bool) -> None:
        server, self._server, self._endpoint = self._server, None, None
        if server:
            server.stop()
            self.launch["notes"] += server.log.notes
            self.launch["log_facts"] = server.log.facts
        if self.launch:
            self._store.write_launch(self.launch)
        if server and wait and not gpus.wait_until_free(self._gpus, self._idle_bytes):
            self._say(f"{self._arm}: the GPU's memory is still not free, so the next arm may not be ranked")
