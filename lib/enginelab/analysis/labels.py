"""Latencies by kind of request, since a mix's short requests can hide how its long ones fare."""

from collections.abc import Iterator

import pandas as pd

from enginelab.analysis import judged
from enginelab.analysis.answer import Answer
from enginelab.analysis.results import Results
from enginelab.common.text import join
from enginelab.store.metrics import label
from enginelab.study.keys import LATENCIES
from enginelab.study.point import COLUMNS, Point

MOST_LABELS = 32
FIGURES = [f"{name}_p{rank}_ms" for name in LATENCIES for rank in (50, 95)]
_LEAST_REQUESTS = 10


def label_table(run: Results) -> pd.DataFrame:
    """One row for each cell and label. Past the commonest labels, the rest are pooled."""
    requests, rows = run.requests, []
    common = requests["label"].value_counts().index[:MOST_LABELS]
    names = requests["label"].where(requests["label"].isin(common), "(other)")
    for (cell, name), own in requests.groupby(["cell", names], sort=False) if len(common) else ():
        row = {"cell": cell, **own.iloc[0][["arm", *COLUMNS]], "label": name, "requests": len(own)}
        row["failed"] = int((~own["ok"]).sum())
        row |= {key: own[f"{key.partition('_')[0]}_ms"].quantile(int(key[-5:-3]) / 100) for key in FIGURES}
        figures = judged.of_requests(own, run.study.slo)
        rows.append(
            row | {"slo_misses": [key for key, limit in run.study.slo.items() if figures[key] > limit]}
        )
    return pd.DataFrame(
        rows, columns=["cell", "arm", *COLUMNS, "label", "requests", "failed", *FIGURES, "slo_misses"]
    )


def hidden_misses(run: Results, answer: Answer) -> Iterator[str]:
    """Kinds of request that miss the SLO on a recommended arm which meets it as a whole."""
    passing = set(run.cells["cell"][run.cells["meets_slo"].eq(True) & run.cells["arm"].isin(answer.arms)])
    for row in label_table(run).to_dict("records") if passing else ():
        is_deciding = row["cell"] in passing and Point.of(row) == answer.point
        if is_deciding and row["slo_misses"] and row["requests"] >= _LEAST_REQUESTS:
            missed = join(map(label, row["slo_misses"]))
            yield f"On {row['arm']}, the “{row['label']}” requests taken alone miss the limit on {missed}."
