"""What a study's files hold, so that a worker on another host needs none of them."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from enginelab.common.errors import InputError
from enginelab.common.text import quoted_list
from enginelab.serving.endpoint import api_of
from enginelab.store.records import PromptShape
from enginelab.study.arm import Arm
from enginelab.study.schema import Study
from enginelab.study.trace_columns import TraceColumns
from enginelab.workloads.input_file import OwnPrompts, read_prompts
from enginelab.workloads.log_replay import trace_of
from enginelab.workloads.request_log import read_log
from enginelab.workloads.traces import Trace, is_public_trace, read_trace, some_trace_files

_PLANNED_REQUESTS = 20_000  # of a trace, for a dry run


def prompt_shape(study: Study, arms: Collection[Arm]) -> PromptShape:
    """One shape for all arms, since they must get the same prompts."""
    apis = {api_of(arm, bool(study.input_file or study.images)) for arm in arms}
    contexts = [arm.context for arm in arms if arm.context and study.trace]
    return PromptShape(chat="chat" in apis, trace_context=min(contexts, default=None))


@dataclass(frozen=True)
class Sources:
    own: OwnPrompts
    trace: Trace | None
    shape: PromptShape

    @classmethod
    def read(cls, study: Study, shape: PromptShape | None = None, *, planning: bool = False) -> "Sources":
        """`shape` is that of the run which the study resumes."""
        shape = shape or prompt_shape(study, study.resolved_arms.values())
        own = read_prompts(Path(study.input_file).expanduser()) if study.input_file else OwnPrompts([], [])
        return cls(own, _trace(study, shape.trace_context, planning), shape)


def at_recorded_speed(study: Study) -> Study:
    """A study with `trace_peak` and no load of its own gets the rate and size that the period had."""
    trace = _trace(study, context=None, planning=False) if study.awaits_recorded_rate else None
    if not trace:
        return study
    *_, span_s = trace.arrivals.times_s()
    if not span_s:
        raise InputError(
            "the log's busiest period has all its requests at one time, so it has no speed of its own; "
            "give a longer `trace_peak`, or a `request_rate`"
        )
    requests = len(trace.arrivals)
    rate = float(f"{(requests - 1) / span_s:.3g}")  # as `replay_times_s` counts it
    return Study.parse(study.parameters() | {"request_rate": [rate], "requests": requests})


def _trace(study: Study, context: int | None, planning: bool) -> Trace | None:
    if not study.trace:
        return None
    path = Path(study.trace).expanduser()
    files = some_trace_files(path)
    if study.trace_columns or not is_public_trace(files[0]):
        log = read_log(path, files, study.trace_columns or TraceColumns(), study.trace_model)
        trace = trace_of(log, study, context)
        if planning and len(log.models) > 1:  # a run's notes go into its report, which quotes no log
            trace.notes.append(f"The log's models are {quoted_list(log.models)}, with the most used first.")
        return trace
    for key in ("trace_model", "trace_peak"):
        if getattr(study, key):
            raise InputError(
                f"`{key}` is for a request log. To read {path} as one, without the prefixes that it shares, "
                "add `trace_columns: {time: timestamp}`"
            )
    return read_trace(path, study.sessions.scale, context, _PLANNED_REQUESTS if planning else None)
