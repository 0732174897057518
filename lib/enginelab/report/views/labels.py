"""Latencies for each kind of request."""

import pandas as pd

from enginelab.analysis.kinds import decide
from enginelab.analysis.labels import FIGURES, label_table
from enginelab.analysis.results import Results
from enginelab.common.text import rounded
from enginelab.report import markup
from enginelab.report.style import short, value_axis
from enginelab.report.view import View, mark
from enginelab.report.views.curves import looks_of
from enginelab.report.views.tables import without_blanks
from enginelab.store.metrics import METRICS
from enginelab.study.point import Point

_MOST_DRAWN = 8


def labels(run: Results) -> View:
    """The latencies of each kind in a `mix`, or of each `label` in the input file. `data` has every load."""
    if (data := label_table(run)).empty:
        why = "The requests are of one kind. A `mix`, or a `label` column in `input_file`, tells kinds apart."
        return View(markup.note(why), data=data, applies=False)
    rows, view, deciding, looks = data.to_dict("records"), View(data=data), decide(run).point, looks_of(run)
    point = deciding if deciding and deciding in map(Point.of, rows) else Point.of(rows[-1])
    here = data[[Point.of(row) == point for row in rows]]
    names = list(here.groupby("label", sort=False)["requests"].sum().nlargest(_MOST_DRAWN).index)
    legend = {arm: looks[arm] for arm in here["arm"].unique()}
    for name in ("ttft", "tpot") if here["ttft_p50_ms"].notna().any() else ("latency",):
        median, tail = f"{name}_p50_ms", f"{name}_p95_ms"
        if (drawn := here[here["label"].isin(names)].dropna(subset=median)).empty:
            continue
        xlabel = f"{METRICS[f'{name}_ms'].heading}: the median, with a line to p95"
        with view.panel(f"At {point.load} (measured)", xlabel, "", legend) as axes:
            for row in drawn.to_dict("records"):
                look = looks[row["arm"]]
                place = names.index(row["label"]) + 0.6 * (
                    (list(legend).index(row["arm"]) + 0.5) / len(legend) - 0.5
                )
                axes.hlines(place, row[median], row[tail], look.color)
                axes.plot(row[median], place, look.marker, color=look.color)
                mark(axes, row[median], place, f"{row['arm']}, {row['label']}: {rounded(row[median])} ms")
            axes.set_yticks(range(len(names)), [short(each)[:24] for each in names])
            axes.set_ylim(len(names) - 0.5, -0.5)
            value_axis(axes, "x", [*drawn[median], *drawn[tail]])
    table = [
        {
            "Load": Point.of(row).load,
            "Arm": row["arm"],
            "Kind": row["label"],
            "Requests": f"{row['requests']:,}",
        }
        | {"Failed": f"{row['failed']:,}" if row["failed"] else ""}
        | {METRICS[key].heading: "" if pd.isna(row[key]) else rounded(row[key]) for key in FIGURES}
        | {"SLO": ("missed" if row["slo_misses"] else "met") if run.study.slo else ""}
        for row in rows
    ]
    view.parts.append(markup.table(without_blanks(table), "kinds"))
    return view
