"""A load point: one load level and one pair of lengths."""

import math
from dataclasses import dataclass

from enginelab.text import count

AXES = ("concurrency", "batch_size", "request_rate")
COLUMNS = [*AXES, "asked_input_tokens", "asked_output_tokens"]


@dataclass(frozen=True)
class Point:
    axis: str
    level: float
    input_tokens: int | None  # None where the prompts, or an imported file, decide
    output_tokens: int | None

    @property
    def users(self) -> int:
        """Requests in flight; at an arrival rate, a second's worth."""
        return math.ceil(self.level)

    @property
    def key(self) -> str:
        return f"{self.axis[0]}{self.level:g}-in{self.input_tokens or 'x'}-out{self.output_tokens or 'x'}"

    @property
    def load(self) -> str:
        if self.axis == "request_rate":
            return f"{self.level:g} requests/s"
        return count(self.users, "user") if self.axis == "concurrency" else f"batch {self.users}"

    @property
    def lengths(self) -> str:
        known = [(self.input_tokens, "in"), (self.output_tokens, "out")]
        return ", ".join(f"{tokens:,} {side}" for tokens, side in known if tokens) or "own lengths"

    def __str__(self) -> str:
        return f"{self.load}, {self.lengths}"

    def columns(self) -> dict[str, float | None]:
        lengths = {"asked_input_tokens": self.input_tokens, "asked_output_tokens": self.output_tokens}
        return dict.fromkeys(AXES) | {self.axis: self.level} | lengths
