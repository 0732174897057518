"""One session, run by a process of its own on a worker. It needs no file of the coordinator's.

It reads a pickled `Job` on stdin, writes pickled messages, and stops its engine when stdin closes.
"""

import os
import pickle
import signal
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from enginelab.common.errors import LabError
from enginelab.runner.arm_session import ArmSession, new_launch
from enginelab.runner.child import interrupt_once, stop_with_parent
from enginelab.runner.readiness import make_ready
from enginelab.runner.run_state import Task
from enginelab.study.schema import Study
from enginelab.workloads.tokenizer import Tokenizer
from enginelab.workloads.workload import Sources, Workload

_LOG_BYTES = 8 << 20


@dataclass(frozen=True)
class Job:
    study: dict[str, Any]  # with the arm's `gpus` set to those that it was given
    tasks: list[tuple[Task, int]]  # each with its first prompt
    seed: int
    tokenizer: bytes | None
    sources: Sources
    revisions: dict[str, str]
    thorough: bool
    notes: list[str]


class _Messenger:
    def __init__(self, messages: BinaryIO, folder: Path, notes: list[str]) -> None:
        self._messages, self._folder, self._notes = messages, folder, notes

    def send(self, kind: str, body: Any) -> None:
        with suppress(BrokenPipeError):  # the worker has gone, and the watcher is about to notice
            pickle.dump(pickle.dumps((kind, body)), self._messages)
            self._messages.flush()

    def say(self, text: str) -> None:
        self.send("say", text)

    def log_path(self, launch_id: str) -> Path:
        return self._folder / f"{launch_id}.log"

    def write_launch(self, launch: dict[str, Any]) -> None:
        log = self.log_path(launch["id"])
        noted = launch | {"notes": [*launch["notes"], *self._notes]}
        self.send("launch", (noted, log.read_bytes()[-_LOG_BYTES:] if log.exists() else b""))


def _run(job: Job, messenger: _Messenger, folder: Path) -> None:
    study, arm = Study.parse(job.study), job.tasks[0][0].arm
    (file := folder / "tokenizer.json").write_bytes(job.tokenizer or b"")
    workload = Workload(study, job.seed, Tokenizer(file) if job.tokenizer else None, job.sources)
    ready = make_ready(study, [arm], workload.demand, job.revisions, messenger.say)
    if cause := ready.failures.get(arm):
        messenger.write_launch(new_launch(arm) | {"error": cause})
        raise LabError(cause)
    messenger.send("revisions", job.revisions)
    with ArmSession(
        study, arm, workload, ready.prepared[arm], messenger, messenger.say, thorough=job.thorough
    ) as session:
        for task, first_prompt in job.tasks:
            session.measure(task, first_prompt).write(file := folder / "trial.parquet")
            messenger.send("trial", (task, file.read_bytes()))


def main() -> None:
    messages = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    job: Job = pickle.load(sys.stdin.buffer)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt_once)
    threading.Thread(target=stop_with_parent, daemon=True).start()
    with tempfile.TemporaryDirectory(prefix="enginelab-") as folder:
        messenger = _Messenger(messages, Path(folder), job.notes)
        try:
            _run(job, messenger, Path(folder))
        except LabError as fault:
            messenger.send("skip", str(fault))
        except KeyboardInterrupt:
            pass
        except Exception:
            messenger.send("skip", traceback.format_exc()[-2000:])
    os._exit(0)


if __name__ == "__main__":
    main()
