"""One cell's trials, reduced to its rows in the tables."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from enginelab import sizing
from enginelab.analysis import fairness, requests, reuse, summary
from enginelab.analysis.arms import ArmRecord, hardware_of
from enginelab.analysis.fairness import Flag
from enginelab.analysis.requests import TrialRequests
from enginelab.analysis.statistics import interval
from enginelab.study.point import Point
from enginelab.study.slo import missed

Row = dict[str, Any]
_FLOOR_SLACK = 1.02  # a datasheet's figures are rounded


@dataclass
class TrialFigures:
    """A trial, once its event times have given all that they can."""

    facts: Row
    columns: Row
    totals: dict[str, float]


@dataclass
class Cell:
    row: Row
    trial_rows: list[Row] = field(default_factory=list)
    flags: list[Flag] = field(default_factory=list)


def reduce_trial(facts: Row, trial: TrialRequests, axis: str) -> TrialFigures:
    samples = [
        {**sample, "at_s": (sample["at_ns"] - trial.origin_ns) / 1e9} for sample in facts.get("samples", ())
    ]
    totals = {"window_s": summary.window_s(trial.columns), "energy_j": facts.get("energy_j") or math.nan}
    if "window_s" in facts:  # imported from a file that does not say when each request was sent
        totals["window_s"] = facts["window_s"]
        trial.columns["sent_s"] = trial.columns["end_s"] = np.full(len(trial.columns["ok"]), math.nan)
    totals["steady_tokens"], totals["steady_s"] = requests.steady_state(trial, axis)
    totals["decode_tokens"], totals["decode_s"] = requests.decode_only(trial, axis)
    counters = {
        name: _growth(samples, name)
        for name in ("prefix_hit_tokens", "preemptions", "drafts", "accepted_tokens")
    }
    facts = facts | counters | {"samples": samples, "peak_in_flight": requests.peak_in_flight(trial)}
    return TrialFigures(facts, trial.columns, totals)


def _growth(samples: Sequence[Mapping[str, float]], counter: str) -> float:
    values = [sample[counter] for sample in samples if counter in sample]
    return values[-1] - values[0] if len(values) > 1 and values[-1] >= values[0] else math.nan


def build_cell(
    planned: Row, trials: list[TrialFigures], arm: ArmRecord, manifest: Row, slo: Mapping[str, float]
) -> Cell:
    point = Point.of(planned)
    cell = Cell(planned | {"engine": arm.engine, "origin": arm.origin, "repeats": len(trials)})
    failure = arm.failure or {}
    if not trials:
        cause = failure.get("error") or "it has not been measured yet"
        cell.row |= {"requests": 0, "failed": 0, "error": cause, "log_tail": failure.get("log_tail")}
        cell.flags.append(Flag("launch_failed" if failure else "not_measured", cause, True))
        return cell
    launches = {launch["id"]: launch for launch in arm.launches}
    for trial in trials:
        launch = launches.get(trial.facts.get("launch"), {})
        figures = trial.facts.get("summary") or summary.summarize(trial.columns, [trial.totals], slo)
        where = {"host": launch.get("host"), "gpus": launch.get("gpus"), "hardware": hardware_of(launch)}
        about = {key: trial.facts.get(key) for key in ("repeat", "started", "launch", "halted")}
        cell.trial_rows.append(planned | about | where | figures)
    if any("summary" in trial.facts for trial in trials):
        _pool_imported(cell, trials)
    else:
        _pool(cell, trials, arm, manifest, slo)
    row = cell.row
    for name in summary.WITH_INTERVALS:
        repeats = (math.nan if each.get(name) is None else each[name] for each in cell.trial_rows)
        row[f"{name}_low"], row[f"{name}_high"] = interval(row.get(name, math.nan), repeats)
    row["few_samples"] = summary.too_few_samples(row.get("requests", math.nan) - row.get("failed", 0))
    if len(trials) < manifest.get("repeats", 1) and not trials[0].facts.get("sessions"):
        why = f" ({failure['error']})" if failure else ""
        cell.flags.append(Flag("missing_repeats", f"{len(trials)} of {manifest['repeats']} repeats ran{why}"))
    if (price := manifest["study"].get("gpu_price_per_hour")) and row.get("output_tokens_per_s", 0) > 0:
        gpus = arm.gpu_count or manifest["study"].get("tp") or 1
        row["cost_per_million_tokens"] = price * gpus / 3600 / row["output_tokens_per_s"] * 1e6
    _hold_against_hardware(cell, point, arm)
    return cell


def _pool(
    cell: Cell, trials: list[TrialFigures], arm: ArmRecord, manifest: Row, slo: Mapping[str, float]
) -> None:
    columns = {name: np.concatenate([trial.columns[name] for trial in trials]) for name in trials[0].columns}
    facts = [trial.facts for trial in trials]
    cell.row |= summary.summarize(columns, [trial.totals for trial in trials], slo) | _server_figures(facts)
    cell.row["slo_misses"] = missed(columns, slo) if len(columns["ok"]) else []
    evidence = fairness.Evidence(
        columns,
        facts,
        concurrency=cell.row["concurrency"],
        forced=manifest.get("forces_length", False),
        exact_prompts=bool(manifest.get("tokenizer")),
        templated=arm.fact("api") == "chat",
    )
    cell.flags += fairness.check_cell(evidence)
    if facts[0].get("sessions") or manifest["study"].get("trace"):
        cell.row |= reuse.figures(columns, facts)
    if cell.row["failed"] == cell.row["requests"]:
        cell.row["error"] = cell.flags[-1].reason if cell.flags else "no request was sent"
        cell.row["log_tail"] = arm.fact("log_tail")


def _pool_imported(cell: Cell, trials: list[TrialFigures]) -> None:
    names = {name for trial in trials for name in trial.facts.get("summary", ())}
    cell.row |= summary.pool_summaries([{name: row.get(name) for name in names} for row in cell.trial_rows])
    cell.flags += fairness.failures(cell.row.get("requests", math.nan), cell.row.get("failed", 0))
    made, asked = cell.row.get("output_tokens_mean"), cell.row["asked_output_tokens"]
    if made and asked and made < (1 - fairness.MAX_WORK_OFF) * asked:
        cell.flags.append(
            Flag("short_output", f"it generated {made / asked:.0%} of the output tokens asked for", True)
        )
    if len(trials) > 1:
        cell.flags.append(
            Flag("unpooled", "its files hold no requests, so each percentile is the median of theirs")
        )


def _server_figures(trials: list[Row]) -> Row:
    def sampled(name: str, reduce: Any) -> float:
        values = [sample[name] for trial in trials for sample in trial["samples"] if name in sample]
        return float(reduce(values)) if values else math.nan

    drafts, accepted = (sum(trial[name] for trial in trials) for name in ("drafts", "accepted_tokens"))
    acceptance = 1 + accepted / drafts if drafts > 0 else sampled("acceptance_length", np.median) or math.nan
    return {
        "gpu_utilization": sampled("gpu_utilization", np.mean),
        "gpu_power_w": sampled("gpu_power_w", np.mean),
        "gpu_memory_bytes": sampled("gpu_memory_bytes", max),
        "kv_use_max": sampled("kv_use", max),
        "waiting_max": sampled("waiting", max),
        "preemptions": sum(trial["preemptions"] for trial in trials),
        "acceptance_length": acceptance,
    }


def _hold_against_hardware(cell: Cell, point: Point, arm: ArmRecord) -> None:
    row = cell.row
    lengths = [row.get(f"{side}_tokens_mean", math.nan) for side in ("input", "output")]
    if point.axis == "request_rate" or math.isnan(sum(lengths)) or not (deployment := arm.deployment()):
        return
    # Where the server does not say what it reused, as much as it could have.
    cached_share = next(
        share
        for name in ("cached_share", "ideal_cached_share")
        for share in [row.get(name, 0)]
        if not math.isnan(share)
    )
    load = sizing.Load(point.users, lengths[0], lengths[1], point.axis == "batch_size", cached_share)
    row["hardware_share"] = share = sizing.floor(deployment, load).share(row["output_tokens_per_s"])
    if share > _FLOOR_SLACK and "speculation" not in arm.settings:
        reason = (
            f"its throughput is {share:.0%} of what the hardware allows, "
            "so some work was skipped or miscounted"
        )
        cell.flags.append(Flag("too_good", reason))
