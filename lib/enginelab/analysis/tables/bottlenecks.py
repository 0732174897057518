"""What held each cell back, and what to try."""

from dataclasses import dataclass, field
from typing import Any

from enginelab.analysis.arms import ArmRecord
from enginelab.analysis.cell import Cell
from enginelab.engines import ENGINES
from enginelab.engines.base import Engine
from enginelab.stats.bottlenecks import diagnose
from enginelab.stats.bottlenecks.diagnoses import Ambiguity, Diagnosis, NoCause, SlotsFull
from enginelab.stats.bottlenecks.remedies import remedy_for
from enginelab.stats.bottlenecks.server import server_facts
from enginelab.stats.bottlenecks.split import TimeSplit
from enginelab.stats.trial import Pool
from enginelab.store.records import ServerFacts
from enginelab.study.vary import Changes, applied


@dataclass(frozen=True)
class Bottleneck:
    cell: Cell
    diagnosis: Diagnosis
    split: TimeSplit = field(default_factory=TimeSplit)
    engine: Engine | None = None  # the arm's, or the one that its metrics show
    is_running_server: bool = False  # at a `url`, so only its operator can change it
    changes: Changes = field(default_factory=dict)  # with the keys of `vary`
    remedy: dict[str, Any] = field(default_factory=dict)  # the same, as settings of the arm
    replicas: int = 1


def bottleneck_of(cell: Cell, arm: ArmRecord) -> Bottleneck:
    if not cell.repeats:
        return Bottleneck(cell, NoCause(Ambiguity.NO_REQUESTS))
    pool = Pool([repeat.trial for repeat in cell.repeats])
    server = _server_of(cell, arm)
    diagnosis = diagnose(pool, server)
    engine = ENGINES.get(server.engine or "")
    changes = remedy_for(diagnosis, arm.settings, engine)
    own = {"args": arm.settings.args, "env": arm.settings.env, "without_flags": arm.settings.without_flags}
    remedy = {key: value for key, value in applied(own, changes).items() if value != own.get(key)}
    split = TimeSplit.of(pool)
    if isinstance(diagnosis, SlotsFull):
        split = split.with_wait(diagnosis.wait_share)
    is_running_server = bool(arm.settings.url)
    return Bottleneck(cell, diagnosis, split, engine, is_running_server, changes, remedy, arm.replica_count)


def _server_of(cell: Cell, arm: ArmRecord) -> ServerFacts:
    """A trial that does not hold these facts has them in its launch."""
    repeat = cell.repeats[-1]
    launch = repeat.launch or arm.latest
    settings = arm.settings
    return repeat.trial.meta.server or server_facts(
        settings, settings.engine_spec, launch.sequences, launch.log_facts
    )
