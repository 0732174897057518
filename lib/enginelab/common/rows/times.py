"""A column of times, as logs and spreadsheets write them. Nothing ambiguous is guessed in silence."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

from enginelab.common.errors import InputError

UNITS_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9, "days": 1 / 86_400}
_EPOCH_S = (1e9, 1e10)  # from 2001 on; the range is narrow enough to tell the unit
_SPREADSHEET_DAYS = (40_000, 60_000)  # 2009 to 2064
_NUMBER = re.compile(r"\d+(\.\d*)?([eE][+-]?\d+)?|\d{10},\d+")
_ROUNDED = re.compile(r"\d\.\d{1,7}[eE]\+?(09|9|1\d)")  # as a spreadsheet shows an epoch time
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)[ T]+(\d\d?)(:.*?)\s*(UTC|GMT|Z)?", re.I)
_YEAR_LAST = re.compile(r"\d\d?([-/.])\d\d?\1\d{2,4}\b")
_DATE_CHARS = len("2026-12-01")
_EPOCH = datetime(1970, 1, 1)
_OPTION = "`trace_columns.time_format`"


class TimeColumn:
    """Reads each value as seconds, and raises ValueError for one that it cannot be sure of."""

    def __init__(self, time_format: str | None) -> None:
        if time_format and time_format not in UNITS_A_SECOND and "%" not in time_format:
            raise InputError(
                f"{_OPTION} is one of {', '.join(UNITS_A_SECOND)}, or a pattern such as '%d/%m/%Y %H:%M:%S'"
            )
        self._units_a_second = UNITS_A_SECOND.get(time_format or "")
        self._pattern = None if self._units_a_second else time_format
        self._has_zones = False
        self._lacks_zones = False
        self._has_offsets = False  # numbers that count from some start of the log's own
        self.has_dates = False

    @property
    def notes(self) -> list[str]:
        if self._has_offsets and not self._units_a_second:
            return [
                "The log's times are plain numbers, and are read as seconds. "
                f"If they are not, every rate is wrong: set {_OPTION} to ms, us or ns."
            ]
        if self._has_zones and self._lacks_zones:
            return ["Only some of the log's times name their zone. The others are read as UTC."]
        return []

    def seconds(self, value: Any) -> float:
        if isinstance(value, datetime):
            at_s = self._of_date(value)
        elif self._pattern:
            at_s = self._of_date(_date_by(self._pattern, str(value)))
        elif isinstance(value, timedelta):
            raise ValueError("the time is a duration; name the column of the calls' start times")
        elif isinstance(value, str) and _ROUNDED.fullmatch(value):
            raise ValueError(f"the time {value} has lost its last digits; export the log with all of them")
        elif _NUMBER.fullmatch(str(value)):
            at_s = self._of_number(str(value))
        elif self._units_a_second:
            raise ValueError(f"the time {value!r:.40} is not a number, as {_OPTION} says it is")
        else:
            at_s = self._of_date(_date(str(value)))
        if self.has_dates and self._has_offsets:
            raise ValueError(f"the time {value!r:.40} is unlike those above it: only some of them are dates")
        return round(at_s, 6)  # so that every spelling of a time gives the same number

    def _of_date(self, date: datetime) -> float:
        self.has_dates = True
        if date.tzinfo:
            self._has_zones = True
            return date.timestamp()
        self._lacks_zones = True
        return (date - _EPOCH).total_seconds()

    def _of_number(self, text: str) -> float:
        number = float(text.replace(",", "."))
        for units in [self._units_a_second] if self._units_a_second else (1, 1e3, 1e6, 1e9):
            if _EPOCH_S[0] <= number / units < _EPOCH_S[1]:
                self.has_dates = True
                return number / units
        at_s = number / (self._units_a_second or 1)
        if at_s >= _EPOCH_S[1]:
            raise ValueError(f"the time {text:.40} is too large; give its unit or pattern as {_OPTION}")
        is_first = not (self._has_offsets or self._units_a_second)
        if is_first and _SPREADSHEET_DAYS[0] < number < _SPREADSHEET_DAYS[1]:
            raise ValueError(
                f"the time {text:.40} may be a spreadsheet's count of days; set {_OPTION} to days, s or ms"
            )
        self._has_offsets = True
        return at_s


def utc_text(at_s: float) -> str:
    return f"{datetime.fromtimestamp(at_s, UTC):%Y-%m-%d %H:%M:%S} UTC"


def _date_by(pattern: str, text: str) -> datetime:
    try:
        return datetime.strptime(text, pattern)
    except (ValueError, re.error):
        raise ValueError(f"the time {text!r:.40} does not fit {_OPTION}, which is '{pattern}'") from None


def _date(text: str) -> datetime:
    try:
        date = datetime.fromisoformat(text)
    except ValueError:
        return _loose_date(text)
    if len(text) <= _DATE_CHARS:
        raise ValueError(f"{text!r} is a date with no time of day, so it cannot give a rate")
    return date


def _loose_date(text: str) -> datetime:
    if found := _YEAR_FIRST.fullmatch(text):
        year, month, day, hour, rest, utc = found.groups()
        zone = "Z" if utc else ""
        try:
            return datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}{rest}{zone}")
        except ValueError:
            pass
    if found := _YEAR_LAST.match(text):
        day_first = "%d/%m/%Y %H:%M:%S".replace("/", found[1])
        month_first = "%m/%d/%Y %H:%M:%S".replace("/", found[1])
        raise ValueError(
            f"the time {text!r:.40} may have its day or its month first; "
            f"set {_OPTION} to a pattern such as '{day_first}' or '{month_first}'"
        )
    raise ValueError(
        f"{text!r:.40} is not a time like 2026-12-01T09:00:00Z or 1796115600.5; give its pattern as {_OPTION}"
    )
