"""A run's tables, and the ways to narrow them or judge them anew."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from enginelab.analysis.arms import ArmRecord
from enginelab.analysis.gains import tuning_table
from enginelab.analysis.searches import capacity_table, search_results
from enginelab.analysis.verdicts import by_cell, verdict_table
from enginelab.common.errors import InputError
from enginelab.common.strict import Role
from enginelab.common.text import join, unknown
from enginelab.store.metrics import METRICS, WITH_INTERVALS
from enginelab.store.records import Manifest
from enginelab.study.keys import StudyKeys
from enginelab.study.point import COLUMNS
from enginelab.study.schema import Study

CELL_FIGURES = [
    *(name for name, metric in METRICS.items() if metric.table != "requests"),
    *(f"{name}_{end}" for name in WITH_INTERVALS for end in ("low", "high")),
]
_WHOLE = ["concurrency", "batch_size", "asked_input_tokens", "asked_output_tokens", "requests", "failed"]


@dataclass(frozen=True)
class Query:
    """What `select` and `rejudge` have asked for so far."""

    cells: frozenset[str] | None = None  # None for all of them
    keys: Mapping[str, Any] = field(default_factory=dict)  # that replace the study's own


@dataclass(frozen=True, repr=False, eq=False)
class Results:
    path: Path
    manifest: Manifest
    study: Study
    stored_arms: dict[str, ArmRecord]  # whether selected or not
    requests: pd.DataFrame
    trials: pd.DataFrame  # one row for each repeat of a cell
    cells: pd.DataFrame
    checks: pd.DataFrame  # one row for each flag of a cell
    samples: pd.DataFrame  # of the GPUs and the engine's own metrics
    quality: pd.DataFrame  # one row for each arm and metric of the quality checks
    candidates: pd.DataFrame  # one row for each set of settings that the tuner tried
    query: Query
    derive: Callable[[Query], "Results"]  # from the same records, which are read only once
    differences: pd.DataFrame | None = None  # between the runs that were combined into this one

    @classmethod
    def of(cls, results: "Results") -> Self:
        return cls(**{each.name: getattr(results, each.name) for each in fields(Results)})

    @cached_property
    def arms(self) -> dict[str, ArmRecord]:
        selected = set(self.cells["arm"])
        return {
            name: arm for name, arm in self.stored_arms.items() if not self.query.cells or name in selected
        }

    @property
    def margin(self) -> float:
        return self.study.margin_percent / 100

    @property
    def title(self) -> str:
        return self.manifest.title or self.path.name

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        return typed(verdict_table(self.cells, self.trials, self.margin))

    @cached_property
    def capacity(self) -> pd.DataFrame:
        """One row for each arm of a search for the highest load."""
        scale, is_search = self.study.load_scale, self.study.kind.searches_load and not self.study.smoke
        return capacity_table(search_results(self.trials, self.checks, scale) if is_search else [], scale)

    @cached_property
    def tuning(self) -> pd.DataFrame:
        """One row for each arm that was tuned."""
        return tuning_table(self.manifest.tuning, self.shown_cells, self.trials, self.margin)

    @cached_property
    def shown_cells(self) -> pd.DataFrame:
        """`cells`, with the trials of each one that has exactly two, to show in place of an interval."""
        trials = by_cell(self.trials)
        pairs = [own if len(own := trials.get(cell, [])) == 2 else [] for cell in self.cells["cell"]]
        return self.cells.assign(two_repeats=pd.Series(pairs, self.cells.index, object))

    def select(self, **wanted: Any) -> Self:
        """Keep some of the cells, and derive the tables, verdicts and answer from those alone.

        Give one value or a list for any of `arm`, `engine`, `concurrency`, `batch_size`, `request_rate`,
        `asked_input_tokens` and `asked_output_tokens`. Compared runs also have `run`. Nothing stored changes.

        >>> run.select(arm=["ollama", "llama.cpp"], asked_output_tokens=24)
        """
        cells, kept = self.cells, pd.Series(True, self.cells.index)
        columns = [name for name in ("arm", "engine", "run", *COLUMNS) if name in cells]
        for column, given in wanted.items():
            if column not in columns:
                raise InputError(f"select: {unknown('column', column, columns)}")
            values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
            present = cells[column].dropna().unique().tolist()
            if absent := [value for value in values if value is pd.NA or value not in present]:
                held = join(map(repr, present)) if present else "none"
                raise InputError(f"select: no cell has the {column} {absent[0]!r}; this run has {held}")
            kept &= cells[column].isin(values)
        if not kept.any():
            raise InputError(
                f"select: no cell matches {join(f'{key}={value!r}' for key, value in wanted.items())}"
            )
        if kept.all():
            return self.of(self.derive(self.query))
        return self.of(self.derive(replace(self.query, cells=frozenset(cells["cell"][kept]))))

    def rejudge(self, **keys: Any) -> Self:
        """Judge the same measurements by another `slo`, `margin_percent`, `gpu_price_per_hour` or `baseline`.

        What you leave out stays as it is. An `slo` replaces the whole SLO, and `slo={}` removes it.
        Nothing stored changes.

        >>> run.rejudge(slo={"ttft_p95_ms": 300}, gpu_price_per_hour=2.5)
        """
        allowed = Study.keys_with(Role.JUDGES)
        for key in keys.keys() - allowed:
            raise InputError(f"rejudge: {unknown('key', key, allowed)}")
        checked = StudyKeys.parse(keys | {"arms": {}})
        keys = {key: getattr(checked, key) for key, value in keys.items() if value is not None}
        if checked.baseline and checked.baseline not in self.arms:
            raise InputError(unknown("baseline arm", checked.baseline, self.arms))
        if self.study.kind.searches_load and keys.get("slo") == {}:
            raise InputError(f"{self.study.kind.noun} needs an `slo`")
        return self.of(self.derive(replace(self.query, keys={**self.query.keys, **keys})))

    @property
    def failures(self) -> list[str]:
        """Why each arm or cell has no successful request. Any of these makes `enginelab run` exit with 1."""
        failed = self.cells.dropna(subset="error").drop_duplicates(["arm", "error"])
        return [f"{arm}: {error}" for arm, error in zip(failed["arm"], failed["error"], strict=True)]

    def __repr__(self) -> str:
        return (
            f"<Run {self.title}: {len(self.arms)} arms, "
            f"{len(self.cells)} cells, {len(self.requests):,} requests>"
        )


def typed(frame: pd.DataFrame) -> pd.DataFrame:
    whole = {name: "Int64" for name in _WHOLE if name in frame}
    figures = [name for name in ("request_rate", *CELL_FIGURES) if name in frame]
    return frame.astype(dict.fromkeys([*whole, *figures], "float64")).astype(whole)
