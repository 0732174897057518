"""A study, and what follows from its keys: the arms' settings, the load points and the size of a trial."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from enginelab.common import resources
from enginelab.common.secrets import Secrets
from enginelab.common.strict import Role
from enginelab.common.text import folder_name, unknown
from enginelab.engines.settings import LaunchSettings
from enginelab.load.wire.apis import Address
from enginelab.study.arm import Arm, SharedKeys
from enginelab.study.keys import AUTO, OnlyFor, StudyKeys
from enginelab.study.kinds import KINDS
from enginelab.study.load_scale import LoadScale
from enginelab.study.point import AXES, Point
from enginelab.study.quality import STORED_REFERENCE
from enginelab.study.report_studies import REPORT_STUDIES
from enginelab.study.secrets import find_secrets
from enginelab.study.trace_columns import LOG_KEYS
from enginelab.study.vary import Changes, applied

MAX_CELLS = 10_000
MAX_USERS = 16_384
MAX_DEVIATIONS = 3  # lengths and sizes are drawn no further than this from their mean
DEFAULT_INPUT_TOKENS = 512
DEFAULT_OUTPUT_TOKENS = 256
OWN_OUTPUT_TOKENS = 512  # the limit where neither the study nor the row of `input_file` gives a length
_SESSION_TRIAL_S = 480
_GRACE_SHARE = 0.05  # of the time budget; stopping the engine then takes some more
_LEAST_GRACE_S = 1
_AUTO_USERS = 256  # engines are launched for the most users, so this cannot be unbounded
_RATE_STEP, _MOST_RATE = 0.05, 1024


class Study(StudyKeys):
    """The keys, checked against each other. The study's kind adds its own checks before anything runs."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        _check_keys(self)
        for name, arm in self.resolved_arms.items():
            _check_arm(self, name, arm)
        return self

    @cached_property
    def resolved_arms(self) -> dict[str, Arm]:
        """Each arm with what it inherits. An arm's explicit null takes an inherited setting away."""
        return {name: self._resolve(self._varied(name, arm)) for name, arm in self.arms.items()}

    def _varied(self, name: str, arm: Arm) -> Arm:
        if not arm.vary or self.kind.tunes:
            return arm
        try:
            return arm.changed({key: values[0] for key, values in arm.vary.items()})
        except ValueError as fault:
            raise ValueError(f"arms.{name}: {fault}") from None

    def with_variants(self, variants: Mapping[str, tuple[str, Changes]]) -> "Study":
        """This study with further arms, each given as the name of one of its arms and the changes to it."""
        arms = self._without_vary["arms"]
        added = {
            name: applied(arms[base], changes) for name, (base, changes) in variants.items() if base in arms
        }
        if not added:
            return self
        return self.with_arms_of(self.parse(self._without_vary | {"arms": arms | added}), added)

    def with_arms_of(self, other: "Study", names: Collection[str]) -> "Study":
        """It takes them from a variant of this study, and checks no arm again, as there may be thousands."""
        study = self.model_copy(update={"arms": self.arms | {name: other.arms[name] for name in names}})
        # A copy has the cached properties too.
        vars(study)["resolved_arms"] = self.resolved_arms | {
            name: other.resolved_arms[name] for name in names
        }
        vars(study).pop("_without_vary", None)
        return study

    @cached_property
    def _without_vary(self) -> dict[str, Any]:
        parameters = self.parameters()
        for arm in parameters["arms"].values():
            arm.pop("vary", None)
        return parameters

    def _resolve(self, arm: Arm) -> Arm:
        keys = set(SharedKeys.model_fields) - arm.model_fields_set
        if arm.url:
            keys -= set(LaunchSettings.model_fields)
        else:
            keys -= {"api_key_env"}  # a study's key is for its running servers
        if not (arm.engine_spec and arm.engine_spec.reads_gguf):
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
            address = Address.of(arm.url)
            settings["url"] = address.shortest(arm.model or self.model or "")
            settings["api"] = arm.api or address.api or self.api
        return arm.model_copy(update=settings)

    @property
    def reference_arm(self) -> str:
        """The name on the results that answers are held against. It is empty without `quality`."""
        return self.quality.reference_among(self.arms) if self.quality else ""

    @property
    def reference_first(self) -> list[str]:
        """The arms' names. The others' answers are held against the reference's, so it has the first turn."""
        return sorted(self.arms, key=lambda arm: arm != self.reference_arm)

    @property
    def most_users(self) -> int:
        if self.concurrency == AUTO:
            return self.max_users or max(_AUTO_USERS, 2 * (self.users or 0))
        return self.max_users or (2 * self.users if self.users else math.ceil(max(self.levels)))

    @property
    def load_scale(self) -> LoadScale:
        """The loads that a search chooses from."""
        if self.axis == "request_rate":
            return LoadScale(self.axis, _RATE_STEP, round(1 / _RATE_STEP), round(_MOST_RATE / _RATE_STEP))
        return LoadScale(self.axis, 1, self.users or 1, self.most_users)

    @property
    def chooses_first_load(self) -> bool:
        """Whether a search may start wherever each arm's limit is expected."""
        return self.kind.searches_load and not (self.users or self.smoke)

    @property
    def trial_s(self) -> float:
        """How long a trial sends load, or 0 if it sends a fixed number of requests."""
        if not self.has_sessions:
            return self.duration_s or 0
        return 1 if self.smoke else self.duration_s or _SESSION_TRIAL_S * self.sessions.scale

    @property
    def grace_s(self) -> float:
        """How long work that is under way may go on after the time budget has ended."""
        return max(_GRACE_SHARE * (self.time_budget or 0), _LEAST_GRACE_S)

    @property
    def axis(self) -> str:
        return next((axis for axis in AXES if getattr(self, axis)), "concurrency")

    @property
    def levels(self) -> list[Any]:
        given = getattr(self, self.axis)
        return given if isinstance(given, list) else [self.users or 1]

    @property
    def awaits_recorded_rate(self) -> bool:
        """Whether its load is that of a log's busiest period, which only reading the log can tell."""
        has_load = self.has_sessions or any(getattr(self, axis) for axis in AXES)
        return bool(self.trace_peak) and not has_load

    @property
    def _has_turns(self) -> bool:
        return self.has_sessions or bool(self.trace)

    @property
    def _has_own_lengths(self) -> bool:
        return self._has_turns or bool(self.mix)

    @property
    def inputs(self) -> Sequence[int | None]:
        return self.input_tokens or [
            None if self.input_file or self._has_own_lengths else DEFAULT_INPUT_TOKENS
        ]

    @property
    def outputs(self) -> Sequence[int | None]:
        return self.output_tokens or [
            None if self.input_file or self._has_own_lengths else DEFAULT_OUTPUT_TOKENS
        ]

    @property
    def forces_length(self) -> bool:
        """The user's own prompts end when the model does, unless the study gives a length."""
        return (
            self.outputs != [None] or self._has_own_lengths
            if self.force_length is None
            else self.force_length
        )

    @property
    def longest_tokens(self) -> int:
        """Input plus output, as far as the study's own keys tell."""
        means = sum(max(tokens or 0 for tokens in side) for side in (self.inputs, self.outputs))
        means = max([means, *(kind.input_tokens + kind.output_tokens for kind in self.mix or ())])
        return means + int(MAX_DEVIATIONS * (self.input_tokens_stddev + self.output_tokens_stddev))

    @property
    def points(self) -> list[Point]:
        combinations = product(self.inputs, self.outputs, self.levels)
        points = [Point(self.axis, level, inputs, outputs) for inputs, outputs, level in combinations]
        if not self.smoke:
            return points
        first = points[0]
        input_tokens = first.input_tokens and min(first.input_tokens, 32)
        output_tokens = None if self._has_turns else min(first.output_tokens or 8, 8)
        return [Point(self.axis, min(first.level, 2), input_tokens, output_tokens)]

    @property
    def rounds(self) -> int:
        """That every cell is to have."""
        return 1 if self.smoke or self.kind.races else self.fixed_repeats

    def requests_at(self, point: Point) -> int | None:
        """The number of requests in one trial, or None if the trial is bounded by time."""
        if self.smoke:
            return 2
        return None if self.trial_s else self._untimed_requests_at(point)

    def first_requests_at(self, point: Point) -> int | None:
        """The size of a race's first trial at this load, from which the size of all its trials is settled.

        It is None where that does not apply. An arrival rate needs its whole time to show a growing queue.
        """
        is_closed_loop = point.axis != "request_rate" and not self._has_turns
        is_sized = self.kind.races and self.duration_s and is_closed_loop and not self.smoke
        return self._untimed_requests_at(point) if is_sized else None

    def _untimed_requests_at(self, point: Point) -> int:
        if point.axis == "request_rate":
            return self.requests or max(20, round(30 * point.level))
        requests = self.requests or max(10, 5 * point.users)
        if self.concurrency == AUTO:  # a fixed number would never reach the heavier loads
            requests = max(requests, 2 * point.users)
        return requests + -requests % point.users if point.axis == "batch_size" else requests

    @property
    def title(self) -> str:
        return self.name or Path(next(iter(self.resolved_arms.values())).model or "").name

    @property
    def directory(self) -> Path:
        """The first choice. Without `out`, a run goes elsewhere if another study has this one."""
        if self.out:
            return Path(self.out).expanduser().absolute()
        return resources.runs_dir() / folder_name(self.title)

    @cached_property
    def secrets(self) -> Secrets:
        """A variant adds none, since its values come from `vary` or from the engine's own list."""
        return find_secrets(self.parameters())

    def parameters(self) -> dict[str, Any]:
        """Plain values that parse to this study again."""
        arms = {name: arm.model_dump(mode="json", exclude_unset=True) for name, arm in self.arms.items()}
        return self.given() | {"arms": arms}


