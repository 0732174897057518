"""Parsers turn a model's own markup into tool calls and reasoning. The markup differs by model family.

This module finds a model's family. Each engine's module says what it calls that family's parsers.
"""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any, NamedTuple

OFF = "none"  # no flag is given


class Parsers(NamedTuple):
    """In an engine's own names. None means that no parser is known."""

    tool: str | None = None
    reasoning: str | None = None


# The first pattern that matches the start of the name wins. Editions that never think are families of
# their own, since a reasoning parser would take their whole reply for thought.
FAMILIES = {
    "qwen3-coder": r"qwen3-coder",
    "qwen3.5": r"qwen3\.[5-9]",
    "qwen3-thinking": r"qwen3-.*thinking|qwq",
    "qwen3-instruct": r"qwen3-.*instruct",
    "qwen3": r"qwen3-(?!embedding|reranker)",
    "qwen2.5": r"qwen2\.5-",
    "llama3": r"llama-?3(?!\d|.*nemotron)",
    "llama4": r"llama-?4(?!\d)",
    "mistral-thinking": r"magistral|ministral.*reasoning|mistral-(small-4|medium-3\.5)",
    "mistral": r"mistral|ministral|mixtral|devstral",
    "deepseek-r1-distill": r"deepseek-r1.*(distill|qwen)",
    "deepseek-r1": r"deepseek-r1",
    "deepseek-v3.1": r"deepseek-v3\.1",
    "deepseek-v3.2": r"deepseek-v3\.2",
    "deepseek-v3": r"deepseek-v3(?![.\d])",
    "deepseek-v4": r"deepseek-v4(?![.\d])",
    "glm-4.5": r"glm-4\.[56]",
    "glm-4.7": r"glm-(4\.7|5)",
    "kimi-k2-thinking": r"kimi-k2(-thinking|\.\d)",
    "kimi-k2": r"kimi-k2",
    "kimi-k3": r"kimi-k3(?![.\d])",
    "gpt-oss": r"gpt-oss",
    "gemma4": r"gemma-?4(?!\d)",
}
# For a renamed checkpoint. Only these types belong to one family: `qwen3`, for one, covers three.
_MODEL_TYPES = {
    "qwen3_5": "qwen3.5",
    "qwen3_5_moe": "qwen3.5",
    "deepseek_v4": "deepseek-v4",
    "glm_moe_dsa": "glm-4.7",
    "kimi_k25": "kimi-k2-thinking",
    "gpt_oss": "gpt-oss",
    "gemma4": "gemma4",
    "llama4": "llama4",
}


def family_of(model: str, config: Mapping[str, Any] | None) -> str | None:
    name = PurePosixPath(model).name.lower().removeprefix("meta-")
    named = (family for family, pattern in FAMILIES.items() if re.match(pattern, name))
    return next(named, None) or _MODEL_TYPES.get(str((config or {}).get("model_type")))


def flag_value(parser: str | None) -> str | None:
    return None if parser == OFF else parser
