"""Single requests at the load point that decides the answer: their distributions and their timeline."""

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from enginelab.analysis.kinds import decide
from enginelab.analysis.results import Results
from enginelab.common.text import rounded
from enginelab.report.markup import note
from enginelab.report.style import MAX_PANELS, short, value_axis
from enginelab.report.view import View, mark
from enginelab.report.views.curves import legend_of, looks_of
from enginelab.store.metrics import METRICS
from enginelab.study.point import Point

_DRAWN_REQUESTS = 300
_QUANTILES = 400
_NO_REQUESTS = "No single request was recorded."


def _deciding(run: Results) -> tuple[Point, pd.DataFrame] | None:
    recorded = set(run.requests["cell"].unique())
    points = {
        cell["cell"]: Point.of(cell) for cell in run.cells.to_dict("records") if cell["cell"] in recorded
    }
    if not points:
        return None
    if (point := decide(run).point) is None or point not in points.values():
        point = max(points.values(), key=lambda each: each.order)
    return point, run.requests[run.requests["cell"].isin([cell for cell in points if points[cell] == point])]


def distributions(run: Results) -> View:
    """The spread of single requests' times at the load point that decides the answer.

    To see another load point, `select` it first. `data` has the requests.
    """
    if not (found := _deciding(run)):
        return View(note(_NO_REQUESTS), data=run.requests)
    (point, requests), view, look = found, View(data=found[1]), looks_of(run)
    cells = run.cells[run.cells["cell"].isin(requests["cell"])]
    look |= {arm: look[arm].unranked() for arm in cells["arm"][~cells["ranked"]]}
    for metric in ("ttft_ms", "tpot_ms", "latency_ms", "stall_ms"):
        values = {
            str(arm): own.to_numpy()
            for arm, own in requests.dropna(subset=metric).groupby("arm", sort=False)[metric]
        }
        if not values:
            continue
        with view.panel(
            str(point),
            METRICS[metric].heading,
            "Share of successful requests",
            legend_of(look, cells[cells["arm"].isin(values)]),
        ) as axes:
            for arm, own in values.items():
                drawn = np.quantile(own, np.linspace(0, 1, _QUANTILES)) if len(own) > _QUANTILES else own
                style, median = look[arm], float(np.median(own))
                sns.ecdfplot(
                    x=drawn, color=style.color, linestyle=style.linestyle, alpha=style.alpha, ax=axes
                )
                axes.plot(median, 0.5, ms=5, **vars(style))
                mark(axes, median, 0.5, f"{arm}\n{METRICS[metric].heading}: {rounded(median)} at the median")
            axes.set_ylim(0, 1.02)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            value_axis(axes, "x", [end for own in values.values() for end in (own.min(), own.max())])
    return view if view.parts else View(note("No request succeeded."), data=requests)


def timeline(run: Results) -> View:
    """When each request waited and when it decoded, in each arm's first trial at the deciding load point.

    To see another load point, `select` it first. `data` has the requests that are drawn.
    """
    if not (found := _deciding(run)):
        return View(note(_NO_REQUESTS), data=run.requests)
    (point, requests), view, look = found, View(), looks_of(run)
    drawn = []
    for arm, own in list(requests.dropna(subset="sent_s").groupby("arm", sort=False))[:MAX_PANELS]:
        cell, repeat = own["cell"].iloc[0], own["repeat"].min()
        samples = run.samples[(run.samples["cell"] == cell) & (run.samples["repeat"] == repeat)].dropna(
            axis=1, how="all"
        )
        title = f"{short(str(arm))}: {point.load}, repeat {repeat + 1}"
        if not run.cells["ranked"][run.cells["cell"] == cell].all():
            title += ", not ranked"
        first = own[own["repeat"] == repeat].sort_values("sent_s").head(_DRAWN_REQUESTS)
        drawn.append((title, first, samples, look[str(arm)].color))
    end_s = max((own["end_s"].max() for _, own, _, _ in drawn), default=0)
    for each in drawn:  # on one time scale, so that a slower arm looks slower
        _draw_timeline(view, *each, end_s)
    caption = (
        f"Each line is a request, up to the first {_DRAWN_REQUESTS}: "
        "pale until its first token, solid while it "
        "decodes, and black if it failed. The lower part is the server's own account, where it gives one."
    )
    return View(*view.parts, note(caption), data=pd.concat([each[1] for each in drawn] or [requests[:0]]))


def _draw_timeline(
    view: View, title: str, requests: pd.DataFrame, samples: pd.DataFrame, color: str, end_s: float
) -> None:
    reported = bool({"running", "waiting", "kv_use"} & set(samples))
    with view.figure(f"Timeline of {title}", 3.5) as figure:
        panels = figure.subplots(
            1 + reported, sharex=True, squeeze=False, height_ratios=[2, 1][: 1 + reported]
        )[:, 0]
        rows, ok = np.arange(1, len(requests) + 1), requests["ok"].to_numpy()
        first_s = (requests["sent_s"] + requests["ttft_ms"].fillna(0) / 1e3).to_numpy()
        width = min(6, max(0.5, 80 / len(requests)))
        panels[0].hlines(rows, requests["sent_s"], first_s, color=color, alpha=0.35, linewidth=width)
        panels[0].hlines(rows[ok], first_s[ok], requests["end_s"][ok], color=color, linewidth=width)
        panels[0].hlines(rows[~ok], first_s[~ok], requests["end_s"][~ok], color="black", linewidth=width)
        # An empty, unclipped line lies at the figure's corner, and the layout would make room for it.
        panels[0].plot(requests["end_s"][~ok], rows[~ok], "kx", ms=4, clip_on=False, in_layout=False)
        panels[0].set(title=title, ylabel="Request", xlim=(0, 1.02 * max(end_s, 1e-3)))
        panels[0].yaxis.set_major_locator(MaxNLocator(5, integer=True))
        if reported:
            _server_state(panels[1], samples, color)
        panels[-1].set_xlabel("Time, s")


def _server_state(axes: Axes, samples: pd.DataFrame, color: str) -> None:
    lines = []
    for name, shade, style in (("running", color, "-"), ("waiting", "0.2", "--")):
        if name in samples:
            lines += axes.plot(samples["at_s"], samples[name], style, color=shade, linewidth=1.2, label=name)
    axes.set(ylabel="Requests", ylim=(-0.05 * axes.get_ylim()[1], 1.6 * max(1, axes.get_ylim()[1])))
    axes.yaxis.set_major_locator(MaxNLocator(3, integer=True))
    if "kv_use" in samples:
        right = axes.twinx()
        lines += right.plot(samples["at_s"], 100 * samples["kv_use"], ":", color="0.45", label="KV use")
        right.set(ylabel="KV use, %", ylim=(0, 160), yticks=[0, 50, 100])
        right.grid(False)
    axes.legend(handles=lines, loc="upper center", ncols=3, fontsize=8, frameon=False, borderaxespad=0)
