"""The tables of conclusions, from `decision` and `bottlenecks` to the tuner's `candidates`."""

import math
from collections.abc import Sequence
from dataclasses import asdict, fields

import pandas as pd

from enginelab.analysis.decisions.decision import Decision, Recommendation
from enginelab.analysis.decisions.fleet_size import Fleet
from enginelab.analysis.decisions.gains import Gain
from enginelab.analysis.decisions.search import Capacity
from enginelab.analysis.results import CandidateResult, Results
from enginelab.analysis.tables.bottlenecks import Bottleneck
from enginelab.analysis.tables.verdicts import Verdict
from enginelab.quality.score import QualityScore
from enginelab.report.frames.columns import CELL_KEYS, Row, frame_of, keys_of
from enginelab.report.text import answer
from enginelab.report.text.bottlenecks import evidence_text, remedy_text
from enginelab.report.text.candidates import change_words, outcome_of
from enginelab.report.text.tuning import gain_reason
from enginelab.report.text.verdicts import verdict_text
from enginelab.store.metrics import THROUGHPUT
from enginelab.study.load_scale import LoadScale
from enginelab.study.point import COLUMNS

_VERDICT_COLUMNS = [
    *COLUMNS,
    *("metric", "outcome", "winner", "reason", "leaders", "runner_up"),
    *("ratio", "ratio_low", "ratio_high", "left_out"),
]
_CANDIDATE_COLUMNS = [
    *("arm", "candidate", "settings", "parent", "change", "led_by", "launches"),
    *(THROUGHPUT, "latency_p50_ms", "meets_slo", "over_parent", "outcome", "reason"),
]
_FLEET_TYPES = {
    "arm": "object",
    "load_per_replica": "float64",
    "replicas": "Int64",
    "gpus": "Int64",
    "cost_per_month": "float64",
    "origin": "object",
    **dict.fromkeys(("replicas_low", "replicas_high", "gpus_low", "gpus_high"), "Int64"),
    **dict.fromkeys(("cost_per_month_low", "cost_per_month_high"), "float64"),
    "replicas_run": "Int64",
    "load": "object",
    "status": "object",
}
_TIMES = ["queue_ms", "prefill_ms", "decode_ms"]
_GAINS = ["gain", "gain_low", "gain_high"]


def decision_frame(results: Results, decision: Decision[Recommendation]) -> pd.DataFrame:
    rows = [
        (arm, standing.status.value, answer.reason(results, decision, arm))
        for arm, standing in decision.standings.items()
    ]
    return pd.DataFrame(rows, columns=["arm", "status", "reason"])


def fleet_frame(results: Results, decision: Decision[Recommendation]) -> pd.DataFrame:
    """It has no rows without a demand. An arm that carried no load has nulls."""
    demand = None if results.study.smoke else results.study.demand
    rows = [
        {
            "arm": arm,
            "origin": None,
            "replicas_run": results.arms[arm].replica_count,
            "load": "users" if demand.counts_users else "request_rate",
            "status": standing.status.value,
            **(_fleet_row(decision.fleets[arm]) if arm in decision.fleets else {}),
        }
        for arm, standing in decision.standings.items()
        if demand
    ]
    return _with_run(results, frame_of(rows, list(_FLEET_TYPES)).astype(_FLEET_TYPES))


def bottlenecks_frame(results: Results, bottlenecks: Sequence[Bottleneck]) -> pd.DataFrame:
    columns = [*CELL_KEYS, "bottleneck", "evidence", "remedy", "advice", *_TIMES]
    frame = frame_of(map(_bottleneck_row, bottlenecks), columns).astype(dict.fromkeys(_TIMES, float))
    return _with_run(results, frame)


def verdicts_frame(verdicts: Sequence[Verdict]) -> pd.DataFrame:
    return frame_of(map(_verdict_row, verdicts), _VERDICT_COLUMNS)


def quality_frame(results: Results) -> pd.DataFrame:
    columns = [field.name for field in fields(QualityScore) if field.name != "gap"]
    frame = pd.DataFrame(map(asdict, results.quality), columns=columns)
    frame = frame.astype(dict.fromkeys(("value", "low", "high", "limit", "reference_value"), float))
    return _with_run(results, frame)


