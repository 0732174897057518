"""Pool a stored cell's trials, and check them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from enginelab.analysis.cell import Cell, Repeat
from enginelab.analysis.checks import failures, gpu, load, loops, replicas, streams, work
from enginelab.analysis.finding import Finding
from enginelab.analysis.stored_run import StoredCell
from enginelab.analysis.tables import hardware
from enginelab.analysis.tables.reuse import reuse_figures
from enginelab.load.wire.token_times import FASTEST_TPOT_MS
from enginelab.stats.figures import Figures
from enginelab.stats.slo import OVERLOADED, LatencyBounds
from enginelab.stats.trial import Pool, TrialStats
from enginelab.store.metrics import THROUGHPUT
from enginelab.store.records import Manifest
from enginelab.study.schema import Study


def build_cell(
    stored: StoredCell, manifest: Manifest, study: Study, peers: Sequence[StoredCell] = ()
) -> Cell:
    """`study` is the manifest's, with the keys that `rejudge` replaced.

    `peers` are all the stored cells of its load point, so that leaving an arm out cannot clear another.
    """
    cell = Cell(
        name=stored.planned.cell,
        arm=stored.planned.arm,
        point=stored.point,
        planned=stored.planned,
        plays_sessions=study.has_sessions,
        is_raced=study.kind.races,
    )
    if not stored.trials:
        return _unmeasured(cell, stored).flagged(stored.findings)
    pool = stored.pool
    figures = _cell_figures(pool, stored, study)
    latency = LatencyBounds.of_summary(figures) if pool.has_summaries else pool.latency
    # A search asks what can be kept up, and a growing queue would miss the SLO in a longer trial.
    sustained = OVERLOADED if study.kind.searches_load and pool.is_overloaded else latency
    cell = replace(
        cell,
        repeats=tuple(_repeat(trial, pool, stored, study) for trial in stored.trials),
        figures=figures,
        latency=sustained,
        meets_slo=sustained.meets(study.slo),
        slo_misses=tuple(latency.missed(study.slo)),
        queue_grows=pool.queue_grows,
        findings=tuple(_check(figures, stored, manifest, study, peers)),
    )
    if not (pool.has_summaries or cell.has_successes):
        failure = cell.disqualifiers[-1] if cell.disqualifiers else failures.NothingSent()
        cell = replace(cell, failure=failure, log_tail=stored.arm.latest.log_tail)
    return cell.flagged(stored.findings)


def _unmeasured(cell: Cell, stored: StoredCell) -> Cell:
    launch = stored.arm.failure
    finding = failures.LaunchFailed(launch.error or "") if launch else failures.NotMeasured()
    return replace(cell, findings=(finding,), failure=finding, log_tail=launch.log_tail if launch else None)


def _repeat(trial: TrialStats, pool: Pool, stored: StoredCell, study: Study) -> Repeat:
    figures = _with_goodput(trial.figures, Pool([trial]), study)
    latency = trial.sustained_latency if study.kind.searches_load else trial.latency
    if _is_buffered_summary(pool):
        figures = _without_tpot(figures)
        latency = LatencyBounds.of_summary(figures)
    launch = next((launch for launch in stored.arm.launches if launch.id == trial.meta.launch), None)
    return Repeat(trial, launch, figures, latency, latency.meets(study.slo))


def _cell_figures(pool: Pool, stored: StoredCell, study: Study) -> Figures:
    figures = _with_goodput(pool.figures, pool, study)
    if _is_buffered_summary(pool):
        figures = _without_tpot(figures)
    if not pool.has_summaries:
        figures.update(hardware.sampled_figures(pool))
        if pool.trials[0].meta.sessions or study.trace or study.prefix_tokens:
            figures.update(reuse_figures(pool))
    if study.gpu_price_per_hour:
        price_per_hour = study.gpu_price_per_hour * hardware.gpus_paid_for(stored.arm, study)
        figures["cost_per_million_tokens"] = hardware.cost_per_million_tokens(
            price_per_hour, figures[THROUGHPUT]
        )
    figures["hardware_share"] = hardware.share_of_ceiling(figures, stored.point, stored.arm)
    return figures


def _with_goodput(figures: Figures, pool: Pool, study: Study) -> Figures:
    return Figures(figures, goodput_per_s=pool.goodput_per_s(study.slo))


def _is_buffered_summary(pool: Pool) -> bool:
    return pool.has_summaries and pool.figures["tpot_p50_ms"] < FASTEST_TPOT_MS


def _without_tpot(figures: Figures) -> Figures:
    return Figures({name: value for name, value in figures.items() if not name.startswith("tpot_")})


def _check(
    figures: Figures, stored: StoredCell, manifest: Manifest, study: Study, peers: Sequence[StoredCell]
) -> Iterator[Finding]:
    pool = stored.pool
    asked = _asked_work(pool.trials, stored, manifest)
    yield from failures.check_failures(pool)
    if pool.has_summaries:
        yield from _check_summaries(pool, stored, asked)
    elif pool.requests.ok.any():
        yield from work.check_work(pool, asked)
        yield from loops.check_loops(pool, {peer.arm.name: peer.pool for peer in peers if peer.trials})
        yield from streams.check_streams(pool.requests)
        yield from load.check_client(pool)
        yield from load.check_metrics(pool)
        yield from replicas.check_balance(pool)
        yield from gpu.check_gpu(pool)
    if stored.planned.request_rate and (study.trace or study.arrival == "constant"):
        yield from load.check_offered_rate(figures["offered_per_s"], stored.planned.request_rate)
    if asked.is_imported:
        yield from work.check_imported_repeats([trial.figures for trial in pool.trials])
    if not (study.kind.searches_load or pool.trials[0].meta.sessions):  # a search repeats only some loads
        yield from _check_fixed_load(stored, manifest, peers)
    if study.kind.races and stored.arm.failure and stored.arm.failure.probe is None:
        yield failures.FailedToRelaunch(stored.arm.failure.error or "")
    yield from gpu.check_ceiling(figures["hardware_share"], speculates=bool(stored.arm.settings.speculation))


def _asked_work(trials: Sequence[TrialStats], stored: StoredCell, manifest: Manifest) -> work.AskedWork:
    by_default = manifest.forces_length or any(trial.is_summary for trial in trials)
    return work.AskedWork(
        is_forced=all(by_default if trial.meta.forced is None else trial.meta.forced for trial in trials),
        is_imported=manifest.origin == "imported",
        has_exact_prompts=bool(manifest.tokenizer),
        has_template=stored.arm.latest.api == "chat",
    )


def _check_summaries(pool: Pool, stored: StoredCell, asked: work.AskedWork) -> Iterator[Finding]:
    made_tokens = pool.figures["output_tokens_mean"] or math.nan
    yield from work.check_output_share(made_tokens / (stored.point.output_tokens or math.nan), asked)
    if _is_buffered_summary(pool):
        yield streams.BufferedStream(share=None)
    if len(pool.trials) > 1:
        yield streams.Unpooled()


def _check_fixed_load(
    stored: StoredCell, manifest: Manifest, peers: Sequence[StoredCell]
) -> Iterator[Finding]:
    if not (stored.pool.has_summaries or stored.pool.figures["requests"]):
        yield failures.NothingSent()
    if stored.pool.queue_grows:
        yield load.QueueGrows()
    repeats = len(stored.trials)
    asked = manifest.repeats or 1
    if repeats < asked:
        cause = stored.arm.failure.error if stored.arm.failure else None
        # A time budget may end a round midway. A gap among the repeats is a lost file, though.
        ran_out_of_time = manifest.work_left and all(trial.meta.repeat < repeats for trial in stored.trials)
        is_behind = not ran_out_of_time and any(len(peer.trials) > repeats for peer in peers)
        yield failures.MissingRepeats(repeats, asked, cause, is_behind)
