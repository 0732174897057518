"""Runs whose arms have a chosen number of GPUs, and meet the SLO up to a chosen load."""

from dataclasses import dataclass

from enginelab import load_run
from enginelab.store.directory import RunDirectory
from enginelab.store.records import Machine
from made_up import request, store

SLO = {"tpot_p50_ms": 20}
_REQUESTS = 9


@dataclass(frozen=True)
class Layout:
    holds: float  # all its replicas together
    tp: int = 1  # 0 for a CPU
    replicas: int | None = None
    loads: tuple = ()  # by default, those of a finished search
    lucky: float = 0  # its first trial meets the SLO up to this load
    unlucky: float = 0  # its first trial misses the SLO from this load on
    queues_from: float = 0  # the rate from which requests wait longer and longer
    fields: tuple = ()  # of each request


def _trial(layout, axis, level, repeat):
    meets = level <= layout.holds
    if repeat == 0:
        meets = level <= layout.lucky or (meets and not 0 < layout.unlucky <= level)
    gap_ms = 10 if meets else 30
    is_rate = axis == "request_rate"
    rows = []
    for index in range(_REQUESTS if is_rate else level):
        sent_ms = 1000 * index / level if is_rate else 0
        wait_ms = 500 * index if 0 < layout.queues_from <= level else 0
        events_ms = [sent_ms + wait_ms + gap_ms * (1 + token) for token in range(4)]
        rows.append(request(sent_ms, events_ms, user=index, **dict(layout.fields)))
    return rows


def fleet_run(out, layouts, axis="request_rate", levels=None, repeats=3, **study):
    """A search, or with `levels` a sweep."""
    step = 0.05 if axis == "request_rate" else 1
    trials = {}
    for name, layout in layouts.items():
        for level in layout.loads or levels or (layout.holds, round(layout.holds + step, 2)):
            trials[name, level] = [_trial(layout, axis, level, repeat) for repeat in range(repeats)]
    arms = {
        name: {"engine": "vllm", "tp": layout.tp or None, "replicas": layout.replicas}
        for name, layout in layouts.items()
    }
    keys = {axis: list(levels) if levels else "auto", "slo": SLO, "repeats": repeats} | study
    store(out, trials, axis, arm=arms, **keys)
    directory = RunDirectory(out)
    for launch in directory.launches():
        layout = layouts[launch.arm]
        gpus = list(range(layout.tp * (layout.replicas or 1)))
        cards = [
            {"index": index, "name": "NVIDIA H100 80GB HBM3", "memory_bytes": 80 << 30} for index in gpus
        ]
        machine = Machine(cores=2, cpu="a CPU", gpus=cards)
        directory.write_launch(launch.model_copy(update={"gpus": gpus, "machine": machine}))
    return load_run(out)
