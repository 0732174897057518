"""Where a log's rows keep the fields that we read.

The first usual names are LiteLLM's: `StandardLoggingPayload` in litellm/types/utils.py, and
`SpendLogsPayload` in litellm/proxy/_types.py. The last ones are those of the public traces.
"""

from collections.abc import Sequence
from typing import Any

from enginelab.common.rows.fields import Place, column_key, field_names, find_place, value_at
from enginelab.common.text import join, quoted_list
from enginelab.study.trace_columns import TraceColumns

NEEDED = ("time", "input_tokens", "output_tokens")
_USUAL_NAMES = {
    "time": ("startTime", "timestamp", "time"),
    "input_tokens": (
        *("prompt_tokens", "input_tokens", "usage.prompt_tokens"),
        *("input_length", "ContextTokens", "Request tokens"),
    ),
    "output_tokens": (
        *("completion_tokens", "output_tokens", "usage.completion_tokens"),
        *("output_length", "GeneratedTokens", "Response tokens"),
    ),
    "model": ("model",),
    "model_group": ("model_group",),
    "status": ("status",),
    "cache_hit": ("cache_hit",),
    "call_type": ("call_type",),
    "id": ("request_id", "id"),
}
_MOST_LAYOUTS = 1000
_MOST_LISTED = 60


class LogColumns:
    def __init__(self, named: TraceColumns) -> None:
        self._named = {field: name for field, name in named.given().items() if field in _USUAL_NAMES}
        self._names: dict[str, Sequence[str]] = dict(_USUAL_NAMES)
        self._names |= {field: [name] for field, name in self._named.items()}
        paths = [path for names in self._names.values() for path in names]
        self._starts = {column_key(start) for path in paths for start in _starts(path)}
        self._layouts: dict[tuple[str, ...], list[tuple[str, Place]]] = {}
        self._unseen = {*NEEDED, *self._named}
        self._found: dict[str, None] = {}

    def is_read(self, column: str) -> bool:
        return column_key(column) in self._starts

    @property
    def lacks_needed(self) -> bool:
        return not self._unseen.isdisjoint(NEEDED)

    def fields(self, row: dict[str, Any]) -> dict[str, Any]:
        """Those that the row has a value for."""
        fields = {}
        for field, place in self._places(tuple(row)):
            value = value_at(row, place)
            if value is not None:
                fields[field] = value
        if self._unseen:
            self._see(row, fields)
        return fields

    def what_is_missing(self) -> str | None:
        """In words, once no row so far has had a needed or named column."""
        missing = [field for field in self._names if field in self._unseen]
        if not missing:
            return None
        sought = join(map(self._sought, missing))
        found = quoted_list(self._found, _MOST_LISTED) if self._found else "none"
        example = ", ".join(f"{field}: COLUMN" for field in missing)
        return (
            f"found no column for {sought}. Its columns are {found}. "
            "A log needs each call's `time`, `input_tokens` and `output_tokens`. "
            f"Name their columns with `trace_columns: {{{example}}}`, where a dot reaches into a nested field"
        )

    def _sought(self, field: str) -> str:
        name = self._names[field][0]
        return f"`{field}` ({'which `trace_columns` calls' if field in self._named else 'such as'} '{name}')"

    def _see(self, row: dict[str, Any], fields: dict[str, Any]) -> None:
        self._unseen -= fields.keys()
        self._unseen -= {field for field, (_, rest) in self._places(tuple(row)) if not rest}
        if len(self._found) < _MOST_LISTED:
            self._found |= dict.fromkeys(field_names(row))

    def _places(self, keys: tuple[str, ...]) -> list[tuple[str, Place]]:
        """Most rows have the same keys, so each layout is worked out once."""
        places = self._layouts.get(keys)
        if places is None:
            places = []
            for field, names in self._names.items():
                place = next(filter(None, (find_place(keys, name) for name in names)), None)
                if place:
                    places.append((field, place))
            if len(self._layouts) < _MOST_LAYOUTS:
                self._layouts[keys] = places
        return places


def _starts(path: str) -> list[str]:
    parts = path.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
