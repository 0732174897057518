"""Small helpers for text that people read, or that came from outside."""

import difflib
import re
from collections.abc import Iterable

_ANSI = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def strip_controls(text: str) -> str:
    """Drop what a terminal would act on; tabs and newlines stay."""
    return _CONTROL.sub("", _ANSI.sub("", text))


def slug(text: str) -> str:
    """A short spelling that is safe in a file name."""
    return re.sub(r"[^a-z0-9.]+", "-", text.lower())[:48].strip("-.") or "x"


def unknown(kind: str, name: str, valid: Iterable[str]) -> str:
    """Say that a name is unknown, and offer the nearest valid one."""
    names = sorted(valid)
    nearest = difflib.get_close_matches(name.lower(), names, n=1)
    advice = f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(names)}"
    return f"unknown {kind} '{name}'; {advice}"


def join(words: Iterable[str]) -> str:
    *most, last = words
    return f"{', '.join(most)} and {last}" if most else last


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def rounded(value: float) -> str:
    """Write three significant digits, or the whole number if it has more."""
    return f"{value:,.0f}" if abs(value) >= 99.95 or value == 0 else f"{value:#.3g}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60:02} min"
    return f"{minutes} min {rest:02} s" if minutes else f"{rest} s"


def redact(text: str, secrets: Iterable[str]) -> str:
    for secret in filter(None, secrets):
        text = text.replace(secret, "***")
    return text


def is_degenerate(text: str) -> bool:
    """Whether most of a text is one short piece, over and over."""
    tail = text[len(text) // 4 :][-2000:].rstrip() or text
    return any(tail[period:] == tail[:-period] for period in range(1, min(32, len(tail) // 6) + 1))
