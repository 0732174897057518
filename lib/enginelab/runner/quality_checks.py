"""Run an arm's quality checks after its timed trials, on the same launch, and store each as it ends."""

import asyncio
import math
import time
from collections.abc import Callable

import aiohttp

from enginelab.common.text import duration
from enginelab.quality import judgement, needles, tool_calls
from enginelab.quality.asking import Asker
from enginelab.quality.divergence import Divergence
from enginelab.quality.plan import CheckPlan
from enginelab.runner.arm_session import ArmSession
from enginelab.runner.run_state import RunState
from enginelab.serving.endpoint import Endpoint
from enginelab.store.quality import REFERENCE_TEXT, CheckResult

_MOST_USERS = 32
_URL_USERS = 4  # at least, for a server whose capacity we did not set


class QualityChecks:
    def __init__(self, plan: CheckPlan, state: RunState, say: Callable[[str], None]) -> None:
        self._plan, self._state, self._say = plan, state, say
        self.reference = plan.quality.reference
        stored = state.directory.check_results()
        self._results = {key: result for key, result in stored.items() if not self._may_go_better(result)}

    def _may_go_better(self, result: CheckResult) -> bool:
        has_more_time = self._plan.quality.max_time_s > (result.max_time_s or math.inf)
        return result.may_recover or (result.out_of_time and has_more_time)

    def pending(self, arm: str) -> list[str]:
        """Including those that wait for the reference. One that the reference cannot do is never run."""
        return [check for check in self._plan.checks_of(arm) if not self._is_settled(arm, check)]

    def is_ready(self, arm: str) -> bool:
        return any(self._plan.basis(check, self._results) for check in self.pending(arm))

    def why_it_fails(self, arm: str) -> str | None:
        return judgement.why_it_fails(self.findings(arm))

    def findings(self, arm: str) -> list[judgement.QualityFinding]:
        return judgement.judge(self._plan.quality, arm, self._results)

    def run(self, arm: str, session: ArmSession, *, launches_again: bool) -> None:
        """The reference's second pass waits for its next launch, if there will be one."""
        had_text = REFERENCE_TEXT not in self.pending(arm)
        for check in self.pending(arm):
            waits = check == "divergence" and launches_again and not had_text
            basis = self._plan.basis(check, self._results)
            if waits or not basis or self._is_settled(arm, check):
                continue
            endpoint, began_s = session.start(), time.monotonic()
            result = CheckResult(arm=arm, check=check, basis=basis, run=self._state.manifest.id)
            users = session.launch.sequences or max(_URL_USERS, self._plan.study.most_users)
            asyncio.run(self._ask(endpoint, result, min(users, _MOST_USERS)))
            result.launch, result.took_s = session.launch.id, time.monotonic() - began_s
            if result.may_recover and (cause := session.fail_if_dead("during a quality check")):
                result.error = cause
            self._results[arm, check] = result
            self._state.directory.write_check_result(result)
            self._say(f"{arm}: {_title(check, arm == self.reference)} took {duration(result.took_s)}")

    def _current(self, arm: str, check: str) -> CheckResult | None:
        result = self._results.get((arm, check))
        return result if result and result.basis == self._plan.basis(check, self._results) else None

    def _is_settled(self, arm: str, check: str) -> bool:
        theirs = self._current(self.reference, REFERENCE_TEXT if check == "divergence" else check)
        return bool(self._current(arm, check) or (theirs and judgement.why_reference_cannot(theirs)))

    def _allowed_s(self, arm: str) -> float:
        """An equal share of what the arm's other checks have left."""
        done = filter(None, (self._current(arm, check) for check in self._plan.checks_of(arm)))
        return (self._plan.quality.max_time_s - sum(each.took_s for each in done)) / len(self.pending(arm))

    async def _ask(self, endpoint: Endpoint, result: CheckResult, users: int) -> None:
        plan, workload = self._plan, self._plan.workload
        deadline_s = asyncio.get_running_loop().time() + self._allowed_s(result.arm)
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(force_close=True),
            timeout=aiohttp.ClientTimeout(total=None, sock_read=plan.study.timeout_s),
        ) as session:
            asker = Asker(endpoint, session, users, deadline_s)
            divergence = Divergence(asker, plan.prompts, workload.tokenizer, result)
            if result.check == REFERENCE_TEXT:
                await divergence.record(chat_too=plan.needs_chat_text)
            elif result.check == "divergence":
                text = self._results[self.reference, REFERENCE_TEXT]
                await divergence.follow(text, every_mode=result.arm == self.reference)
            elif result.check == "needles":
                await needles.check(asker, workload.prompts, plan.needle_tokens, plan.any_chat, result)
            else:
                await tool_calls.check(asker, workload.seed, plan.context, result)
        result.out_of_time, result.may_recover = asker.out_of_time, bool(asker.lost)
        result.error, result.max_time_s = asker.lost or asker.refusal, plan.quality.max_time_s


def _title(check: str, is_reference: bool) -> str:
    if check == "divergence":
        return "measuring its own noise" if is_reference else "checking its divergence"
    return {REFERENCE_TEXT: "recording the reference text", "needles": "checking its recall"}.get(
        check, "checking its tool calls"
    )
