"""GenAI-Perf's flags as a study. They are defined in its genai_perf/parser.py."""

import difflib
import json
import os
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from enginelab.cli.slo_flag import demand_keys, slo_limits
from enginelab.common import resources
from enginelab.common.errors import InputError
from enginelab.load.wire.apis import Address, known_api
from enginelab.runner.preflight.validation import strategy_for
from enginelab.study.arm import is_secret
from enginelab.study.schema import OWN_OUTPUT_TOKENS, Study

_INPUT_TOKENS = 550
_KEYS = {
    "concurrency": "concurrency",
    "request_rate": "request_rate",
    "request_count": "requests",
    "measurement_interval": "duration_s",
    "warmup_request_count": "warmup_requests",
    "synthetic_input_tokens_mean": "input_tokens",
    "synthetic_input_tokens_stddev": "input_tokens_stddev",
    "output_tokens_mean": "output_tokens",
    "output_tokens_stddev": "output_tokens_stddev",
    "random_seed": "seed",
    "timeout": "timeout_s",
    "client_processes": "client_processes",
    "max_users": "max_users",
    "prefix_tokens": "prefix_tokens",
    **{
        key: key
        for key in ("model", "input_file", "unique_prompts", "tokenizer", "api_key_env", "repeats", "stagger")
    },
}
_IMAGE_KEYS = {
    "batch_size_image": "count",
    "image_width_mean": "width",
    "image_width_stddev": "width_stddev",
    "image_height_mean": "height",
    "image_height_stddev": "height_stddev",
    "image_format": "format",
}
_LENGTH_FIELDS = ("max_tokens", "max_new_tokens")


def refuse_extra(words: Sequence[str], offered: Sequence[str]) -> None:
    if words:
        flag = words[0].partition("=")[0]
        nearest = difflib.get_close_matches(flag, offered, n=1, cutoff=0.85)
        advice = (
            f"did you mean {nearest[0]}?" if nearest else "`enginelab profile --help` lists those that it has"
        )
        raise InputError(f"profile does not support {flag}; {advice}")


def study_from_flags(flags: Mapping[str, Any]) -> Study:
    given = {key: flags[flag] for flag, key in _KEYS.items() if flags[flag] is not None}
    try:
        named_api = Address.of(flags["url"]).api
        api = known_api(flags["endpoint_type"]) if flags["endpoint_type"] else named_api
        if "duration_s" in given:
            given["duration_s"] = float(given["duration_s"]) / 1e3
    except ValueError as fault:
        raise InputError(str(fault).replace("unknown api", "unknown --endpoint-type")) from None
    fields = _fields(flags["extra_inputs"] or ())
    for field in _LENGTH_FIELDS:  # as a bare body field it would hide from the check of output lengths
        if field in fields and "output_tokens" not in given:
            given |= {"output_tokens": fields.pop(field), "force_length": bool(fields.get("ignore_eos"))}
    if "output_tokens" not in given and "input_file" not in given:
        given |= {"output_tokens": OWN_OUTPUT_TOKENS, "force_length": False}
    if "input_file" not in given:
        given.setdefault("input_tokens", _INPUT_TOKENS)
    images = {key: flags[flag] for flag, key in _IMAGE_KEYS.items() if flags[flag] is not None}
    is_tgi = api == "huggingface_generate"
    streams = not is_tgi or flags["url"].partition("?")[0].rstrip("/").endswith("_stream")
    given |= {
        "notebook": "endpoint_profile",
        "arms": {"endpoint": {"url": flags["url"]}},
        "api": api,
        "slo": slo_limits(flags["slo"] or ()),
        "demand": demand_keys(flags["demand"] or ()),
        "streaming": streams if flags["streaming"] is None else flags["streaming"],
        "images": images if images and "0" not in map(images.get, ("count", "width", "height")) else None,
        "extra_body": {"parameters": fields} if is_tgi and fields and "parameters" not in fields else fields,
        "headers": _headers(flags["header"] or ()),
        "out": str(
            flags["out"] or resources.runs_dir() / f"profile-{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}"
        ),
    }
    try:
        strategy_for(study := Study.parse(given))
    except InputError as fault:
        raise InputError(_in_flags(str(fault))) from None
    return study


def _in_flags(message: str) -> str:
    names = (
        {key: flag for flag, key in _KEYS.items()}
        | {"slo": "slo", "demand": "demand"}
        | {f"images.{key}": flag for flag, key in _IMAGE_KEYS.items()}
    )

    def spelled(found: re.Match[str]) -> str:
        key = found[0].strip("`")
        return f"--{names[key].replace('_', '-')}" if key in names else found[0]

    return re.sub(r"`\w+`|(?:^|(?<=; ))[\w.]+(?=:)", spelled, message)


def _fields(inputs: Sequence[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for typed in inputs:
        key, colon, value = typed.partition(":")
        try:
            if typed.lstrip().startswith("{"):
                fields |= json.loads(typed)
            elif not colon or not key.strip():
                raise ValueError("there is no colon")
            else:
                fields[key.strip()] = _value(value.strip())
        except (ValueError, RecursionError) as fault:
            raise InputError(
                f"--extra-inputs takes KEY:VALUE or a JSON object, not '{typed:.80}' ({fault})"
            ) from None
    return fields


def _value(text: str) -> Any:
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except ValueError:
        return text


def _headers(lines: Sequence[str]) -> dict[str, str]:
    headers = {}
    for index, line in enumerate(lines):
        name, colon, value = (part.strip() for part in line.partition(":"))
        if not colon:
            raise InputError("--header takes NAME:VALUE")
        if is_secret(name) and "${" not in value:  # the run stores only the variable's name
            scheme, _, secret = (
                value.rpartition(" ") if name.lower().endswith("authorization") else ("", "", value)
            )
            os.environ[variable := f"ENGINELAB_HEADER_{index}"] = secret
            value = f"{scheme} ${{{variable}}}".lstrip()
        headers[name] = value
    return headers
