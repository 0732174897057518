"""Triton's generate extension (docs/protocol/extension_generate.md in triton-inference-server/server).

A model names its own inputs, and Triton passes any other field on as a request parameter. TensorRT-LLM's
templates ignore those. The vLLM backend takes them for sampling parameters and fails on an unknown one,
unless `sampling_parameters` is given (src/utils/request.py in vllm_backend). So one request suits all.
"""

import orjson

from enginelab.load.wire.dialect import Dialect, Event, Json, Request, token_count
from enginelab.load.wire.framing import EventStream

_LLMAPI_FIELDS = ("streaming", "sampling_param_max_tokens", "sampling_param_exclude_input_from_output")
_NOT_SAMPLING = ("text_input", "stream", "exclude_input_in_output", "return_", "sampling_param", "parameters")


def _body(model: str, request: Request) -> Json:
    return {
        "text_input": request.prompt,
        "stream": True,
        "max_tokens": request.max_tokens,
        "exclude_input_in_output": True,
        "return_num_input_tokens": True,
        "return_num_output_tokens": True,
        **dict(zip(_LLMAPI_FIELDS, (True, request.max_tokens, True), strict=True)),
        **request.fields,
    }


def _with_sampling_parameters(body: Json) -> Json:
    own = body.get("sampling_parameters") or {}
    if isinstance(own, str):  # the user has written them already
        return body
    loose = {name: value for name, value in body.items() if not name.startswith(_NOT_SAMPLING)}
    sampling = {"temperature": 0, **loose, **body.get("parameters", {}), **own}
    sampling.pop("stream", None)
    kept = {name: value for name, value in body.items() if name != "stop"}  # a parameter cannot be a list
    return kept | {"sampling_parameters": orjson.dumps(sampling).decode()}


def _parse(payload: Json) -> Event:
    return Event(
        text=payload.get("text_output") or "",
        input_tokens=token_count(payload.get("num_input_tokens")),
        new_tokens=token_count(payload.get("num_output_tokens")),
        may_be_token=True,
    )


GENERATE_STREAM = Dialect(
    "/v2/models/{model}/generate_stream",
    EventStream,
    _body,
    _parse,
    finish=_with_sampling_parameters,
    spare_fields=_LLMAPI_FIELDS,
    forces_length=True,
    bare=True,
)
