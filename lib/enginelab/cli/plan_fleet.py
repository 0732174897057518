"""The flags of `plan` that ask for a fleet."""

import re
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from enginelab.cli.slo_flag import slo_limits
from enginelab.common.errors import InputError
from enginelab.common.strict import Strict
from enginelab.common.values import Amount
from enginelab.sizing.fleet_plan import Target
from enginelab.stats.slo import latency_limits
from enginelab.study.demand import Demand
from enginelab.study.keys import Slo


class FleetFlags(Strict):
    demand: Demand
    slo: Slo
    gpu_price_per_hour: Annotated[Amount, Field(le=1e9)] | None

    def target(self, input_tokens: int, output_tokens: int) -> Target:
        limits = latency_limits(self.slo)
        return Target(self.demand.with_headroom, input_tokens, output_tokens, limits, self.gpu_price_per_hour)


def read_fleet_flags(
    request_rate: str | None, headroom_percent: str | None, slo: Sequence[str], gpu_price_per_hour: str | None
) -> FleetFlags | None:
    """None if no fleet was asked for."""
    if request_rate is None:
        others = {
            "--headroom-percent": headroom_percent,
            "--slo": slo,
            "--gpu-price-per-hour": gpu_price_per_hour,
        }
        if flag := next((flag for flag, value in others.items() if value), None):
            raise InputError(f"{flag} is for sizing a fleet, so it needs --request-rate")
        return None
    given = {
        "demand": {"request_rate": request_rate, "headroom_percent": headroom_percent or 0},
        "slo": slo_limits(slo),
        "gpu_price_per_hour": gpu_price_per_hour,
    }
    try:
        return FleetFlags.parse(given)
    except InputError as fault:
        raise InputError(_in_flags(str(fault))) from None


def _in_flags(message: str) -> str:
    key = r"(?:^|(?<=; ))(?:demand\.)?(\w+)[\w.]*(?=:)"
    return re.sub(key, lambda found: f"--{found[1].replace('_', '-')}", message)
