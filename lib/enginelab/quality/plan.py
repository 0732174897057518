"""What a study's checks ask of every arm, and which of them an arm still needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from enginelab.quality import divergence, needles, tool_calls
from enginelab.quality.score import CheckResults
from enginelab.quality.tool_tasks import tool_tasks
from enginelab.serving.command import LargestRequest
from enginelab.store.quality import REFERENCE_TEXT, CheckResult
from enginelab.store.records import fingerprint
from enginelab.study.quality import Quality
from enginelab.study.schema import Study
from enginelab.workloads.workload import Workload

TEMPLATE_TOKENS = 128
_MOST_OWN_PROMPTS = 12_500  # enough for the most positions, at the fewest tokens for each
_ORDER = ("tool_calls", REFERENCE_TEXT, "divergence", "needles")  # the needles get whatever time is left


@dataclass(frozen=True)
class CheckPlan:
    """What the reference was once asked stays as it is, so that an added arm undoes no other arm's checks."""

    study: Study
    quality: Quality
    workload: Workload
    references: Mapping[str, CheckResult] = field(default_factory=dict)  # its stored results, by check

    @cached_property
    def prompts(self) -> divergence.Openings:
        own = (row.text for row in self.workload.sources.own.rows[:_MOST_OWN_PROMPTS])
        return divergence.Openings.of(own, self.quality.positions)

    @cached_property
    def context(self) -> int | None:
        """The shortest context that the study or an arm states."""
        return min((arm.context for arm in self.study.resolved_arms.values() if arm.context), default=None)

    @property
    def needle_tokens(self) -> int:
        """The study's own context, less the room for a chat template."""
        if self.context:
            return counted_tokens(self.context - TEMPLATE_TOKENS, self.workload)
        return counted_tokens(max(needles.LEAST_TOKENS, self.workload.demand.tokens), self.workload)

    @property
    def haystack_tokens(self) -> int:
        """Every arm gets the same texts, so they leave room for thinking if any arm is asked by chat."""
        return self._stored_haystack_tokens or needles.room_for(self.needle_tokens, chat=self._any_chat)

    @property
    def _stored_haystack_tokens(self) -> int | None:
        return needles.room_of(self.references["needles"]) if "needles" in self.references else None

    @property
    def _any_chat(self) -> bool:
        return "chat" in self.workload.apis.values()

    def seed_of(self, check: str) -> int:
        stored = self.references.get(check)
        return self.workload.seed if not stored or stored.seed is None else stored.seed

    def basis(self, check: str, results: CheckResults) -> str | None:
        """A fingerprint of what the check asks, or None if that waits for the reference."""
        if check == "divergence":
            text = results.get((self.study.reference_arm, REFERENCE_TEXT))
            return text.text_fingerprint if text and text.basis == self._fixed_bases[REFERENCE_TEXT] else None
        return self._fixed_bases[check]

    @cached_property
    def _fixed_bases(self) -> dict[str, str]:
        tasks = tool_tasks(self.seed_of("tool_calls"))
        bases = {
            REFERENCE_TEXT: self._text_basis(with_chat=self.needs_chat_text),
            "needles": fingerprint([self.seed_of("needles"), self.needle_tokens, self._any_chat]),
            "tool_calls": fingerprint([[task.question, task.tools] for task in tasks]),
        }
        if self.has_text_of_these_prompts:
            bases[REFERENCE_TEXT] = self.references[REFERENCE_TEXT].basis
        if self._stored_haystack_tokens:
            bases["needles"] = self.references["needles"].basis
        return bases

    @property
    def has_text_of_these_prompts(self) -> bool:
        text = self.references.get(REFERENCE_TEXT)
        return text is not None and text.basis in (
            self._text_basis(with_chat=True),
            self._text_basis(with_chat=False),
        )

    def _text_basis(self, *, with_chat: bool) -> str:
        return fingerprint([self.prompts.texts, self.prompts.tokens, with_chat])

    @property
    def needs_chat_text(self) -> bool:
        """Whether some arm may give logprobs only on its chat route."""
        engines = (arm.engine_spec for arm in self.study.resolved_arms.values())
        return any(not engine or "chat" in engine.logprob_routes for engine in engines)

    def checks_of(self, arm: str) -> list[str]:
        wanted = set(self.quality.checks)
        if arm == self.study.reference_arm and "divergence" in wanted:
            wanted.add(REFERENCE_TEXT)
        return [check for check in _ORDER if check in wanted]


def counted_tokens(tokens: int, workload: Workload) -> int:
    """That many of the model's tokens, as the workload counts them. Without a tokenizer it counts words."""
    return tokens if workload.tokenizer else tokens * 2 // 3


def demand(study: Study, workload: Workload) -> LargestRequest:
    """The checks run on the launch that was timed, so that launch must have room for their requests."""
    if not (study.quality and study.quality_checks):
        return workload.demand
    plan = CheckPlan(study, study.quality, workload)
    own_tokens = workload.demand.tokens if workload.sources.own.rows else divergence.OPENING_TOKENS
    tokens = {
        "divergence": own_tokens + plan.prompts.tokens,
        "needles": plan.needle_tokens if workload.tokenizer else plan.needle_tokens * 3 // 2,
        "tool_calls": tool_calls.PROMPT_TOKENS + tool_calls.REPLY_TOKENS,
    }
    most = max(workload.demand.tokens, *(tokens[check] for check in study.quality_checks))
    return LargestRequest(most, workload.demand.images)
