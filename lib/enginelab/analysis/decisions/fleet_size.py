"""One arm's fleet: how many of its replicas carry a demand, and what they cost."""

import math
from dataclasses import dataclass
from typing import Self

from enginelab.analysis.results import Results
from enginelab.analysis.tables.hardware import gpus_paid_for
from enginelab.sizing.fleet import cost_per_month, replicas_needed
from enginelab.stats.intervals import Estimate


@dataclass(frozen=True)
class Footprint:
    """What one copy of an arm takes."""

    gpus: int | None  # 0 on a CPU, and None for a server whose GPUs are not recorded
    paid_gpus: int  # that the price applies to; a replica without known GPUs counts as one
    gpu_price_per_hour: float | None

    @classmethod
    def of(cls, results: Results, name: str) -> Self:
        arm = results.stored_arms[name]
        study = results.study
        if results.comparison:  # each run has its own price
            study = results.comparison.runs[results.cells_of(name)[0].run or ""].study
        if not (arm.launches or arm.settings.url):  # it has yet to be launched
            return cls(None, arm.settings.layout.gpus, study.gpu_price_per_hour)
        gpus = arm.gpus_per_replica if arm.hardware else study.tp
        return cls(gpus, gpus_paid_for(arm, study) // arm.replica_count, study.gpu_price_per_hour)

    def gpus_of(self, replicas: float) -> float:
        """NaN if they are unknown."""
        if self.gpus is None:
            return math.nan
        return replicas * self.gpus if self.gpus else 0

    def cost_per_month_of(self, replicas: float) -> float:
        """NaN without a price."""
        return cost_per_month(replicas * self.paid_gpus, self.gpu_price_per_hour) or math.nan


@dataclass(frozen=True)
class Fleet:
    replica: Footprint
    load_per_replica: Estimate  # in the demand's unit, with the range that the measurement allows
    replicas: int
    fewest_replicas: int
    most_replicas: float  # infinite if no load met the SLO in every trial
    replicas_run: int

    @classmethod
    def sized(
        cls, load: float, replica: Footprint, load_per_replica: Estimate, replicas_run: int, at_least: int = 1
    ) -> Self:
        loads = (load_per_replica.value, load_per_replica.high, load_per_replica.low)
        replicas, fewest, most = (max(at_least, replicas_for(load, carried)) for carried in loads)
        return cls(replica, load_per_replica, int(replicas), int(fewest), most, replicas_run)

    def replicas_at(self, load: float) -> int:
        """For another load, by multiplying alone."""
        return replicas_needed(load, self.load_per_replica.value)

    @property
    def is_measured(self) -> bool:
        """Whether this very number of replicas ran, and carried the demand."""
        return self.replicas == self.replicas_run

    @property
    def origin(self) -> str:
        return "measured" if self.is_measured else "predicted"

    @property
    def paid_gpus(self) -> int:
        return self.replicas * self.replica.paid_gpus


def replicas_for(load: float, load_per_replica: float) -> float:
    """Infinite if a replica carries nothing."""
    return replicas_needed(load, load_per_replica) if load_per_replica else math.inf
