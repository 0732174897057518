"""Every key of a study: its type, its default, and whether a resumed run may change it."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from enginelab.common.errors import InputError
from enginelab.common.strict import Role, Strict
from enginelab.common.text import unknown
from enginelab.common.values import Amount, Amounts, Count, Counts, Lower, Name, Seconds, Spread, Whole
from enginelab.sizing.gpus import find_gpu
from enginelab.study.arm import Arm, SharedKeys
from enginelab.study.demand import Demand
from enginelab.study.kinds import KINDS, LOAD_SEARCH, RACE, SWEEP, Kind
from enginelab.study.mix import Mix
from enginelab.study.quality import Quality
from enginelab.study.sessions import Sessions
from enginelab.study.trace_columns import TraceColumns
from enginelab.study.vary import combinations

AUTO = "auto"
DEFAULT_REPEATS = 3
MAX_IMAGE_SIDE = 8192
PERCENTILES = (50, 90, 95, 99)
LATENCIES = ("ttft", "tpot", "latency")
SLO_KEYS = [f"{metric}_p{percentile}_ms" for metric in LATENCIES for percentile in PERCENTILES]
MAY_CHANGE = Role.MAY_CHANGE
JUDGES = Role.JUDGES
FILE = Role.FILE
GENERATED = Role.GENERATED


@dataclass(frozen=True)
class OnlyFor:
    """Marks a key that belongs to one notebook. A study for any other refuses it."""

    notebook: str


def _known_gpu(name: str) -> str:
    try:
        return find_gpu(name).name
    except InputError as fault:
        raise ValueError(fault) from None


def _known_limits(slo: dict[str, float]) -> dict[str, float]:
    for key in slo.keys() - SLO_KEYS:
        raise ValueError(unknown("limit", key, SLO_KEYS))
    return slo


Auto = Literal["auto"]
Slo = Annotated[dict[str, Amount], AfterValidator(_known_limits)]


def _or_auto(levels: Any) -> BeforeValidator:
    """The levels are checked first and alone, so that a mistake in them gets one message and not two."""
    adapter = TypeAdapter(levels)

    def read(value: Any) -> Any:
        is_auto = isinstance(value, str | list) and str(value).strip("[]' ").lower() == AUTO
        return AUTO if is_auto else adapter.validate_python(value)

    return BeforeValidator(read)


class Images(Strict):
    """Synthetic images, sent with each request."""

    count: Annotated[Count, Field(le=64)] = 1
    width: Annotated[Count, Field(le=MAX_IMAGE_SIDE)] = 100
    height: Annotated[Count, Field(le=MAX_IMAGE_SIDE)] = 100
    width_stddev: Spread = 0
    height_stddev: Spread = 0
    format: Annotated[Literal["png", "jpeg"], Lower] = "png"


class StudyKeys(SharedKeys):
    notebook: Annotated[Name, MAY_CHANGE] = "engine_comparison"
    name: Annotated[Name | None, MAY_CHANGE] = None
    out: Annotated[Name | None, MAY_CHANGE] = None
    arms: Annotated[dict[Name, Arm], MAY_CHANGE]  # each arm's own settings are compared instead
    baseline: Annotated[Name | None, MAY_CHANGE, JUDGES] = None

    concurrency: Annotated[Counts | Auto | None, _or_auto(Counts), MAY_CHANGE] = None
    batch_size: Annotated[Counts | None, MAY_CHANGE] = None
    request_rate: Annotated[Amounts | Auto | None, _or_auto(Amounts), MAY_CHANGE] = None
    arrival: Annotated[Literal["constant", "poisson", "gamma"], Lower, GENERATED] = "poisson"
    burstiness: Amount = 1.0
    stagger: bool = True
    input_tokens: Annotated[Counts | None, MAY_CHANGE, GENERATED] = None
    output_tokens: Annotated[Counts | None, MAY_CHANGE, GENERATED] = None
    input_tokens_stddev: Annotated[Spread, GENERATED] = 0
    output_tokens_stddev: Annotated[Spread, GENERATED] = 0
    prefix_tokens: Annotated[Whole, GENERATED] = 0
    mix: Annotated[Mix | None, GENERATED] = None
    images: Annotated[Images | None, GENERATED] = None
    input_file: Annotated[Name | None, FILE, GENERATED] = None
    unique_prompts: bool = False
    force_length: bool | None = None
    streaming: bool = True
    tokenizer: Name | None = None
    seed: Annotated[Whole | None, MAY_CHANGE] = None  # it may be left out, and the run's own is then kept

    users: Annotated[Count | None, MAY_CHANGE, OnlyFor("capacity")] = None
    max_users: Annotated[Count | None, MAY_CHANGE, OnlyFor("capacity")] = None
    sessions: Sessions = Sessions()
    trace: Annotated[Name | None, FILE] = None
    trace_columns: TraceColumns | None = None
    trace_model: Name | None = None
    trace_peak: Seconds | None = None
    time_budget: Annotated[Seconds | None, MAY_CHANGE] = None

    launches: Annotated[Annotated[Count, Field(le=1000)], OnlyFor("tuning")] = 10

    requests: Count | None = None
    duration_s: Seconds | None = None
    warmup_requests: Whole | None = None
    repeats: Annotated[Count | Auto, _or_auto(Count), MAY_CHANGE] = DEFAULT_REPEATS
    relaunch: Annotated[bool, MAY_CHANGE] = True
    smoke: bool = False
    cluster: Annotated[Name | None, MAY_CHANGE] = None
    client_processes: Annotated[Annotated[Count, Field(le=256)] | None, MAY_CHANGE] = None
    timeout_s: Annotated[Seconds, MAY_CHANGE] = 600
    startup_timeout_s: Annotated[Seconds, MAY_CHANGE] = 1800

    quality: Annotated[Quality | None, MAY_CHANGE] = None

    slo: Annotated[Slo, MAY_CHANGE, JUDGES] = {}
    demand: Annotated[Demand | None, MAY_CHANGE, JUDGES] = None
    margin_percent: Annotated[Spread, MAY_CHANGE, JUDGES] = 2.0
    gpu_price_per_hour: Annotated[Amount | None, MAY_CHANGE, JUDGES] = None
    plan_gpu: Annotated[Annotated[Name, AfterValidator(_known_gpu)] | None, MAY_CHANGE, JUDGES] = None

    @model_validator(mode="before")
    @classmethod
    def _null_is_unset(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {
            key: value for key, value in given.items() if value is not None or key not in cls.model_fields
        }

    @field_validator("arms")
    @classmethod
    def _expand_grids(cls, arms: dict[str, Arm], info: ValidationInfo) -> dict[str, Arm]:
        """Each arm of a grid keeps its own combination in `vary`, so expanding it again changes nothing."""
        if KINDS.get(info.data.get("notebook", ""), SWEEP).tunes:
            return arms
        expanded: dict[str, Arm] = {}
        for base, arm in arms.items():
            for name, changes in combinations(base, arm.vary):
                if name in expanded or (name != base and name in arms):
                    raise ValueError(f"the grid of '{base}' makes a second arm named '{name}'")
                own = {key: [value] for key, value in changes.items()}
                expanded[name] = arm.model_copy(update={"vary": own}) if own else arm
        return expanded

    @property
    def kind(self) -> Kind:
        """A study that names a notebook of the user's own is a sweep."""
        kind = KINDS.get(self.notebook, SWEEP)
        if kind.strategy == SWEEP.strategy and AUTO in (self.concurrency, self.request_rate):
            return replace(LOAD_SEARCH, probes_thoroughly=kind.probes_thoroughly)
        if kind.strategy == SWEEP.strategy and self.repeats == AUTO and self.relaunch:
            return replace(RACE, probes_thoroughly=kind.probes_thoroughly)
        return kind

    @property
    def fixed_repeats(self) -> int:
        """For a study that is no race. With `auto`, a search gives only the arms that may lead this many."""
        return DEFAULT_REPEATS if isinstance(self.repeats, str) else self.repeats

    @property
    def has_sessions(self) -> bool:
        return self.kind.has_sessions

    @property
    def quality_checks(self) -> list[str]:
        """A smoke test checks no answers."""
        return self.quality.checks if self.quality and not self.smoke else []
