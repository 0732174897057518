"""The `quality` key: which checks each arm's answers get, and how far they may fall behind the reference."""

import math
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, Field, model_validator

from enginelab.common.strict import Strict
from enginelab.common.text import unknown
from enginelab.common.values import Amount, Count, Name, Seconds, Share, Spread, WordList

Check = Literal["divergence", "needles", "tool_calls"]
CHECKS: tuple[Check, ...] = get_args(Check)


def _known_checks(names: list[str]) -> list[str]:
    for name in names:
        if name not in CHECKS:
            raise ValueError(unknown("check", name, CHECKS))
    return names


class Quality(Strict):
    reference: Name
    checks: Annotated[WordList, AfterValidator(_known_checks)] = list(CHECKS)
    max_kl: Amount = 0.02  # nats a token: published FP8 weights give 0.005, and 4-bit ones 0.03 or more
    min_top1_agreement: Share | None = None
    max_drop: Annotated[Spread, Field(le=1)] = 0.1  # in the share of needles or of tool calls that are right
    positions: Annotated[Count, Field(ge=100, le=100_000)] = 10_000  # tokens that divergence compares
    max_time_s: Seconds = 300  # for all the checks of one arm

    @model_validator(mode="before")
    @classmethod
    def _reference_alone(cls, given: Any) -> Any:
        return {"reference": given} if isinstance(given, str) else given

    @property
    def least_agreement(self) -> float:
        """By default, the probability that `max_kl` lets stay in place, by Pinsker's inequality."""
        return self.min_top1_agreement or max(0, 1 - math.sqrt(self.max_kl / 2))
