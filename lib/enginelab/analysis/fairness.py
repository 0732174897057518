"""Did a cell do the work that was asked, under conditions that can be trusted?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from enginelab.analysis.trials import TrialFigures
from enginelab.load.loop_monitor import LoopStats, is_late, is_saturated
from enginelab.load.wire.token_times import BUFFERED, MISCOUNTED
from enginelab.study.slo import Columns

MAX_FAILED_SHARE = 0.01
MAX_WORK_OFF = 0.05
_NOTICEABLE = 0.01
_MANY_EARLY_TOKENS = 8
_MAX_RATE_OFF = 0.1
_LEAST_UNFORCED_SHARE = 0.75
_EDGE_TOKENS = 2  # a start token, and a first word that the vocabulary has run out of
_TEMPLATE_TOKENS = 128


@dataclass(frozen=True)
class Flag:
    name: str
    reason: str
    material: bool = False  # it takes the arm out of the ranking


@dataclass(frozen=True)
class Evidence:
    """What the checks need of one cell, with its repeats pooled."""

    columns: Columns
    trials: Sequence[TrialFigures]
    concurrency: float | None
    forced: bool
    imported: bool
    exact_prompts: bool  # counted by the model's tokenizer; otherwise only a lower bound
    templated: bool

    def of_successes(self, name: str) -> Any:
        return self.columns[name][self.columns["ok"]].astype(float)


Flags = Iterator[Flag]


def failures(requests: float, failed: float, errors: Sequence[str] = ()) -> Flags:
    if failed > 0:
        commonest = f" ({pd.Series(errors).mode()[0][:200]})" if len(errors) else ""
        reason = f"{failed:,.0f} of {requests:,.0f} requests failed{commonest}"
        yield Flag("failed_requests", reason, failed > MAX_FAILED_SHARE * requests)


def check_cell(cell: Evidence) -> Flags:
    ok = cell.columns["ok"]
    yield from failures(len(ok), (~ok).sum(), cell.columns["error"][~ok])
    for cause in dict.fromkeys(trial.meta.halted for trial in cell.trials if trial.meta.halted):
        yield Flag("engine_failed", cause, True)
    if ok.any():
        for check in (_output, _prompts, _cache, _counts, _stream, _client, _gpu):
            yield from check(cell)


def output_share(share: float, *, forced: bool, imported: bool) -> Flags:
    """`share` is of the tokens asked for. An imported cell is named by them, even if not forced."""
    reason = f"it generated {share:.0%} of the output tokens asked for"
    if share > 1 + MAX_WORK_OFF:
        yield Flag("long_output", reason, True)
    elif forced and share < 1 - _NOTICEABLE / 2:
        yield Flag("short_output", reason, share < 1 - MAX_WORK_OFF)
    elif imported and share < _LEAST_UNFORCED_SHARE:
        yield Flag("short_output", reason, True)


def offered_rate(offered_per_s: float, asked_per_s: float) -> Flags:
    """For arrivals that are not random, and so have no reason to be off."""
    if abs(offered_per_s / asked_per_s - 1) > _MAX_RATE_OFF:
        reason = f"it was sent {offered_per_s:.3g} requests a second, not the {asked_per_s:g} asked for"
        yield Flag("rate_not_offered", reason)


def _output(cell: Evidence) -> Flags:
    made, asked = cell.of_successes("output_tokens"), cell.of_successes("max_tokens")
    yield from output_share(made.sum() / asked.sum(), forced=cell.forced, imported=cell.imported)
    if not (cell.forced or cell.imported) and (capped := (made >= asked).mean()) > 0.1:
        yield Flag("capped_output", f"{capped:.0%} of the replies were cut at the request's token limit")
    if (looping := cell.of_successes("degenerate").mean()) > 0.25:
        yield Flag(
            "degenerate_output", f"{looping:.0%} of the replies loop, repeating the same text over and over"
        )


def _prompts(cell: Evidence) -> Flags:
    counted, sent = cell.of_successes("input_tokens"), cell.of_successes("prompt_tokens")
    if not (known := ~np.isnan(counted + sent)).any():
        return
    counted, sent = counted[known], sent[known]
    allowance = _TEMPLATE_TOKENS if cell.templated else 1
    # Only the model knows how many tokens an image takes.
    bounded = cell.exact_prompts and not cell.columns["images"].astype(float).any()
    excess = np.maximum(0, counted - sent - allowance).sum() if bounded else 0
    if (off := (np.maximum(0, sent - counted - 1).sum() + excess) / sent.sum()) > _NOTICEABLE:
        about = "" if cell.exact_prompts else "at least "
        reason = f"it counted {counted.mean():,.0f} tokens in prompts of {about}{sent.mean():,.0f}"
        yield Flag("prompt_mismatch", reason, off > MAX_WORK_OFF)


def _cache(cell: Evidence) -> Flags:
    repeated = cell.of_successes("repeated") > 0
    advice = "; `unique_prompts: true` prevents that" if repeated.any() else ""
    if repeated.any():
        reason = f"{repeated.mean():.0%} of the prompts had been sent before, so a cache may have held them"
        yield Flag("repeated_prompts", reason + advice)
    counted, cached = cell.of_successes("input_tokens"), cell.of_successes("cached_tokens")
    template = np.clip(np.nan_to_num(counted - cell.of_successes("prompt_tokens")), 0, _TEMPLATE_TOKENS)
    # Unknown, and so not judged, for a prompt of the user's that is sent for the first time.
    intended = np.where(repeated, 0, cell.of_successes("reusable_tokens"))
    intended += _EDGE_TOKENS + (template if cell.templated else 0)
    if np.isnan(cached).all():
        excess = sum(trial.growth("prefix_hit_tokens") for trial in cell.trials) - intended.sum()
    else:
        excess = np.nansum(np.maximum(0, cached - intended))
    if excess > 2 * _NOTICEABLE * np.nansum(counted) > 0:
        share = min(1, excess / np.nansum(counted))
        yield Flag("warm_cache", f"a cache held {share:.0%} of the prompt tokens, unintended{advice}", True)


def _counts(cell: Evidence) -> Flags:
    if np.isnan(cell.of_successes("output_tokens")).any():
        reason = "the server gave no token counts, and there is no `tokenizer` to estimate them"
        yield Flag("unknown_tokens", reason, True)
    elif (cell.columns["token_source"] == "tokenizer").any():
        yield Flag("estimated_tokens", "the server gave no token counts, so they are a tokenizer's estimates")


def _stream(cell: Evidence) -> Flags:
    ok = cell.columns["ok"]
    causes = cell.columns["tpot_unknown_because"][ok]
    if (share := (causes == BUFFERED).mean()) > _NOTICEABLE:
        reason = f"{share:.0%} of the replies arrived all at once, as from a gateway that buffers"
        yield Flag("buffered_stream", f"{reason}, so their TPOT is unknown and meets no limit")
    if (share := (causes == MISCOUNTED).mean()) > _NOTICEABLE:
        # A server's tool parser keeps the markup of a call to itself, and that is real work.
        has_tools = (cell.columns["finish_reason"] == "tool_calls") | pd.isna(cell.columns["prompt_tokens"])
        reason = f"in {share:.0%} of the replies, the server's token count does not fit what it streamed"
        is_material = share > 0.25 and not has_tools.any()
        yield Flag("miscounted_tokens", f"{reason}, so their TPOT is unknown and meets no limit", is_material)
    early = cell.of_successes("early_tokens")
    is_many = early >= np.maximum(_MANY_EARLY_TOKENS, 0.1 * cell.of_successes("output_tokens"))
    if is_many.mean() > 0.5:
        reason = (
            f"about {np.median(early[is_many]):,.0f} tokens were generated before a reply began to arrive"
        )
        yield Flag("late_first_token", f"{reason}, so TTFT includes them and TPOT covers only the rest")


def _client(cell: Evidence) -> Flags:
    strains = [trial.meta.strain for trial in cell.trials if trial.meta.strain]
    if not strains:
        return
    latency_ms, late_ms = cell.of_successes("latency_ms"), cell.of_successes("late_ms")
    first_ms = np.median(np.fmin(cell.of_successes("ttft_ms"), latency_ms))
    worst = LoopStats.worst_of(strains)
    if is_saturated(worst, first_ms, late_ms.mean(), latency_ms.mean()):
        strain = (
            f"{worst.cpu_share:.0%} of a core, {max(worst.loop_lag_p95_ms, late_ms.mean()):,.0f} ms behind"
        )
        yield Flag("client_saturated", f"the load client could not keep up ({strain})", True)
    elif is_late(late_ms.mean(), latency_ms.mean()):
        yield Flag(
            "late_sends", f"requests left {late_ms.mean():,.0f} ms late on average, which lightens the load"
        )
    merged = cell.of_successes("merged_events").sum() / cell.of_successes("events").sum()
    if worst.is_busy and merged > 0.1:
        reason = f"the load client read {merged:.0%} of the events along with later ones"
        yield Flag("merged_reads", f"{reason}, so stalls are overstated")
    peak = min(trial.peak_in_flight for trial in cell.trials)
    if cell.concurrency and peak < 0.95 * cell.concurrency and not cell.trials[0].meta.sessions:
        yield Flag("load_not_reached", f"at most {peak:,} of {cell.concurrency:,.0f} requests were in flight")


def _gpu(cell: Evidence) -> Flags:
    if any(trial.meta.gpu_shared for trial in cell.trials):
        yield Flag("gpu_shared", "another process was using the GPU", True)
    samples = [sample for trial in cell.trials for sample in trial.samples]
    throttled = [sample["gpu_throttled"] for sample in samples if "gpu_throttled" in sample]
    if any(throttled):
        yield Flag("gpu_throttled", f"the GPU was throttled in {np.mean(throttled):.0%} of the samples")


def unequal_work(cells: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, Flag]]:
    """Flag the cells of one load point whose requests were longer or shorter than the others'."""
    for side in ("input", "output"):
        means = {cell["cell"]: mean for cell in cells if (mean := cell.get(f"{side}_tokens_mean", 0)) > 0}
        if len(means) < 2:
            continue
        usual = sorted(means.values())[len(means) // 2]  # of two, the one that did more
        for cell, mean in means.items():
            if abs(mean - usual) > max(MAX_WORK_OFF * usual, 1):
                reason = (
                    f"its requests had {mean:,.0f} {side} tokens on average, against {usual:,.0f} elsewhere"
                )
                yield cell, Flag("unequal_work", reason, True)


def unlike_repeats(trials: Sequence[Mapping[str, Any]]) -> Flags:
    """The first release imported any results of one arm and load as repeats."""
    for side in ("input", "output"):
        means = [mean for trial in trials if (mean := trial.get(f"{side}_tokens_mean") or 0) > 0]
        if means and max(means) > 1.5 * min(means):
            reason = f"its repeats had from {min(means):,.0f} to {max(means):,.0f} {side} tokens a request"
            yield Flag("unlike_repeats", f"{reason}; import the files again", True)


def unlike_hardware(hardware: Mapping[str, set[str]]) -> Iterator[tuple[str, Flag]]:
    """Flag the cells of one load point that ran on another kind of GPU than the rest."""
    kinds = [kind for each in hardware.values() for kind in sorted(each)]
    usual = max(kinds, key=kinds.count, default="")
    for cell, each in hardware.items():
        if each - {usual}:
            reason = f"it ran on {', '.join(sorted(each))}, and the rest on {usual}"
            yield cell, Flag("unlike_hardware", reason, True)
