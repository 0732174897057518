"""The `--slo` flag, which `profile` and `plan` share."""

import re
from collections.abc import Sequence

from enginelab.common.errors import InputError


def slo_limits(given: Sequence[str]) -> dict[str, str]:
    pairs = [re.split("[=:]", limit.strip()) for words in given for limit in words.split(",")]
    if any(len(pair) != 2 for pair in pairs):
        raise InputError("--slo takes LIMIT=MS, such as ttft_p95_ms=500")
    return {key.strip(): value for key, value in pairs}
