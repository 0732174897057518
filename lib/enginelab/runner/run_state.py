"""What a run has stored and what it still owes. Refuses a study that would invalidate stored cells."""

import hashlib
import random
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from enginelab.common.errors import InputError
from enginelab.serving.runtimes import machine
from enginelab.store.directory import RunDirectory
from enginelab.store.trial import Trial
from enginelab.study.point import Point
from enginelab.study.schema import Study
from enginelab.workloads.traces import trace_files

# The study's keys that shape every cell. Any other may change between sessions of one run.
_CONDITIONS = (
    *("arrival", "burstiness", "input_tokens_stddev", "output_tokens_stddev", "images", "unique_prompts"),
    *("force_length", "streaming", "tokenizer", "requests", "duration_s", "warmup_requests", "smoke"),
    *("sessions", "stagger"),
)
_TIMED_BLOCK = 1009  # prompt numbers set aside for a timed cell; past them, only first words repeat


@dataclass(frozen=True)
class Task:
    arm: str
    point: Point
    repeat: int

    @property
    def cell(self) -> str:
        return f"{self.arm}/{self.point.key}"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def directory_of(study: Study) -> RunDirectory:
    """A smoke test never displaces real results."""
    directory = RunDirectory(study.directory)
    if study.smoke and directory.holds_run() and not directory.manifest()["study"].get("smoke"):
        return RunDirectory(study.directory / "smoke")
    return directory


