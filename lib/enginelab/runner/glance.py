"""Reduce a trial to what the tuner goes by."""

import statistics
from collections.abc import Mapping, Sequence

from enginelab.engines.knobs import CACHE, QUEUE
from enginelab.load.record import Record
from enginelab.runner.early_stop import slo_columns
from enginelab.store.records import Glance
from enginelab.study import slo

_FULL_CACHE = 0.95
_FAR_OVER = 1e6  # for a percentile that falls on a failed request, since JSON has no infinity


def glance(
    records: Sequence[Record],
    samples: Sequence[Mapping[str, float]],
    limits: Mapping[str, float],
    *,
    at_a_rate: bool,
) -> Glance | None:
    """None if no request succeeded with a known length."""
    answered = [record for record in records if record.ok and record.output_tokens]
    if not answered:
        return None
    tokens = sum(record.output_tokens or 0 for record in answered)
    window_s = (max(each.event_ns[-1] for each in answered) - min(each.sent_ns for each in records)) / 1e9
    latency_s = statistics.median(record.latency_ms or 0 for record in answered) / 1e3
    columns = slo_columns(records)

    def sampled(name: str) -> list[float]:
        return [sample[name] for sample in samples if name in sample] or [0]

    is_full = max(sampled("kv_use")) >= _FULL_CACHE or sampled("preemptions")[-1] > sampled("preemptions")[0]
    shown = {CACHE: is_full, QUEUE: statistics.median(sampled("waiting")) > 0}
    return Glance(
        speed=1 / latency_s if at_a_rate else tokens / window_s,
        against_slo={
            key: min(_FAR_OVER, slo.judged_ms(columns, key) / limit) for key, limit in limits.items()
        },
        output_share=tokens / sum(record.max_tokens for record in answered),
        signs=[sign for sign, is_shown in shown.items() if is_shown],
    )
