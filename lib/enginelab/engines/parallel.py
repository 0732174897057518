"""How an arm divides its GPUs. Its `args` may ask for more of them than `tp` does."""

from dataclasses import dataclass

from enginelab.engines.settings import LaunchSettings


@dataclass(frozen=True)
class Layout:
    """Of one server, which is one replica of an arm that has several."""

    tp: int = 1
    stages: int = 1  # of a pipeline, each with some of the layers
    data_ranks: int = 1  # whole copies of the model, behind the engine's one port

    @property
    def gpus(self) -> int:
        return self.tp * self.stages * self.data_ranks


@dataclass(frozen=True, kw_only=True)
class ParallelFlags:
    """An engine's spellings of each size."""

    tensor: tuple[str, ...] = ()
    pipeline: tuple[str, ...] = ()
    data: tuple[str, ...] = ()
    data_within_tp: tuple[str, ...] = ()  # switches with which the data-parallel ranks share the `tp` GPUs

    def layout(self, arm: LaunchSettings, replica_count: int) -> Layout:
        stages = arm.own_count(*self.pipeline) or 1
        shares_gpus = arm.own_option(*self.data_within_tp) is not None
        data_ranks = 1 if shares_gpus else arm.own_count(*self.data) or 1
        listed = len(arm.gpus or ()) // (stages * data_ranks * replica_count)
        return Layout(arm.own_count(*self.tensor) or arm.tp or listed or 1, stages, data_ranks)
