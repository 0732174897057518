"""Hand sessions to workers, and store their cells as they come back."""

import logging
import pickle
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import dask
from distributed import Client, Future, LocalCluster, Queue

from enginelab.common import files
from enginelab.common.errors import InputError, LabError
from enginelab.common.text import count
from enginelab.runner.arm_session import new_launch
from enginelab.runner.cluster import worker
from enginelab.runner.cluster.job import Job
from enginelab.runner.cluster.placement import GpuSlot, Placement, of_one_kind
from enginelab.runner.runner import Runner
from enginelab.runner.task import Task
from enginelab.serving.runtimes import gpus
from enginelab.store.trial import Trial
from enginelab.study.files import override

_POLL_S = 0.2
_CONNECT_S = 15
_GPU_RELEASE_S = 15  # for a lost worker's engine to be stopped, before its GPU is used again
_MAX_LOSSES = 3


@contextmanager
def _connected(cluster: str) -> Iterator[Client]:
    with ExitStack() as stack:
        address: Any = cluster
        if cluster == "local":
            lanes = max(1, len(gpus.detect()))
            # Workers only relay messages, so they can be threads here, with no port open at all.
            stack.enter_context(dask.config.set({"distributed.worker.profile.enabled": False}))
            address = stack.enter_context(
                LocalCluster(
                    n_workers=1,
                    threads_per_worker=lanes,
                    processes=False,
                    dashboard_address=None,
                    scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                    worker_dashboard_address="127.0.0.1:0",
                    resources={"GPU": lanes},
                    silence_logs=logging.ERROR,
                )
            )
        try:
            client = stack.enter_context(Client(address, timeout=_CONNECT_S, set_as_default=False))
        except (OSError, ValueError) as fault:
            raise InputError(f"cluster: cannot reach a Dask scheduler at {cluster}: {fault}") from None
        yield client


def run_on_cluster(runner: Runner, sessions: list[list[Task]]) -> None:
    with _connected(runner.study.cluster or "") as client:
        try:
            _Coordinator(runner, client, sessions).run()
        except OSError as fault:
            raise LabError(
                f"the run stopped ({fault}); what came back is stored, and running again resumes"
            ) from None


@dataclass
class _Running:
    tasks: list[Task]
    slots: list[GpuSlot]
    future: "Future[None]"


