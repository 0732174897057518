"""A study: which arms, under which loads, how often."""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from enginelab.common import resources
from enginelab.common.errors import InputError
from enginelab.common.strict import Strict
from enginelab.common.text import slug, unknown
from enginelab.common.values import Amount, Amounts, Count, Counts, Lower, Name, Seconds, Spread, Whole
from enginelab.load.wire.apis import split_url
from enginelab.sizing.gpus import find_gpu
from enginelab.study import rules
from enginelab.study.arm import Arm, Launch, Shared
from enginelab.study.point import AXES, Point
from enginelab.study.sessions import Sessions

MAX_DEVIATIONS = 3  # lengths and sizes are drawn no further than this from their mean
MAX_IMAGE_SIDE = 8192
DEFAULT_INPUT_TOKENS = 512
DEFAULT_OUTPUT_TOKENS = 256
OWN_OUTPUT_TOKENS = 512  # the limit where neither the study nor the row of `input_file` gives a length
PERCENTILES = (50, 90, 95, 99)
LATENCIES = ("ttft", "tpot", "latency")
SLO_KEYS = [f"{metric}_p{percentile}_ms" for metric in LATENCIES for percentile in PERCENTILES]
_SESSION_TRIAL_S = 480
GGUF_ENGINES = ("llama.cpp", "ollama")


def _known_gpu(name: str) -> str:
    try:
        return find_gpu(name).name
    except InputError as fault:
        raise ValueError(fault) from None


class Images(Strict):
    """Synthetic images, sent with each request."""

    count: Annotated[Count, Field(le=64)] = 1
    width: Annotated[Count, Field(le=MAX_IMAGE_SIDE)] = 100
    height: Annotated[Count, Field(le=MAX_IMAGE_SIDE)] = 100
    width_stddev: Spread = 0
    height_stddev: Spread = 0
    format: Annotated[Literal["png", "jpeg"], Lower] = "png"


