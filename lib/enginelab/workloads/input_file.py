"""The user's prompts: text, images, chat messages or ShareGPT. Every row is checked before any load."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from enginelab.common.errors import InputError
from enginelab.common.rows import read_rows, token_count
from enginelab.load.wire.dialect import Json
from enginelab.workloads import images

MAX_TOTAL_IMAGE_BYTES = 4 << 30
_TEXT = ("text", "prompt", "text_input")
_IMAGES = ("image", "images", "image_path", "image_url")
_LENGTH = ("output_tokens", "output_length", "max_tokens")
_ROLES = {"human": "user"} | dict.fromkeys(("gpt", "chatgpt", "bing", "bard"), "assistant")


@dataclass(frozen=True)
class OwnPrompt:
    where: str
    text: str  # for messages, all of their text
    images: tuple[str, ...] = ()
    messages: tuple[Json, ...] = ()
    output_tokens: int | None = None
    reply: str = ""  # what the dataset recorded, whose length stands for `output_tokens`


def read_prompts(path: Path) -> list[OwnPrompt]:
    pictures, prompts = _Pictures(path.parent), []
    for where, row in read_rows(path):
        try:
            if prompt := _prompt(where, row, pictures):
                prompt.text.encode()
                prompts.append(prompt)
        except UnicodeEncodeError:
            raise InputError(f"{where}: the text holds half of a surrogate pair") from None
        except InputError as fault:
            raise InputError(f"{where}: {fault}") from None
    if not prompts:
        raise InputError(f"{path} has no conversation with a user's turn")
    return prompts


class _Pictures:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._urls: dict[Path, str] = {}
        self._total_bytes = 0

    def url(self, name: Any) -> str:
        if not isinstance(name, str) or "\0" in name:
            raise InputError(f"an image is a path or a URL, not {name!r:.60}")
        if re.match(r"https?://|data:image/", name := name.strip()):
            return str(name)
        spellings = (name.removeprefix("file://"), name.replace("\\", "/"))
        try:
            places = [
                folder / Path(each).expanduser() for folder in (self._folder, Path()) for each in spellings
            ]
            path = next((place for place in places if place.exists()), None)
        except (OSError, RuntimeError):
            path = None
        if path is None:
            raise InputError(f"there is no image {name:.200}, beside the file or in the working directory")
        if path not in self._urls:
            self._urls[path] = images.from_file(path)
            self._total_bytes += path.stat().st_size
            if self._total_bytes > MAX_TOTAL_IMAGE_BYTES:
                raise InputError(
                    f"the images together are over the limit of {MAX_TOTAL_IMAGE_BYTES >> 30} GiB"
                )
        return self._urls[path]


def _one_of(row: Json, names: tuple[str, ...]) -> Any:
    given = [name for name in names if row.get(name) not in (None, "", [])]
    if any(row[name] != row[given[0]] for name in given[1:]):
        raise InputError(f"`{given[0]}` and `{given[1]}` differ; keep one of them")
    return row[given[0]] if given else None


def _prompt(where: str, row: Any, pictures: _Pictures) -> OwnPrompt | None:
    if isinstance(row, str):
        row = {"text": row}
    if not isinstance(row, dict):
        raise InputError(f"expected an object with `text`, not {row!r:.60}")
    keys, row = list(row), {re.sub(r"[ -]", "_", key.strip().lower()): value for key, value in row.items()}
    if len(row) < len(keys):
        raise InputError("two keys differ only in their spelling")
    named = _one_of(row, _IMAGES) or []
    urls = tuple(pictures.url(name) for name in (named if isinstance(named, list) else [named]))
    length = _length(_one_of(row, _LENGTH))
    if turns := row.get("messages"):
        if urls:
            raise InputError("with `messages`, an image goes inside a message, as an `image_url` part")
        return _conversation(where, _turns(turns), pictures, length)
    if (turns := row.get("conversations", row.get("conversation"))) is not None:
        return _first_exchange(where, _turns(turns), urls, length)
    text = _one_of(row, _TEXT)
    if text is None and (not urls or (not row.keys() & _TEXT and row.keys() - {*_IMAGES, *_LENGTH, "id"})):
        if row.keys() & _TEXT:
            raise InputError("the prompt is empty")
        raise InputError(f"expected `text`, `prompt`, `text_input` or `messages`, and found {keys!r:.200}")
    if not isinstance(text, str | None):
        raise InputError(f"the prompt must be text, not {text!r:.60}")
    return OwnPrompt(where, text or "", urls, output_tokens=length)


def _length(value: Any) -> int | None:
    if value is None:
        return None
    with suppress(ValueError):
        if tokens := token_count(value):
            return tokens
    raise InputError(f"the output length must be a whole number above 0, not {value!r:.60}")


def _turns(turns: Any) -> list[Json]:
    if isinstance(turns, str):  # a CSV field
        try:
            turns = json.loads(turns)
        except (ValueError, RecursionError):
            raise InputError("the messages are not valid JSON") from None
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise InputError("expected a list of messages, each with `role` and `content`")
    messages = []
    for turn in turns:
        turn = {{"from": "role", "value": "content"}.get(key.lower(), key.lower()): turn[key] for key in turn}
        has_content = isinstance(turn.get("content"), str | list) or "tool_calls" in turn
        if not isinstance(turn.get("role"), str) or not has_content:
            raise InputError("every message needs `role` and `content`")
        messages.append(turn | {"role": _ROLES.get(turn["role"].lower(), turn["role"].lower())})
    return messages


def _conversation(where: str, messages: list[Json], pictures: _Pictures, length: int | None) -> OwnPrompt:
    # Fine-tuning data ends with the answer, which is what the engine is to generate.
    reply = messages.pop().get("content") if messages and messages[-1]["role"] == "assistant" else ""
    if not messages:
        raise InputError("no message comes before the assistant's")
    texts, urls = [], []
    for message in messages:
        content: Any = message.get("content") or ""
        part: Any
        for part in [{"text": content}] if isinstance(content, str) else content:
            if not isinstance(part, dict) or not isinstance(part.get("text", ""), str):
                raise InputError("a message's content is text, or a list of parts")
            if image := part.get("image_url"):
                image = image if isinstance(image, dict) else {"url": image}
                urls.append(pictures.url(image.get("url")))
                part["image_url"] = image | {"url": urls[-1]}
            texts += [part["text"]] if "text" in part else []
    recorded = reply if isinstance(reply, str) else ""
    return OwnPrompt(where, "\n".join(texts), tuple(urls), tuple(messages), length, recorded)


def _first_exchange(
    where: str, turns: list[Json], urls: tuple[str, ...], length: int | None
) -> OwnPrompt | None:
    """Take a ShareGPT conversation's first question, as other benchmarks do. Some have none."""
    for asked, answered in zip(turns, [*turns[1:], {}], strict=False):
        if asked["role"] == "user" and isinstance(text := asked.get("content"), str) and text.strip():
            reply = answered.get("content") if answered.get("role") == "assistant" else ""
            return OwnPrompt(where, text, urls, (), length, reply if isinstance(reply, str) else "")
    return None
