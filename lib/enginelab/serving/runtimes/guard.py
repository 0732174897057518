"""Run a command so that it cannot outlive this process, even after `kill -9`."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from typing import IO

from enginelab.common.errors import LaunchError
from enginelab.serving.runtimes.program import OWNER_VARIABLE, HostCommand, owner

_GRACE_S = 10
# The guard leads the command's process group and waits on a pipe, which closes however we end.
# It is a shell, so that `pkill python` spares it. Its arguments are the runtime's clean-up command.
_GUARD = """trap '' TERM INT HUP PIPE
read -r stopped || { kill -TERM 0; sleep 2; }
"$@"
kill -KILL 0"""


class Guarded:
    def __init__(self, command: HostCommand, output: IO[bytes]) -> None:
        argv = command.tracked_argv or command.argv
        self._guard = subprocess.Popen(
            ["sh", "-c", _GUARD, "guard", *command.cleanup],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        try:
            self._process = subprocess.Popen(
                argv,
                env=os.environ | command.env | command.hidden_env | {OWNER_VARIABLE: owner()},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                process_group=self._guard.pid,
            )
        except (OSError, ValueError) as fault:
            self._guard.communicate(b"stopped\n")
            raise LaunchError(f"cannot run {argv[0]}: {getattr(fault, 'strerror', fault)}") from None

    def exit_status(self, wait_s: float = 0) -> int | None:
        """The exit status, or None if the command is still running after `wait_s`."""
        deadline_s = time.monotonic() + wait_s
        while (status := self._process.poll()) is None and time.monotonic() < deadline_s:
            time.sleep(0.02)
        return status

    def stop(self) -> None:
        try:
            self._signal(signal.SIGTERM)
            self.exit_status(_GRACE_S)
        finally:
            self._guard.communicate(b"stopped\n")
            self._signal(signal.SIGKILL)  # in case the guard was killed first
            self._process.wait()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._guard.pid, number)