def capacity_frame(capacities: Sequence[Capacity], scale: LoadScale) -> pd.DataFrame:
    rows = []
    for capacity in capacities:
        lowest_failing = scale.level(capacity.bracket.fails_at) if capacity.over else math.nan
        rows.append((capacity.arm, capacity.is_valid, capacity.load.value, lowest_failing, scale.axis))
    frame = pd.DataFrame(rows, columns=["arm", "ranked", "highest_passing", "lowest_failing", "load"])
    level_type = "Int64" if scale.counts_users else "float64"
    return frame.astype({"highest_passing": level_type, "lowest_failing": level_type})


def tuning_frame(gains: Sequence[Gain]) -> pd.DataFrame:
    columns = ["arm", "outcome", "settings", *_GAINS, "tuned_arm", "reason"]
    return frame_of(map(_gain_row, gains), columns).astype(dict.fromkeys(_GAINS, float))


def candidates_frame(results: Results) -> pd.DataFrame:
    frame = frame_of(map(_candidate_row, results.candidates), _CANDIDATE_COLUMNS)
    return _with_run(results, frame.astype({"over_parent": float}))


def _with_run(results: Results, frame: pd.DataFrame) -> pd.DataFrame:
    runs = {cell.arm: cell.run for cell in results.cells}
    return frame.assign(run=frame["arm"].map(runs)) if results.comparison else frame


def _fleet_row(fleet: Fleet) -> Row:
    most_replicas = fleet.most_replicas if fleet.most_replicas < math.inf else math.nan
    row: dict[str, object] = {"load_per_replica": fleet.load_per_replica.value, "origin": fleet.origin}
    for end, replicas in {"": fleet.replicas, "_low": fleet.fewest_replicas, "_high": most_replicas}.items():
        row[f"replicas{end}"] = replicas
        row[f"gpus{end}"] = fleet.replica.gpus_of(replicas)
        row[f"cost_per_month{end}"] = fleet.replica.cost_per_month_of(replicas)
    return row


def _bottleneck_row(bottleneck: Bottleneck) -> Row:
    return {
        **keys_of(bottleneck.cell),
        **asdict(bottleneck.split),
        "bottleneck": bottleneck.diagnosis.cause,
        "evidence": evidence_text(bottleneck),
        "remedy": bottleneck.remedy,
        "advice": remedy_text(bottleneck),
    }


def _verdict_row(verdict: Verdict) -> Row:
    row = {
        **verdict.point.columns(),
        "metric": verdict.metric,
        "outcome": verdict.outcome,
        "reason": verdict_text(verdict),
        "leaders": [],
        "left_out": [cell.arm for cell in verdict.left_out],
    }
    ranking = verdict.ranking
    if not ranking:
        return row
    return {
        **row,
        "winner": verdict.winner,
        "leaders": list(ranking.leaders),
        "runner_up": ranking.runner_up,
        "ratio": ranking.lead.value,
        "ratio_low": ranking.lead.low,
        "ratio_high": ranking.lead.high,
    }


def _gain_row(gain: Gain) -> Row:
    return {
        "arm": gain.arm,
        "outcome": gain.outcome,
        "settings": gain.settings,
        "gain": gain.ratio.value,
        "gain_low": gain.ratio.low,
        "gain_high": gain.ratio.high,
        "tuned_arm": gain.tuned_arm,
        "reason": gain_reason(gain),
    }


def _candidate_row(tried: CandidateResult) -> Row:
    candidate = tried.candidate
    outcome, reason = outcome_of(tried)
    return {
        **(tried.cell.figures if tried.cell else {}),
        "arm": candidate.arm,
        "candidate": candidate.name,
        "settings": candidate.changes,
        "parent": candidate.parent,
        "change": change_words(tried),
        "led_by": candidate.led_by,
        "launches": tried.launches,
        "meets_slo": tried.cell.meets_slo if tried.cell else None,
        "over_parent": tried.over_parent,
        "outcome": outcome,
        "reason": reason,
    }
