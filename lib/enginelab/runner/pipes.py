"""Run a module as a child process that takes one request and sends back messages, all as pickles.

The parent keeps the child's stdin open. When that closes, however the parent ended, the child is interrupted.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import IO, Any, Self

from enginelab.common.errors import LabError

Send = Callable[[Any], None]
_GRACE_S = 30


class Child:
    """Use it in `with`, which ends only when the child has stopped its engine and gone."""

    def __init__(
        self, module: str, request: object, env: Mapping[str, str], stderr: IO[bytes] | None = None
    ) -> None:
        self._request = pickle.dumps(request)
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            env={**env, "HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"},
            start_new_session=True,  # so that Ctrl-C reaches it once, through us
        )
        assert self.process.stdin and self.process.stdout
        self._stdin, self._stdout = self.process.stdin, self.process.stdout

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.interrupt()
        self._stdout.close()
        self.process.wait()

    def messages(self) -> Iterator[Any]:
        with suppress(BrokenPipeError, EOFError, pickle.UnpicklingError):  # the child has ended
            self._stdin.write(self._request)
            self._stdin.flush()
            while True:
                yield pickle.load(self._stdout)

    def interrupt(self) -> None:
        with suppress(OSError):
            self._stdin.close()


def serve(work: Callable[[Any, Send], None]) -> None:
    """Be the child. If `work` fails, the last message is a LabError or a KeyboardInterrupt."""
    messages = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library's print must not pass for a message

    def send(message: Any) -> None:
        with suppress(BrokenPipeError):  # the parent has gone, and the watcher is about to notice
            pickle.dump(message, messages)
            messages.flush()

    try:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, _interrupt_once)
        request = pickle.load(sys.stdin.buffer)
        threading.Thread(target=_stop_with_parent, daemon=True).start()
        work(request, send)
    except (LabError, KeyboardInterrupt) as fault:
        send(fault)
    except BaseException as fault:
        send(LabError(str(fault) if isinstance(fault, OSError) else traceback.format_exc()[-2000:]))
    os._exit(0)  # without waiting for a download's threads


def _stop_with_parent() -> None:
    while os.read(0, 1):
        pass
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(_GRACE_S)
    os._exit(130)  # each engine's guard then stops it


def _interrupt_once(*_: object) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)  # a second signal must not cut the clean-up short
    raise KeyboardInterrupt
