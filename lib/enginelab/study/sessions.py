"""The shape of coding agents' sessions.

The defaults are percentiles over 710 of the recorded sessions in github.com/callanjfox/kv-cache-tester.
"""

from typing import Annotated, Self

from pydantic import Field, model_validator

from enginelab.common.strict import Strict
from enginelab.common.values import Amount, Count, Seconds, Share, Tokens


class Percentiles(Strict):
    p10: Tokens
    p50: Tokens
    p90: Tokens
    p99: Tokens

    @model_validator(mode="before")
    @classmethod
    def _one_value_is_constant(cls, given: object) -> object:
        return dict.fromkeys(cls.model_fields, given) if isinstance(given, int | float | str) else given

    @model_validator(mode="after")
    def _ascending(self) -> Self:
        if not self.p10 <= self.p50 <= self.p90 <= self.p99:
            raise ValueError("the percentiles must not fall from p10 to p99")
        return self


class TimePercentiles(Percentiles):
    p10: Seconds
    p50: Seconds
    p90: Seconds
    p99: Seconds


class Sessions(Strict):
    scale: Annotated[Amount, Field(le=16)] = 1.0  # multiplies every length and time below, and a trace's
    system_tokens: Count = 14_000  # tool definitions and instructions, shared by all users
    depth_tokens: Percentiles = Percentiles(p10=43_308, p50=104_644, p90=235_882, p99=499_716)
    new_tokens: Percentiles = Percentiles(p10=231, p50=720, p90=4_662, p99=94_756)
    output_tokens: Percentiles = Percentiles(p10=105, p50=216, p90=899, p99=3_663)
    think_s: TimePercentiles = TimePercentiles(p10=4, p50=10, p90=166, p99=3_027)
    max_think_s: Seconds = 300  # whoever is away for longer is not one of the users at work
    summary_share: Annotated[Share, Field(le=0.5)] = (
        0.1  # of the context, what compaction leaves of a history
    )
