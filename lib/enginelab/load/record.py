"""What the client saw of one request."""

from collections.abc import MutableSequence
from dataclasses import dataclass
from typing import Literal

SILENCE = "no token for"


@dataclass(slots=True, kw_only=True)
class Record:
    """Times are monotonic nanoseconds. Whatever is unknown is None."""

    due_ns: int  # when the schedule wanted it sent
    sent_ns: int  # when its first byte was written; for a request that never connected, when it was tried
    end_ns: int  # when the reply ended or failed
    event_ns: MutableSequence[int]  # arrival of each event that held tokens
    status: int | None
    error: str | None
    finish_reason: str | None
    streamed: bool
    max_tokens: int
    prompt_tokens: int | None  # by the sender's count
    reusable_tokens: int | None  # of the prompt, what the workload means a cache to hold
    images: int
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    token_source: Literal["server", "tokenizer"] | None
    merged_events: int
    clock: Literal["kernel", "process"]
    prompt_hash: str
    text: str
    user: int = 0  # the closed-loop user, or the batch, that it belongs to

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def timed_out(self) -> bool:
        return (self.error or "").startswith(SILENCE)

    @property
    def ttft_ms(self) -> float | None:
        return (self.event_ns[0] - self.sent_ns) / 1e6 if self.ok and self.streamed else None

    @property
    def latency_ms(self) -> float | None:
        return (self.event_ns[-1] - self.sent_ns) / 1e6 if self.ok else None

    @property
    def tpot_ms(self) -> float | None:
        if not self.ok or len(self.event_ns) < 2 or (self.output_tokens or 0) < 2:
            return None
        return (self.event_ns[-1] - self.event_ns[0]) / 1e6 / ((self.output_tokens or 0) - 1)
