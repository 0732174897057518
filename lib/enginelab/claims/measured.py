"""The reader's runs, reduced to what a claim can be compared with."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from enginelab.analysis.arms import ArmRecord
from enginelab.analysis.cell import Cell
from enginelab.analysis.results import Results
from enginelab.claims import conditions
from enginelab.common.text import count
from enginelab.report.text.flags import flags_text
from enginelab.report.text.words import spread
from enginelab.store.metrics import THROUGHPUT, WITH_INTERVALS

_FORKS = ("deepfusionkernel",)


@dataclass(frozen=True)
class MeasuredValue:
    value: float
    interval: tuple[float, float] | None = None
    bracket: str = ""

    def __str__(self) -> str:
        digits = 0 if self.value >= 1000 else 1 if self.value >= 10 else 2
        return f"{self.value:,.{digits}f}{self.bracket}"


@dataclass(frozen=True, kw_only=True)
class MeasuredCell:
    run: str
    arm: str
    engine: str | None
    engine_version: str | None
    model: str
    precision: str | None
    kv_dtype: str
    gpu: str | None  # our name for it, or else the driver's; None on a CPU or where it is not recorded
    tp: int
    users: int | None  # None at an arrival rate
    batch: bool
    input_tokens: float | None
    output_tokens: float | None
    values: Mapping[str, MeasuredValue]  # by the cells table's column
    doubts: tuple[str, ...] = ()  # why it should not be set against anything

    @property
    def load(self) -> str:
        users = self.users and (f"batch {self.users}" if self.batch else count(self.users, "user"))
        sides = ((self.input_tokens, "in"), (self.output_tokens, "out"))
        lengths = [f"{tokens:,.0f} {side}" for tokens, side in sides if tokens]
        return ", ".join([users or "an arrival rate", *lengths])


def _value(cell: Cell, metric: str) -> MeasuredValue:
    estimate = cell.estimate(metric)
    interval = (estimate.low, estimate.high) if estimate.has_interval else None
    return MeasuredValue(estimate.value, interval, spread(cell, metric))


def _engine(arm: ArmRecord) -> str | None:
    """A fork with published figures of its own is not the engine that it patches."""
    image = (arm.settings.image or "").lower()
    return next((fork for fork in _FORKS if fork in image), arm.settings.engine)


def cells_of(results: Results) -> Iterator[MeasuredCell]:
    for cell in results.cells:
        if not cell.figures.knows(THROUGHPUT):
            continue
        arm = results.arms[cell.arm]
        figures = cell.figures
        served = (arm.latest.format or "").lower().removeprefix("gguf ")
        yield MeasuredCell(
            run=results.path.name,
            arm=cell.arm,
            engine=_engine(arm),
            engine_version=arm.version,
            model=arm.settings.model or "unknown",
            precision=conditions.precision(served) if served else None,
            kv_dtype=arm.settings.kv_dtype or "auto",
            gpu=arm.gpu.name if arm.gpu else arm.hardware if arm.gpu_count else None,
            tp=arm.gpus_per_replica,
            users=None if cell.point.axis == "request_rate" else cell.point.users or None,
            batch=cell.point.axis == "batch_size",
            input_tokens=figures["input_tokens_mean"] if figures.knows("input_tokens_mean") else None,
            output_tokens=figures["output_tokens_mean"] if figures.knows("output_tokens_mean") else None,
            values={metric: _value(cell, metric) for metric in WITH_INTERVALS if figures.knows(metric)},
            doubts=tuple(_doubts(results, cell)),
        )


def _doubts(results: Results, cell: Cell) -> Iterator[str]:
    if not cell.is_valid:
        yield flags_text(cell.disqualifiers)
    if results.arms[cell.arm].settings.speculation:
        yield "ours speculates"
    if results.arms[cell.arm].replica_count > 1:
        yield "ours has several replicas"
    if results.study.smoke:
        yield "ours was a smoke test"
