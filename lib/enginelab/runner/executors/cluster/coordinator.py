"""Give each visit's script a job on a worker, pass its calls there, and record what comes back."""

import pickle
import time
import uuid
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from distributed import Client, Future, Queue

from enginelab.common import files
from enginelab.common.errors import LabError, OutOfTime
from enginelab.common.text import count
from enginelab.runner.executors.calls import VisitScript
from enginelab.runner.executors.cluster import worker
from enginelab.runner.executors.cluster.connection import WorkerRoster, connected
from enginelab.runner.executors.cluster.messages import Fetched, Job, JobMessage, Launched, Returned, Said
from enginelab.runner.executors.cluster.placement import GpuSlot, Placement, could_ever_fit, of_one_kind
from enginelab.runner.recorder import Recorder
from enginelab.study.schema import gpus_wanted

_POLL_S = 0.05
_GPU_RELEASE_S = 15  # for a lost worker's engine to be stopped, before its GPU is used again
_MAX_LOSSES = 3


@dataclass(frozen=True)
class _Link:
    client: Client
    messages: Queue  # from all jobs


@dataclass(frozen=True)
class _RunningJob:
    script: VisitScript
    slots: list[GpuSlot]
    future: "Future[None]"
    calls: Queue


@dataclass(frozen=True)
class _Cooling:
    slots: list[GpuSlot]
    until_s: float


