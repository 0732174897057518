"""The reader's runs, reduced to what a claim can be compared with."""

from collections.abc import Mapping
from dataclasses import dataclass

from enginelab.common.text import count


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None = None

    def __str__(self) -> str:
        digits = 0 if self.value >= 1000 else 1 if self.value >= 10 else 2
        span = " ({:,.{d}f}–{:,.{d}f})".format(*self.interval, d=digits) if self.interval else ""
        return f"{self.value:,.{digits}f}{span}"


@dataclass(frozen=True, kw_only=True)
class Cell:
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
    values: Mapping[str, Estimate]  # by the cells table's column
    doubts: tuple[str, ...] = ()  # why it should not be set against anything

    @property
    def load(self) -> str:
        users = self.users and (f"batch {self.users}" if self.batch else count(self.users, "user"))
        sides = ((self.input_tokens, "in"), (self.output_tokens, "out"))
        lengths = [f"{tokens:,.0f} {side}" for tokens, side in sides if tokens]
        return ", ".join([users or "an arrival rate", *lengths])
