"""The load that production must carry."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from enginelab.common.strict import Strict
from enginelab.common.values import Amount, Count, Spread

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
    def level(self) -> float:
        """In requests a second, or in users."""
        return self.request_rate or self.users or 0

    @property
    def with_headroom(self) -> float:
        """The load that a fleet is sized for."""
        return self.level * (1 + self.headroom_percent / 100)
