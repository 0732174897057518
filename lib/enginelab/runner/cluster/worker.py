"""What runs inside a Dask worker: it describes its GPUs, and relays a job's messages."""

import os
import pickle
import socket
import threading
import time
from importlib.metadata import version
from typing import Any

from distributed import Queue, Worker, get_worker

from enginelab.common.errors import LabError
from enginelab.runner import pipes
from enginelab.serving.runtimes import gpus, machine


def describe(dask_worker: Worker) -> dict[str, Any]:
    """A worker owns the GPUs of its CUDA_VISIBLE_DEVICES, or else all, up to its `GPU` resource."""
    cards = gpus.visible()
    resource = dask_worker.state.total_resources.get("GPU")
    about = machine.describe()
    return {
        "host": socket.gethostname(),
        "version": version("enginelab"),
        "gpus": {card.index: card.name for card in cards[: None if resource is None else int(resource)]},
        "resource": resource or 0,
        "cpu": f"{about.cores} cores of {about.cpu}",
    }


def run_job(job: bytes, queue: Queue) -> None:
    """The arm's `gpus` choose the job's GPUs. If this worker dies, the job notices and stops its engine."""
    worker = get_worker()
    key = str(worker.get_current_task())
    env = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    with pipes.Child("enginelab.runner.cluster.job", pickle.loads(job), env) as child:
        threading.Thread(target=_stop_when_unwanted, args=(worker, key, child), daemon=True).start()
        for message in child.messages():
            if not isinstance(message, KeyboardInterrupt):
                queue.put(
                    (key, pickle.dumps(("skip", str(message)) if isinstance(message, LabError) else message))
                )


def _stop_when_unwanted(worker: Worker, key: str, child: pipes.Child) -> None:
    """The scheduler cancels the task when the coordinator goes away, but cannot stop its thread."""
    while child.process.poll() is None:
        time.sleep(0.5)
        task = worker.state.tasks.get(key)
        is_wanted = task is not None and task.state in ("executing", "long-running")
        if not is_wanted or worker.status.name.startswith("clos"):
            child.interrupt()
            return
