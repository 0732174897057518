"""The parts of capacity.ipynb: what arithmetic predicts, and what explains the measured limit."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import pandas as pd

from enginelab import sizing
from enginelab.analysis.kinds.capacity import capacities, limit
from enginelab.analysis.run import Run
from enginelab.common.errors import LabError
from enginelab.common.text import rounded
from enginelab.report import markup
from enginelab.report.curves import against_load
from enginelab.report.fit_figure import fit_figure, usual_formats
from enginelab.report.panels import View
from enginelab.report.tables import estimates, without_blanks
from enginelab.serving.weights.config import known_config, read_config
from enginelab.sizing.units import size
from enginelab.study.schema import Study
from enginelab.workloads.agents import start_tokens


def plan(source: Run | Study) -> View:
    """By arithmetic alone, for a study that is yet to run or for a stored run."""
    arms = list(source.arms.values()) if isinstance(source, Run) else []
    study = Study.parse(source.manifest.parameters) if isinstance(source, Run) else source
    gpu = next((arm.gpu.name for arm in arms if arm.gpu), study.plan_gpu)
    if not (gpu and study.model and study.context):
        needs = "a `model`, a `context`, and a GPU: `plan_gpu`, or one that it knows"
        return View(markup.note(f"The arithmetic needs {needs}."))
    stored = (arm.latest.config for arm in arms if arm.settings.model == study.model)
    try:
        config = (
            next(filter(None, stored), None) or known_config(study.model) or read_config(study.model).config
        )
        deployments = usual_formats(config, gpu, study.tp)
    except LabError as fault:
        return View(markup.note(f"The arithmetic cannot be done: {fault}."))
    users, spec = study.users or 1, study.sessions
    depth = round(sum(start_tokens(spec, study.context, user) for user in range(200)) / 200)
    depths = {"Full contexts that fit": study.context} | (
        {} if study.trace else {"Typical sessions that fit": depth}
    )
    rows = [_plan_row(name, deployment, depths) for name, deployment in deployments.items()]
    text = (
        f"Predicted for {study.model} on {study.tp or 1} × {gpu}, where {users:,} "
        f"users are wanted. A full context is {study.context:,} tokens"
    )
    sharing = "Sharing the system prompt makes room for a few more."
    text += "." if study.trace else f", and a typical session is {depth:,} deep. {sharing}"
    view = View(markup.paragraph(text) + markup.table(pd.DataFrame(rows), "plan"))
    view.draw(
        partial(fit_figure, deployments, study.context, users),
        "Predicted users against context, for each format",
    )
    return view


def _plan_row(name: str, deployment: sizing.Deployment, depths: Mapping[str, int]) -> dict[str, str]:
    row = {
        "Format": name,
        "Weights": size(deployment.weight_bytes),
        "Cache, bytes a token": f"{deployment.kv_bytes_per_token:,}",
    }
    fits = {title: sizing.fit(deployment, tokens).sequences for title, tokens in depths.items()}
    return row | {
        title: f"{fit.likely:,} ({fit.low:,}–{fit.high:,})" if fit.low < fit.high else f"{fit.likely:,}"
        for title, fit in fits.items()
    }


def capacity(run: Run) -> markup.Html:
    rows = [
        {
            "Arm": each.name,
            "Holds": f"not ranked: {each.fault}" if each.fault else each.span,
            "Trials": str(sum(map(len, each.bracket.trials.values()))),
            "Cache, tokens": f"{each.cache[0]:,} ({each.cache[1]})" if each.cache else "",
            "Host cache, GB": f"{gb:g}" if (gb := each.arm.settings.kv_offload_gb) else "",
            "It holds no more because": limit(each),
        }
        for each in capacities(run)
    ]
    return markup.table(without_blanks(rows), "capacity") if rows else markup.note("No arm was measured.")


def cache_cliff(run: Run) -> View:
    metrics = [*run.study.slo, "cached_share", "working_set_tokens", "in_flight_mean", "stall_max_ms"]
    view = against_load(run, metrics, "No cell was measured.")
    rows = [_session_row(cell) for cell in run.cells[run.cells["repeats"] > 0].to_dict("records")]
    return View(*view.parts, markup.table(without_blanks(rows), "sessions"))


def _session_row(cell: Mapping[Any, Any]) -> dict[str, str]:
    mean, peak = cell["in_flight_mean"], cell["in_flight_peak"]
    in_flight = f"{rounded(mean)}, at most {peak:,.0f}" if pd.notna(mean) else ""
    figures = ["working_set_tokens", "cached_share", "ideal_cached_share", "hit_share"]
    figures += ["ttft_hit_p50_ms", "ttft_miss_p50_ms", "stall_max_ms"]
    row = {
        "Arm": cell["arm"],
        "Users connected": f"{cell['concurrency']:,}",
        "SLO": "met" if cell["meets_slo"] is True else "missed",
    }
    return row | {"In flight": in_flight} | estimates(cell, figures)
