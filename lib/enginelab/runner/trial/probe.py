"""A few requests that find what a server honours, before any is measured."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from urllib.parse import urlsplit

from enginelab.common.errors import LaunchError
from enginelab.common.text import join
from enginelab.load.record import Record
from enginelab.load.wire.apis import APIS, dialect
from enginelab.load.wire.dialect import Request
from enginelab.runner.trial.stagger import RequestSpeed
from enginelab.serving.endpoint import Endpoint
from enginelab.store.records import ProbeAnswer, ProbeResult
from enginelab.study.point import Point
from enginelab.study.schema import Study
from enginelab.workloads.workload import Workload

# Each with a word that a working model's greedy answer holds, with or without a chat template.
QUESTIONS = {
    "The capital of France is": "paris",
    "Monday, Tuesday, Wednesday, Thursday,": "friday",
    "1, 2, 3, 4, 5, 6,": "7",
}
_ANSWER_TOKENS = 12
_SHORT_REPLY = "Answer with the one word yes, and nothing else. Is water wet?"
_FORCED_TOKENS = 16
_FIRST_REPLY_TIMEOUT_S = 60
_OTHER_API_TIMEOUT_S = 10
_WRONG_ROUTE = (404, 405)
_REFUSALS = (400, 422, 500)  # what servers answer to a field that they do not know
_HOPELESS = (None, 400, 401, 403, 404, 405, 422)  # no later request would fare better


class Probe:
    def __init__(self, endpoint: Endpoint, study: Study, workload: Workload) -> None:
        self.notes: list[str] = []
        self.served_by: str | None = None
        self._endpoint = endpoint
        self._study = study
        self._workload = workload
        self._found = ProbeResult()
        self._has_url = bool(study.resolved_arms[endpoint.name].url)
        # A wrong address must not cost the ten minutes that a loaded server may stay silent for.
        is_patient = "timeout_s" in study.model_fields_set or not self._has_url
        self._first_timeout_s = study.timeout_s if is_patient else _FIRST_REPLY_TIMEOUT_S

    async def run(self, *, thorough: bool) -> ProbeResult:
        """Raises LaunchError if no request could succeed. Any other fault is for the cells to show."""
        first = await self._settle_fields()
        found = self._found
        found.refused_fields = sorted(self._endpoint.refused_fields)
        if not first.ok:
            return found
        found.ttft_ms = first.ttft_ms or first.latency_ms
        found.tpot_ms = first.tpot_ms
        found.usage = first.output_tokens is not None
        self.served_by = first.served_by
        served = list(self._endpoint.served_models()) if self._has_url else []
        if served and self._endpoint.model not in served:
            self.notes.append(f"the server answers to '{self._endpoint.model}' but lists {join(served[:5])}")
        if thorough:
            found.forces_length = await self._forces_length()
            await self._try_longest_prompt()
            found.answers = await self._answers()
        return found

    async def speed(self) -> RequestSpeed:
        """Of a small request. The very first one may have paid for a cold start, so this sends another."""
        record = await self.send_small()
        return RequestSpeed(record.ttft_ms or record.latency_ms or 0, record.tpot_ms or 0)

    async def _send(self, request: Request, *, forced: bool = True, timeout_s: float | None = None) -> Record:
        async with self._endpoint.client(forced=forced, timeout_s=timeout_s) as client:
            return await client.send(request)

    async def send_small(self, timeout_s: float | None = None) -> Record:
        number = -random.SystemRandom().randrange(1, 1 << 48)
        request = self._workload.prompts.request(number, 8, 4, salt=number)
        return await self._send(request, timeout_s=timeout_s or self._first_timeout_s)

    async def _settle_fields(self) -> Record:
        """Find the route and the fields with which a request succeeds, and return that request's record."""
        record = await self.send_small()
        if record.status in _WRONG_ROUTE:
            record = await self._find_route() or record
        if record.status in _REFUSALS:
            record = await self.send_small()  # once may be chance
        if record.status and not record.ok:
            record = await self._leave_out_fields(record)
        was_dropped = record.status is None and "cannot connect" not in (record.error or "")
        if was_dropped and not record.timed_out:
            record = await self.send_small()  # that, too, may be chance
        if record.status in _HOPELESS or _is_redirect(record) or record.timed_out:
            raise LaunchError(f"{record.error}{await self._advice(record)}")
        return record

    async def _leave_out_fields(self, failed: Record) -> Record:
        """The record of the first request that succeeds without some fields, or else `failed`."""
        endpoint = self._endpoint
        spare = dialect(endpoint.api).spare_fields
        if spare and (record := await self._succeeds_without(spare)):
            return record
        if failed.status not in _REFUSALS:
            return failed
        optional = [*endpoint.forcing_fields, *dialect(endpoint.api, self._study.streaming).optional]
        for fields in _subsets([field for field in optional if field not in endpoint.own_fields]):
            if record := await self._succeeds_without(fields):
                self.notes.append(f"the server refuses {join(fields)}, so requests leave that out")
                return record
        return failed

    async def _succeeds_without(self, fields: Sequence[str]) -> Record | None:
        """If it does, every later request leaves them out too."""
        self._endpoint.refused_fields = set(fields)
        record = await self.send_small()
        if record.ok:
            return record
        self._endpoint.refused_fields = set()
        return None

    async def _find_route(self) -> Record | None:
        """A base URL with a path may already stand for /v1, as OpenAI's clients assume, or be the route."""
        endpoint = self._endpoint
        given = endpoint.address
        if given.api or not urlsplit(given.base).path or endpoint.model in endpoint.served_models():
            return None
        usual_url = endpoint.request_url
        bare = replace(given, has_v1=False)
        route = dialect(endpoint.api, self._study.streaming).path
        for address, url in ((bare, bare.url_of(route, endpoint.model)), (given, given.url_of(""))):
            if url == usual_url:
                continue
            endpoint.request_url = url
            record = await self.send_small()
            if record.status in (200, 400, 422):
                endpoint.address = address
                return record
        endpoint.request_url = usual_url
        return None

    async def _api_that_answers(self) -> str | None:
        """Only on the same server, and with no optional field that it could refuse."""
        for api in APIS:
            if api == self._endpoint.api:
                continue
            other = replace(self._endpoint, api=api)
            for has_v1 in dict.fromkeys([other.address.has_v1, not urlsplit(other.address.base).path]):
                other.address = replace(other.address, has_v1=has_v1)
                other.request_url = other.url_for(api)
                async with other.client(forced=False, timeout_s=_OTHER_API_TIMEOUT_S) as client:
                    record = await client.send(Request("Hello", 1))
                if record.status == 200:
                    return f"{other.request_url} answers, so set `api` or --endpoint-type to {api}"
        return None

    async def _advice(self, record: Record) -> str:
        if record.timed_out:
            return "; if the server is only slow, raise the timeout"
        if record.status in (401, 403):
            return "; export the key as ENGINELAB_API_KEY, or name its variable with `api_key_env`"
        served = list(self._endpoint.served_models()) if record.status else []
        if served and self._endpoint.model not in served:
            return f"; the server has {join(served[:10])}, not '{self._endpoint.model}'"
        if _is_redirect(record):
            remedy = "give the right address as `url`"
        elif record.status in _WRONG_ROUTE:
            remedy = f"check that it has the {self._endpoint.api} API"
        else:
            return ""
        return f"; {await self._api_that_answers() or remedy}"

    async def _forces_length(self) -> bool | None:
        field = next(iter(self._endpoint.forcing_fields), None)  # any others only help with the timing
        if not field or field in self._endpoint.refused_fields:
            return False
        record = await self._send(Request(_SHORT_REPLY, _FORCED_TOKENS))
        if not record.ok or record.output_tokens is None:
            return None
        if record.output_tokens < _FORCED_TOKENS:
            self.notes.append(f"the server ignores {field}")
        return record.output_tokens >= _FORCED_TOKENS

    async def _try_longest_prompt(self) -> None:
        tokens = max(point.input_tokens or 0 for point in self._study.points)
        if not tokens:
            return
        throwaways = self._workload.throwaways(Point("concurrency", 1, tokens, 2))
        request = replace(next(throwaways), max_tokens=2)
        cold = await self._send(request)
        if not cold.ok:
            if cold.status in _REFUSALS:
                self.notes.append(f"the server refuses a prompt of {tokens:,} tokens ({cold.error})")
            return
        if cold.input_tokens and cold.input_tokens < 0.95 * (request.prompt_tokens or 0):
            self.notes.append(f"the server counts {cold.input_tokens:,} in a prompt of {tokens:,} tokens")
        self._found.longest_prompt_tokens = cold.input_tokens
        warm = await self._send(request)
        if warm.cached_tokens is not None:
            self._found.reuses_prefix = warm.cached_tokens > tokens / 2
        elif warm.ttft_ms and cold.ttft_ms and warm.ttft_ms < cold.ttft_ms / 3:
            self._found.reuses_prefix = True

    async def _answers(self) -> list[ProbeAnswer]:
        answers = []
        for question, expected in QUESTIONS.items():
            record = await self._send(Request(question, _ANSWER_TOKENS), forced=False)
            if record.ok:
                text = self._endpoint.secrets.blank(record.text)[:200]
                answers.append(ProbeAnswer(prompt=question, expected=expected, text=text))
        return answers


def _is_redirect(record: Record) -> bool:
    return 300 <= (record.status or 0) < 400


def _subsets(fields: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """The smallest come first."""
    for size in range(1, len(fields) + 1):
        yield from combinations(fields, size)
