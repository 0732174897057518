"""The load that production must carry."""

from collections.abc import Collection, Mapping
from typing import Annotated, Self

from pydantic import Field, model_validator

from enginelab.common.strict import Strict
from enginelab.common.values import Amount, Count, Spread
from enginelab.study.point import Point

MAX_REQUEST_RATE = 1e7
MAX_HEADROOM_PERCENT = 1000


class Demand(Strict):
    request_rate: Annotated[Amount, Field(le=MAX_REQUEST_RATE)] | None = None
    users: Count | None = None
    headroom_percent: Annotated[Spread, Field(le=MAX_HEADROOM_PERCENT)] = 0

    @model_validator(mode="after")
    def _has_one_load(self) -> Self:
        if (self.request_rate is None) == (self.users is None):
            raise ValueError("give either `request_rate` or `users`, as in {request_rate: 40}")
        return self

    @property
    def counts_users(self) -> bool:
        return self.users is not None

    @property
    def axes(self) -> tuple[str, ...]:
        """The kinds of load that can size it, the best first. Users also show the rate that they achieved."""
        return ("concurrency",) if self.counts_users else ("request_rate", "concurrency")

    def why_not_sizable(self, slo: Mapping[str, float], axes: Collection[str]) -> str | None:
        """For a study with this SLO and these kinds of load."""
        if not slo:
            return "a `demand` is sized from each arm's highest load within an `slo`, so it needs one"
        if not axes or set(axes) & set(self.axes):
            return None
        if "request_rate" in axes:
            return (
                "a `demand` of `users` cannot be sized from arrival rates, which do not say how many users "
                "they stand for; give the demand as `request_rate`, or measure with `concurrency`"
            )
        return (
            "a `demand` cannot be sized from `batch_size`, since requests do not arrive in batches; "
            "measure with `request_rate` or `concurrency`"
        )

    @property
    def level(self) -> float:
        """In requests a second, or in users."""
        return self.request_rate or self.users or 0

    def __str__(self) -> str:
        load = Point(self.axes[0], self.level, None, None).load
        return f"{load} with {self.headroom_percent:g}% headroom" if self.headroom_percent else load

    @property
    def with_headroom(self) -> float:
        """The load that a fleet is sized for."""
        return self.level * (1 + self.headroom_percent / 100)
