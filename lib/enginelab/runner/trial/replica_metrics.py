"""Sample each replica directly, since a router passes on the metrics of one replica at a time."""

from collections.abc import Sequence
from time import monotonic_ns

from enginelab.engines.base import Engine
from enginelab.runner.trial.engine_metrics import MetricsReader
from enginelab.serving.endpoint import Endpoint
from enginelab.serving.router import RouterPlan, requests_routed
from enginelab.store.records import ReplicaLoad

_NOT_SUMMED = ("kv_use", "sequence_limit", "acceptance_length")  # the whole arm has its replicas' highest


class ReplicaMetrics:
    """For one trial. `read` gives the whole arm's readings, and keeps each replica's."""

    def __init__(self, replicas: Sequence[Endpoint], engine: Engine | None, router: RouterPlan) -> None:
        self._readers = [MetricsReader(replica, engine) for replica in replicas]
        self._router = router
        self._samples: list[list[dict[str, float]]] = [[] for _ in replicas]
        self._routed_before: list[int] | None = None

    def read(self, elapsed_s: float) -> dict[str, float]:
        if elapsed_s == 0:
            self._routed_before = requests_routed(self._router)
        readings = []
        for reader, samples in zip(self._readers, self._samples, strict=True):
            own = reader.read(elapsed_s)
            readings.append(own)
            if own:
                samples.append({"at_ns": monotonic_ns(), **own})
        return combined(readings)

    def thin_out(self) -> None:
        self._samples = [samples[::2] for samples in self._samples]

    def loads(self) -> list[ReplicaLoad]:
        """Call it once the trial has ended."""
        before = self._routed_before
        after = requests_routed(self._router)
        return [
            ReplicaLoad(requests=after[index] - before[index] if before and after else None, samples=samples)
            for index, samples in enumerate(self._samples)
        ]


def combined(readings: Sequence[dict[str, float]]) -> dict[str, float]:
    """What one replica did not give is left out, since the others' sum would pass for the whole."""
    whole = {}
    for name in readings[0]:
        values = [own[name] for own in readings if name in own]
        if len(values) == len(readings):
            whole[name] = max(values) if name in _NOT_SUMMED else sum(values)
    return whole
