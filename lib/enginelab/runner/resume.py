"""What a study must share with the run that it resumes, and how the two become one."""

import hashlib
from pathlib import Path
from typing import Any

from enginelab.common.errors import InputError
from enginelab.common.strict import Role
from enginelab.store.directory import RunDirectory
from enginelab.store.records import Launch, Machine, Manifest, TrialMetadata
from enginelab.study.arm import Arm, SharedKeys
from enginelab.study.schema import Study
from enginelab.study.secrets import without_secrets
from enginelab.workloads.traces import trace_files


def changed_setting(
    study: Study, stored: Manifest, manifest: Manifest, measured_arms: set[str]
) -> str | None:
    """The first setting that would invalidate the stored trials, in words."""
    pairs = [("", stored.conditions, manifest.conditions)]
    if study.seed is not None:
        pairs.append(("", {"seed": stored.seed}, {"seed": study.seed}))
    for name, arm in manifest.arms.items():
        if name in measured_arms:
            pairs.append((f"arms.{name}.", stored.arms.get(name, {}), arm))
    if not study.cluster and any(not arm.url for arm in study.resolved_arms.values()):
        pairs.append(("this machine's ", _hardware(stored.machine), _hardware(manifest.machine)))
    for prefix, before, after in pairs:
        for key in sorted((before.keys() | after.keys()) - set(Arm.keys_with(Role.MAY_CHANGE))):
            if before.get(key) != after.get(key):
                was, given = (str(side.get(key, "unset"))[:100] for side in (before, after))
                return f"{prefix}{key} was {was} and is now {given}"
    return None


def first_release_launches(directory: RunDirectory, trials: list[TrialMetadata]) -> dict[str, Launch]:
    """The last launch of each arm that was measured with the first release's defaults, and so keeps them."""
    measured = {trial.launch for trial in trials if trial.succeeded}
    launches = (launch for launch in directory.launches() if launch.id in measured)
    return {launch.arm: launch for launch in launches if launch.command and not launch.equal_memory}


def widened(study: Study, stored: Manifest, arms: list[str]) -> dict[str, Any]:
    """Add the stored arms, loads, lengths and repeats to the study, so that it describes the whole run."""
    parameters, before = without_secrets(study.parameters(), study.secrets), stored.study
    for key, values, earlier in (
        (study.axis, study.levels, [] if study.kind.searches_load else before.levels),
        ("input_tokens", study.inputs, before.inputs),
        ("output_tokens", study.outputs, before.outputs),
    ):
        if set(earlier) - set(values) and None not in (*earlier, *values):
            parameters[key] = sorted({*earlier, *values})
    if before.repeats > study.repeats:
        parameters["repeats"] = before.repeats
    if not study.baseline and before.baseline in set(arms) - study.arms.keys():
        parameters["baseline"] = before.baseline
    if not study.quality and before.quality:  # a failed check must not be forgotten
        parameters["quality"] = stored.parameters["quality"]
    changed = [key for key in SharedKeys.model_fields if parameters.get(key) != stored.parameters.get(key)]

    def as_stored(arm: str) -> dict[str, Any]:
        """The arm keeps what it had inherited, where the study's own key has changed since."""
        inherited = {key: stored.arms[arm].get(key, Arm.model_fields[key].default) for key in changed}
        return {**stored.parameters["arms"].get(arm, stored.arms[arm]), **inherited}

    own = [arm for arm in arms if not stored.tuning or arm not in stored.tuning.variants]
    return parameters | {"arms": {arm: parameters["arms"].get(arm) or as_stored(arm) for arm in own}}


def conditions(study: Study) -> dict[str, Any]:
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
