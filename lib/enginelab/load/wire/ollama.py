"""Ollama's native route, the only one of its routes that can skip the chat template."""

from enginelab.load.wire.dialect import Dialect, Event, Json, Request, token_count
from enginelab.load.wire.framing import JsonLines


def _body(model: str, request: Request) -> Json:
    return {
        "model": model,
        "prompt": request.prompt,
        "raw": True,
        "stream": True,
        "truncate": False,  # refuse a long prompt; the default cuts it silently
        "options": {
            "num_predict": request.max_tokens,
            "temperature": 0,
            "repeat_penalty": 1,
            **request.fields,
        },
    }


def _parse(payload: Json) -> Event:
    return Event(
        text=(payload.get("thinking") or "") + (payload.get("response") or ""),
        finish_reason=(payload.get("done_reason") or "stop") if payload.get("done") else None,
        input_tokens=token_count(payload.get("prompt_eval_count")),
        output_tokens=token_count(payload.get("eval_count")),
        may_be_token=True,
    )


GENERATE = Dialect("/api/generate", JsonLines, _body, _parse)
