"""A copy of a run that can be shown to anyone. It has only the fields that are named here."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa

from enginelab.store import allowlist
from enginelab.store.allowlist import Hider
from enginelab.store.directory import RunDirectory
from enginelab.store.public_names import PublicNames
from enginelab.store.records import Launch, Manifest, TuningLog, fingerprint
from enginelab.store.trial import Trial
from enginelab.study.quality import STORED_REFERENCE

HIDDEN_NOTE = (
    "This page shows only what is known to be harmless. It hides addresses, host names, paths, logs, "
    "replies, the details of errors, and text in `args`, `env`, `executable`, `headers` and `extra_body`. "
    "Equal values have the same alias, such as hidden-1."
)
_OF_MANIFEST = {
    *("format_version", "id", "origin", "enginelab", "created", "resumed", "seed", "repeats"),
    *("forces_length", "machine", "cluster_hardware", "work_left"),
}
_OF_LAUNCH = {
    *("id", "arm", "started", "api", "runtime", "digest", "package", "revision", "format", "config", "tool"),
    *(
        "gguf_bytes",
        "sequences",
        "slot_tokens",
        "machine",
        "gpus",
        "ready_s",
        "probe",
        "took_s",
        "log_facts",
        "memory",
        "router",
    ),
}
_VERSION = re.compile(r"[vb]?\d[\w.+-]{0,39}")


def scrubbed_copy(source: Path, target: Path, hider: Hider) -> None:
    original = RunDirectory(source)
    copy = RunDirectory(target)
    secrets = original.manifest().secrets
    manifest = original.manifest().blanked(secrets)
    # An arm that the study has dropped leaves its launches behind.
    launches = [launch for launch in original.launches() if launch.arm in manifest.arms]
    names = PublicNames(manifest, launches, hider)
    # A launch's id holds its arm's name.
    ids: dict[str | None, str] = {launch.id: f"{number:05}" for number, launch in enumerate(launches)}
    measured = set[str | None]()
    for trial in original.trials():
        meta = trial.meta
        renamed = {
            "arm": names.arm(meta.arm),
            "cell": names.cell(meta.cell, meta.arm),
            "launch": meta.launch and ids.get(meta.launch, fingerprint(meta.launch)),
        }
        copy.write_trial(_trial(Trial(meta.model_copy(update=renamed), trial.table), hider))
        if meta.succeeded:
            measured.add(meta.launch)
    for cell in manifest.cells:
        for number, _ in enumerate(original.damaged_trials_of(cell.cell), 1):
            copy.write_damaged_trial(names.cell(cell.cell, cell.arm), number)
    for launch in launches:
        shown = _launch(launch.blanked(secrets), manifest, hider, launch.id in measured)
        shown.id = ids[launch.id]
        shown.arm = names.arm(launch.arm)
        shown.notes = list(map(names.in_text, shown.notes))
        copy.write_launch(shown)
    for result in original.check_results().values():
        error = result.error and allowlist.message(result.error)
        renamed = {"arm": names.arm(result.arm), "launch": ids.get(result.launch)}
        copy.write_check_result(result.model_copy(update={"continuations": {}, "error": error} | renamed))
    damage = [f"A stored file {why}." for why in original.left_out.values()]
    copy.write_manifest(_manifest(manifest, damage, names, hider))


def _manifest(manifest: Manifest, damage: list[str], names: PublicNames, hider: Hider) -> Manifest:
    notes = (names.in_text(allowlist.note(note)) for note in manifest.notes)
    shown = manifest.model_dump(include=_OF_MANIFEST) | {
        "title": names.title,
        "parameters": _parameters(manifest, names, hider),
        "arms": {names.arm(name): hider.settings(arm) for name, arm in manifest.arms.items()},
        "cells": [
            cell.model_copy(update={"cell": names.cell(cell.cell, cell.arm), "arm": names.arm(cell.arm)})
            for cell in manifest.cells
        ],
        "conditions": hider.settings(manifest.conditions),
        "tokenizer": manifest.tokenizer and hider.model(manifest.tokenizer),
        "tuning": manifest.tuning and _tuning(manifest.tuning, names, hider),
        "notes": [*damage, *(note for note in notes if note != HIDDEN_NOTE), HIDDEN_NOTE],
    }
    return Manifest.model_validate(shown)


def _parameters(manifest: Manifest, names: PublicNames, hider: Hider) -> dict[str, Any]:
    shown = hider.settings(manifest.parameters)
    if "arms" in shown:
        shown["arms"] = {names.arm(name): arm for name, arm in shown["arms"].items()}
    if shown.get("baseline"):
        shown["baseline"] = names.arm(shown["baseline"])
    quality = shown.get("quality")
    if isinstance(quality, dict) and manifest.reference_arm == STORED_REFERENCE:
        run, _, arm = manifest.parameters["quality"]["reference"].rpartition(":")
        quality["reference"] = f"{hider.hide(run)}:{hider.hide(arm)}"
    elif isinstance(quality, dict):
        quality["reference"] = names.arm(manifest.reference_arm)
    return shown


def _tuning(log: TuningLog, names: PublicNames, hider: Hider) -> TuningLog:
    shown = log.model_copy(deep=True)
    for candidate in shown.candidates:
        candidate.name = names.arm(candidate.name)
        candidate.arm = names.arm(candidate.arm)
        candidate.parent = candidate.parent and names.arm(candidate.parent)
        candidate.changes = hider.changes(candidate.changes)
        candidate.error = candidate.error and allowlist.message(candidate.error)
        candidate.worse_answers = candidate.worse_answers and candidate.worse_answers.partition(" (")[0]
    shown.chosen = {names.arm(arm): hider.changes(changes) for arm, changes in log.chosen.items()}
    return shown


def _launch(launch: Launch, manifest: Manifest, hider: Hider, was_measured: bool) -> Launch:
    shown = Launch.model_validate(launch.model_dump(include=_OF_LAUNCH))
    shown.host = launch.host and hider.hide(launch.host)
    shown.image = launch.image and hider.image(launch.image)
    shown.error = launch.error and allowlist.message(launch.error)
    shown.notes = list(map(allowlist.note, launch.notes))
    shown.identity = {name: fingerprint(value) for name, value in launch.identity.items()}
    if version := launch.version:
        shown.version = version if _VERSION.fullmatch(version) else hider.hide(version)
    # A failed arm may have other settings by now, so we could not tell which words were the user's.
    if launch.command and was_measured:
        arm = manifest.arms.get(launch.arm, {})
        shown.command = hider.command(launch.command, arm)
        shown.other_commands = [hider.command(command, arm) for command in launch.other_commands]
    return shown


def _trial(trial: Trial, hider: Hider) -> Trial:
    table = trial.table
    halted = trial.meta.halted
    cleaners: dict[str, Callable[[str], str]] = {
        "error": allowlist.message,
        "text": lambda _: "",
        "label": hider.request_label,
        "finish_reason": lambda text: text if re.fullmatch(r"[a-z_]{1,20}", text) else "other",
    }
    for name, clean in cleaners.items():
        column = pa.array([text and clean(text) for text in table[name].to_pylist()], pa.string())
        table = table.set_column(table.schema.get_field_index(name), name, column)
    return Trial(trial.meta.model_copy(update={"halted": halted and allowlist.message(halted)}), table)
