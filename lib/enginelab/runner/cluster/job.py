"""One arm session, run by a process of its own on a worker. It needs none of the coordinator's files."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from enginelab.common.errors import LabError
from enginelab.runner import pipes
from enginelab.runner.arm_session import ArmSession
from enginelab.runner.readiness import make_ready
from enginelab.runner.task import Assignment
from enginelab.store.records import Facts, Launch
from enginelab.study.schema import Study
from enginelab.workloads.sources import Sources
from enginelab.workloads.tokenizer import Tokenizer
from enginelab.workloads.workload import Workload


@dataclass(frozen=True)
class Job:
    study: dict[str, Any]  # with the arm's `gpus` set to those that it was given
    tasks: list[Assignment]
    seed: int
    tokenizer: bytes | None
    sources: Sources
    revisions: dict[str, str]
    thorough: bool
    facts: Facts
    earlier: dict[str, Launch]
    notes: list[str]


class _Sender:
    """Stands in for the run's directory, by sending each launch and its log to the coordinator."""

    def __init__(self, send: pipes.Send, folder: Path, notes: list[str]) -> None:
        self._send, self._folder, self._notes = send, folder, notes

    def log_path(self, launch_id: str) -> Path:
        return self._folder / f"{launch_id}.log"

    def write_launch(self, launch: Launch) -> None:
        log = self.log_path(launch.id)
        noted = launch.model_copy(update={"notes": [*launch.notes, *self._notes]})
        self._send(("launch", (noted, log.read_bytes() if log.exists() else b"")))


def _run(job: Job, send: pipes.Send) -> None:
    def say(text: str) -> None:
        send(("say", text))

    study, arm = Study.parse(job.study), job.tasks[0].task.arm
    with tempfile.TemporaryDirectory(prefix="enginelab-") as folder:
        (file := Path(folder, "tokenizer.json")).write_bytes(job.tokenizer or b"")
        workload = Workload(study, job.seed, Tokenizer(file) if job.tokenizer else None, job.sources)
        ready = make_ready(study, [arm], workload.demand, job.revisions, job.earlier, say)
        if cause := ready.failures.get(arm):
            raise LabError(cause)
        send(("revisions", job.revisions))
        store = _Sender(send, Path(folder), job.notes)
        with ArmSession(
            study, arm, workload, ready.prepared[arm], store, say, thorough=job.thorough, facts=job.facts
        ) as session:
            for assignment in job.tasks:
                session.measure(assignment).write(file := Path(folder, "trial.parquet"))
                send(("trial", (assignment.task, file.read_bytes())))


if __name__ == "__main__":
    pipes.serve(_run)
