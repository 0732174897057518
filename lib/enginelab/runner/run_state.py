"""Which trials a run has stored and which are pending. It refuses a study that would invalidate them."""

import hashlib
import random
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from enginelab.common import resources
from enginelab.common.errors import InputError
from enginelab.common.strict import Role
from enginelab.common.text import count
from enginelab.serving.runtimes import machine
from enginelab.store.directory import RunDirectory
from enginelab.store.records import Machine, Manifest, PlannedCell, PromptBlock, now
from enginelab.store.trial import Trial
from enginelab.study.arm import Arm, SharedKeys
from enginelab.study.point import Point
from enginelab.study.schema import Study
from enginelab.workloads.traces import trace_files

_TIMED_BLOCK = 1009  # prompt numbers set aside for a timed cell; past them, only first words repeat


@dataclass(frozen=True)
class Task:
    arm: str
    point: Point
    repeat: int

    @property
    def cell(self) -> str:
        return self.point.cell_of(self.arm)


def directory_of(study: Study) -> RunDirectory:
    """A smoke test never displaces real results."""
    directory = RunDirectory(study.directory)
    if study.smoke and directory.holds_run() and not directory.manifest().study.smoke:
        return RunDirectory(study.directory / "smoke")
    return directory


class RunState:
    """Creating one changes nothing on disk. `open` does, so call that while holding the directory's lock."""

    def __init__(self, study: Study, directory: RunDirectory, kind_conditions: dict[str, Any]) -> None:
        self.directory, self._study = directory, study
        self.manifest = manifest = Manifest(
            origin="measured",
            enginelab=version("enginelab"),
            created=now(),
            resumed=now(),
            parameters=study.parameters(),
            title=study.title,
            repeats=study.rounds,
            forces_length=study.forces_length,
            conditions=_conditions(study) | kind_conditions,
            machine=machine.describe(),
            arms={name: arm.given() for name, arm in study.resolved_arms.items()},
            cells=[],
        )
        stored = directory.manifest() if directory.holds_run() else None
        if stored and stored.origin != "measured":
            raise InputError(f"{directory.path} holds imported results; choose another `out`")
        self._replaces_smoke = bool(stored and stored.study.smoke)
        kept = directory.trial_metadata() if stored and not self._replaces_smoke else []
        self.trials = {(each.cell, each.repeat): each for each in kept}
        self._arms_with_results = {each.arm for each in kept if each.succeeded}
        seed = study.seed
        if stored and self._arms_with_results:
            self._refuse_changes(stored)
            seed, manifest.created, manifest.cells = stored.seed, stored.created, stored.cells
            manifest.tokenizer, manifest.cluster_hardware = stored.tokenizer, stored.cluster_hardware
            manifest.revisions, manifest.prompt_blocks = stored.revisions, stored.prompt_blocks
            if self._arms_with_results - manifest.arms.keys():  # the study was narrowed, so keep the order
                earlier = {name: arm for name, arm in stored.arms.items() if name in self._arms_with_results}
                manifest.arms = earlier | manifest.arms
            manifest.parameters = _widened(study, stored, list(manifest.arms))
        self.seed = manifest.seed = random.SystemRandom().randrange(1 << 31) if seed is None else seed

    def open(self, tokenizer: str | None, notes: list[str], *, retry_failed: bool) -> None:
        manifest, study = self.manifest, self._study
        if self._arms_with_results and bool(tokenizer) != bool(manifest.tokenizer):
            was = "with" if manifest.tokenizer else "without"
            raise self._refusal(f"its prompts were made {was} a tokenizer, and these would not be")
        if self._replaces_smoke:
            self.directory.set_all_aside("smoke")
        for key, meta in list(self.trials.items()):
            is_retried = (retry_failed and meta.arm in study.arms) or meta.arm not in self._arms_with_results
            if is_retried and not meta.succeeded:
                self.directory.set_aside(self.trials.pop(key))
        measured = {cell for cell, _ in self.trials}
        manifest.cells = [cell for cell in manifest.cells if cell.cell in measured]
        manifest.tokenizer, manifest.notes = tokenizer, notes
        self.plan([Task(arm, point, 0) for arm in study.arms for point in study.points])

    def plan(self, tasks: list[Task]) -> None:
        """A planned cell is a row of the results, even if it is never measured."""
        cells = [*self.manifest.cells, *(PlannedCell.of(task.arm, task.point) for task in tasks)]
        self.manifest.cells = list({cell.cell: cell for cell in cells}.values())
        self.save()

    def save(self) -> None:
        self.directory.write_manifest(self.manifest)

    def is_pending(self, task: Task) -> bool:
        return (task.cell, task.repeat) not in self.trials

    def add(self, trial: Trial) -> None:
        self.directory.write_trial(trial)
        self.trials[trial.meta.cell, trial.meta.repeat] = trial.meta

    def first_prompt(self, task: Task) -> int:
        """Arms share a block of prompts, but a running server never gets one twice, since it may cache it."""
        arm, blocks = self._study.resolved_arms[task.arm], self.manifest.prompt_blocks
        server = arm.url and hashlib.sha256(f"{arm.url} {arm.model}".encode()).hexdigest()[:12]
        shared = blocks.setdefault(f"{task.point.key}/{task.repeat}", [])
        block = next((block for block in shared if server not in block.servers), None)
        if block is None:
            start = max((each.end for group in blocks.values() for each in group), default=0)
            size = self._study.requests_at(task.point) or _TIMED_BLOCK
            shared.append(block := PromptBlock(start=start, end=start + size))
        if server:
            block.servers.append(server)
        self.save()
        return block.start

    def _refuse_changes(self, stored: Manifest) -> None:
        study, manifest = self._study, self.manifest
        pairs = [("", stored.conditions, manifest.conditions)]
        if study.seed is not None:
            pairs.append(("", {"seed": stored.seed}, {"seed": study.seed}))
        for name, arm in manifest.arms.items():
            if name in self._arms_with_results:
                pairs.append((f"arms.{name}.", stored.arms.get(name, {}), arm))
        if not study.cluster and any(not arm.url for arm in study.resolved_arms.values()):
            pairs.append(("this machine's ", _hardware(stored.machine), _hardware(manifest.machine)))
        for prefix, before, after in pairs:
            for key in sorted((before.keys() | after.keys()) - set(Arm.keys_with(Role.MAY_CHANGE))):
                if before.get(key) != after.get(key):
                    was, given = (str(side.get(key, "unset"))[:100] for side in (before, after))
                    raise self._refusal(f"{prefix}{key} was {was} and is now {given}")

    def _refusal(self, why: str) -> InputError:
        return InputError(
            f"{self.directory.path} holds results that this study would invalidate: {why}; "
            "choose another `out`, or give a changed arm a new name"
        )


