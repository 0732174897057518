"""OpenAI's completions and chat completions."""

from enginelab.load.wire.dialect import Dialect, Event, Json, Request, token_count
from enginelab.load.wire.framing import EventStream


def _common(model: str, request: Request) -> Json:
    return {"model": model, "max_tokens": request.max_tokens, "temperature": 0, "stream": True}


def _completions_body(model: str, request: Request) -> Json:
    return _common(model, request) | {"prompt": request.prompt}


def _chat_body(model: str, request: Request) -> Json:
    content: str | list[Json] = request.prompt
    if request.images:
        content = [{"type": "image_url", "image_url": {"url": url}} for url in request.images]
        content += [{"type": "text", "text": request.prompt}] if request.prompt else []
    return _common(model, request) | {"messages": request.messages or [{"role": "user", "content": content}]}


def _generated(delta: Json) -> str:
    if len(delta) == 1 and "content" in delta:
        return delta["content"] or ""
    # Some servers fill both reasoning fields with the same text.
    text: str = delta.get("reasoning") or delta.get("reasoning_content") or ""
    text += delta.get("content") or ""
    for call in delta.get("tool_calls") or ():
        function = call.get("function") or {}
        text += (function.get("name") or "") + (function.get("arguments") or "")
    return text


def _parse(payload: Json) -> Event:
    text, finish_reason = "", None
    for choice in payload.get("choices") or ():
        text += choice.get("text") or _generated(choice.get("delta") or choice.get("message") or {})
        finish_reason = choice.get("finish_reason") or finish_reason
    event = Event(text, finish_reason)
    if usage := payload.get("usage"):
        event.input_tokens = token_count(usage.get("prompt_tokens"))
        event.output_tokens = token_count(usage.get("completion_tokens"))
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        event.cached_tokens = 0 if cached == 0 else token_count(cached)
    return event


_USAGE = {"stream_options": {"include_usage": True}}
COMPLETIONS = Dialect("/v1/completions", EventStream, _completions_body, _parse, _USAGE)
CHAT = Dialect("/v1/chat/completions", EventStream, _chat_body, _parse, _USAGE, takes_images=True)
