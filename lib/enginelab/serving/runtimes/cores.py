"""Which CPUs the load client and the engine run on, and how many are idle."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

LEAST_CORES = 8  # physical ones; with fewer, the engine would miss those that the client is given
_MOST_CLIENT_CORES = 8


def allowed() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def _core_of(cpu: int) -> str:
    siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
    return siblings.read_text() if siblings.exists() else str(cpu)


def physical() -> list[list[int]]:
    """The CPUs of each core that this process may use."""
    cores: dict[str, list[int]] = {}
    for cpu in sorted(allowed()):
        cores.setdefault(_core_of(cpu), []).append(cpu)
    return list(cores.values())


def share(index: int, parts: int) -> list[list[int]]:
    """One of several equal shares of the cores. With too few cores, the shares take one each in turn."""
    cores = physical()
    size = max(1, len(cores) // parts)
    start = index * size % len(cores)
    return cores[start : start + size]


def split() -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The engine's CPUs and the client's, which has the last quarter. Both are empty on a small machine."""
    cores = physical()
    if len(cores) < LEAST_CORES or not hasattr(os, "sched_setaffinity"):
        return (), ()
    last = cores[-min(_MOST_CLIENT_CORES, max(1, len(cores) // 4)) :]
    client = {cpu for threads in last for cpu in threads}
    return tuple(sorted(allowed() - client)), tuple(sorted(client))


@contextmanager
def running_on(cpus: tuple[int, ...]) -> Iterator[None]:
    """This thread, and whatever it starts meanwhile. With no CPUs, nothing changes."""
    before = allowed()
    if cpus:
        os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        if cpus:
            os.sched_setaffinity(0, before)


def idle_s() -> float:
    """The time that this thread's CPUs have spent idle so far, added up."""
    own = allowed()
    return sum(times.idle for cpu, times in enumerate(psutil.cpu_times(percpu=True)) if cpu in own)
