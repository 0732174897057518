"""A cell's figures about its hardware: what was sampled, what it costs, and how near the ceiling it ran."""

import math
from statistics import fmean, median

from enginelab import sizing
from enginelab.analysis.arms import ArmRecord
from enginelab.stats.figures import Figures, ratio
from enginelab.stats.trial import Pool
from enginelab.store.metrics import THROUGHPUT
from enginelab.study.point import Point
from enginelab.study.schema import Study


def sampled_figures(pool: Pool) -> Figures:
    def sampled(name: str) -> list[float]:
        return pool.sampled(name) or [math.nan]

    if pool.growth("drafts") > 0:
        acceptance_length = 1 + pool.growth("accepted_tokens") / pool.growth("drafts")
    else:
        acceptance_length = median(sampled("acceptance_length")) or math.nan
    return Figures(
        gpu_utilization=fmean(sampled("gpu_utilization")),
        gpu_power_w=fmean(sampled("gpu_power_w")),
        gpu_memory_bytes=max(sampled("gpu_memory_bytes")),
        kv_use_max=max(sampled("kv_use")),
        waiting_max=max(sampled("waiting")),
        preemptions=pool.growth("preemptions"),
        acceptance_length=acceptance_length,
    )


def gpus_paid_for(arm: ArmRecord, study: Study) -> int:
    return arm.gpu_count or (study.tp or 1) * arm.replica_count


def cost_per_million_tokens(price_per_hour: float, tokens_per_s: float) -> float:
    return ratio(1e6 * price_per_hour / 3600, tokens_per_s)


def share_of_ceiling(figures: Figures, point: Point, arm: ArmRecord) -> float:
    """Throughput as a share of what the GPUs allow. It is NaN where arithmetic cannot tell."""
    input_tokens = figures["input_tokens_mean"]
    output_tokens = figures["output_tokens_mean"]
    if point.axis == "request_rate" or math.isnan(input_tokens + output_tokens):
        return math.nan
    if not (arm.deployment and arm.deployment.gpu.bandwidth_gb_per_s):
        return math.nan
    # Where the server does not say what it reused, it is credited with as much as it could have.
    shares = (figures.get(name, 0) for name in ("cached_share", "ideal_cached_share"))
    cached_share = next((share for share in shares if not math.isnan(share)), 0)
    ceiling = 0.0
    # Batching gains less and less, so no split of the users beats the even one.
    for replica in range(min(arm.replica_count, point.users)):
        users = len(range(replica, point.users, arm.replica_count))
        load = sizing.Load(users, input_tokens, output_tokens, point.axis == "batch_size", cached_share)
        ceiling += sizing.floor(arm.deployment, load).output_tokens_per_s
    return ratio(figures[THROUGHPUT], ceiling)
