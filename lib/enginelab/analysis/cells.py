"""One cell's trials, reduced to its rows in the tables."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from enginelab import sizing
from enginelab.analysis import fairness, reuse, summary
from enginelab.analysis.arms import ArmRecord, hardware_of
from enginelab.analysis.fairness import Flag
from enginelab.analysis.statistics import interval
from enginelab.analysis.trials import TrialFigures
from enginelab.load.wire.token_times import FASTEST_TPOT_MS
from enginelab.store.metrics import THROUGHPUT, WITH_INTERVALS
from enginelab.store.records import Launch, Manifest
from enginelab.study.point import Point
from enginelab.study.schema import Study
from enginelab.study.slo import missed, queue_grows

Row = dict[str, Any]
_FLOOR_SLACK = 1.02  # a datasheet's figures are rounded


@dataclass
class Cell:
    row: Row
    trial_rows: list[Row] = field(default_factory=list)
    flags: list[Flag] = field(default_factory=list)


def build_cell(
    planned: Row, trials: list[TrialFigures], arm: ArmRecord, manifest: Manifest, study: Study
) -> Cell:
    cell = Cell(planned | {"engine": arm.settings.engine, "origin": arm.origin, "repeats": len(trials)})
    failure = arm.failure
    if not trials:
        cause = (failure and failure.error) or "it has not been measured yet"
        cell.row |= {"requests": 0, "failed": 0, "error": cause, "log_tail": failure and failure.log_tail}
        cell.flags.append(Flag("launch_failed" if failure else "not_measured", cause, True))
        return cell
    launches = {launch.id: launch for launch in arm.launches}
    for trial in trials:
        row = planned | trial.meta.model_dump(include={"repeat", "started", "launch", "halted"})
        launch = launches.get(trial.meta.launch or "") or Launch(id="", arm=arm.name)
        row |= {"host": launch.host, "gpus": launch.gpus, "hardware": hardware_of(launch)}
        row["cut_short"] = bool(trial.meta.sessions and trial.meta.sessions.cut_short)
        figures = trial.meta.summary or summary.summarize(trial.columns, [trial.totals], study.slo)
        row |= figures | {"meets_slo": _meets_slo(figures, [trial], study.slo)}
        if planned["request_rate"] and not trial.meta.summary and trial.meta.window_s is None:
            row["queue_grows"] = queue_grows(trial.columns)
        cell.trial_rows.append(row)
    if any(trial.meta.summary is not None for trial in trials):
        _pool_imported(cell, trials)
    else:
        _pool(cell, trials, arm, manifest, study)
    if manifest.origin == "imported":
        cell.flags += fairness.unlike_repeats(cell.trial_rows)
    row = cell.row
    row["meets_slo"] = _meets_slo(row, trials, study.slo)
    if growing := [each["queue_grows"] for each in cell.trial_rows if "queue_grows" in each]:
        row["queue_grows"] = 2 * sum(growing) > len(growing)
    if study.kind.searches_load:  # a rate that cannot be kept up would miss the SLO in a longer trial
        for each in (each for each in (row, *cell.trial_rows) if each.get("queue_grows")):
            each["meets_slo"] = False
    elif row.get("queue_grows"):
        reason = "requests arrived faster than they were served, so a longer trial would show longer waits"
        cell.flags.append(Flag("queue_grows", reason))
    for name in WITH_INTERVALS:
        repeats = (math.nan if each.get(name) is None else each[name] for each in cell.trial_rows)
        row[f"{name}_low"], row[f"{name}_high"] = interval(row.get(name, math.nan), repeats)
    row["few_samples"] = summary.too_few_samples(row.get("requests", math.nan) - row.get("failed", 0))
    if len(trials) < (manifest.repeats or 1) and not (trials[0].meta.sessions or study.kind.searches_load):
        why = f" ({failure.error})" if failure else ""
        cell.flags.append(Flag("missing_repeats", f"it has {len(trials)} of {manifest.repeats} repeats{why}"))
    if (price := study.gpu_price_per_hour) and row.get(THROUGHPUT, 0) > 0:
        row["cost_per_million_tokens"] = (
            price * (arm.gpu_count or study.tp or 1) / 3600 / row[THROUGHPUT] * 1e6
        )
    _hold_against_hardware(cell, Point.of(planned), arm)
    return cell


def _meets_slo(figures: Row, trials: list[TrialFigures], slo: Mapping[str, float]) -> bool | None:
    """Whether the SLO was met, or None if there is none or the records cannot tell."""
    if not slo:
        return None
    if any(trial.meta.summary is not None for trial in trials):  # an imported file with percentiles alone
        values = [(figures.get(key) or math.nan, limit) for key, limit in slo.items()]
        if any(value > limit for value, limit in values):
            return False
        return True if all(value <= limit for value, limit in values) and figures.get("failed") == 0 else None
    # A trial that a stricter SLO ended early may have missed this one too, had it gone on.
    is_cut_short = any(trial.meta.sessions and trial.meta.sessions.cut_short for trial in trials)
    return None if is_cut_short and figures["meets_slo"] else figures["meets_slo"]


def _is_forced(trials: list[TrialFigures], by_default: bool) -> bool:
    return all(by_default if trial.meta.forced is None else trial.meta.forced for trial in trials)


def _pool(cell: Cell, trials: list[TrialFigures], arm: ArmRecord, manifest: Manifest, study: Study) -> None:
    columns = {name: np.concatenate([trial.columns[name] for trial in trials]) for name in trials[0].columns}
    cell.row |= summary.summarize(columns, [trial.totals for trial in trials], study.slo)
    cell.row |= _server_figures(trials)
    cell.row["slo_misses"] = missed(columns, study.slo) if len(columns["ok"]) else []
    evidence = fairness.Evidence(
        columns,
        trials,
        concurrency=cell.row["concurrency"],
        forced=_is_forced(trials, manifest.forces_length),
        imported=manifest.origin == "imported",
        exact_prompts=bool(manifest.tokenizer),
        templated=arm.latest.api == "chat",
    )
    cell.flags += fairness.check_cell(evidence)
    if cell.row["request_rate"] and (study.trace or study.arrival == "constant"):
        cell.flags += fairness.offered_rate(cell.row["offered_per_s"], cell.row["request_rate"])
    if trials[0].meta.sessions or study.trace or study.prefix_tokens:
        cell.row |= reuse.figures(columns, trials)
    if cell.row["failed"] == cell.row["requests"]:
        faults = [flag.reason for flag in cell.flags if flag.material]
        cell.row["error"] = faults[-1] if faults else "no request was sent"
        cell.row["log_tail"] = arm.latest.log_tail


def _pool_imported(cell: Cell, trials: list[TrialFigures]) -> None:
    names = {name for trial in trials for name in trial.meta.summary or ()}
    cell.row |= summary.pool_summaries([{name: row.get(name) for name in names} for row in cell.trial_rows])
    cell.flags += fairness.failures(cell.row.get("requests", math.nan), cell.row.get("failed", 0))
    made, asked = cell.row.get("output_tokens_mean"), cell.row["asked_output_tokens"]
    if made and asked:
        cell.flags += fairness.output_share(made / asked, forced=_is_forced(trials, True), imported=True)
    if cell.row.get("tpot_p50_ms", math.nan) < FASTEST_TPOT_MS:
        for row in (cell.row, *cell.trial_rows):
            row |= {name: math.nan for name in names if name.startswith("tpot_")}
        cell.flags.append(Flag("buffered_stream", "its replies arrived all at once, so its TPOT is unknown"))
    if len(trials) > 1:
        reason = "its files hold no requests, so each percentile is the median of theirs"
        cell.flags.append(Flag("unpooled", reason))


def _server_figures(trials: list[TrialFigures]) -> Row:
    def sampled(name: str, reduce: Any) -> float:
        values = [sample[name] for trial in trials for sample in trial.samples if name in sample]
        return float(reduce(values)) if values else math.nan

    drafts, accepted = (sum(trial.growth(name) for trial in trials) for name in ("drafts", "accepted_tokens"))
    acceptance = 1 + accepted / drafts if drafts > 0 else sampled("acceptance_length", np.median) or math.nan
    return {
        "gpu_utilization": sampled("gpu_utilization", np.mean),
        "gpu_power_w": sampled("gpu_power_w", np.mean),
        "gpu_memory_bytes": sampled("gpu_memory_bytes", max),
        "kv_use_max": sampled("kv_use", max),
        "waiting_max": sampled("waiting", max),
        "preemptions": sum(trial.growth("preemptions") for trial in trials),
        "acceptance_length": acceptance,
    }


def _hold_against_hardware(cell: Cell, point: Point, arm: ArmRecord) -> None:
    row = cell.row
    lengths = [row.get(f"{side}_tokens_mean", math.nan) for side in ("input", "output")]
    if point.axis == "request_rate" or math.isnan(sum(lengths)) or not (deployment := arm.deployment()):
        return
    if not deployment.gpu.bandwidth_gb_per_s:
        return
    # Where the server does not say what it reused, as much as it could have.
    shares = (row.get(name, 0) for name in ("cached_share", "ideal_cached_share"))
    cached_share = next((share for share in shares if not math.isnan(share)), 0)
    load = sizing.Load(point.users, lengths[0], lengths[1], point.axis == "batch_size", cached_share)
    row["hardware_share"] = share = sizing.floor(deployment, load).share(row["output_tokens_per_s"])
    if share > _FLOOR_SLACK and not arm.settings.speculation:
        reason = (
            f"its throughput is {share:.0%} of what the hardware allows, "
            "so some work was skipped or miscounted"
        )
        cell.flags.append(Flag("too_good", reason))
