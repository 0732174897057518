"""Sample the GPUs and the engine's own metrics during a trial. What cannot be read is left out."""

import threading
from time import monotonic_ns
from typing import Self

from enginelab.runner.trial.engine_metrics import MetricsReader
from enginelab.runner.trial.replica_metrics import ReplicaMetrics
from enginelab.serving.runtimes import cores, gpus

_PERIOD_S = 0.5
_MAX_SAMPLES = 1200  # past this, every other one is dropped and the period doubles


class Monitor:
    def __init__(self, metrics: MetricsReader | ReplicaMetrics, gpu_indexes: tuple[int, ...]) -> None:
        self.samples: list[dict[str, float]] = []
        self.most_processes = 0  # on the GPUs
        self.idle_cores = 0.0  # on average, of those that the client may use
        self.energy_j: float | None = None
        self._metrics = metrics
        self._gpus = gpu_indexes
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._sample(elapsed_s=0)
        self._start_j = gpus.energy_j(self._gpus)
        self._start_ns = monotonic_ns()
        self._start_idle_s = cores.idle_s()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        end_j = None if self._start_j is None else gpus.energy_j(self._gpus)
        if self._start_j is not None and end_j is not None:
            self.energy_j = end_j - self._start_j
        took_s = self._elapsed_s()
        self.idle_cores = (cores.idle_s() - self._start_idle_s) / took_s
        self._stopped.set()
        self._thread.join()
        self._sample(took_s)

    def _elapsed_s(self) -> float:
        return (monotonic_ns() - self._start_ns) / 1e9

    def _watch(self) -> None:
        period_s = _PERIOD_S
        while not self._stopped.wait(period_s):
            self._sample(self._elapsed_s())
            if len(self.samples) > _MAX_SAMPLES:
                self.samples = self.samples[::2]
                period_s *= 2
                if isinstance(self._metrics, ReplicaMetrics):
                    self._metrics.thin_out()

    def _sample(self, elapsed_s: float) -> None:
        readings = gpus.sample(self._gpus)
        self.most_processes = max(self.most_processes, len(gpus.processes(self._gpus)))
        readings |= self._metrics.read(elapsed_s)
        if readings:
            self.samples.append({"at_ns": monotonic_ns(), **readings})
