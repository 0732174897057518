"""Sample the GPUs and the engine's own metrics during a trial. What cannot be read is left out."""

import math
import threading
from collections.abc import Mapping
from time import monotonic_ns
from typing import Self

from prometheus_client.parser import text_string_to_metric_families

from enginelab.engines import ENGINES
from enginelab.serving.endpoint import Endpoint
from enginelab.serving.runtimes import cores, gpus

_PERIOD_S = 0.5
_MAX_SAMPLES = 1200  # past this, every other one is dropped and the period doubles
_SHARD_LABELS = ("tp_rank", "pp_rank", "moe_ep_rank")  # each of these counts the same requests
_NOT_SUMMED = ("kv_use", "acceptance_length")


def parse_metrics(text: str, names: Mapping[str, str]) -> dict[str, float]:
    """`names` maps common names to the engine's. Series that differ in their labels are joined."""
    common = {theirs: ours for ours, theirs in names.items()}
    found: dict[str, dict[frozenset[tuple[str, str]], float]] = {}
    # Parsing a whole page would hold the GIL for tens of milliseconds.
    for line in text.splitlines():
        if line.startswith(tuple(common)):
            try:
                sample = next(iter(text_string_to_metric_families(line + "\n"))).samples[0]
            except (ValueError, IndexError, StopIteration):
                continue
            if sample.name in common and math.isfinite(sample.value):
                series = found.setdefault(common[sample.name], {})
                labels = frozenset(pair for pair in sample.labels.items() if pair[0] not in _SHARD_LABELS)
                series[labels] = max(float(sample.value), series.get(labels, -math.inf))
    return {name: (max if name in _NOT_SUMMED else sum)(each.values()) for name, each in found.items()}


def find_metrics(endpoint: Endpoint) -> tuple[str, Mapping[str, str]]:
    """The server's metrics route and metric names. An unnamed engine is recognised by its names."""
    if endpoint.engine:
        return endpoint.engine.metrics_path, endpoint.engine.metrics
    page = endpoint.get("/metrics", timeout_s=1).text
    known = (engine.metrics for engine in ENGINES.values() if parse_metrics(page, engine.metrics))
    return "/metrics", next(known, {})


class Monitor:
    def __init__(
        self, endpoint: Endpoint, metrics: tuple[str, Mapping[str, str]], indexes: tuple[int, ...]
    ) -> None:
        self._endpoint, (self._path, self._names), self._gpus = endpoint, metrics, indexes
        self.samples: list[dict[str, float]] = []
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self.most_processes = 0
        self.idle_cores = 0.0  # on average, of those that the client may use
        self.energy_j: float | None = None

    def __enter__(self) -> Self:
        self._sample()
        self._start_j = gpus.energy_j(self._gpus)
        self._began_ns, self._idle_s = monotonic_ns(), cores.idle_s()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._start_j is not None and (end_j := gpus.energy_j(self._gpus)) is not None:
            self.energy_j = end_j - self._start_j
        self.idle_cores = (cores.idle_s() - self._idle_s) / ((monotonic_ns() - self._began_ns) / 1e9)
        self._stopped.set()
        self._thread.join()
        self._sample()

    def _watch(self) -> None:
        period_s = _PERIOD_S
        while not self._stopped.wait(period_s):
            self._sample()
            if len(self.samples) > _MAX_SAMPLES:
                self.samples, period_s = self.samples[::2], 2 * period_s

    def _sample(self) -> None:
        readings = gpus.sample(self._gpus)
        self.most_processes = max(self.most_processes, len(gpus.processes(self._gpus)))
        if self._names:
            readings |= parse_metrics(self._endpoint.get(self._path, timeout_s=2).text, self._names)
        if readings:
            self.samples.append({"at_ns": monotonic_ns(), **readings})
