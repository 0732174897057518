"""What runs inside a Dask worker: it describes its GPUs, and relays a job's messages."""

import os
import pickle
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from importlib.metadata import version
from typing import IO, Any

from distributed import Queue, Worker, get_worker

from enginelab.serving.runtimes import gpus, machine


def describe(dask_worker: Worker) -> dict[str, Any]:
    """A worker owns the GPUs of its CUDA_VISIBLE_DEVICES, or else all, up to its `GPU` resource."""
    cards, named = gpus.detect(), os.environ.get("CUDA_VISIBLE_DEVICES")
    if named is not None:
        cards = [
            card for name in named.split(",") for card in cards if gpus.is_named(card.index, name.strip())
        ]
    resource = dask_worker.state.total_resources.get("GPU")
    about = machine.describe()
    return {
        "host": socket.gethostname(),
        "version": version("enginelab"),
        "gpus": {card.index: card.name for card in cards[: None if resource is None else int(resource)]},
        "resource": resource or 0,
        "cpu": f"{about['cores']} cores of {about['cpu']}",
    }


def run_job(job: bytes, queue: Queue) -> None:
    """If this worker dies, the job's stdin closes, and it stops its engine."""
    worker = get_worker()
    key = str(worker.get_current_task())
    env = {
        name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"
    }  # `gpus` decides
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", "enginelab.runner.cluster.job"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=env | {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"},
        start_new_session=True,
    )
    assert child.stdin and child.stdout
    threading.Thread(target=_stop_when_unwanted, args=(worker, key, child, child.stdin), daemon=True).start()
    try:
        child.stdin.write(job)
        child.stdin.flush()
        with suppress(EOFError):
            while True:
                queue.put((key, pickle.load(child.stdout)))
    finally:
        with suppress(OSError):
            child.stdin.close()
        child.stdout.close()
        child.wait()


def _stop_when_unwanted(worker: Worker, key: str, child: "subprocess.Popen[bytes]", stdin: IO[bytes]) -> None:
    """The scheduler cancels the task when the coordinator goes away, but cannot stop its thread."""
    while child.poll() is None:
        time.sleep(0.5)
        task = worker.state.tasks.get(key)
        if (
            task is None
            or task.state not in ("executing", "long-running")
            or worker.status.name.startswith("clos")
        ):
            with suppress(OSError):
                stdin.close()
            return
