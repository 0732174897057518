"""The `trace_columns` key: where a request log keeps what we read."""

from enginelab.common.strict import Strict
from enginelab.common.values import Name

LOG_KEYS = ("trace_columns", "trace_model", "trace_peak")  # the study's keys that say how a log is read


class TraceColumns(Strict):
    """A dot in a name reaches into a nested field. A column that is left out is sought by its usual names."""

    time: Name | None = None
    input_tokens: Name | None = None
    output_tokens: Name | None = None
    model: Name | None = None
    status: Name | None = None
    cache_hit: Name | None = None
    call_type: Name | None = None
    time_format: Name | None = None  # a unit for numbers, or a pattern of `strptime`
