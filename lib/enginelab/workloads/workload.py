"""A study's requests. A prompt's number and the seed decide it, so every arm gets the same ones."""

import math
import random
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import count
from statistics import fmean

from enginelab.common.errors import InputError
from enginelab.common.text import join
from enginelab.load.schedule import arrival_times_s
from enginelab.load.wire.apis import dialect
from enginelab.load.wire.dialect import Json, Request
from enginelab.serving.command import LargestRequest
from enginelab.serving.endpoint import api_of
from enginelab.store.records import Facts, fingerprint
from enginelab.study.keys import Images
from enginelab.study.mix import in_turn
from enginelab.study.point import Point
from enginelab.study.schema import OWN_OUTPUT_TOKENS, Study
from enginelab.workloads import images
from enginelab.workloads.agents import think_s
from enginelab.workloads.input_file import OwnPrompt
from enginelab.workloads.prompts import Prompts, draw_length
from enginelab.workloads.sources import Sources
from enginelab.workloads.tokenizer import Tokenizer
from enginelab.workloads.users import Users, poisson_times_s, replay_times_s, replayed

BLOCK_SIZE = "the trace's block size"
_THROWAWAY_TOKENS = 16  # where a trace gives the real lengths
_TOOL_TEMPLATE_TOKENS = 128  # a template's instructions on how to call tools
_COUNTED_PROMPTS = 32  # the longest by characters, among which the longest by tokens is sought


