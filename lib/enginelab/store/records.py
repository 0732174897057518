"""What a run stores beside its requests. A field needs a default unless every released run has it."""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from enginelab.common.secrets import Secrets
from enginelab.common.text import map_text
from enginelab.load.loop_monitor import LoopStats
from enginelab.sizing.declared import BESIDE
from enginelab.study.keys import StudyKeys
from enginelab.study.point import Point
from enginelab.study.schema import Study
from enginelab.study.secrets import find_secrets, without_secrets

FORMAT_VERSION = 1
# Facts that two launches must share for their trials to be pooled. Each reads as the start of a sentence.
VERSION, CONFIG, WEIGHTS = "the engine's version", "the model's config", "the model's weights"
SERVER_CHANGED = "it is no longer what the earlier trials measured"
Facts = dict[str, str]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def fingerprint(value: Any) -> str:
    return f"sha256:{hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]}"


def config_fingerprint(config: Mapping[str, Any]) -> str:
    """Of config.json alone, which is all that the first release stored."""
    return fingerprint({key: value for key, value in config.items() if key != BESIDE})


def as_script(commands: Sequence[str]) -> str:
    """Each but the last runs in the background."""
    return " &\n".join(commands)


def what_changed(before: Mapping[str, str], after: Mapping[str, str]) -> str | None:
    """The first fact that differs. A fact that either side does not know is no change."""
    for name, was in before.items():
        now = after.get(name, was)
        if now != was:
            return f"{name} changed" if was.startswith("sha256:") else f"{name} changed from {was} to {now}"
    return None


class Stored(BaseModel):
    model_config = ConfigDict(populate_by_name=True)


class Gpu(Stored):
    index: int
    name: str
    memory_bytes: int | None = None


class Machine(Stored):
    cpu: str = ""
    cores: int = 0
    memory_bytes: int = 0
    gpus: list[Gpu] = []
    driver: str | None = None
    system: str = ""
    python: str = ""


class PlannedCell(Stored):
    cell: str
    arm: str
    concurrency: int | None = None
    batch_size: int | None = None
    request_rate: float | None = None
    asked_input_tokens: int | None = None
    asked_output_tokens: int | None = None

    @classmethod
    def of(cls, arm: str, point: Point) -> Self:
        return cls.model_validate({"cell": point.cell_of(arm), "arm": arm} | point.columns())


class PromptBlock(Stored):
    """A range of prompt numbers, and the running servers that have already been sent them."""

    start: int
    end: int
    servers: list[str] = []


class PromptShape(Stored):
    """What the first arms decided about everyone's prompts. An arm that is added later cannot change it."""

    chat: bool  # the prompts end with an instruction, not with an open sentence
    trace_context: int | None = None  # that a trace's requests are cut to


class Candidate(Stored):
    """One set of settings that the tuner considered. Its trials only choose, and are in no ranking."""

    name: str
    arm: str  # that it is a variant of
    changes: dict[str, Any] = {}
    parent: str | None = None  # the candidate that it differs from by one setting
    led_by: str | None = None  # the problem that the parent's trial showed
    ruled_out: str | None = None  # why no launch was spent on it
    error: str | None = None  # why its launch or its trial failed
    worse_answers: str | None = None  # why it failed the quality checks
    unchecked: str | None = None  # why it could not pass them
    excluded: str | None = None  # how its work differed from the others'
    spoiled: str | None = None  # why its trials say nothing of it, through no fault of its own
    trials: int = 0  # so that the loss of one is noticed

    @property
    def is_out(self) -> bool:
        """Whether no further trial could make it the choice."""
        return bool(self.ruled_out or self.error or self.worse_answers or self.unchecked or self.excluded)


def why_search_failed(candidates: Sequence[Candidate]) -> str | None:
    """Why one arm's candidates leave nothing to choose from, which is what befell the arm as it is."""
    if not candidates:
        return None
    first = candidates[0]
    if first.is_out:
        return (
            (first.error or first.ruled_out)
            if all(tried.is_out or tried.spoiled for tried in candidates)
            else None
        )
    return first.spoiled


def tuned_name(arm: str) -> str:
    return f"{arm}-tuned"


