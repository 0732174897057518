"""How one trial's load fell on each of an arm's replicas. NaN is unknown."""

import math
from dataclasses import dataclass
from statistics import fmean

from enginelab.stats.figures import ratio
from enginelab.stats.samples import values_of
from enginelab.stats.trial import TrialStats


@dataclass(frozen=True)
class ReplicaShare:
    number: int  # from 1
    requests: float  # that the router sent it
    request_share: float
    in_flight_mean: float  # that ran or waited in it
    waiting_max: float
    kv_use_max: float
    output_tokens: float  # by its own count


def replica_shares(trial: TrialStats) -> list[ReplicaShare]:
    counts = [math.nan if load.requests is None else load.requests for load in trial.meta.replicas]
    shares = []
    for index, requests in enumerate(counts):
        samples = trial.replica_samples[index]
        in_flight = [sample["running"] + sample["waiting"] for sample in trial.under_load(samples)]
        generated = values_of(samples, "generated_tokens")
        share = ReplicaShare(
            number=index + 1,
            requests=requests,
            request_share=ratio(requests, sum(counts)),
            in_flight_mean=fmean(in_flight or [math.nan]),
            waiting_max=max(values_of(samples, "waiting"), default=math.nan),
            kv_use_max=max(values_of(samples, "kv_use"), default=math.nan),
            output_tokens=generated[-1] - generated[0] if len(generated) > 1 else math.nan,
        )
        shares.append(share)
    return shares
