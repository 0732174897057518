"""The fleet that a request rate needs, for each tensor parallelism, from arithmetic alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from enginelab.sizing.arrivals import LatencyLimit, Replica
from enginelab.sizing.deployment import Deployment
from enginelab.sizing.fleet import cost_per_month, replicas_needed
from enginelab.sizing.limits import Load
from enginelab.sizing.memory import fit
from enginelab.sizing.speed import predict, time_factors
from enginelab.sizing.units import Range

USUAL_TP = (1, 2, 4, 8)
MOST_RUNNING = 1024  # requests on one replica; it is vLLM's default limit on an H100


@dataclass(frozen=True)
class Target:
    request_rate: float  # with any headroom
    input_tokens: int
    output_tokens: int
    limits: Sequence[LatencyLimit]
    gpu_price_per_hour: float | None


@dataclass(frozen=True)
class PlannedReplica:
    """One replica, as its engine would be started."""

    deployment: Deployment
    max_sequences: int


@dataclass(frozen=True)
class PlannedFleet:
    """A count is None where no number of replicas meets the SLO."""

    target: Target
    tp: int
    load_per_replica: Range[float]  # the highest request rate within the SLO
    unvalidated: tuple[str, ...]

    @property
    def replicas(self) -> int | None:
        return self._replicas_at(self.load_per_replica.likely)

    @property
    def replicas_range(self) -> tuple[int | None, int | None]:
        return self._replicas_at(self.load_per_replica.high), self._replicas_at(self.load_per_replica.low)

    def gpus_of(self, replicas: int | None) -> int | None:
        return replicas * self.tp if replicas else None

    def cost_of(self, replicas: int | None) -> float | None:
        return cost_per_month(replicas * self.tp, self.target.gpu_price_per_hour) if replicas else None

    def values(self) -> dict[str, Any]:
        low, likely, high = (float(f"{rate:.6g}") for rate in self.load_per_replica)
        return {
            "tp": self.tp,
            "load_per_replica": likely,
            "load_per_replica_range": [low, high],
            "replicas": self.replicas,
            "replicas_range": list(self.replicas_range),
            "gpus": self.gpus_of(self.replicas),
            "gpus_range": list(map(self.gpus_of, self.replicas_range)),
            "cost_per_month": self.cost_of(self.replicas),
            "cost_per_month_range": list(map(self.cost_of, self.replicas_range)),
            "origin": "predicted",
            "unvalidated": list(self.unvalidated),
        }

    def _replicas_at(self, load_per_replica: float) -> int | None:
        return replicas_needed(self.target.request_rate, load_per_replica) if load_per_replica else None


@dataclass(frozen=True)
class FleetPlan:
    target: Target
    servers: Sequence[PlannedReplica]  # one for each tp that the model allows, the smallest first
    context: int

    @cached_property
    def fleets(self) -> list[PlannedFleet]:
        """An engine starts only if a sequence of its whole context fits, so other servers get no fleet."""
        fitting = [server for server in self.servers if fit(server.deployment, self.context).sequences.likely]
        return [_plan_fleet(self.target, server) for server in fitting]

    @property
    def cheapest(self) -> PlannedFleet | None:
        """Of those with the fewest GPUs, the one that has the most room to spare."""

        def order(fleet: PlannedFleet) -> tuple[int, float]:
            return fleet.tp * (fleet.replicas or 0), -fleet.load_per_replica.likely / fleet.tp

        return min((fleet for fleet in self.fleets if fleet.replicas), key=order, default=None)

    @property
    def likeliest_tp(self) -> int:
        """The cheapest fleet's, or else the largest, which comes nearest to fitting and to the SLO."""
        return self.cheapest.tp if self.cheapest else self.servers[-1].deployment.tp


def _plan_fleet(target: Target, server: PlannedReplica) -> PlannedFleet:
    deployment = server.deployment
    full_load = Load(server.max_sequences, target.input_tokens, target.output_tokens)
    replica = Replica(deployment, full_load)
    likely = replica.highest_rate(target.limits)
    users = replica.in_flight(likely, percentile=50) if likely else 1
    load = replace(full_load, users=min(users, replica.most_running))
    unvalidated = predict(deployment, load).unvalidated
    quickest, _, slowest = time_factors(is_validated=not unvalidated)
    low = replica.highest_rate(target.limits, slowest)
    high = replica.highest_rate(target.limits, quickest)
    return PlannedFleet(target, deployment.tp, Range(low, likely, high), unvalidated)