class TuningLog(Stored):
    candidates: list[Candidate] = []
    chosen: dict[str, dict[str, Any]] = {}  # each arm's best changes, once its search has ended

    def without(self, arms: Collection[str]) -> "TuningLog":
        return TuningLog(
            candidates=[candidate for candidate in self.candidates if candidate.arm not in arms],
            chosen={arm: changes for arm, changes in self.chosen.items() if arm not in arms},
        )

    @property
    def tuned_arms(self) -> dict[str, str]:
        return {arm: tuned_name(arm) for arm, changes in self.chosen.items() if changes}

    @property
    def variants(self) -> dict[str, tuple[str, dict[str, Any]]]:
        """The arms that the tuner has added, each as an arm of the study and the changes to it."""
        launched = [candidate for candidate in self.candidates if not candidate.ruled_out]
        tried = {candidate.name: (candidate.arm, candidate.changes) for candidate in launched}
        return tried | {name: (arm, self.chosen[arm]) for arm, name in self.tuned_arms.items()}


class WorkLeft(Stored):
    """What a time budget kept a run from doing."""

    trials: int = 0
    predicted_s: float | None = None  # for those trials and their launches
    has_checks: bool = False
    tuner_launches: int = 0  # for each arm; running again does not make up for them


class Manifest(Stored):
    """run.json"""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    format_version: int = FORMAT_VERSION
    id: str | None = None  # each trial names it, so that one copied in from another run is noticed
    origin: Literal["measured", "imported", "combined"]
    enginelab: str = ""
    created: str = ""
    resumed: str | None = None
    parameters: dict[str, Any] = Field(validation_alias="study", serialization_alias="study")
    title: str = ""
    seed: int | None = None
    repeats: int | None = None
    forces_length: bool = False
    tokenizer: str | None = None
    conditions: dict[str, Any] = {}  # what a resumed run must keep
    inputs: Facts = {}  # the same, for files that the study names only indirectly
    prompt_shape: PromptShape | None = None
    stagger_s: dict[str, float] = {}  # by load point
    trial_sizes: dict[str, int | None] = {}  # requests by load point, or None where only time ends a trial
    client_processes: dict[str, int] = {}  # by load point, where a trial showed that it takes more
    machine: Machine = Machine()
    arms: dict[str, dict[str, Any]]  # each arm's settings, with what it inherited
    cells: list[PlannedCell]
    revisions: dict[str, str] = {}
    prompt_blocks: dict[str, list[PromptBlock]] = {}
    cluster_hardware: str | None = None
    tuning: TuningLog | None = None
    work_left: WorkLeft | None = None
    notes: list[str] = []

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if strays := {cell.arm for cell in self.cells} - self.arms.keys():
            raise ValueError(f"it has cells of '{strays.pop()}', which is not among its arms")
        _ = self.study
        return self

    @property
    def study(self) -> Study:
        """The study's keys, without its arms and headers, which a published copy has altered."""
        kept = self.parameters.keys() & StudyKeys.model_fields.keys() - {"headers", "out"}
        keys = StudyKeys.model_validate({key: self.parameters[key] for key in kept} | {"arms": {}})
        return Study.model_construct(**dict(keys))

    @property
    def reference_arm(self) -> str:
        """As `Study.reference_arm`, which needs the arms that `study` lacks."""
        quality = self.study.quality
        return quality.reference_among(self.arms) if quality else ""

    @property
    def points(self) -> dict[str, Point]:
        """Each planned cell's load point."""
        return {cell.cell: Point.of(dict(cell)) for cell in self.cells}

    @property
    def secrets(self) -> Secrets:
        """Those that are still in it, as they are in a run of the first release."""
        return find_secrets(self.parameters, {"arms": self.arms}, exported=False)

    def blanked(self, secrets: Secrets) -> Self:
        arms = {name: without_secrets(arm, secrets) for name, arm in self.arms.items()}
        return self.model_copy(update={"parameters": without_secrets(self.parameters, secrets), "arms": arms})


class ProbeAnswer(Stored):
    prompt: str
    expected: str
    text: str


class ProbeResult(Stored):
    """None marks what the probe did not or could not find out."""

    refused_fields: list[str] = []
    ttft_ms: float | None = None
    tpot_ms: float | None = None
    usage: bool | None = None
    forces_length: bool | None = None
    longest_prompt_tokens: int | None = None
    reuses_prefix: bool | None = None
    answers: list[ProbeAnswer] | None = None


