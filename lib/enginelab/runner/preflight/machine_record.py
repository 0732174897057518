"""What earlier runs took on this machine. It is a cache for the forecast, and no result rests on it."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, Field, ValidationError

from enginelab.common import files, resources
from enginelab.common.errors import LabError
from enginelab.runner.preflight.expected_arms import CellResult
from enginelab.serving.setup import Setup
from enginelab.store.records import Manifest
from enginelab.study.point import Point
from enginelab.study.schema import Study

_LIMIT_BYTES = 1 << 20
_KEPT_VALUES = 10
_KEPT_POINTS = 64
_KEPT_FILES = 500
_Seconds = Annotated[float, Field(ge=0, le=1e6)]


class TimedPoint(BaseModel):
    point: Point
    trials_s: list[_Seconds] = []
    results: list[CellResult] = []


class Timings(BaseModel):
    """One file of the record. The latest values come last."""

    launches_s: list[_Seconds] = []
    points: dict[str, TimedPoint] = {}
    checks_s: dict[str, _Seconds] = {}
    reports_s: list[_Seconds] = []
    between_s: list[_Seconds] = []  # a run's mean time for each launch, outside launches, trials and checks


def record_dir() -> Path:
    return Path(os.environ.get("ENGINELAB_TIMINGS") or resources.cache_dir() / "timings").expanduser()


class MachineRecord:
    """Each file is named by a hash of what decides its times, holds only numbers, and is replaced whole.

    So a damaged file is just forgotten, and two runs that write at once lose a few values at worst.
    """

    def __init__(
        self, launch_keys: Mapping[str, str], work_keys: Mapping[str, str], machine_key: str
    ) -> None:
        self._launch_keys = launch_keys
        self._work_keys = work_keys
        self._machine_key = machine_key
        keys = {*launch_keys.values(), *work_keys.values(), machine_key}
        self._timings = {key: _read(key) for key in keys}
        self._changed: set[str] = set()

    @classmethod
    def of(cls, study: Study, manifest: Manifest, setups: Mapping[str, Setup | None]) -> Self:
        """It leaves out running servers and a cluster's arms, which are on other machines."""
        machine = manifest.machine
        hardware = [machine.cpu, machine.cores, sorted(gpu.name for gpu in machine.gpus)]
        own = {} if study.cluster else {arm: setup for arm, setup in setups.items() if setup}
        launch_keys = {arm: _key(hardware, _what_is_launched(setup)) for arm, setup in own.items()}
        ends_early = bool(study.kind.races and study.trial_s)
        work = [manifest.conditions, study.smoke, ends_early, study.given().get("quality")]
        work_keys = {arm: _key(launch_keys[arm], manifest.arms.get(arm), work) for arm in own}
        return cls(launch_keys, work_keys, _key(hardware, sorted(set(launch_keys.values()))))

    @property
    def arms(self) -> list[str]:
        return list(self._launch_keys)

    @property
    def of_runs(self) -> Timings:
        """Of those that launched the same engines."""
        return self._timings[self._machine_key]

    def launches_s(self, arm: str) -> list[float]:
        return self._timings[self._launch_keys[arm]].launches_s

    def of_work(self, arm: str) -> Timings:
        return self._timings[self._work_keys[arm]]

    def add_launch(self, arm: str, took_s: float) -> None:
        if key := self._launch_keys.get(arm):
            _append(self._to_change(key).launches_s, took_s)

    def add_trial(self, arm: str, point: Point, took_s: float, result: CellResult | None) -> None:
        if arm not in self._work_keys:
            return
        points = self._to_change(self._work_keys[arm]).points
        timed = points.pop(point.key, None) or TimedPoint(point=point)
        points[point.key] = timed
        _append(timed.trials_s, took_s)
        if result:
            timed.results = [*timed.results, result][-_KEPT_VALUES:]
        for oldest in list(points)[:-_KEPT_POINTS]:
            del points[oldest]

    def add_check(self, arm: str, check: str, took_s: float) -> None:
        if key := self._work_keys.get(arm):
            self._to_change(key).checks_s[check] = took_s

    def add_report(self, took_s: float) -> None:
        _append(self._to_change(self._machine_key).reports_s, took_s)

    def add_time_between(self, mean_s: float) -> None:
        _append(self._to_change(self._machine_key).between_s, mean_s)

    def save(self) -> None:
        """A cache that cannot be written is not worth a run."""
        if not self._launch_keys:
            return
        with suppress(LabError, OSError):
            for key in self._changed:
                files.write_text(_path(key), self._timings[key].model_dump_json(exclude_defaults=True))
            by_age = sorted(record_dir().glob("*.json"), key=lambda path: path.stat().st_mtime)
            for path in by_age[:-_KEPT_FILES]:
                path.unlink()
        self._changed.clear()

    def _to_change(self, key: str) -> Timings:
        self._changed.add(key)
        return self._timings[key]


def _what_is_launched(setup: Setup) -> list[object]:
    arm = setup.arm
    program = [setup.engine.name, setup.runtime, setup.image, setup.engine.conda_specs, arm.executable]
    weights = [arm.model, arm.gguf, arm.dtype, arm.quantization]
    replicas = [arm.replica_count] if arm.router_policy else []
    return [*program, *weights, len(setup.gpus), *replicas]


def _key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]


def _path(key: str) -> Path:
    return record_dir() / f"{key}.json"


def _read(key: str) -> Timings:
    try:
        return Timings.model_validate_json(files.read_bytes(_path(key), _LIMIT_BYTES))
    except (LabError, ValidationError):
        return Timings()


def _append(values: list[float], value: float) -> None:
    values.append(round(value, 3))
    del values[:-_KEPT_VALUES]