class RunState:
    """Making one changes nothing on disk; `open` does, and needs the directory's lock."""

    def __init__(self, study: Study, directory: RunDirectory) -> None:
        self.directory, self._study = directory, study
        stored = directory.manifest() if directory.holds_run() else {}
        if stored.get("origin", "measured") != "measured":
            raise InputError(f"{directory.path} holds imported results; choose another `out`")
        self._replaces_smoke = bool(stored.get("study", {}).get("smoke"))
        self._stored = {} if self._replaces_smoke else stored
        facts = directory.trial_facts() if self._stored else []
        self.trials = {(each["cell"], each["repeat"]): each for each in facts}
        self._proven = {each["arm"] for each in facts if each["succeeded"]}
        self._machine = machine.describe()
        if self._proven:
            self._refuse_changes()
        kept = self._stored.get("seed") if self._proven else None
        seeds = (study.seed, kept, random.SystemRandom().randrange(1 << 31))
        self.seed: int = next(seed for seed in seeds if seed is not None)

    def open(self, tokenizer: str | None, notes: list[str]) -> None:
        stored, study = self._stored, self._study
        if self._proven and bool(tokenizer) != bool(stored["tokenizer"]):
            was = "with" if stored["tokenizer"] else "without"
            raise self._refusal(f"its prompts were made {was} a tokenizer, and these would not be")
        if self._replaces_smoke:
            self.directory.set_all_aside("smoke")
        for key, facts in list(self.trials.items()):
            # In a search, a load that nothing survives is an answer.
            is_pending = facts["arm"] in study.arms and not study.is_capacity
            if not facts["succeeded"] and (facts["arm"] not in self._proven or is_pending):
                self.directory.set_aside(self.trials.pop(key))
        measured = {cell for cell, _ in self.trials}
        self.manifest: dict[str, Any] = {
            "origin": "measured",
            "enginelab": version("enginelab"),
            "created": stored["created"] if self._proven else now(),
            "resumed": now(),
            "study": study.parameters(),
            "title": study.title,
            "seed": self.seed,
            "repeats": study.rounds,
            "forces_length": study.forces_length,
            "tokenizer": tokenizer,
            "conditions": self._conditions,
            "machine": self._machine,
            "arms": self._arms() | {
                name: arm for name, arm in stored.get("arms", {}).items()
                if name in self._proven and name not in study.arms
            },
            "cells": [cell for cell in stored.get("cells", []) if cell["cell"] in measured],
            "revisions": stored["revisions"] if self._proven else {},
            "prompt_blocks": stored["prompt_blocks"] if self._proven else {},
            "cluster_hardware": stored.get("cluster_hardware") if self._proven else None,
            "notes": notes,
        }  # fmt: skip
        self.plan([Task(arm, point, 0) for arm in study.arms for point in study.points])

    def plan(self, tasks: list[Task]) -> None:
        """A planned cell is a row of the results, even if it is never measured."""
        cells = {cell["cell"]: cell for cell in self.manifest["cells"]}
        cells |= {task.cell: {"cell": task.cell, "arm": task.arm, **task.point.columns()} for task in tasks}
        self.manifest["cells"] = list(cells.values())
        self.save()

    def save(self) -> None:
        self.directory.write_manifest(self.manifest)

    def is_pending(self, task: Task) -> bool:
        return (task.cell, task.repeat) not in self.trials

    def add(self, trial: Trial) -> None:
        self.directory.write_trial(trial)
        self.trials[trial.facts["cell"], trial.facts["repeat"]] = trial.facts

    def first_prompt(self, task: Task) -> int:
        """Arms share a block of prompts. A running server has a memory, so it never gets one twice."""
        arm, blocks = self._study.resolved_arms[task.arm], self.manifest["prompt_blocks"]
        server = arm.url and hashlib.sha256(f"{arm.url} {arm.model}".encode()).hexdigest()[:12]
        shared = blocks.setdefault(f"{task.point.key}/{task.repeat}", [])
        block = next((block for block in shared if server not in block["servers"]), None)
        if block is None:
            start = max((each["end"] for group in blocks.values() for each in group), default=0)
            size = self._study.requests_at(task.point) or _TIMED_BLOCK
            shared.append(block := {"start": start, "end": start + size, "servers": []})
        block["servers"] += [server] if server else []
        self.save()
        return int(block["start"])

    @cached_property  # it hashes the study's files
    def _conditions(self) -> dict[str, Any]:
        study = self._study
        conditions = {key: value for key, value in study.given().items() if key in _CONDITIONS}
        for key in ("input_file", "trace"):
            if name := getattr(study, key):
                conditions[key] = _fingerprint(Path(name).expanduser())
        if study.is_capacity:  # the search goes by the SLO, and ends trials by it
            return conditions | {"load": "users", "slo": study.slo, "context": study.context}
        return conditions | {"load": study.axis}

    def _arms(self) -> dict[str, dict[str, Any]]:
        return {name: arm.given() for name, arm in self._study.resolved_arms.items()}

    def _refuse_changes(self) -> None:
        stored, study = self._stored, self._study
        pairs = [("", stored["conditions"], self._conditions)]
        if study.seed is not None:
            pairs.append(("", {"seed": stored["seed"]}, {"seed": study.seed}))
        for name, arm in self._arms().items():
            if name in self._proven:
                pairs.append((f"arms.{name}.", stored["arms"][name], arm))
        if not study.cluster and any(not arm.url for arm in study.resolved_arms.values()):
            pairs.append(("this machine's ", _hardware(stored["machine"]), _hardware(self._machine)))
        for prefix, before, after in pairs:
            for key in sorted((before.keys() | after.keys()) - {"api_key_env"}):
                if before.get(key) != after.get(key):
                    was, given = (str(side.get(key, "unset"))[:100] for side in (before, after))
                    raise self._refusal(f"{prefix}{key} was {was} and is now {given}")

    def _refusal(self, why: str) -> InputError:
        return InputError(
            f"{self.directory.path} holds results that this study would invalidate: {why}; "
            "choose another `out`, or give a changed arm a new name"
        )


def _fingerprint(path: Path) -> str:
    digest = hashlib.sha256()
    for each in filter(Path.is_file, trace_files(path)):
        try:
            with each.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as fault:
            raise InputError(f"cannot read {each}: {fault.strerror}") from None
    return f"sha256:{digest.hexdigest()[:16]}"


def _hardware(described: dict[str, Any]) -> dict[str, Any]:
    if gpus := sorted({gpu["name"] for gpu in described["gpus"]}):
        return {"GPU": ", ".join(gpus)}
    return {"CPU": f"{described['cores']} × {described['cpu']}"}