class MemoryUse(Stored):
    """What arithmetic expected of a launch on a GPU. All but the last are fields of a `Deployment`."""

    memory_share: float
    kv_bits: float
    states_a_sequence: int
    pooled_states: int
    pooled_sessions: int = 0
    cache_tokens: int


class Launch(Stored):
    """One start of an engine, one visit to a running server, or one imported result."""

    id: str
    arm: str
    started: str | None = None
    notes: list[str] = []
    host: str | None = None
    api: str | None = None
    command: str | None = None  # of the first replica, where there are several
    other_commands: list[str] = []  # of the further replicas, and last of their router
    router: str | None = None  # its name and version
    working_dir: str | None = None  # from which the arm's relative paths lead
    runtime: str | None = None
    image: str | None = None
    digest: str | None = None
    package: str | None = None
    revision: str | None = None
    format: str | None = None
    config: dict[str, Any] | None = Field(
        default=None, validation_alias="model_config", serialization_alias="model_config"
    )
    gguf_bytes: int | None = None
    sequences: int | None = None
    slot_tokens: int | None = None
    equal_memory: bool | None = None  # unless true, it had the first release's defaults, and keeps them
    memory: MemoryUse | None = None
    machine: Machine | None = None
    gpus: list[int] | None = None
    gpu_in_use: str | None = None
    ready_s: float | None = None
    probe: ProbeResult | None = None
    version: str | None = None
    took_s: float = 0
    error: str | None = None
    log_tail: str | None = None
    log_facts: dict[str, str] = {}
    tool: str | None = None  # that measured an imported result
    file: str | None = None
    identity: Facts = {}  # beyond those that the fields above give

    @property
    def facts(self) -> Facts:
        known = {
            VERSION: self.version,
            "the router": self.router,
            "the image": self.digest,
            "the engine's package": self.package,
            WEIGHTS: self.revision,
            CONFIG: config_fingerprint(self.config) if self.config else None,
        }
        return {name: value for name, value in known.items() if value} | self.identity

    @property
    def script(self) -> str | None:
        """All its commands, for one shell."""
        return as_script([self.command, *self.other_commands]) if self.command else None

    def blanked(self, secrets: Secrets) -> Self:
        quoting = {"command", "other_commands", "notes", "error", "log_tail", "log_facts", "identity"}
        texts = self.model_dump(include=quoting)
        return self.model_copy(update=map_text(texts, secrets.blank))


class SessionStats(Stored):
    users: int
    working_set_tokens: int
    cut_short: bool = False


class ServerFacts(Stored):
    """What a diagnosis knows of a trial's server beside its samples. None is unknown."""

    engine: str | None = None  # the arm's, or the one that its metrics show
    sequences: int | None = None  # that may run at once
    prefix_caching: bool | None = None


class ReplicaLoad(Stored):
    """What one replica behind our router did in a trial."""

    requests: int | None = None  # that the router sent it, without the warm-up
    samples: list[dict[str, int | float]] = []  # of its own metrics


class TrialMetadata(Stored):
    cell: str
    arm: str
    repeat: int
    round: int | None = None  # of a race, in which not every arm runs every time
    run: str | None = None  # the manifest's id
    started: str | None = None
    launch: str | None = None
    first_prompt: int | None = None
    size: int | None = None  # the requests after which a timed trial was to end
    took_s: float = 0
    succeeded: int = 0
    failed: int = 0
    processes: int | None = None
    processes_wanted: int | None = None  # if the client could not keep up, and more cores were idle
    strain: LoopStats | None = None
    samples: list[dict[str, int | float]] = []
    replicas: list[ReplicaLoad] = []  # `samples` then describes them all together
    server: ServerFacts | None = None
    energy_j: float | None = None
    gpu_shared: bool = False
    halted: str | None = None  # why the trial ended early
    sessions: SessionStats | None = None
    forced: bool | None = None  # whether an imported benchmark forced its output lengths
    is_unfinished: bool | None = None  # whether an imported benchmark was cancelled or incomplete
    workload: str | None = None  # a fingerprint of an imported load's settings that its cell cannot say
    summary: dict[str, float | None] | None = None  # of an imported file that holds no requests
    window_s: float | None = None  # of an imported file that does not say when each request was sent

    @property
    def round_number(self) -> int:
        return self.repeat if self.round is None else self.round
