"""The servers behind an arm: one engine, or several replicas and their router. They live and end together."""

import shlex
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from enginelab.common import files
from enginelab.common.errors import LaunchError
from enginelab.common.secrets import Secrets
from enginelab.common.text import slug
from enginelab.serving import command
from enginelab.serving.model_files import ModelFiles
from enginelab.serving.router import RouterPlan, plan_router, start_router
from enginelab.serving.server import Daemon, EngineProcess
from enginelab.serving.setup import Setup
from enginelab.study.schema import Study

_POLL_S = 0.1
_DYING_S = 1.5  # an engine's connections break a moment before its process ends
_ROUTER_PORTS = 2  # for requests, and for its metrics


@dataclass(frozen=True)
class GroupPlan:
    replicas: Sequence[command.LaunchPlan]
    router: RouterPlan | None

    @property
    def url(self) -> str:
        """Where the load goes."""
        return (self.router or self.replicas[0]).url

    def commands(self, quote: Callable[[str], str] = shlex.quote) -> list[str]:
        """As they would be typed in a shell. The router's is the last."""
        return [plan.text(quote) for plan in (*self.replicas, self.router) if plan]


def ports_needed(setup: Setup) -> int:
    return setup.arm.replica_count + (_ROUTER_PORTS if setup.arm.router_policy else 0)


def plan_group(
    setup: Setup, study: Study, model_files: ModelFiles, demand: command.LargestRequest, ports: Sequence[int]
) -> GroupPlan:
    """The replicas take the first of the ports, and the router takes the rest."""
    replicas = [
        command.build(replica, study, model_files, demand, port)
        for replica, port in zip(setup.replicas, ports, strict=False)
    ]
    policy = setup.arm.router_policy
    if not policy:
        return GroupPlan(replicas, None)
    port, metrics_port = ports[len(replicas) :]
    urls = [replica.url for replica in replicas]
    return GroupPlan(replicas, plan_router(policy, urls, port, metrics_port, study.startup_timeout_s))


class ServerGroup:
    """Whatever happens after `start` is called, call `stop`."""

    def __init__(self, setup: Setup, plan: GroupPlan, log_path: Path, secrets: Secrets) -> None:
        self.plan = plan
        self._setup = setup
        self._log_path = log_path
        self._secrets = secrets
        self._members: dict[str, Daemon] = {}  # by name, with the router last
        self._at_fault: Daemon | None = None

    def start(self, timeout_s: float) -> None:
        """The replicas start at once. It returns when all answer, and raises LaunchError if one cannot."""
        deadline_s = time.monotonic() + timeout_s
        for replica, plan in zip(self._setup.replicas, self.plan.replicas, strict=True):
            name = replica.replica_name
            self._members[name] = EngineProcess(replica, plan, self._log_path_of(name), self._secrets)
        for member in self._members.values():
            self._wait_for(member, deadline_s, timeout_s)
        # It comes last, since it would listen as soon as one replica does.
        if router := self.plan.router:
            daemon = start_router(router, self._setup.cpus[0], self._log_path_of("router"), self._secrets)
            self._members["router"] = daemon
            self._wait_for(daemon, time.monotonic() + timeout_s, timeout_s)

    def _wait_for(self, member: Daemon, deadline_s: float, timeout_s: float) -> None:
        while not member.answers(timeout_s=min(5, max(_POLL_S, deadline_s - time.monotonic()))):
            self.copy_logs()
            if not self.is_running:
                raise LaunchError(self.explain("while starting"))
            if time.monotonic() > deadline_s:
                self._at_fault = member
                raise LaunchError(self.explain(f"while starting (`startup_timeout_s` is {timeout_s:g})"))
            time.sleep(_POLL_S)
        member.finish_starting()

    @property
    def is_running(self) -> bool:
        return all(member.is_running for member in self._members.values())

    def is_healthy(self) -> bool:
        """Whether all still run and answer. It is asked after requests have failed."""
        deadline_s = time.monotonic() + _DYING_S
        while self.is_running and time.monotonic() < deadline_s:
            time.sleep(_POLL_S / 5)
        if not self.is_running:
            return False
        self._at_fault = next((member for member in self._members.values() if not member.is_healthy()), None)
        return self._at_fault is None

    def blame(self, replica: int | None) -> None:
        """For a fault that only a request shows. None leaves it open which member is at fault."""
        self._at_fault = None if replica is None else list(self._members.values())[replica]

    def explain(self, when: str) -> str:
        """It names the member that has ended or does not answer."""
        culprit = self._culprit()
        if culprit or not self.plan.router:
            return (culprit or self._first).explain(when)
        return f"the server hung {when}; lower the load, or raise the timeout if it is only slow"

    def log_tail(self, lines: int) -> str | None:
        if not self._members:
            return None
        log = (self._culprit() or self._first).log
        log.copy(to_the_end=True)
        return log.tail(lines)

    def forget_log_tails(self) -> None:
        for member in self._members.values():
            member.log.forget_tail()

    @property
    def log_notes(self) -> list[str]:
        return list(dict.fromkeys(note for member in self._members.values() for note in member.log.notes))

    @property
    def log_facts(self) -> dict[str, str]:
        """Of one replica. Where they logged different sizes or limits, the smallest is the one to know."""
        facts: dict[str, str] = {}
        for member in self._members.values():
            for name, value in member.log.facts.items():
                facts[name] = min(facts.get(name, value), value, key=_size_of)
        return facts

    def stop(self) -> None:
        """All are asked at once, since an engine may take many seconds to end."""
        if not self.plan.router:
            for member in self._members.values():
                member.stop()
            return
        with ThreadPoolExecutor(max(1, len(self._members))) as pool:
            stops = [pool.submit(member.stop) for member in self._members.values()]
        self._join_logs()
        for stop in stops:
            stop.result()

    @property
    def _first(self) -> Daemon:
        return next(iter(self._members.values()))

    def _culprit(self) -> Daemon | None:
        ended = (member for member in self._members.values() if not member.is_running)
        return next(ended, self._at_fault)

    def copy_logs(self) -> None:
        for member in self._members.values():
            member.log.copy()

    def _log_path_of(self, name: str) -> Path:
        path = self._log_path
        return path.with_stem(f"{path.stem}-{slug(name)}") if self.plan.router else path

    def _join_logs(self) -> None:
        """A launch keeps one log, with a part for each member."""
        paths = {name: self._log_path_of(name) for name in self._members}
        parts = [f"[{name}]\n{path.read_text('utf-8')}" for name, path in paths.items() if path.exists()]
        files.write_text(self._log_path, "\n".join(parts))
        for path in paths.values():
            path.unlink(missing_ok=True)


def _size_of(fact: str) -> int:
    digits = fact.replace(",", "")
    return int(digits) if digits.isdecimal() else 0