class _Coordinator:
    def __init__(self, runner: Runner, client: Client, sessions: list[list[Task]]) -> None:
        self._runner, self._client, self._waiting = runner, client, sessions
        self._queue = Queue(f"enginelab-{uuid.uuid4().hex}", client=client)
        self._placement = Placement()
        self._workers: dict[str, dict[str, Any] | None] = {}  # None for one that cannot be used
        self._running: dict[str, _Running] = {}
        self._cooling: list[tuple[float, list[GpuSlot]]] = []
        self._losses: Counter[str] = Counter()
        self._skipped: set[str] = set()
        self._had_workers = True

    def run(self) -> None:
        progress, busy_s = self._runner.progress, time.monotonic()
        while self._waiting or self._running:
            slots = self._slots()
            progress.lanes = max(1, len({slot.place for slot in slots}))
            ended = [
                key
                for key, each in self._running.items()
                if each.future.done() or each.slots[0].worker not in self._workers
            ]
            self._receive()  # after looking, so that an ended job's last cell is not taken for lost
            for key in ended:
                self._end(self._running.pop(key))
            self._start(slots)
            if self._running:
                busy_s = time.monotonic()
            elif self._waiting and time.monotonic() - busy_s > self._runner.study.startup_timeout_s:
                self._give_up(
                    self._waiting[0][0].arm, "no worker with enough GPUs came within `startup_timeout_s`"
                )
            time.sleep(_POLL_S)

    def _slots(self) -> list[GpuSlot]:
        if self._client.status != "running":
            raise OSError("the Dask scheduler is gone")
        present = set(self._client.nthreads())
        if self._had_workers and not present:
            self._runner.progress.say("waiting for workers")
        self._had_workers = bool(present)
        self._workers = {address: about for address, about in self._workers.items() if address in present}
        for address in present - self._workers.keys():
            self._workers[address] = self._meet(address)
        slots = [
            GpuSlot(address, about["host"], index, kind)
            for address, about in self._workers.items()
            if about
            for index, kind in (about["gpus"] or {None: about["cpu"]}).items()
        ]
        return of_one_kind(slots, self._runner.state.manifest.cluster_hardware)

    def _meet(self, address: str) -> dict[str, Any] | None:
        try:
            about: dict[str, Any] = self._client.run(worker.describe, workers=[address])[address]
        except Exception as fault:  # whatever the worker raised, such as enginelab missing there
            self._runner.progress.say(f"the worker {address} is not used: {fault!r}")
            return None
        if about["version"] != version("enginelab"):
            self._runner.progress.say(
                f"the worker {address} is not used: it has enginelab {about['version']}"
            )
            return None
        self._runner.progress.say(
            f"worker on {about['host']}: {', '.join(about['gpus'].values()) or about['cpu']}"
        )
        return about

    def _start(self, slots: list[GpuSlot]) -> None:
        while self._cooling and self._cooling[0][0] < time.monotonic():
            self._placement.release(self._cooling.pop(0)[1])
        for tasks in list(self._waiting):
            arm = self._runner.study.resolved_arms[name := tasks[0].arm]
            wanted = arm.tp or len(arm.gpus or [0])
            if name in self._skipped or not slots:
                continue
            if not self._placement.could_ever_take(slots, wanted):
                self._give_up(
                    name, f"it needs {count(wanted, 'GPU')} on one worker, and no worker has that many"
                )
            elif taken := self._placement.take(name, wanted, slots):
                self._waiting.remove(tasks)
                self._submit(tasks, taken, slots)

    def _submit(self, tasks: list[Task], taken: list[GpuSlot], slots: list[GpuSlot]) -> None:
        runner, name, slot = self._runner, tasks[0].arm, taken[0]
        runner.state.manifest.cluster_hardware = slot.kind
        on_gpu = slot.gpu is not None and runner.study.resolved_arms[name].runtime != "conda"
        study = override(
            runner.study.parameters(), {f"arms.{name}.gpus": [each.gpu for each in taken]} if on_gpu else {}
        )
        crowded = not on_gpu and len({each.place for each in slots if each.host == slot.host}) > 1
        tokenizer = runner.workload.tokenizer
        job = Job(
            study,
            list(map(runner.assign, tasks)),
            runner.state.seed,
            tokenizer.file.read_bytes() if tokenizer else None,
            runner.workload.sources,
            runner.state.manifest.revisions,
            runner.needs_thorough_probe(name),
            runner.state.facts[name],
            runner.state.earlier,
            ["it shared its host's CPU cores with other arms that ran at the same time"] if crowded else [],
        )
        key = f"enginelab-{uuid.uuid4().hex}"
        resources = (
            {"GPU": len(taken)} if (self._workers[slot.worker] or {})["resource"] >= len(taken) else None
        )
        future = self._client.submit(
            worker.run_job,
            pickle.dumps(job),
            self._queue,
            key=key,
            workers=[slot.worker],
            resources=resources,
            pure=False,
        )
        self._running[key] = _Running(tasks, taken, future)

    def _receive(self) -> None:
        runner, directory = self._runner, self._runner.state.directory
        for key, message in self._queue.get(batch=True):
            kind, body = pickle.loads(message)
            if key not in self._running:
                continue
            if kind == "say":
                runner.progress.say(f"{body} on {self._running[key].slots[0].host}")
            elif kind == "revisions":
                runner.state.manifest.revisions = body | runner.state.manifest.revisions
                runner.state.save()
            elif kind == "launch":
                directory.write_launch(launch := body[0])
                if not launch.error:
                    runner.state.facts[launch.arm] = launch.facts | runner.state.facts[launch.arm]
                runner.progress.launched(launch.arm, launch.took_s)
                files.write_text(directory.log_path(launch.id), body[1].decode(errors="replace"))
            elif kind == "trial":
                with tempfile.NamedTemporaryFile() as file:
                    Path(file.name).write_bytes(body[1])
                    runner.keep(body[0], Trial.read(Path(file.name)))
            else:
                self._give_up(self._running[key].tasks[0].arm, body)

    def _end(self, ended: _Running) -> None:
        arm, slot = ended.tasks[0].arm, ended.slots[0]
        is_lost = ended.future.status != "finished"
        ended.future.cancel()
        wait_s = _GPU_RELEASE_S if is_lost and slot.gpu is not None else 0
        self._cooling.append((time.monotonic() + wait_s, ended.slots))
        if (pending := list(filter(self._runner.state.is_pending, ended.tasks))) and arm not in self._skipped:
            self._losses[arm] += 1
            if self._losses[arm] > _MAX_LOSSES:
                self._give_up(arm, f"its worker was lost {self._losses[arm]} times")
                return
            self._runner.progress.say(
                f"{arm} lost its worker on {slot.host}, so {count(len(pending), 'trial')} will run elsewhere"
            )
            self._waiting.insert(0, pending)

    def _give_up(self, arm: str, cause: str) -> None:
        cause = self._runner.study.secrets.blank(cause)
        if not any(
            launch.arm == arm and launch.error == cause for launch in self._runner.state.directory.launches()
        ):
            self._runner.state.directory.write_launch(new_launch(arm, cause))
        self._skipped.add(arm)
        self._waiting = [tasks for tasks in self._waiting if tasks[0].arm != arm]
        self._runner.skip(arm, cause)
