"""Values as people type them and as papermill delivers them: `128k`, `1,4,16`, `"false"`."""

import re
import shlex
from pathlib import PurePath
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue

from enginelab.common.text import strip_controls

_KILO = re.compile(r"\s*(\d+(?:\.\d+)?)\s*[kK]\s*")
_UNITS_S = {
    "ms": 1e-3,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
}


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {str(value).lower()}")
    if isinstance(value, str) and (match := _KILO.fullmatch(value)):
        return float(match[1]) * 1024
    return value


def _listed(value: Any) -> Any:
    if isinstance(value, str):
        items = re.split(r"[,\s]+", value.strip("[]() ,"))
        if any(re.fullmatch(r"0\d\d", item) for item in items):
            raise ValueError(f"a comma separates values, so write '{value}' with no thousands separator")
        return items
    if hasattr(value, "tolist"):  # a NumPy array or a pandas Series, typed in a notebook
        value = value.tolist()
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _distinct(values: list[Any]) -> list[Any]:
    if not values:
        raise ValueError("the list is empty")
    return list(dict.fromkeys(values))


def _text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float | PurePath) else value


def _printable(value: str) -> str:
    if not value.strip() or strip_controls(value) != value or "\n" in value:
        raise ValueError("expected one line of printable text")
    return value.strip()


def _words(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else value


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _amount(value: Any) -> Any:
    """`k` is 1,024, which is meant of tokens, but never of a rate, a price or a time."""
    if isinstance(value, str) and _KILO.fullmatch(value):
        raise ValueError(f"write '{value.strip()}' in full, since k stands for 1,024 tokens")
    return _number(value)


def _seconds(value: Any) -> Any:
    if not isinstance(value, str) or re.fullmatch(r"\s*[+-]?[\d.]+([eE][+-]?\d+)?\s*", value):
        return _number(value)
    part = r"\s*(\d+(?:\.\d*)?|\.\d+)\s*([a-z]+)\s*"
    parts = re.findall(part, value.lower()) if re.fullmatch(f"(?:{part}){{1,4}}", value.lower()) else []
    if not parts or any(unit not in _UNITS_S for _, unit in parts):
        raise ValueError(
            f"{value!r:.40} is not a time; write seconds, or a time such as 90s, 5min, 1h30m or 2d"
        )
    return sum(float(number) * _UNITS_S[unit] for number, unit in parts)


Lower = BeforeValidator(_lower)
Whole = Annotated[int, Field(ge=0), BeforeValidator(_number)]
Count = Annotated[int, Field(ge=1, le=1 << 24), BeforeValidator(_number)]
Amount = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_amount)]
Tokens = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_number)]
Spread = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_number)]
Share = Annotated[float, Field(gt=0, le=1), BeforeValidator(_number)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_seconds)]
Text = Annotated[str, BeforeValidator(_text)]
Name = Annotated[Text, AfterValidator(_printable)]
Word = Annotated[Name, Lower]
Words = Annotated[list[Text], BeforeValidator(_words)]
Counts = Annotated[list[Count], BeforeValidator(_listed), AfterValidator(_distinct)]
Amounts = Annotated[list[Amount], BeforeValidator(_listed), AfterValidator(_distinct)]
Indexes = Annotated[list[Whole], BeforeValidator(_listed), AfterValidator(_distinct)]
Values = Annotated[list[JsonValue], BeforeValidator(_listed)]
WordList = Annotated[list[Word], BeforeValidator(_listed), AfterValidator(_distinct)]