class Study(Shared):
    notebook: Name = "engine_comparison"
    name: Name | None = None
    out: Name | None = None
    arms: dict[Name, Arm]
    baseline: Name | None = None

    concurrency: Counts | None = None
    batch_size: Counts | None = None
    request_rate: Amounts | None = None
    arrival: Annotated[Literal["constant", "poisson", "gamma"], Lower] = "poisson"
    burstiness: Amount = 1.0
    stagger: bool = True
    input_tokens: Counts | None = None
    output_tokens: Counts | None = None
    input_tokens_stddev: Spread = 0
    output_tokens_stddev: Spread = 0
    images: Images | None = None
    input_file: Name | None = None
    unique_prompts: bool = False
    force_length: bool | None = None
    streaming: bool = True
    tokenizer: Name | None = None
    seed: Whole | None = None

    users: Count | None = None
    max_users: Count | None = None
    sessions: Sessions = Sessions()
    trace: Name | None = None
    time_budget: Seconds | None = None

    requests: Count | None = None
    duration_s: Seconds | None = None
    warmup_requests: Whole | None = None
    repeats: Count = 3
    relaunch: bool = True
    smoke: bool = False
    cluster: Name | None = None
    client_processes: Annotated[Count, Field(le=256)] | None = None
    timeout_s: Seconds = 600
    startup_timeout_s: Seconds = 1800

    slo: dict[str, Amount] = {}
    margin_percent: Spread = 2.0
    gpu_price_per_hour: Amount | None = None
    plan_gpu: Annotated[Name, AfterValidator(_known_gpu)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _null_is_unset(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {
            key: value for key, value in given.items() if value is not None or key not in cls.model_fields
        }

    @field_validator("slo")
    @classmethod
    def _known_limits(cls, slo: dict[str, float]) -> dict[str, float]:
        for key in slo.keys() - SLO_KEYS:
            raise ValueError(unknown("limit", key, SLO_KEYS))
        return slo

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        rules.check(self)
        return self

    @cached_property
    def resolved_arms(self) -> dict[str, Arm]:
        """Each arm with what it inherits. An arm's explicit null takes an inherited setting away."""
        return {name: self._resolve(arm) for name, arm in self.arms.items()}

    def _resolve(self, arm: Arm) -> Arm:
        keys = set(Shared.model_fields) - arm.model_fields_set
        if arm.url:
            keys -= set(Launch.model_fields)
        else:
            keys -= {"api_key_env"}  # a study's key is for its running servers
        if arm.engine not in GGUF_ENGINES:
            keys -= {"gguf"}
        elif arm.gguf or ("gguf" in keys and self.gguf):
            keys -= {"dtype", "quantization"}  # the file decides both
        if arm.model and arm.model != self.model:
            keys -= {"revision"}
        if arm.executable or (arm.image and self.runtime in ("local", "conda")):
            keys -= {"runtime"}
        settings = {key: getattr(self, key) for key in keys}
        settings |= {key: getattr(self, key) | getattr(arm, key) for key in ("headers", "extra_body")}
        if arm.url:
            url, api = split_url(arm.url)
            settings |= {"url": url, "api": arm.api or api or self.api}
        return arm.model_copy(update=settings)

    @property
    def is_capacity(self) -> bool:
        return self.notebook == "capacity"

    @property
    def most_users(self) -> int:
        return self.max_users or (2 * self.users if self.users else math.ceil(max(self.levels)))

    @property
    def trial_s(self) -> float:
        """Of load; 0 where a count of requests bounds it."""
        if self.is_capacity and self.smoke:
            return 1
        return self.duration_s or _SESSION_TRIAL_S * self.sessions.scale * self.is_capacity

    @property
    def axis(self) -> str:
        return next((axis for axis in AXES if getattr(self, axis)), "concurrency")

    @property
    def levels(self) -> list[Any]:
        return getattr(self, self.axis) or [self.users or 1]

    @property
    def _has_turns(self) -> bool:
        return self.is_capacity or bool(self.trace)

    @property
    def inputs(self) -> Sequence[int | None]:
        return self.input_tokens or [None if self.input_file or self._has_turns else DEFAULT_INPUT_TOKENS]

    @property
    def outputs(self) -> Sequence[int | None]:
        return self.output_tokens or [None if self.input_file or self._has_turns else DEFAULT_OUTPUT_TOKENS]

    @property
    def forces_length(self) -> bool:
        """The user's own prompts end when the model does, unless the study gives a length."""
        return self.outputs != [None] or self._has_turns if self.force_length is None else self.force_length

    @property
    def longest_tokens(self) -> int:
        """Input plus output, as far as the study's own keys tell."""
        means = sum(max(tokens or 0 for tokens in side) for side in (self.inputs, self.outputs))
        return means + int(MAX_DEVIATIONS * (self.input_tokens_stddev + self.output_tokens_stddev))

    @property
    def points(self) -> list[Point]:
        points = [
            Point(self.axis, level, input_tokens, output_tokens)
            for input_tokens in self.inputs
            for output_tokens in self.outputs
            for level in self.levels
        ]
        if self.smoke:
            tiny_input = points[0].input_tokens and min(points[0].input_tokens, 32)
            return [
                Point(
                    self.axis,
                    min(self.levels[0], 2),
                    tiny_input,
                    None if self._has_turns else min(points[0].output_tokens or 8, 8),
                )
            ]
        return points

    @property
    def rounds(self) -> int:
        return 1 if self.smoke else self.repeats

    def requests_at(self, point: Point) -> int | None:
        """None if the cell is bounded by time."""
        if self.smoke:
            return 2
        if self.trial_s:
            return None
        if point.axis == "request_rate":
            return self.requests or max(20, round(30 * point.level))
        requests = self.requests or max(10, 5 * point.users)
        return requests + -requests % point.users if point.axis == "batch_size" else requests

    @property
    def title(self) -> str:
        return self.name or Path(next(iter(self.resolved_arms.values())).model or "").name

    @property
    def directory(self) -> Path:
        return Path(self.out).expanduser().absolute() if self.out else resources.runs_dir() / slug(self.title)

    def parameters(self) -> dict[str, Any]:
        """Plain values that parse to this study again."""
        arms = {name: arm.model_dump(mode="json", exclude_unset=True) for name, arm in self.arms.items()}
        return self.given() | {"arms": arms}
