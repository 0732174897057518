"""The shapes of a few models, for arithmetic with no network."""

import re
from functools import cache
from typing import Any

import yaml

from enginelab.common import resources

_QUANTIZED = "awq|gptq|int4|fp8|nvfp4|gguf"


def model_key(name: str) -> str:
    """One spelling for the editions of a model, which differ in tuning or format but not in shape."""
    last = name.rstrip("/").rpartition("/")[2].lower().replace(" ", "-").removeprefix("meta-")
    return re.sub(f"(-(instruct|hf|{_QUANTIZED}))+$", "", last)


def is_named_as_quantized(model: str) -> bool:
    return bool(re.search(f"-({_QUANTIZED})", model.lower()))


@cache
def _shapes() -> dict[str, dict[str, Any]]:
    models = yaml.safe_load((resources.data_dir() / "published" / "models.yaml").read_bytes())
    return {model_key(name): model["config"] for model in models for name in model["names"]}


def known_config(model: str) -> dict[str, Any] | None:
    return _shapes().get(model_key(model))
