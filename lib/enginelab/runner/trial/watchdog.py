"""Notice that the server has died or hung, so that no more requests wait out their timeout."""

import os
import time
from collections.abc import Callable
from typing import Literal

from enginelab.load.record import Record
from enginelab.load.sharing import SharedCounts

HaltCause = Literal["crash", "hang"]
_LOOK_EVERY_S = 0.25


class ServerWatchdog:
    """One for all the processes of a load, so that they halt together and for the same evidence."""

    def __init__(self, is_running: Callable[[], bool], users: int, replicas: int = 1) -> None:
        self._is_running = is_running
        self._users = users
        self._replicas = replicas
        self._next_look_s = 0.0
        self._owner_pid = os.getpid()
        self._seen = SharedCounts(["failure", "timeouts", "crash", "hang"])

    @property
    def cause(self) -> HaltCause | None:
        if self._seen["crash"]:
            return "crash"
        return "hang" if self._seen["hang"] else None

    def see(self, record: Record) -> None:
        if not record.ok:
            self._seen["failure"] = True
        elif self._replicas == 1:  # one replica's success says nothing of another
            self._seen["timeouts"] = 0
        if record.timed_out:
            self._seen.increment("timeouts")
        if self._seen["timeouts"] >= max(2, self._users):
            self._seen["hang"] = True
        # A forked process has let go of the engine's guard, and would take the engine for dead.
        if os.getpid() == self._owner_pid:
            self.check_server()

    def check_server(self) -> None:
        """For the process that launched the engine to call, while others send the load."""
        # Behind a router, requests may go on succeeding though a replica has died.
        if not self._seen["failure"] and time.monotonic() < self._next_look_s:
            return
        self._next_look_s = time.monotonic() + _LOOK_EVERY_S
        if not self._is_running():
            self._seen["crash"] = True
