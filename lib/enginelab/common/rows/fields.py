"""Finding a row's fields by name, whatever their letter case and spacing, and however deep they lie."""

import json
from functools import lru_cache
from typing import Any

_BLANKS = {"", "null", "none", "nan", "nat", "n/a", "na", "-", "\\n"}  # Postgres writes \N
_LONGEST_BLANK = max(map(len, _BLANKS))
Place = tuple[str, str]  # a key of the row, and the rest of the path inside its value


@lru_cache(1024)
def column_key(name: str) -> str:
    return name.strip().lower().replace(" ", "").replace("_", "").replace("-", "")


@lru_cache(1024)
def find_place(keys: tuple[str, ...], path: str) -> Place | None:
    """A key may itself hold dots, so the longest one that starts the path wins."""
    by_column = {column_key(key): key for key in keys}
    parts = path.split(".")
    for length in range(len(parts), 0, -1):
        head = ".".join(parts[:length])
        key = head if head in keys else by_column.get(column_key(head))
        if key is not None:
            return key, ".".join(parts[length:])
    return None


def value_at(row: dict[str, Any], place: Place) -> Any:
    """None where the field is absent or blank."""
    key, rest = place
    value = row[key]
    if rest:
        inner = _nested(value)
        inner_place = find_place(tuple(inner), rest)
        return value_at(inner, inner_place) if inner_place else None
    if isinstance(value, str):
        value = value.strip()
        return None if len(value) <= _LONGEST_BLANK and value.lower() in _BLANKS else value
    return value if value == value else None  # NaN differs from itself


def field_names(row: dict[str, Any]) -> list[str]:
    """The row's own keys, and then the paths of the numbers inside them."""
    nested = [path for key, value in row.items() for path in _number_paths(key, _nested(value), depth=3)]
    return [*row, *nested]


def _number_paths(prefix: str, fields: dict[str, Any], depth: int) -> list[str]:
    paths = []
    for key, value in fields.items():
        if isinstance(value, dict) and depth > 1:
            paths += _number_paths(f"{prefix}.{key}", value, depth - 1)
        elif isinstance(value, int | float):
            paths.append(f"{prefix}.{key}")
    return paths


def _nested(value: Any) -> dict[str, Any]:
    """A table holds an object as JSON."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return {}
    return value if isinstance(value, dict) else {}
