"""What every API has in common: a request goes in, events come out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from enginelab.wire.framing import EventStream, Framer

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Request:
    """One greedy generation. `prompt_tokens` is the sender's own count, to hold against the server's."""

    prompt: str
    max_tokens: int
    prompt_tokens: int | None = field(default=None, kw_only=True)


@dataclass(slots=True)
class Event:
    """One payload of a reply. `text` is anything generated: content, reasoning or a tool call."""

    text: str = ""
    finish_reason: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None


@dataclass(frozen=True)
class Dialect:
    path: str
    framer: Callable[[], Framer]
    body: Callable[[str, Request], Json]
    parse: Callable[[Json], Event]
    # Fields that help but that some servers refuse.
    optional: Mapping[str, Any] = field(default_factory=dict)

    @property
    def server_sent(self) -> bool:
        return self.framer is EventStream


def token_count(value: Any) -> int | None:
    """A count from a server. Zero is a placeholder: Ollama sends it on every chunk but the last."""
    return int(value) if type(value) in (int, float) and 0 < value < 2**31 else None


def error_message(payload: Any) -> str | None:
    """The message in any of the error shapes that servers use; None if it is not an error."""
    if not isinstance(payload, dict):
        return None
    error = payload.get("error") or payload.get("detail")
    if not error and payload.get("object") == "error":
        error = payload
    if isinstance(error, dict):
        error = error.get("message") or error
    return str(error) if error else None
