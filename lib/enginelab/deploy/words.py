"""The arguments and variables of a container. A secret in one is only named, and each format fills it in."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Secret:
    variable: str
    purpose: str
    is_optional: bool = False


Word = tuple[str | Secret, ...]  # its parts, in order

API_KEY = Secret("ENGINELAB_API_KEY", "the key that clients must send")
HF_TOKEN = Secret("HF_TOKEN", "a Hugging Face token", is_optional=True)


def plain(texts: Iterable[str]) -> list[Word]:
    return [(text,) for text in texts]


def literal(text: str) -> str:
    """In Compose and in Kubernetes alike, `$` starts a variable and `$$` stands for `$`."""
    return text.replace("$", "$$")


def spelled(word: Word, reference: Callable[[Secret], str]) -> str:
    return "".join(reference(part) if isinstance(part, Secret) else literal(part) for part in word)
