"""The parts of capacity.ipynb: what arithmetic predicts, and what explains the measured limit."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import pandas as pd

from enginelab import sizing
from enginelab.analysis.kinds.capacity import capacities, limit
from enginelab.analysis.results import Results
from enginelab.common.errors import LabError
from enginelab.common.text import rounded
from enginelab.report import markup
from enginelab.report.fit_figure import fit_figure, usual_formats
from enginelab.report.view import View
from enginelab.report.views.curves import against_load, cell_data
from enginelab.report.views.tables import estimates, marked, without_blanks
from enginelab.serving.weights.config import known_config, read_config
from enginelab.sizing.units import size
from enginelab.study.schema import Study
from enginelab.workloads.agents import typical_session

_REUSE = ["working_set_tokens", "cached_share", "ideal_cached_share", "hit_share"]
_REUSE += ["ttft_hit_p50_ms", "ttft_miss_p50_ms", "stall_max_ms"]


def plan(source: Results | Study) -> View:
    """How many users fit in memory by arithmetic alone, for a run or for a study that is yet to run."""
    arms = list(source.arms.values()) if isinstance(source, Results) else []
    study = source.study if isinstance(source, Results) else source
    card = next(
        (arm.gpu for arm in arms if arm.gpu), sizing.find_gpu(study.plan_gpu) if study.plan_gpu else None
    )
    if not (card and study.model and study.context):
        needs = "a `model`, a `context`, and a GPU: `plan_gpu`, or the one that it ran on"
        return View(markup.note(f"The arithmetic needs {needs}."))
    stored = (arm.latest.config for arm in arms if arm.settings.model == study.model)
    try:
        config = (
            next(filter(None, stored), None) or known_config(study.model) or read_config(study.model).config
        )
        deployments = usual_formats(config, card, study.tp)
    except LabError as fault:
        return View(markup.note(f"The arithmetic cannot be done: {fault}."))
    users, session = study.users or 1, None if study.trace else typical_session(study.sessions, study.context)
    text = (
        f"Predicted for {study.model} on {study.tp or 1} × {card.name}, with vLLM or llama.cpp, where "
        f"{users:,} users are wanted. A full context is {study.context:,} tokens."
    )
    if session:
        text += (
            f" A typical session is {session.depth_tokens:,} tokens deep and shares its system prompt, "
            "but llama.cpp gives each a full context."
        )
    if not card.is_validated:
        text += " Predictions for this card are unvalidated."
    rows, figures = [], []
    for name, deployment in deployments.items():
        fits = [("Full contexts that fit", study.context, sizing.fit(deployment, study.context).sequences)]
        if session:
            fits.append(
                (
                    "Typical sessions that fit",
                    session.depth_tokens,
                    sizing.sessions_that_fit(deployment, session),
                )
            )
        rows.append(_plan_row(name, deployment, {title: fit for title, _, fit in fits}))
        figures += [_plan_figures(name, deployment, tokens, fit) for _, tokens, fit in fits]
    data = pd.DataFrame(figures)
    view = View(markup.paragraph(text) + markup.table(pd.DataFrame(rows), "plan"), data=data)
    view.draw(
        partial(fit_figure, deployments, study.context, users),
        "Predicted users against context, for each format",
    )
    return view


def _plan_figures(
    name: str, deployment: sizing.Deployment, tokens: int, fit: sizing.Range[int]
) -> dict[str, Any]:
    low, likely, high = fit
    sizes = {"weight_bytes": deployment.weight_bytes, "kv_bytes_per_token": deployment.kv_bytes_per_token}
    fits = {"sequences": likely, "sequences_low": low, "sequences_high": high}
    return {"format": name, "origin": "predicted", "context": tokens} | sizes | fits


def _plan_row(
    name: str, deployment: sizing.Deployment, fits: Mapping[str, sizing.Range[int]]
) -> dict[str, str]:
    row = {
        "Format": name,
        "Weights": size(deployment.weight_bytes),
        "Cache, bytes a token": f"{deployment.kv_bytes_per_token:,}",
    }
    return row | {
        title: f"{fit.likely:,} ({fit.low:,}–{fit.high:,})" if fit.low < fit.high else f"{fit.likely:,}"
        for title, fit in fits.items()
    }


def capacity(run: Results) -> View:
    """The highest load at which each arm met the SLO, and why it holds no more.

    `data` is the `capacity` table, where `highest_passing` is 0 if no load passed, and `lowest_failing` null
    if none failed.
    """
    if not run.study.kind.searches_load:
        how = "Set `concurrency` or `request_rate` to `auto` to search for each arm's highest load."
        return View(markup.note(f"This run's loads were fixed. {how}"), data=run.capacity, applies=False)
    found = capacities(run)
    rows = [
        {
            "Arm": each.name,
            "Supports": f"not ranked: {each.fault}" if each.fault else each.span,
            "Trials": str(sum(map(len, each.bracket.trials.values()))),
            "Cache, tokens": f"{each.cache[0]:,} ({each.cache[1]})"
            if each.cache and run.study.has_sessions
            else "",
            "Host cache, GB": f"{gb:g}" if (gb := each.arm.settings.kv_offload_gb) else "",
            "It supports no more because": limit(each),
        }
        for each in found
    ]
    shown = markup.table(without_blanks(rows), "capacity") if rows else markup.note("No trial can be judged.")
    return View(shown, data=run.capacity)


def cache_cliff(run: Results) -> View:
    """Latency, prompt reuse and working set against users, which show where the prefix cache gives out."""
    metrics = [*run.study.slo, "cached_share", "working_set_tokens", "in_flight_mean", "stall_max_ms"]
    view = against_load(run, metrics, "No cell was measured.")
    rows = [
        _session_row(cell, list(run.study.slo))
        for cell in run.shown_cells[run.cells["repeats"] > 0].to_dict("records")
    ]
    return View(
        *view.parts,
        markup.table(without_blanks(rows), "sessions"),
        data=cell_data(run, dict.fromkeys([*metrics, *_REUSE])),
    )


def _session_row(cell: Mapping[Any, Any], limited: list[str]) -> dict[str, str]:
    mean, peak = cell["in_flight_mean"], cell["in_flight_peak"]
    in_flight = f"{rounded(mean)}, at most {peak:,.0f}" if pd.notna(mean) else ""
    row = {
        "Arm": marked(cell["arm"], cell),
        "Users connected": f"{cell['concurrency']:,}",
        "SLO": {True: "met", False: "missed"}.get(cell["meets_slo"], "unknown"),
    }
    return row | estimates(cell, limited) | {"In flight": in_flight} | estimates(cell, _REUSE)
