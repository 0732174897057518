"""The `--slo` flag, which `profile` and `plan` share, and `--demand`, which is written alike."""

import re
from collections.abc import Sequence

from enginelab.common.errors import InputError


def slo_limits(given: Sequence[str]) -> dict[str, str]:
    return _pairs(given, "--slo takes LIMIT=MS, such as ttft_p95_ms=500")


def demand_keys(given: Sequence[str]) -> dict[str, str] | None:
    return _pairs(given, "--demand takes KEY=NUMBER, such as request_rate=40") or None


def _pairs(given: Sequence[str], usage: str) -> dict[str, str]:
    pairs = [re.split("[=:]", pair.strip()) for words in given for pair in words.split(",")]
    if any(len(pair) != 2 for pair in pairs):
        raise InputError(usage)
    return {key.strip(): value for key, value in pairs}
