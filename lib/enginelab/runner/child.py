"""The measuring process. It reads a study on stdin, and writes messages as JSON lines.

Its parent keeps stdin open. When that closes, however the parent ended, the run stops.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from dataclasses import asdict
from pathlib import Path
from typing import Any

from enginelab.common.errors import InputError, LabError
from enginelab.runner.runner import run_study
from enginelab.study.schema import Study

_GRACE_S = 30


def stop_with_parent() -> None:
    while os.read(0, 1):
        pass
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(_GRACE_S)
    os._exit(130)  # each engine's guard then stops it


def interrupt_once(*_: object) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)  # a second signal must not cut the clean-up short
    raise KeyboardInterrupt


def _report(directory: Path) -> None:
    subprocess.run(
        [sys.executable, "-m", "enginelab", "report", str(directory)], stdin=subprocess.DEVNULL, check=False
    )


def main() -> None:
    messages = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # a library's print must not pass for a message

    def send(**message: Any) -> None:
        try:
            messages.write(json.dumps(message) + "\n")
        except BrokenPipeError:
            return  # the parent has gone, and the watcher is about to notice

    try:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, interrupt_once)
        study = Study.parse(json.loads(sys.stdin.readline()))
        threading.Thread(target=stop_with_parent, daemon=True).start()
        send(done=str(run_study(study, lambda update: send(update=asdict(update)), _report)))
    except InputError as fault:
        send(refused=str(fault))
    except KeyboardInterrupt:
        send(interrupted=True)
    except (OSError, LabError) as fault:
        send(crashed=str(fault))
    except BaseException:
        send(crashed=traceback.format_exc())
    os._exit(0)  # without waiting for a download's threads


if __name__ == "__main__":
    main()
