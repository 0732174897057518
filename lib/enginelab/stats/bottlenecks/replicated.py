"""The diagnosis of several replicas. Our clock cannot tell which of them served a request.

So it goes by their own gauges, with each sample of each replica as one look at one engine.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from enginelab.stats.bottlenecks import work
from enginelab.stats.bottlenecks.diagnoses import (
    Ambiguity,
    Diagnosis,
    MostlyDecode,
    MostlyPrefill,
    NoCause,
)
from enginelab.stats.bottlenecks.evidence import LEAST_SAMPLES, LEAST_WAIT_SHARE, Evidence
from enginelab.stats.figures import ratio


@dataclass(frozen=True, eq=False)
class ReplicaEvidence(Evidence):
    @cached_property
    def occupancy(self) -> None:
        return None

    @cached_property
    def samples(self) -> list[dict[str, float]]:
        samples = [
            sample
            for trial in self.pool.trials
            for own in trial.replica_samples
            for sample in trial.under_load(own)
        ]
        return samples if len(samples) >= LEAST_SAMPLES * self._replicas else []

    @cached_property
    def most_in_flight(self) -> int:
        """On one replica."""
        even = max(trial.peak_in_flight for trial in self.pool.trials) / self._replicas
        return math.ceil(float(self.in_engine.max(initial=even)))

    @property
    def passing_streams(self) -> float:
        return math.nan

    @property
    def busy_s(self) -> float:
        """In which a replica had a request, added up over the replicas."""
        busy_share = ratio(int(np.count_nonzero(self.in_engine)), len(self.samples))
        return busy_share * self._replicas * self.pool.totals.window_s

    @property
    def _replicas(self) -> int:
        return len(self.pool.trials[0].meta.replicas)


def where_time_goes(evidence: ReplicaEvidence) -> Diagnosis:
    """It names a cause only if both bounds on the share of reading agree."""
    split = evidence.split
    if not evidence.samples or math.isnan(split.prefill_ms + split.decode_ms):
        return NoCause(Ambiguity.UNSEEN_REPLICAS)
    # A reply's time includes the reading of other prompts, and prompts that are read together count in full.
    least_share = ratio(split.prefill_ms, split.prefill_ms + split.decode_ms)
    most_share = ratio(split.prefill_ms / 1e3 * len(evidence.requests), evidence.busy_s)
    most_share = min(1, max(least_share, most_share))
    if rereading := work.rereading(evidence, least_share, is_least=True):
        return rereading
    if work.rereading(evidence, most_share):
        return NoCause(Ambiguity.UNSEEN_REPLICAS)
    if least_share >= work.MOST:
        output_tokens = evidence.requests.output_tokens.mean()
        return MostlyPrefill(least_share, evidence.new_tokens, output_tokens, is_least=True)
    if evidence.wait_share >= LEAST_WAIT_SHARE:
        return NoCause(Ambiguity.UNEXPLAINED_WAIT, evidence.wait_share)
    if 1 - most_share >= work.MOST:
        return MostlyDecode(1 - most_share, is_least=True)
    return NoCause(Ambiguity.UNSEEN_REPLICAS)