class ClusterExecutor:
    """It connects when a visit first has work, and again after `close`."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._state = recorder.state
        self._say = recorder.progress.say
        self._stack = ExitStack()
        self._link: _Link | None = None
        self._roster = WorkerRoster(self._say)
        self._placement = Placement()
        self._waiting: list[VisitScript] = []
        self._running: dict[str, _RunningJob] = {}  # by Dask's key
        self._cooling: list[_Cooling] = []
        self._losses: Counter[str] = Counter()

    def close(self) -> None:
        self._link = None
        self._stack.close()

    def count_workers(self) -> None:
        """So that a time budget is planned for them from its first stage."""
        self._poll(self._link or self._connect())

    def run(self, scripts: Sequence[VisitScript]) -> None:
        """Returns when they have all ended, and their engines have stopped."""
        self._waiting = list(scripts)
        busy_s = time.monotonic()
        while self._running or self._has_waiting_work():
            link = self._link or self._connect()
            try:
                self._poll(link)
            except OSError as fault:
                raise LabError(
                    f"the run stopped ({fault}); what came back is stored, and running again resumes"
                ) from None
            if self._waiting or any(job.script.call for job in self._running.values()):
                self._keep_deadline(link)
            if self._running:
                busy_s = time.monotonic()
            elif self._waiting and time.monotonic() - busy_s > self._state.study.startup_timeout_s:
                self._give_up(self._waiting[0], "no worker with enough GPUs came within `startup_timeout_s`")
            time.sleep(_POLL_S)

    def _keep_deadline(self, link: _Link) -> None:
        """Past it, the engines are stopped and OutOfTime is raised."""
        try:
            self._recorder.deadline.check()
        except OutOfTime:
            with suppress(OSError):  # a lost worker stops its own engine
                self._cancel_jobs(link)
            raise

    def _cancel_jobs(self, link: _Link) -> None:
        workers = list({job.slots[0].worker for job in self._running.values()})
        for job in self._running.values():
            job.future.cancel()
        until_s = time.monotonic() + _GPU_RELEASE_S
        while workers and time.monotonic() < until_s:
            time.sleep(_POLL_S)
            is_busy = link.client.run(worker.is_busy_with, list(self._running), workers=workers)
            workers = [address for address in workers if is_busy[address]]

    def _has_waiting_work(self) -> bool:
        """A visit that turns out to have none needs no worker."""
        while self._waiting and not self._waiting[0].begin():
            self._waiting.pop(0)
        return bool(self._waiting)

    def _connect(self) -> _Link:
        client = self._stack.enter_context(connected(self._state.study.cluster or ""))
        messages = Queue(_unique_name(), client=client)
        self._link = _Link(client, messages)
        return self._link

    def _poll(self, link: _Link) -> None:
        self._roster.refresh(link.client)
        slots = of_one_kind(self._roster.slots(), self._state.manifest.cluster_hardware)
        self._count_lanes(slots)
        ended = [key for key, job in self._running.items() if self._has_ended(job)]
        # After looking, so that an ended job's last result is not taken for lost.
        for key, message in link.messages.get(batch=True):
            if key in self._running:
                self._receive(self._running[key], pickle.loads(message))
        for key in ended:
            self._end(self._running.pop(key))
        self._release_cooled_gpus()
        if slots:
            self._start_waiting(link, slots)

    def _count_lanes(self, slots: Sequence[GpuSlot]) -> None:
        lanes = max(1, len({slot.place for slot in slots}))
        if lanes != self._recorder.history.lanes:
            self._recorder.history.lanes = lanes
            self._recorder.progress.outdate()

    def _has_ended(self, job: _RunningJob) -> bool:
        return job.future.done() or job.slots[0].worker not in self._roster.usable

    def _release_cooled_gpus(self) -> None:
        for cooling in list(self._cooling):
            if cooling.until_s <= time.monotonic():
                self._placement.release(cooling.slots)
                self._cooling.remove(cooling)

    def _start_waiting(self, link: _Link, slots: list[GpuSlot]) -> None:
        blocked = set()  # arms, whose later visits would have to wait as well
        for script in list(self._waiting):
            arm = script.arm
            if arm in blocked:
                continue
            wanted = gpus_wanted(self._state.study.resolved_arms[arm], has_gpus=slots[0].gpu is not None)
            if cause := self._recorder.history.failures.get(arm):
                self._give_up(script, cause)
            elif not could_ever_fit(wanted, slots):
                most = max(Counter(slot.worker for slot in slots if slot.gpu is not None).values(), default=0)
                need = f"it needs {count(wanted, 'GPU')} on one worker"
                self._give_up(script, f"{need}, and no worker has more than {most}")
            elif found := self._placement.find(arm, wanted, slots):
                self._waiting.remove(script)
                if script.begin():
                    self._submit(link, script, found, slots)
            else:
                blocked.add(arm)

    def _give_up(self, script: VisitScript, cause: str) -> None:
        self._waiting.remove(script)
        if script.begin():
            script.fail(cause)

    def _submit(self, link: _Link, script: VisitScript, taken: list[GpuSlot], slots: list[GpuSlot]) -> None:
        address = taken[0].worker
        self._placement.reserve(script.arm, taken)
        self._state.manifest.cluster_hardware = taken[0].kind
        calls = Queue(_unique_name(), client=link.client)
        calls.put(pickle.dumps(script.call))
        has_resource = self._roster.usable[address].gpu_resource >= len(taken)
        key = _unique_name()
        future = link.client.submit(
            worker.run_job,
            pickle.dumps(self._job(script.arm, taken, slots)),
            calls,
            link.messages,
            key=key,
            workers=[address],
            resources={"GPU": len(taken)} if has_resource else None,
            pure=False,
        )
        self._running[key] = _RunningJob(script, taken, future, calls)

    def _job(self, arm: str, taken: list[GpuSlot], slots: list[GpuSlot]) -> Job:
        state = self._state
        workload = self._recorder.workload
        parameters = state.study.parameters()
        notes = []
        if taken[0].gpu is not None and state.study.resolved_arms[arm].runtime != "conda":
            parameters["arms"][arm]["gpus"] = [slot.gpu for slot in taken]
        elif len({slot.place for slot in slots if slot.host == taken[0].host}) > 1:
            notes.append("it shared its host's CPU cores with other arms that ran at the same time")
        return Job(
            study=parameters,
            arm=arm,
            seed=state.seed,
            tokenizer=workload.tokenizer.file.read_bytes() if workload.tokenizer else None,
            sources=workload.sources,
            revisions=state.manifest.revisions,
            thorough=self._recorder.needs_thorough_probe(arm),
            facts=state.facts[arm],
            earlier=state.earlier,
            notes=notes,
        )

    def _receive(self, job: _RunningJob, message: JobMessage) -> None:
        if isinstance(message, Said):
            self._say(f"{message.text} on {job.slots[0].host}")
        elif isinstance(message, Fetched):
            self._state.manifest.revisions = message.revisions | self._state.manifest.revisions
            self._state.save()
        elif isinstance(message, Launched):
            self._recorder.write_launch(message.launch)
            files.write_text(self._recorder.log_path(message.launch.id), message.log.decode(errors="replace"))
        elif isinstance(message, Returned):
            job.script.answer(message.result())
            job.calls.put(pickle.dumps(job.script.call))
        elif job.script.call:
            job.script.fail(message.cause)
        else:
            self._recorder.add_failure(job.script.arm, message.cause)

    def _end(self, job: _RunningJob) -> None:
        script = job.script
        slot = job.slots[0]
        may_hold_gpu = job.future.status != "finished" and slot.gpu is not None
        self._cooling.append(_Cooling(job.slots, time.monotonic() + (_GPU_RELEASE_S if may_hold_gpu else 0)))
        job.future.cancel()
        job.calls.close()
        if not script.call:
            return
        self._losses[script.arm] += 1
        if self._losses[script.arm] > _MAX_LOSSES:
            script.fail(f"its worker was lost {self._losses[script.arm]} times")
            return
        self._say(f"{script.arm} lost its worker on {slot.host}, so the rest of its work will run elsewhere")
        self._waiting.insert(0, script)


def _unique_name() -> str:
    return f"enginelab-{uuid.uuid4().hex}"
