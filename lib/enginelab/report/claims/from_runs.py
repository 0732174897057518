"""Stored runs as cells that a claim can be held against."""

from collections.abc import Iterator

import pandas as pd

from enginelab.analysis.run import Run
from enginelab.analysis.summary import WITH_INTERVALS
from enginelab.report.claims import conditions
from enginelab.report.claims.measured import Cell, Estimate
from enginelab.study.point import Point


def cells_of(run: Run) -> Iterator[Cell]:
    for row in run.cells.to_dict("records"):
        arm, point = run.arms[row["arm"]], Point.of(row)
        values = {
            name: Estimate(
                row[name], None if pd.isna(row[f"{name}_low"]) else (row[f"{name}_low"], row[f"{name}_high"])
            )
            for name in WITH_INTERVALS
            if pd.notna(row[name])
        }
        served = (arm.fact("format") or "").lower().removeprefix("gguf ")
        doubts = [row["not_ranked_because"]] if not row["ranked"] else []
        doubts += ["ours speculates"] * ("speculation" in arm.settings)
        doubts += ["ours was a smoke test"] * bool(run.manifest["study"].get("smoke"))
        if "output_tokens_per_s" in values:
            yield Cell(
                run=run.path.name,
                arm=row["arm"],
                engine=arm.engine,
                engine_version=arm.version,
                model=arm.settings.get("model") or "unknown",
                precision=conditions.precision(served) if served else None,
                kv_dtype=arm.settings.get("kv_dtype", "auto"),
                gpu=arm.gpu.name if arm.gpu else arm.hardware if arm.gpu_count else None,
                tp=arm.gpu_count,
                users=None if point.axis == "request_rate" else point.users or None,
                batch=point.axis == "batch_size",
                input_tokens=None if pd.isna(row["input_tokens_mean"]) else row["input_tokens_mean"],
                output_tokens=None if pd.isna(row["output_tokens_mean"]) else row["output_tokens_mean"],
                values=values,
                doubts=tuple(doubts),
            )
