"""A run's results, with its decision and its tables made once, when they are first needed."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from enginelab.analysis.arms import ArmRecord
from enginelab.analysis.decisions import decide, decide_by_speed
from enginelab.analysis.decisions.decision import Decision, Recommendation
from enginelab.analysis.decisions.gains import Gain
from enginelab.analysis.decisions.search import Capacity, SearchRecommendation
from enginelab.analysis.decisions.tuning import TuningRecommendation
from enginelab.analysis.results import Results
from enginelab.analysis.tables.bottlenecks import Bottleneck, bottleneck_of
from enginelab.analysis.tables.verdicts import all_verdicts
from enginelab.common import resources
from enginelab.common.text import count
from enginelab.report.frames import conclusions, measurements
from enginelab.report.text.answer import Answer, answer_of
from enginelab.report.text.flags import flag_text
from enginelab.store.records import Manifest
from enginelab.store.scrub import HIDDEN_NOTE
from enginelab.study.schema import Study


class RunTables:
    """What the views take. The public `Run` adds writing a report, which is made of views."""

    def __init__(self, results: Results) -> None:
        self.results = results

    @property
    def path(self) -> Path:
        return self.results.path

    @property
    def study(self) -> Study:
        return self.results.study

    @property
    def manifest(self) -> Manifest:
        return self.results.manifest

    @property
    def arms(self) -> Mapping[str, ArmRecord]:
        return self.results.arms

    @cached_property
    def decided(self) -> Decision[Recommendation]:
        """The run's decision as a typed value. `decision` is its table, and `answer` its words."""
        return decide(self.results)

    @cached_property
    def by_speed(self) -> Decision[Recommendation]:
        """The decision without any `demand`, for the views that compare speeds and not costs."""
        return decide_by_speed(self.results) if self.study.demand else self.decided

    @cached_property
    def answer(self) -> Answer:
        return answer_of(self.results, self.decided)

    @property
    def capacities(self) -> list[Capacity]:
        recommendation = self.by_speed.recommendation
        return list(recommendation.capacities) if isinstance(recommendation, SearchRecommendation) else []

    @property
    def gains(self) -> list[Gain]:
        recommendation = self.by_speed.recommendation
        return list(recommendation.gains) if isinstance(recommendation, TuningRecommendation) else []

    @property
    def failures(self) -> list[str]:
        """Why each arm or cell has no successful request. Any of these makes `enginelab run` exit with 1."""
        causes = (f"{cell.arm}: {flag_text(cell.failure)}" for cell in self.results.cells if cell.failure)
        return list(dict.fromkeys(causes))

    @cached_property
    def requests(self) -> pd.DataFrame:
        return measurements.requests_frame(self.results)

    @cached_property
    def trials(self) -> pd.DataFrame:
        """One row for each repeat of a cell."""
        return measurements.trials_frame(self.results)

    @cached_property
    def cells(self) -> pd.DataFrame:
        """One row for each arm and load point, with its repeats pooled."""
        return measurements.cells_frame(self.results)

    @cached_property
    def checks(self) -> pd.DataFrame:
        """One row for each flag of a cell."""
        return measurements.checks_frame(self.results)

    @cached_property
    def samples(self) -> pd.DataFrame:
        """One row for each reading of the GPUs and the engine's own metrics."""
        return measurements.samples_frame(self.results)

    @cached_property
    def decision(self) -> pd.DataFrame:
        """One row for each arm, with its status and the reason for it."""
        return conclusions.decision_frame(self.results, self.decided)

    @cached_property
    def fleet(self) -> pd.DataFrame:
        """One row for each arm, with the replicas, GPUs and cost that the study's `demand` takes."""
        return conclusions.fleet_frame(self.results, self.decided)

    @cached_property
    def diagnosed(self) -> list[Bottleneck]:
        """What held each cell back, as typed values. `bottlenecks` is their table."""
        return [bottleneck_of(cell, self.results.stored_arms[cell.arm]) for cell in self.results.cells]

    @cached_property
    def bottlenecks(self) -> pd.DataFrame:
        """One row for each cell, with what held it back, the evidence, and the settings to try."""
        return conclusions.bottlenecks_frame(self.results, self.diagnosed)

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        """One row for each load point and metric."""
        return conclusions.verdicts_frame(all_verdicts(self.results))

    @cached_property
    def quality(self) -> pd.DataFrame:
        """One row for each arm and metric of the quality checks."""
        return conclusions.quality_frame(self.results)

    @cached_property
    def capacity(self) -> pd.DataFrame:
        """One row for each arm of a search for the highest load."""
        return conclusions.capacity_frame(self.capacities, self.study.load_scale)

    @cached_property
    def tuning(self) -> pd.DataFrame:
        """One row for each arm that was tuned."""
        return conclusions.tuning_frame(self.gains)

    @cached_property
    def candidates(self) -> pd.DataFrame:
        """One row for each set of settings that the tuner tried."""
        return conclusions.candidates_frame(self.results)

    @cached_property
    def differences(self) -> pd.DataFrame | None:
        """In a comparison, one row for each condition that differs, and one column for each run."""
        comparison = self.results.comparison
        return pd.DataFrame(comparison.differences).T if comparison else None

    def select(self, **wanted: Any) -> Self:
        """Keep some of the cells, and derive the tables, verdicts and answer from those alone.

        Give one value or a list for any of `arm`, `engine`, `concurrency`, `batch_size`, `request_rate`,
        `asked_input_tokens` and `asked_output_tokens`. Compared runs also have `run`. Nothing stored changes.

        >>> run.select(arm=["ollama", "llama.cpp"], asked_output_tokens=24)
        """
        return type(self)(self.results.select(**wanted))

    def rejudge(self, **keys: Any) -> Self:
        """Judge the same measurements by another `slo`, `demand`, `margin_percent` or `gpu_price_per_hour`.

        It also takes `baseline`. What you leave out stays as it is. An `slo` or a `demand` replaces the whole
        of it, and `slo={}` or `demand={}` removes it. Nothing stored changes.

        >>> run.rejudge(slo={"ttft_p95_ms": 300}, gpu_price_per_hour=2.5)
        >>> run.rejudge(demand={"users": 200, "headroom_percent": 20}).fleet
        """
        return type(self)(self.results.rejudge(**keys))

    def __repr__(self) -> str:
        cells = self.results.cells
        requests = sum(len(repeat.trial.requests) for cell in cells for repeat in cell.repeats)
        sizes = f"{count(len(self.arms), 'arm')}, {count(len(cells), 'cell')}, {count(requests, 'request')}"
        # A comparison has no folder, and a published page shows no path.
        hides_path = self.results.comparison or HIDDEN_NOTE in self.manifest.notes
        place = "" if hides_path else f", stored in {resources.as_typed(self.path)}"
        return f"<Run {self.results.title}: {sizes}{place}>"
