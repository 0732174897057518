"""Which trials a run has stored and which are pending. It refuses a study that would invalidate them."""

import hashlib
import random
import uuid
from collections import defaultdict
from importlib.metadata import version
from typing import Any

from enginelab.common import resources
from enginelab.common.errors import InputError
from enginelab.common.text import count, map_text
from enginelab.runner import resume
from enginelab.runner.task import Task
from enginelab.serving.identity import facts_beforehand
from enginelab.serving.runtimes import machine
from enginelab.store.directory import RunDirectory
from enginelab.store.records import Facts, Manifest, PlannedCell, PromptBlock, now, what_changed
from enginelab.store.trial import Trial
from enginelab.study.arm import Arm
from enginelab.study.schema import Study
from enginelab.study.secrets import without_secrets
from enginelab.workloads.sources import prompt_shape
from enginelab.workloads.workload import Workload

_TIMED_BLOCK = 1009  # prompt numbers set aside for a timed cell; past them, only first words repeat


class RunState:
    """Creating one changes nothing on disk. `open` does, so call that while holding the directory's lock."""

    def __init__(self, study: Study, directory: RunDirectory, kind_conditions: dict[str, Any]) -> None:
        self.directory, self.asked, secrets = directory, study, study.secrets
        directory.refuse_stray_trials()
        stored = directory.manifest() if directory.holds_run() else None
        stored = stored and stored.blanked(secrets).blanked(stored.secrets)
        if stored and stored.origin != "measured":
            raise InputError(f"{directory.path} holds imported results; choose another `out`")
        self._replaces_smoke = bool(stored and stored.study.smoke)
        kept = directory.trial_metadata() if stored and not self._replaces_smoke else []
        tuning = stored.tuning if stored and any(each.succeeded for each in kept) else None
        self.study = study.with_variants(tuning.variants) if tuning else study  # with the tuner's arms
        self.manifest = manifest = Manifest(
            id=uuid.uuid4().hex,
            origin="measured",
            enginelab=version("enginelab"),
            created=now(),
            resumed=now(),
            parameters=study.parameters(),
            title=study.title,
            repeats=study.rounds,
            forces_length=study.forces_length,
            conditions=resume.conditions(study) | kind_conditions,
            machine=machine.describe(),
            arms={name: arm.given() for name, arm in self.study.resolved_arms.items()},
            cells=[],
            tuning=tuning,
        ).blanked(secrets)
        self.trials = {(each.cell, each.repeat): each for each in kept}
        self._arms_with_results = {each.arm for each in kept if each.succeeded}
        self.facts: defaultdict[str, Facts] = defaultdict(dict)  # of each arm's stored trials
        self.earlier = resume.first_release_launches(directory, kept)
        self._is_of_first_release = bool(stored and any(each.succeeded and not each.run for each in kept))
        seed = study.seed
        if stored and self._arms_with_results:
            if change := resume.changed_setting(study, stored, manifest, self._arms_with_results):
                raise self._refusal(change)
            measured = {each.launch for each in kept if each.succeeded}
            for launch in directory.launches():
                if launch.id in measured:
                    self.facts[launch.arm] = launch.facts | self.facts[launch.arm]
            manifest.id, manifest.inputs, manifest.stagger_s = (
                stored.id or manifest.id,
                stored.inputs,
                stored.stagger_s,
            )
            arms = [Arm.model_construct(**arm) for arm in stored.arms.values()]
            manifest.prompt_shape = stored.prompt_shape or prompt_shape(study, arms)
            seed, manifest.created, manifest.cells = stored.seed, stored.created, stored.cells
            manifest.tokenizer, manifest.cluster_hardware = stored.tokenizer, stored.cluster_hardware
            manifest.client_processes = stored.client_processes
            manifest.revisions, manifest.prompt_blocks = stored.revisions, stored.prompt_blocks
            if self._arms_with_results - manifest.arms.keys():  # the study was narrowed, so keep the order
                earlier = {name: arm for name, arm in stored.arms.items() if name in self._arms_with_results}
                manifest.arms = earlier | manifest.arms
            manifest.parameters = resume.widened(study, stored, list(manifest.arms))
        self.seed = manifest.seed = random.SystemRandom().randrange(1 << 31) if seed is None else seed

    def open(
        self, workload: Workload, tokenizer: str | None, notes: list[str], *, retry_failed: bool
    ) -> None:
        manifest, study, retried = self.manifest, self.study, []
        if self._replaces_smoke:
            self.directory.set_all_aside("smoke")
        for key, meta in list(self.trials.items()):
            is_retried = (retry_failed and meta.arm in study.arms) or meta.arm not in self._arms_with_results
            if is_retried and not meta.succeeded:
                retried.append(self.trials.pop(key))
        self.directory.set_aside(retried)
        measured = {cell for cell, _ in self.trials}
        manifest.cells = [
            cell
            for cell in manifest.cells
            if cell.cell in measured or self.directory.damaged_trials_of(cell.cell)
        ]
        manifest.tokenizer, manifest.notes = tokenizer, notes
        manifest.inputs, manifest.prompt_shape = workload.inputs, workload.sources.shape
        self.plan([Task(arm, point, 0) for arm in self.asked.arms for point in study.points])

    def plan(self, tasks: list[Task]) -> None:
        """A planned cell is a row of the results, even if it is never measured."""
        cells = [*self.manifest.cells, *(PlannedCell.of(task.arm, task.point) for task in tasks)]
        self.manifest.cells = list({cell.cell: cell for cell in cells}.values())
        self.save()

    def add_variants(self) -> Study:
        self.study = self.asked.with_variants(self.manifest.tuning.variants if self.manifest.tuning else {})
        for name, arm in self.study.resolved_arms.items():
            self.manifest.arms.setdefault(name, without_secrets(arm.given(), self.study.secrets))
        self.save()
        return self.study

    def is_candidate(self, arm: str) -> bool:
        return bool(
            self.manifest.tuning and any(each.name == arm for each in self.manifest.tuning.candidates)
        )

    def save(self) -> None:
        self.directory.write_manifest(self.manifest)

    def is_pending(self, task: Task) -> bool:
        return (task.cell, task.repeat) not in self.trials

    def add(self, trial: Trial) -> None:
        trial.meta.run = self.manifest.id
        self.directory.write_trial(trial)
        self.trials[trial.meta.cell, trial.meta.repeat] = trial.meta

    def first_prompt(self, task: Task, attempt: int = 0) -> int:
        """Arms share a block of prompts, but a running server never gets one twice, since it may cache it."""
        arm, blocks = self.study.resolved_arms[task.arm], self.manifest.prompt_blocks
        server = (
            arm.url
            and hashlib.sha256(f"{self.manifest.arms[task.arm]['url']} {arm.model}".encode()).hexdigest()[:12]
        )
        stage = "search/" if self.is_candidate(task.arm) else ""  # a gain is measured on other prompts
        shared = blocks.setdefault(f"{stage}{task.point.key}/{task.repeat}{'+' * attempt}", [])
        block = next((block for block in shared if server not in block.servers), None)
        if block is None:
            start = max((each.end for group in blocks.values() for each in group), default=0)
            size = self.study.requests_at(task.point) or _TIMED_BLOCK
            shared.append(block := PromptBlock(start=start, end=start + size))
        if server:
            block.servers.append(server)
        self.save()
        return block.start

    def refuse_changed_inputs(self, workload: Workload) -> None:
        """Hold the files and the servers against the stored trials, which settings alone cannot do."""
        manifest, study = self.manifest, self.study
        if not self._arms_with_results:
            return
        if bool(workload.tokenizer) != bool(manifest.tokenizer):
            was = "with" if manifest.tokenizer else "without"
            raise self._refusal(f"its prompts were made {was} a tokenizer, and these would not be")
        if change := what_changed(manifest.inputs, workload.inputs):
            raise self._refusal(change)
        waiting = [arm for arm in study.arms if self._has_work(arm)]
        if waiting and self._is_of_first_release:
            if workload.sources.own.first_release_sent_less:
                raise self._refusal(
                    "an earlier release left the input file's request fields and system turns out"
                )
            if study.trace and study.request_rate:
                raise self._refusal("an earlier release played the trace at another rate than was asked")
        for arm in self._arms_with_results.intersection(waiting):
            facts = map_text(facts_beforehand(study, arm), study.secrets.blank)
            if change := what_changed(self.facts[arm], facts):
                raise self._refusal(f"for the arm '{arm}', {change}")

    def _has_work(self, arm: str) -> bool:
        study = self.study
        keys = ((point.cell_of(arm), repeat) for point in study.points for repeat in range(study.rounds))
        # A search chooses its loads as it goes.
        return study.kind.searches_load or not all(
            key in self.trials and self.trials[key].succeeded for key in keys
        )

    def _refusal(self, why: str) -> InputError:
        return InputError(
            f"{self.directory.path} holds results that this study would invalidate: {why}; "
            "choose another `out`, or give a changed arm a new name"
        )


def what_is_stored(directory: RunDirectory) -> str:
    """A sentence for whoever has interrupted a run."""
    if not directory.holds_run():
        return "Nothing was stored yet."
    manifest, trials = directory.manifest(), len(directory.trial_metadata())
    planned = len(manifest.cells) * (manifest.repeats or 1)
    # A search plans its cells as it goes.
    is_known = not (manifest.study.kind.searches_load or manifest.tuning) and trials <= planned
    stored = f"{trials:,} of {count(planned, 'trial')}" if is_known else count(trials, "trial")
    return f"{stored} {'is' if trials == 1 else 'are'} stored in {resources.as_typed(directory.path)}."