def _widened(study: Study, stored: Manifest, arms: list[str]) -> dict[str, Any]:
    """Add the stored arms, loads, lengths and repeats to the study, so that it describes the whole run."""
    parameters, before = study.parameters(), stored.study
    for key, values, earlier in (
        (study.axis, study.levels, [] if study.has_sessions else before.levels),
        ("input_tokens", study.inputs, before.inputs),
        ("output_tokens", study.outputs, before.outputs),
    ):
        if set(earlier) - set(values) and None not in (*earlier, *values):
            parameters[key] = sorted({*earlier, *values})
    if before.repeats > study.repeats:
        parameters["repeats"] = before.repeats
    if not study.baseline and before.baseline in set(arms) - study.arms.keys():
        parameters["baseline"] = before.baseline
    changed = [key for key in SharedKeys.model_fields if parameters.get(key) != stored.parameters.get(key)]

    def as_stored(arm: str) -> dict[str, Any]:
        """The arm keeps what it had inherited, where the study's own key has changed since."""
        inherited = {key: stored.arms[arm].get(key, Arm.model_fields[key].default) for key in changed}
        return {**stored.parameters["arms"].get(arm, stored.arms[arm]), **inherited}

    return parameters | {"arms": {arm: parameters["arms"].get(arm) or as_stored(arm) for arm in arms}}


def what_is_stored(directory: RunDirectory) -> str:
    """A sentence for whoever has interrupted a run."""
    if not directory.holds_run():
        return "Nothing was stored yet."
    manifest, trials = directory.manifest(), len(directory.trial_metadata())
    planned = len(manifest.cells) * (manifest.repeats or 1)
    # A search plans its cells as it goes.
    is_known = not manifest.study.has_sessions and trials <= planned
    stored = f"{trials:,} of {count(planned, 'trial')}" if is_known else count(trials, "trial")
    return f"{stored} {'is' if trials == 1 else 'are'} stored in {resources.as_typed(directory.path)}."


def _conditions(study: Study) -> dict[str, Any]:
    """The keys that change every cell's work. Those that arms inherit are compared arm by arm instead."""
    free, files = {*SharedKeys.model_fields, *Study.keys_with(Role.MAY_CHANGE)}, Study.keys_with(Role.FILE)
    return {
        key: _fingerprint(Path(value).expanduser()) if key in files else value
        for key, value in study.given().items()
        if key not in free
    }


def _fingerprint(path: Path) -> str:
    digest = hashlib.sha256()
    for each in filter(Path.is_file, trace_files(path)):
        try:
            with each.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as fault:
            raise InputError(f"cannot read {each}: {fault.strerror}") from None
    return f"sha256:{digest.hexdigest()[:16]}"


def _hardware(described: Machine) -> dict[str, Any]:
    if gpus := sorted({gpu.name for gpu in described.gpus}):
        return {"GPU": ", ".join(gpus)}
    return {"CPU": f"{described.cores} × {described.cpu}"}