class Workload:
    def __init__(self, study: Study, seed: int, tokenizer: Tokenizer | None, sources: Sources) -> None:
        self.tokenizer = tokenizer
        self.sources = sources
        self._study = study
        self.seed = seed
        self._own = sources.own.rows
        self._trace = sources.trace
        self._images = max((len(row.images) for row in self._own), default=0)
        self._images += study.images.count if study.images else 0
        has_messages = any(row.messages for row in self._own)
        if has_messages and study.images:
            raise InputError("`images` cannot be added to a file of `messages`")
        # The user's text is written for a model with its chat template.
        self.needs_chat = bool(self._images) or not all(row.is_raw for row in self._own)
        self.apis = {name: api_of(arm, self.needs_chat) for name, arm in study.resolved_arms.items()}
        self._fields = dict.fromkeys(field for row in self._own for field in row.fields)
        for name, api in self.apis.items():
            if field := next((name for name in self._fields if not dialect(api).takes_field(name)), None):
                raise InputError(f"arms.{name}: the {api} API takes no `{field}`; use chat")
            if api != "chat" and (has_messages or (self._images and not dialect(api).takes_images)):
                what = "messages" if has_messages else "images"
                raise InputError(f"arms.{name}: the {api} API takes no {what}; use chat")
        self.demand = self._demand()
        self._mix = in_turn(study.mix) if study.mix else []
        self._prefixes: dict[int, Request] = {}

    @cached_property
    def prompts(self) -> Prompts:
        return Prompts(self.tokenizer, self.seed, chat=self.sources.shape.chat)

    @property
    def notes(self) -> list[str]:
        """Whatever of the user's files is not sent as it was written."""
        notes = [*self.sources.own.notes, *(self._trace.notes if self._trace else ())]
        if self._study.output_tokens and any(row.output_tokens for row in self._own):
            notes.append("The study's `output_tokens` replaces the input file's own limits.")
        for name, arm in self._study.resolved_arms.items():
            if both := [f"“{field}”" for field in self._fields if field in arm.extra_body]:
                notes.append(f"For {name}, `extra_body` replaces the input file's {join(both)}.")
        if self.needs_one_process and (self._study.client_processes or 1) > 1:
            notes.append(
                "`client_processes` does not apply: one process sends the agents who share this trace."
            )
        return notes

    @property
    def needs_one_process(self) -> bool:
        """Where agents send each other's blocks, only one process can tell what a cache should hold."""
        return bool(self._study.has_sessions and self._trace and not self._trace.has_separate_sessions)

    @property
    def inputs(self) -> Facts:
        """Fingerprints of the files that shape the requests, apart from those that the study's keys name."""
        found = (
            {"the tokenizer": fingerprint(self.tokenizer.file.read_text("utf-8"))} if self.tokenizer else {}
        )
        if urls := dict.fromkeys(url for row in self._own for url in row.images):
            found["an image that `input_file` names"] = fingerprint(list(map(fingerprint, urls)))
        if self._trace and self._trace.unusual_block_tokens:
            found[BLOCK_SIZE] = str(self._trace.unusual_block_tokens)
        return found

    def count(self, text: str) -> int:
        """Count a prompt's tokens. Without a tokenizer this counts words, which is a lower bound."""
        return self.tokenizer.count_prompt(text) if self.tokenizer else len(text.split())

    def requests(self, point: Point, start: int) -> Iterator[Request]:
        """Yield requests without end, from prompt number `start` on."""
        if self._trace:
            return replayed(self._trace, self.prompts, self.seed + start)
        return (self._request(point, number, start, start) for number in count(start))

    def times_s(self, point: Point, repeat: int) -> Iterator[float]:
        """The times at which an open loop sends its requests."""
        seed = f"{self.seed}/{point.key}/{repeat}"
        if not self._trace:
            return arrival_times_s(point.level, self._study.arrival, self._study.burstiness, seed)
        requests = self._study.requests_at(point) or math.ceil(point.level * self._study.trial_s)
        if self._trace.keeps_times:
            return replay_times_s(self._trace, point.level, requests)
        return poisson_times_s(point.level, requests, seed)

    def users(self, number: int, start: int) -> Users:
        context = self._study.context or self.demand.tokens
        return Users(self._study.sessions, self._trace, context, number, self.prompts, self.seed + start)

    @cached_property
    def mean_think_s(self) -> float:
        spec = self._study.sessions
        rng = random.Random(0)
        recorded = self._trace.arrivals.think_times_s() if self._trace and self._trace.sessions else ()
        times_s = [min(think_s, spec.scale * spec.max_think_s) for think_s in recorded]
        return max(1e-3, fmean(times_s or [think_s(spec, rng) for _ in range(1000)]))

    def throwaways(self, point: Point, start: int | None = None) -> Iterator[Request]:
        """Requests for warm-up and probes. They match the point's requests in size, but not in content.

        With `start`, they open with the prefix of the trial that starts there, and so put it in the cache.
        """
        salt = -random.SystemRandom().randrange(1, 1 << 48)
        for number in count(salt):
            if not self._own:
                yield self._request(point, number, salt, salt if start is None else start)
                continue
            model = self._request(point, number - salt, 0, 0)
            tokens = model.prompt_tokens or self._own_tokens(self._own[(number - salt) % len(self._own)]) or 1
            request = self.prompts.request(number, tokens, model.max_tokens, salt=salt)
            yield replace(request, images=images.synthetic(Images(), random.Random()) if model.images else ())

    def _request(self, point: Point, number: int, salt: int, prefix_number: int) -> Request:
        study = self._study
        rng = random.Random(f"{self.seed}/{salt}/{number}/sizes")
        kind = self._mix[(number - salt) % len(self._mix)] if self._mix else None
        mean_tokens = point.output_tokens or (kind and kind.output_tokens)
        output_tokens = draw_length(mean_tokens, study.output_tokens_stddev, rng) if mean_tokens else None
        if self._own:
            request = self._own_request(self._own[number % len(self._own)], number, output_tokens)
        else:
            mean_tokens = point.input_tokens or (kind.input_tokens if kind else _THROWAWAY_TOKENS)
            prefix_tokens = study.prefix_tokens
            if prefix_tokens >= mean_tokens:  # a smoke test's prompts may be shorter
                prefix_tokens = 0
            lengths = (
                draw_length(mean_tokens, study.input_tokens_stddev, rng, least=prefix_tokens + 1),
                output_tokens or _THROWAWAY_TOKENS,
            )
            if prefix_tokens:
                request = self.prompts.after_prefix(self._prefix(prefix_number), number, *lengths)
            else:
                request = self.prompts.request(number, *lengths, salt=salt)
            request = replace(request, label=kind.name) if kind else request
        if study.images:
            return replace(request, images=request.images + images.synthetic(study.images, rng))
        return request

    def _prefix(self, number: int) -> Request:
        """Each trial has its own, so that no trial finds an earlier one's in the cache."""
        if number not in self._prefixes:
            self._prefixes = {number: self.prompts.request(number, self._study.prefix_tokens, 1, salt=-1)}
        return self._prefixes[number]

    def _own_request(self, own: OwnPrompt, number: int, output_tokens: int | None) -> Request:
        text = own.text
        messages = own.messages
        if self._study.unique_prompts:
            opener = self.prompts.opener(number).strip()
            text = f"{opener} {text}"
            messages = _opened(messages, opener)
        return Request(
            text,
            output_tokens or self._own_output_tokens(own),
            prompt_tokens=None
            if own.tool_text
            else self.count(text),  # each template spells tools its own way
            fields=own.fields,
            images=own.images,
            messages=messages,
            label=own.label,
        )

    def _own_tokens(self, own: OwnPrompt) -> int:
        tools = self.count(own.tool_text) * 3 // 2 + _TOOL_TEMPLATE_TOKENS if own.tool_text else 0
        return self.count(own.text) + tools

    def _own_output_tokens(self, own: OwnPrompt) -> int:
        return own.output_tokens or (own.reply and self.count(own.reply)) or OWN_OUTPUT_TOKENS

    def _demand(self) -> LargestRequest:
        study = self._study
        if self._trace:
            for name, arm in study.resolved_arms.items():
                if arm.context and arm.context < self._trace.longest_tokens + 2:
                    raise InputError(
                        f"the stored trials played requests of up to {self._trace.longest_tokens:,} tokens, "
                        f"more than the context of {arm.context:,} for the arm '{name}'; "
                        "raise it, or choose another `out`"
                    )
            return LargestRequest(self._trace.longest_tokens + 2)
        if study.has_sessions:
            return LargestRequest(study.context or 0)
        if not self._own:
            return LargestRequest(study.longest_tokens, self._images)

        def tokens(own: OwnPrompt) -> int:
            return self._own_tokens(own) + 1 + (study.longest_tokens or self._own_output_tokens(own))

        def size(own: OwnPrompt) -> int:
            return len(f"{own.text}{own.tool_text}{own.reply}".encode(errors="replace")) + 4 * (
                own.output_tokens or 0
            )

        longest = max(sorted(self._own, key=size)[-_COUNTED_PROMPTS:], key=tokens)
        for name, arm in study.resolved_arms.items():
            if arm.context and tokens(longest) > arm.context:
                raise InputError(
                    f"{longest.where}: input plus output is {tokens(longest):,} tokens, "
                    f"more than the context of {arm.context:,} for the arm '{name}'"
                )
        # Words undercount, so without a tokenizer leave ample room.
        return LargestRequest(tokens(longest) * (1 if self.tokenizer else 3), self._images)


def _opened(messages: tuple[Json, ...], opener: str) -> tuple[Json, ...]:
    if not messages:
        return ()
    content = messages[0].get("content") or ""
    opened = (
        f"{opener} {content}" if isinstance(content, str) else [{"type": "text", "text": opener}, *content]
    )
    return (messages[0] | {"content": opened}, *messages[1:])
