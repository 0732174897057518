"""Where times come from before a run has its own: a bundled run of the same study, or else arithmetic."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from enginelab import sizing
from enginelab.common import resources
from enginelab.runner.strategies.times import BORROWED_SPREAD, MeasuredTimes, TimeModel
from enginelab.serving.fitting import timed_deployment_of
from enginelab.serving.model_files import is_block_fp8
from enginelab.serving.setup import Setup
from enginelab.stats.trial_size import LEAST_TIME_SHARE
from enginelab.store.directory import RunDirectory
from enginelab.store.records import Manifest
from enginelab.study.point import Point
from enginelab.study.schema import Study
from enginelab.study.session_sizes import typical_session

LAUNCH_S = 180  # on a GPU; assumed, not measured: loading weights, compiling and capturing graphs
_PROMPT_TOKENS_A_STEP = 10  # assumed: a prompt's tokens that take as long as one of the reply's


@dataclass(frozen=True)
class Compilation:
    """Kernels that one launch compiles, and that later launches of any arm with the same ones reuse."""

    engine: str  # its title
    model: str
    tp: int
    takes_s: float


class Arithmetic:
    """The speed model's times, where the GPU and the model are known. A timed trial needs neither."""

    source = None

    def __init__(self, study: Study, setups: Mapping[str, Setup | None]) -> None:
        self.setups = setups
        self._study = study
        self._deployments: dict[str, sizing.Deployment | None] = {}
        self._trials_s: dict[tuple[str, Point], float | None] = {}
        has_generated_sessions = study.has_sessions and not study.trace
        self.session = typical_session(study.sessions, study.context or 0) if has_generated_sessions else None

    def gpus_of(self, arm: str) -> int:
        setup = self.setups.get(arm)
        return len(setup.gpus) if setup else 0

    def deployment_of(self, arm: str) -> sizing.Deployment | None:
        """Of one replica."""
        if arm not in self._deployments:
            self._deployments[arm] = timed_deployment_of(self._study, self.setups.get(arm))
        return self._deployments[arm]

    def launch_s(self, arm: str) -> float:
        return LAUNCH_S if self.gpus_of(arm) else 0

    @cached_property
    def compilations(self) -> dict[str, Compilation]:
        return {arm: found for arm in self._study.arms if (found := self._compilation_of(arm))}

    def work(self, point: Point) -> float:
        """A trial's relative length, for a server that is halfway between perfect batching and none."""
        requests = self._study.requests_at(point)
        if requests is None:
            return 1
        tokens = (point.output_tokens or 1) + (point.input_tokens or 0) / _PROMPT_TOKENS_A_STEP
        return requests * tokens / math.sqrt(point.users or 1)

    def _compilation_of(self, arm: str) -> Compilation | None:
        setup = self.setups.get(arm)
        if not (setup and setup.engine.block_fp8_compile_s):
            return None
        deployment = self.deployment_of(arm)
        if not (deployment and deployment.gpu.is_hopper_or_later and is_block_fp8(setup)):
            return None
        engine = setup.engine
        return Compilation(engine.title, setup.arm.model or "", deployment.tp, engine.block_fp8_compile_s)

    def trial_s(self, arm: str, point: Point) -> float | None:
        if (arm, point) not in self._trials_s:
            self._trials_s[arm, point] = self._predict_s(arm, point)
        return self._trials_s[arm, point]

    def _predict_s(self, arm: str, point: Point) -> float | None:
        study = self._study
        deployment = self.deployment_of(arm)
        setup = self.setups.get(arm)
        replicas = setup.arm.replica_count if setup else 1
        requests = study.requests_at(point)
        if study.has_sessions and requests is None:
            histories = math.ceil(point.users / (setup.arm.separate_caches if setup else 1))
            return study.trial_s + histories * self._history_s(deployment)
        request_s = _request_s(deployment, point, math.ceil(point.users / replicas))
        drain_s = request_s or 0  # of the last requests
        first_requests = study.first_requests_at(point)
        if first_requests and request_s:
            sending_s = request_s * (math.ceil(first_requests / point.users) - 1)
            return min(max(sending_s, LEAST_TIME_SHARE * study.trial_s), study.trial_s) + drain_s
        if requests is None:
            return study.trial_s + drain_s
        if point.axis == "request_rate":
            return requests / point.level + drain_s
        return None if request_s is None else request_s * math.ceil(requests / point.users)

    def _history_s(self, deployment: sizing.Deployment | None) -> float:
        """Before each trial, every agent's history is read once."""
        if not (self.session and deployment):
            return 0
        depth_tokens = self.session.depth_tokens
        load = sizing.Load(1, depth_tokens, 1, cached_share=self.session.shared_tokens / depth_tokens)
        return sizing.predict(deployment, load).request_s.likely


def _request_s(deployment: sizing.Deployment | None, point: Point, users: int) -> float | None:
    if not (deployment and point.input_tokens and point.output_tokens):
        return None
    load = sizing.Load(users, point.input_tokens, point.output_tokens, point.axis == "batch_size")
    return sizing.predict(deployment, load).request_s.likely


@dataclass(frozen=True)
class ScaledTimes:
    """The short end of what the times may be if `lean` is -1, and the long end if it is 1."""

    times: TimeModel
    lean: int
    duration_s: float  # for which a trial sends load on any machine

    @property
    def source(self) -> str | None:
        return self.times.source

    def trial_s(self, arm: str, point: Point) -> float | None:
        trial_s = self.times.trial_s(arm, point)
        if trial_s is None:
            return None
        fixed_s = self.duration_s if trial_s >= self.duration_s else 0
        return fixed_s + (trial_s - fixed_s) * self._factor(arm)

    def launch_s(self, arm: str) -> float:
        return self.times.launch_s(arm) * self._factor(arm)

    def _factor(self, arm: str) -> float:
        spread = self.times.spread(arm) if isinstance(self.times, MeasuredTimes) else BORROWED_SPREAD
        return math.pow(spread, self.lean)


def with_bundled_run(study: Study, manifest: Manifest, fallback: Arithmetic) -> TimeModel:
    """The times of a bundled run that did the same work as `manifest` asks for, if there is one."""
    for path in resources.examples().values():
        directory = RunDirectory(path)
        bundled = directory.manifest()
        if _did_the_same_work(study, manifest, bundled):
            return _times_of(directory, bundled, fallback)
    return fallback


def _did_the_same_work(study: Study, manifest: Manifest, bundled: Manifest) -> bool:
    if bundled.conditions != manifest.conditions:
        return False
    if any(manifest.arms[arm] != bundled.arms.get(arm) for arm in study.arms):
        return False
    cells = {point.cell_of(arm) for arm in study.arms for point in study.points}
    return cells <= {cell.cell for cell in bundled.cells}


def _times_of(directory: RunDirectory, manifest: Manifest, fallback: Arithmetic) -> MeasuredTimes:
    source = f"the bundled run on {manifest.machine.cores} CPU cores"
    times = MeasuredTimes(source, fallback, fallback.work, spread=BORROWED_SPREAD)
    points = manifest.points
    variants = manifest.tuning.variants if manifest.tuning else {}
    base_arms = {name: arm for name, (arm, _) in variants.items()}
    for trial in directory.trial_metadata():
        times.learn_trial(base_arms.get(trial.arm, trial.arm), points[trial.cell], trial.took_s)
    for launch in directory.launches():
        times.learn_launch(base_arms.get(launch.arm, launch.arm), launch.took_s)
    for result in directory.check_results().values():
        times.learn_check(result.arm, result.check, result.took_s)
    return times
