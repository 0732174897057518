"""The model that `plan` was given, as one engine would hold it on some GPUs."""

from dataclasses import dataclass
from functools import cached_property

from enginelab import sizing
from enginelab.cli.plan_fleet import FleetFlags
from enginelab.engines import planned_engine
from enginelab.engines.base import Engine
from enginelab.engines.settings import LaunchSettings
from enginelab.serving.memory_plan import Need, plan_memory
from enginelab.serving.weights.config import ModelConfig
from enginelab.sizing.fleet_plan import MOST_RUNNING, USUAL_TP, FleetPlan, PlannedReplica
from enginelab.sizing.plan import Plan
from enginelab.study.session_sizes import typical_session
from enginelab.study.sessions import Sessions


@dataclass(frozen=True)
class PlannedModel:
    found: ModelConfig
    card: sizing.GpuSpec
    context: int
    quantization: str | None
    kv_dtype: str | None
    engine_name: str | None

    @cached_property
    def engine(self) -> Engine:
        return planned_engine(self.engine_name, gguf=self._deploy(tp=1).gguf)

    def replica(self, tp: int, load: sizing.Load | None, agents: int) -> Plan:
        session = typical_session(Sessions(), self.context)
        if session and not load:
            need = Need(2 * agents, self.context, agents, session)
        else:
            need = Need(load.users if load else agents, self.context)
        return Plan(self._server(tp, need).deployment, self.context, load, session, self.engine.name)

    def fleet(self, flags: FleetFlags, lengths: tuple[int, int], own_tp: int | None) -> FleetPlan:
        whole = self._deploy(tp=1)
        # llama.cpp splits a model by layer, which adds memory and no speed, but the speed model assumes both.
        allowed = [1] if whole.gguf else [tp for tp in USUAL_TP if whole.shape.heads % tp == 0]
        need = Need(MOST_RUNNING, sum(lengths))
        servers = [self._server(tp, need) for tp in sorted({*allowed, own_tp or 1})]
        return FleetPlan(flags.target(*lengths), servers, self.context)

    def _server(self, tp: int, need: Need) -> PlannedReplica:
        deployment = self._deploy(tp, self.kv_dtype or self.engine.memory.default_kv_dtype)
        memory = plan_memory(self.engine, LaunchSettings(), deployment, need)
        return PlannedReplica(memory.deployment or deployment, memory.sequences)

    def _deploy(self, tp: int, kv_dtype: str | None = None) -> sizing.Deployment:
        return sizing.deploy(
            self.found.config,
            self.card,
            tp=tp,
            quantization=self.quantization,
            kv_dtype=kv_dtype,
            checkpoint_bytes=self.found.checkpoint_bytes,
        )