def gpus_wanted(arm: Arm, *, has_gpus: bool = True) -> int:
    """On a cluster, where `gpus` gives only their number. A worker with no GPU is one, for any replicas."""
    return arm.total_gpus if has_gpus and arm.runtime != "conda" else arm.layout.gpus


def _check_keys(study: Study) -> None:
    if study.notebook not in KINDS.keys() | resources.notebooks().keys() - {*REPORT_STUDIES, "start_here"}:
        raise ValueError(unknown("notebook", study.notebook, KINDS))
    if not study.arms:
        raise ValueError("`arms` is empty")
    if study.baseline and study.baseline not in study.arms:
        raise ValueError(unknown("baseline arm", study.baseline, study.arms))
    if study.quality and study.reference_arm not in (*study.arms, STORED_REFERENCE):
        raise ValueError(f"quality: {unknown('reference arm', study.quality.reference, study.arms)}")
    contexts = [arm.context for arm in study.resolved_arms.values() if arm.context]
    if {"needles", "tool_calls"} & set(study.quality_checks) and min(contexts, default=math.inf) < 1024:
        raise ValueError("quality: `needles` and `tool_calls` need a `context` of 1,024 tokens or more")
    axes = [axis for axis in AXES if getattr(study, axis)]
    if len(axes) > 1:
        raise ValueError(f"a study sweeps one kind of load, not both `{axes[0]}` and `{axes[1]}`")
    if study.requests and study.duration_s:
        raise ValueError("give `requests` or `duration_s`, not both")
    if study.burstiness != 1 and study.arrival != "gamma":
        raise ValueError("`burstiness` needs `arrival: gamma`")
    if study.arrival != "poisson" and not study.request_rate:
        raise ValueError("`arrival` needs `request_rate`")
    if study.demand and (obstacle := study.demand.why_not_sizable(study.slo, [study.axis])):
        raise ValueError(obstacle)
    _check_lengths(study)
    _check_trace(study)
    for key in study.given():
        marks = type(study).model_fields[key].metadata
        if study.trace and Role.GENERATED in marks:
            raise ValueError(f"`{key}` does not apply to a `trace`")
        needed = [mark.notebook for mark in marks if isinstance(mark, OnlyFor)]
        if needed and study.notebook not in needed and key not in study.kind.also_takes:
            raise ValueError(f"`{key}` does not apply to {study.kind.noun}; it needs `notebook: {needed[0]}`")
    if study.most_users > MAX_USERS:
        raise ValueError(f"{study.axis}: {study.most_users:,} is over the limit of {MAX_USERS:,}")
    cells = len(study.arms) * len(study.levels) * len(study.inputs) * len(study.outputs)
    if cells > MAX_CELLS:
        raise ValueError(f"the study has {cells:,} cells, and the limit is {MAX_CELLS:,}")


