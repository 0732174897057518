"""How much of what could be reused a prefix cache really held."""

import math
from collections.abc import Sequence

import numpy as np

from enginelab.analysis.trials import TrialFigures
from enginelab.study.slo import Columns

_HIT = 0.85  # of the reusable tokens; engines keep whole blocks only


def figures(columns: Columns, trials: Sequence[TrialFigures]) -> dict[str, float]:
    ok = columns["ok"]
    names = ("reusable_tokens", "prompt_tokens", "input_tokens", "cached_tokens", "ttft_ms")
    reusable, sent, counted, cached, ttft_ms = (columns[name][ok].astype(float) for name in names)
    found: dict[str, float] = {"in_flight_peak": max(trial.peak_in_flight for trial in trials)}
    if sizes := [trial.meta.sessions.working_set_tokens for trial in trials if trial.meta.sessions]:
        found["working_set_tokens"] = float(np.mean(sizes))
    if not ok.any():
        return found
    found["ideal_cached_share"] = reusable.sum() / sent.sum()
    if np.isnan(cached).all():  # the engine's own counter gives the total, but not which requests hit
        return found | {
            "cached_share": sum(trial.growth("prefix_hit_tokens") for trial in trials) / counted.sum()
        }
    cached = np.nan_to_num(cached)  # some servers leave the field out when it is zero
    # As shares, since without a tokenizer our counts and the server's are in different units.
    could = reusable > 0
    hit = could & (cached / counted >= _HIT * reusable / sent)
    for name, chosen in (("hit", hit), ("miss", could & ~hit)):
        found[f"ttft_{name}_p50_ms"] = np.median(ttft_ms[chosen]) if chosen.any() else math.nan
    return found | {
        "cached_share": cached.sum() / counted.sum(),
        "hit_share": hit.sum() / could.sum() if could.any() else math.nan,
    }
