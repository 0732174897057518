"""What every API has in common: a request goes in, events come out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from enginelab.load.wire.framing import EventStream, Framer, WholeBody

Json = dict[str, Any]
SAMPLING_FIELDS = frozenset({"temperature", "top_p", "top_k", "seed", "stop", "frequency_penalty"})


@dataclass(frozen=True, slots=True)
class Request:
    """One generation, which is greedy unless `fields` say otherwise.

    `prompt_tokens` is the sender's own count, to hold against the server's, and `reusable_tokens` is how
    many of them a prefix cache is meant to hold. `images` are URLs, usually data URLs. A chat route sends
    `messages`, if given, in place of the prompt and the images. `fields` are further fields of this request's
    body, such as `tools` or `temperature`. `label` names its kind in the records, and is not sent.
    `session` is the same for the turns of one conversation, so that a router can keep them together.
    """

    prompt: str
    max_tokens: int
    prompt_tokens: int | None = field(default=None, kw_only=True)
    reusable_tokens: int | None = field(default=None, kw_only=True)
    images: tuple[str, ...] = field(default=(), kw_only=True)
    messages: tuple[Json, ...] = field(default=(), kw_only=True)
    fields: Mapping[str, Any] = field(default_factory=dict, kw_only=True, hash=False)
    label: str | None = field(default=None, kw_only=True)
    session: str | None = field(default=None, kw_only=True)

    @property
    def opens_with_text(self) -> bool:
        """Images go before the text, unless they would keep its start out of a prefix cache."""
        return bool(self.reusable_tokens)


@dataclass(slots=True)
class Event:
    """One payload of a reply. `text` is anything generated: content, reasoning or a tool call."""

    text: str = ""
    finish_reason: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None  # of the output tokens
    new_tokens: int | None = None  # in this event, where the server keeps no running total
    is_reasoning: bool = False
    may_be_token: bool = False  # if it has no text, it may still be a special token or half a character


@dataclass(frozen=True)
class Dialect:
    path: str
    framer: Callable[[], Framer]
    body: Callable[[str, Request], Json]
    parse: Callable[[Json], Event]
    # Fields that help but that some servers refuse.
    optional: Mapping[str, Any] = field(default_factory=dict)
    finish: Callable[[Json], Json] | None = None  # applied once the user's own fields are in the body
    spare_fields: tuple[str, ...] = ()  # of the body, for some servers only; the probe may drop them together
    forces_length: bool = False  # it takes `ignore_eos`
    takes_images: bool = False
    opens_with_role: bool = False  # its first event may name the speaker and hold no token
    takes_field: Callable[[str], bool] = SAMPLING_FIELDS.__contains__  # of a request's `fields`
    # Triton has no finish reason, and some of its models echo the prompt or resend all text so far.
    bare: bool = False

    @property
    def streams(self) -> bool:
        return self.framer is not WholeBody

    def unstreamed(self, path: str | None = None) -> "Dialect":
        def body(model: str, request: Request) -> Json:
            streamed = self.body(model, request)
            return streamed | dict.fromkeys(streamed.keys() & {"stream", "streaming"}, False)

        return replace(self, path=path or self.path, framer=WholeBody, body=body, optional={})

    @property
    def server_sent(self) -> bool:
        return self.framer is EventStream


def merged(body: Mapping[str, Any], extra: Mapping[str, Any]) -> Json:
    """A body with further fields, at any depth. None removes a field."""
    both = {**body, **extra}
    for key in body.keys() & extra.keys():
        if isinstance(body[key], dict) and isinstance(extra[key], dict):
            both[key] = merged(body[key], extra[key])
    return {key: value for key, value in both.items() if value is not None}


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
