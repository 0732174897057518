"""Sizes, and values that are known only within a range."""

from typing import Generic, NamedTuple, TypeVar

MIB = 1 << 20
GIB = 1 << 30

_Number = TypeVar("_Number", int, float)


class Range(NamedTuple, Generic[_Number]):
    low: _Number
    likely: _Number
    high: _Number


def size(size_bytes: float) -> str:
    return f"{size_bytes / GIB:,.1f} GiB" if size_bytes >= GIB else f"{size_bytes / MIB:,.1f} MiB"