def _check_trace(study: Study) -> None:
    for key in LOG_KEYS:
        if getattr(study, key) and not study.trace:
            raise ValueError(f"`{key}` needs a `trace`")
    for key in ("requests", "duration_s"):
        if getattr(study, key) and study.awaits_recorded_rate:
            raise ValueError(
                f"with no other load, `trace_peak` plays its whole period once, so `{key}` cannot apply"
            )


def _check_lengths(study: Study) -> None:
    for key in ("input_tokens", "input_tokens_stddev", "prefix_tokens", "mix"):
        if study.input_file and getattr(study, key):
            raise ValueError(f"`input_file` gives the prompts, so `{key}` cannot apply")
    for key in ("input_tokens", "output_tokens"):
        if study.mix and getattr(study, key):
            raise ValueError(f"`mix` gives the lengths, so `{key}` cannot apply")
    means = [kind.input_tokens for kind in study.mix] if study.mix else list(filter(None, study.inputs))
    if study.prefix_tokens >= min(means, default=math.inf):
        raise ValueError(
            f"`prefix_tokens` is a part of `input_tokens`, so it must be under {min(means):,}, "
            f"not {study.prefix_tokens:,}"
        )


def _check_arm(study: Study, name: str, arm: Arm) -> None:
    if not arm.model:
        raise ValueError(f"`model` is required: the arm '{name}' has none")
    if not arm.url and not re.match(r"[\w./~]", arm.model):
        raise ValueError(f"'{arm.model}' is neither a folder nor the name of a Hub model")
    if arm.context and study.longest_tokens > arm.context:
        raise ValueError(
            f"input plus output is {study.longest_tokens:,} tokens, "
            f"more than the context of {arm.context:,} for the arm '{name}'"
        )
    try:
        arm.check_engine()
    except ValueError as fault:
        raise ValueError(f"arms.{name}: {fault}") from None
    if arm.router and not arm.replicas:  # the tuner also measures the arm without its `vary`
        raise ValueError(f"arms.{name}: `router` needs `replicas` on the arm itself")
    if arm.gpus and arm.replica_count > 1 and len(arm.gpus) != arm.total_gpus:
        raise ValueError(
            f"the arm '{name}' needs {arm.total_gpus} GPUs for {arm.replicas} replicas on "
            f"{arm.layout.gpus} each, but `gpus` lists {len(arm.gpus)}; list those of every replica, in order"
        )
    if arm.gpus and arm.tp and len(arm.gpus) not in (arm.tp, arm.total_gpus):
        raise ValueError(
            f"the arm '{name}' has tp {arm.tp}, but `gpus` lists {len(arm.gpus)}; "
            f"`gpus` holds indexes, such as {list(range(min(arm.tp, 8)))}"
        )
