"""A run directory in memory, before anything is judged. What must not be pooled is left out here."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from enginelab.analysis.arms import ArmRecord, read_arms
from enginelab.analysis.cells import Row
from enginelab.analysis.fairness import Flag
from enginelab.analysis.trials import TrialFigures, reduce_trial
from enginelab.common.text import count, join
from enginelab.store.directory import RunDirectory
from enginelab.store.quality import CheckResult
from enginelab.store.records import Facts, Launch, Manifest, what_changed
from enginelab.study.point import Point


@dataclass(frozen=True)
class StoredRun:
    path: Path
    manifest: Manifest
    arms: dict[str, ArmRecord]
    planned: dict[str, Row]
    trials: dict[str, list[TrialFigures]]
    flags: dict[str, list[Flag]]  # of each cell that has a stored trial which does not count
    left_out: list[str]  # a sentence about each file that does not count
    check_results: dict[tuple[str, str], CheckResult]
    # The tuner's candidates, whose trials are in `trials` too. They only chose, so no ranking has them.
    candidates: dict[str, tuple[Row, ArmRecord]]

    @classmethod
    def read(cls, path: Path) -> "StoredRun":
        directory = RunDirectory(path.expanduser().absolute())
        secrets = (manifest := directory.manifest()).secrets
        launches = [launch.blanked(secrets) for launch in directory.launches()]
        planned = {cell.cell: cell.model_dump() for cell in manifest.cells}
        axes = {name: Point.of(cell).axis for name, cell in planned.items()}
        # A run that is still going may have planned more cells since its manifest was read.
        trials = [
            reduce_trial(each, axes[each.meta.cell]) for each in directory.trials() if each.meta.cell in axes
        ]
        changed = _changed_launches(launches, {trial.meta.launch for trial in trials if trial.meta.succeeded})
        manifest, checked = manifest.blanked(secrets), directory.check_results()
        manifest.notes = [*directory.notes(), *manifest.notes]
        arms = read_arms(manifest, [launch for launch in launches if launch.id not in changed])
        pooled = _by_cell((trial for trial in trials if trial.meta.launch not in changed), planned, arms)
        flags = {cell: _flags(cell, directory, trials, changed) for cell in planned}
        names = {each.name for each in manifest.tuning.candidates} if manifest.tuning else set()
        tried = {cell["arm"]: (cell, arms[cell["arm"]]) for cell in planned.values() if cell["arm"] in names}
        arms = {name: arm for name, arm in arms.items() if name not in names}
        planned = {name: cell for name, cell in planned.items() if cell["arm"] not in names}
        return cls(directory.path, manifest, arms, planned, pooled, flags, directory.notes(), checked, tried)


def _changed_launches(launches: Iterable[Launch], measured: set[str | None]) -> dict[str | None, str]:
    """The launches that differ from their arm's earlier ones, each with the difference."""
    known: defaultdict[str, Facts] = defaultdict(dict)
    changed: dict[str | None, str] = {}
    for launch in (launch for launch in launches if launch.id in measured):
        if change := what_changed(known[launch.arm], launch.facts):
            changed[launch.id] = change
        else:
            known[launch.arm] |= launch.facts
    return changed


def _flags(
    cell: str, directory: RunDirectory, trials: list[TrialFigures], changed: Mapping[str | None, str]
) -> list[Flag]:
    flags = []
    if damaged := [path.name for path in directory.damaged_trials_of(cell)]:
        flags.append(Flag("damaged_trial", f"a damaged file is left out ({join(damaged)})"))
    if changed and (
        later := [each for each in trials if each.meta.cell == cell and each.meta.launch in changed]
    ):
        reason = (
            f"{changed[later[0].meta.launch]}, so its figures leave out {count(len(later), 'later trial')}"
        )
        flags.append(Flag("server_changed", reason))
    return flags


def _by_cell(
    reduced: Iterable[TrialFigures], planned: Mapping[str, Row], arms: Mapping[str, ArmRecord]
) -> dict[str, list[TrialFigures]]:
    trials: dict[str, list[TrialFigures]] = {cell: [] for cell in planned}
    seen: dict[str, set[str]] = {}  # the prompts that each server's cache may hold
    for trial in sorted(reduced, key=lambda trial: trial.meta.started or ""):
        sent = seen.setdefault(
            arms[planned[trial.meta.cell]["arm"]].settings.url or trial.meta.launch or "", set()
        )
        repeated = np.zeros(len(trial.columns["ok"]), bool)
        for index, prompt in enumerate(trial.columns["prompt_hash"]):
            # Only the user's own prompts can repeat by accident, and only they leave this unknown.
            repeated[index] = (
                prompt is not None and prompt in sent and np.isnan(trial.columns["reusable_tokens"][index])
            )
            sent.add(prompt)
        trial.columns["repeated"] = repeated
        trials[trial.meta.cell].append(trial)
    return {cell: sorted(each, key=lambda trial: trial.meta.repeat) for cell, each in trials.items()}
