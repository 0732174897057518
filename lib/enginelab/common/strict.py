"""Models that refuse what they do not know, in one readable message."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from enginelab.common.errors import InputError
from enginelab.common.text import unknown


class Role(Enum):
    """Marks on a key's definition. An unmarked key changes the work, so a resumed run must keep its value."""

    MAY_CHANGE = auto()  # stored trials stay valid when it changes
    JUDGES = auto()  # it only judges what was measured, so `rejudge` takes it
    FILE = auto()  # it names a file, whose content is what a resumed run must keep
    GENERATED = auto()  # it shapes generated requests, so it cannot apply to a trace or to agent sessions


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        for key in given:
            if key not in cls.model_fields:
                raise ValueError(unknown("key", str(key), cls.model_fields))
        return given

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as invalid:
            raise InputError(explain(invalid)) from None

    @classmethod
    def keys_with(cls, role: Role) -> list[str]:
        return [key for key, field in cls.model_fields.items() if role in field.metadata]

    def given(self) -> dict[str, Any]:
        """The keys that differ from their defaults. A key that a later release adds is thus no change."""
        return self.model_dump(mode="json", exclude_defaults=True)


def explain(invalid: ValidationError) -> str:
    return "; ".join(dict.fromkeys(map(_explain_one, invalid.errors()[:3])))


def _explain_one(error: Mapping[str, Any]) -> str:
    where = ".".join(part for part in error["loc"] if isinstance(part, str))
    if error["type"] == "value_error":
        what = str(error["ctx"]["error"])
    elif error["type"] == "missing":
        what = "this key is required"
    elif error["type"] in ("model_type", "dict_type"):
        what = f"expected keys with values, not {error['input']!r:.60}"
    else:
        what = f"{error['msg'][0].lower()}{error['msg'][1:]}, not {error['input']!r:.60}"
    return f"{where}: {what}" if where else what
