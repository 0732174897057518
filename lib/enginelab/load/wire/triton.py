"""Triton's generate extension (docs/protocol/extension_generate.md in triton-inference-server/server)."""

from enginelab.load.wire.dialect import Dialect, Event, Json, Request
from enginelab.load.wire.framing import EventStream


def _body(model: str, request: Request) -> Json:
    # A model names its own inputs, and Triton passes any other field on as a parameter. So both
    # spellings go: the vLLM backend's and the ensemble's, then TensorRT-LLM's llmapi template's.
    return {
        "text_input": request.prompt,
        "stream": True,
        "max_tokens": request.max_tokens,
        "exclude_input_in_output": True,
        "streaming": True,
        "sampling_param_max_tokens": request.max_tokens,
        "sampling_param_exclude_input_from_output": True,
        **request.fields,
    }


def _parse(payload: Json) -> Event:
    return Event(text=payload.get("text_output") or "")


GENERATE_STREAM = Dialect("/v2/models/{model}/generate_stream", EventStream, _body, _parse, bare=True)
