"""What is known to be harmless in a setting, a command or a message. Everything else is hidden."""

import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import SplitResult, urlsplit

from enginelab.common.secrets import BLANK, is_secret_value, looks_random, secrets_by_shape
from enginelab.common.text import map_text
from enginelab.engines import ENGINES
from enginelab.store.records import SERVER_CHANGED
from enginelab.study.trace_columns import LOG_KEYS
from enginelab.study.vary import Changes, is_flag, path_of

# Keys whose values come from our own vocabulary, or are labels that the user chose for the report.
_SHOWN_KEYS = {
    *("reference", "checks", "lengths"),
    *("notebook", "baseline", "engine", "api", "runtime", "dtype", "quantization", "kv_dtype", "router"),
    *(
        "kv_offload_backend",
        "tool_parser",
        "reasoning_parser",
        "method",
        "arrival",
        "format",
        "plan_gpu",
        "api_key_env",
        "load",
    ),
}
_MODEL_KEYS = {"model", "gguf", "tokenizer"}
_OPEN_KEYS = {"env", "headers", "extra_body"}  # whose inner keys are the user's too
_COMMON_WORDS = {
    *("true", "false", "on", "off", "auto", "none", "default", "required", "low", "medium", "high", "local"),
    *("bfloat16", "float16", "float32", "bf16", "f16", "f32", "layer", "row", "tensor", "python", "python3"),
    *("flashinfer", "flash_attn", "fa3", "triton", "turbomind", "pytorch", "fcfs", "priority", "lpm"),
    *ENGINES,
    *(word for engine in ENGINES.values() for word in engine.program),
    *(str(word) for engine in ENGINES.values() for words in engine.settings.values() for word in words or ()),
}
_NUMBER = re.compile(r"-?\d{1,7}(\.\d{1,7})?([eE]-?\d\d?)?[kKMG]?(,\d{1,7}){0,63}")
_FLAG = re.compile(r"--?[a-z][a-z0-9]{0,15}([-_.][a-z0-9]{1,16}){0,8}")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9]{0,23}([-_][A-Za-z0-9]{1,23}){0,9}|\d{1,7}")
_HUB_NAME = re.compile(r"[\w-][\w.-]*(/[\w.-]+)?(/[\w./-]+\.gguf)?(:[\w.-]+)?")
_PATH = re.compile(r"""(?<![\w.~/-])~?/[^:"',]*""")
_OUR_FOLDERS = re.compile(
    r"/((engines|state|gguf|images)/[a-z0-9.-]+-?[\w.-]*(/bin)?(/[\w.-]+)?|models--[\w./-]+)$"
)
_OWN_URL = re.compile(r"http://127\.0\.0\.1:\d{1,5}")  # of a replica, in the router's command
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
# Within a word of a label: an e-mail or IP address, a host name, a port, a path, or a data file's name.
_ADDRESS = re.compile(
    r"\w@[\w-]+\.[a-z]|://|\d+\.\d+\.\d+\.\d+|\w:\d{4,5}\b|/.*/|[=(]~?/|\w\.[\w-]+\.(?!gguf|cpp)[a-z]{2,}\b"
    r"|\w\.(com|net|org|io|ai|dev|cloud|corp|internal|local|lan|jsonl?|csv|parquet|txt|ya?ml)\b",
    re.I,
)
_IMAGES = {engine.image.name.rpartition(":")[0] for engine in ENGINES.values() if engine.image}
# The start of a message up to where a server, a program or the system is quoted.
_OWN_WORDS = re.compile(
    r"[\d,]+ of its requests failed"
    r"|HTTP \d+|no token for [\d.]+ s|cannot (connect|download|pull|run|install)|unreadable event"
    r"|the (connection broke|stream ended)( after \d+ events)?|the reply was empty|the server reported"
    rf"|{SERVER_CHANGED}"
    r"|the (engine|server|router) (ran|needs|could|refused|found|filled|does|hung|crashed)\b"
    r"((?!; its log).)*"
)
# The parts of our notes that quote the user or a server.
_QUOTED = re.compile(
    r"“[^”]*”|(?<=answers to ).*|(?<= tokens \().*(?=\)$)|(?<=no tokenizer \().*(?=\)\.$)", re.S
)


class Hider:
    """Equal values get the same alias, so that a comparison still shows what differs."""

    def __init__(self) -> None:
        self._aliases: dict[str, str] = {}
        self._hosts: set[str] = set()

    def note_addresses(self, addresses: Iterable[str | None]) -> None:
        """From now on, a label does not show their host names."""
        hosts = (_split(address).hostname for address in addresses if address)
        self._hosts.update(host for host in hosts if host and host not in _LOOPBACK and not is_plain(host))

    def hide(self, value: str) -> str:
        return self._aliases.setdefault(value, f"hidden-{len(self._aliases) + 1}")

    def settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """A study's keys, or an arm's."""
        return {key: self._setting(key, value) for key, value in settings.items() if key != "out"}

    def _setting(self, key: str, value: Any) -> Any:
        if key == "arms":
            return {name: self.settings(arm) for name, arm in value.items()}
        if key == "vary":
            return {
                self._vary_key(name): [self._varied(name, item) for item in value[name]] for name in value
            }
        if key in _OPEN_KEYS:
            return self._open(value)
        if key in LOG_KEYS:  # text of a log, however harmless it looks
            return map_text(value, self.hide)
        if isinstance(value, dict):
            return self.settings(value)
        if isinstance(value, list):
            return [self._setting(key, item) for item in value]
        if key in ("name", "label") and value:
            return self.label(value) if key == "name" else self.request_label(value)
        if not isinstance(value, str) or key in _SHOWN_KEYS:
            return value
        if key in _MODEL_KEYS:
            return self.model(value)
        if key == "url":
            parts = _split(value)
            is_here = parts.hostname in _LOOPBACK
            is_usual = re.fullmatch(r"(/v\d+)?(/chat)?(/completions)?/?", parts.path) and not parts.query
            return value if is_here and is_usual else f"{parts.scheme}://{self.hide(value)}"
        if key == "revision" and re.fullmatch(r"[0-9a-f]{7,40}|main|v?[\d.]+", value):
            return value
        return self.image(value) if key == "image" else self._word(value)

    def changes(self, changes: Changes) -> Changes:
        """Those of a grid or of the tuner show no more than the settings that they make."""
        return {self._vary_key(key): self._varied(key, value) for key, value in changes.items()}

    def _vary_key(self, key: str) -> str:
        if is_flag(key):
            return key if _FLAG.fullmatch(key) else f"--{self.hide(key)}"
        return ".".join(map(self._field_name, key.split(".")))

    def _varied(self, key: str, value: Any) -> Any:
        if is_flag(key):
            return self._open(value, key)
        setting, *inner = path_of(key)
        if setting in _OPEN_KEYS and inner:
            return self._open(value, inner[-1])
        return self._setting([setting, *inner][-1], value)

    def _field_name(self, name: str) -> str:
        return name if _NAME.fullmatch(name) else self.hide(name)

    def _open(self, value: Any, name: str = "") -> Any:
        """`name` is of the field, flag or variable that holds it."""
        if isinstance(value, dict):
            return {self._field_name(key): self._open(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self._open(item, name) for item in value]
        is_shown = value is None or is_plain(f"{value:.7f}" if isinstance(value, float) else str(value))
        return value if is_shown and not is_secret_value(name, str(value)) else self.hide(str(value))

    def _word(self, word: str) -> str:
        flag, equals, value = word.partition("=")
        if _FLAG.fullmatch(flag):
            return flag + equals + (value if is_plain(value) else self.hide(value))
        return word if is_plain(word) else self.hide(word)

    def model(self, name: str) -> str:
        """A name on the Hub or at a server stays. Of a path, only the last part does."""
        if _HUB_NAME.fullmatch(name):
            return name
        last = PurePosixPath(name).name
        return (
            f"/{self.hide(name)}/{last}"
            if re.fullmatch(r"[\w.-]+", last) and "://" not in name
            else self.hide(name)
        )

    def label(self, text: str) -> str:
        """A title or a name is written for readers, but may hold a path, an address or a key."""
        return re.sub(r"\S+", lambda found: self._word_of_label(found[0]), text)

    def _word_of_label(self, word: str) -> str:
        if re.match(r"~?/\S", word):
            return self.model(word)
        is_host = any(host == word.lower() or ("." in host and host in word.lower()) for host in self._hosts)
        is_key = looks_random(word) or any(secrets_by_shape(word))
        return self.hide(word) if is_host or is_key or _ADDRESS.search(word) else word

    def request_label(self, text: str) -> str:
        return self.label(text) if re.fullmatch(r"[\w ,-]{1,40}", text) else self.hide(text)

    def image(self, name: str) -> str:
        repository, _, tag = name.rpartition(":")
        is_official = {repository, f"docker.io/{repository}"} & _IMAGES and re.fullmatch(r"[\w.-]+", tag)
        return name if is_official else self.hide(name)

    def command(self, command: str, arm: Mapping[str, Any]) -> str:
        """Each word is either ours or from the arm's settings. Ours keep no path of the machine."""
        given = [*arm.get("executable", ()), *arm.get("args", ())]
        shown = {word: self._word(word) for word in given}
        if image := arm.get("image"):
            shown[image] = self.image(image)
        models = [arm.get("model"), arm.get("gguf"), (arm.get("speculation") or {}).get("model")]
        shown |= {name: self.model(name) for name in models if name}
        try:
            words = shlex.split(command, comments=True)
        except ValueError:
            return self.hide(command)
        for word in [word for word in words if word not in shown]:
            name, equals, value = word.partition("=")
            if equals and name.removeprefix("APPTAINERENV_") in arm.get("env", {}):
                shown[word] = f"{name}={self._open(value, name)}"
            elif _OWN_URL.fullmatch(word):
                shown[word] = word
            else:  # with a secret blanked in it, a word of the user's may no longer match
                shown[word] = self.hide(word) if BLANK in word else _PATH.sub(self._path, word)
        return " ".join(_typed(shown[word]) for word in words)

    def _path(self, found: re.Match[str]) -> str:
        ours = _OUR_FOLDERS.search(found[0])
        return (
            f"/CACHE{ours[0]}"
            if ours and re.search("/enginelab/|/models--|^/CACHE/", found[0])
            else self.hide(found[0])
        )


def is_plain(word: str) -> bool:
    return not word or word.lower() in _COMMON_WORDS or bool(_NUMBER.fullmatch(word))


def _split(address: str) -> SplitResult:
    return urlsplit(address if "://" in address else f"http://{address}")


def _typed(word: str) -> str:
    name, equals, value = word.partition("=")
    if equals and re.fullmatch(r"\w+", name):
        return f"{name}={shlex.quote(value)}"
    return word if word in ("&&", ">") else shlex.quote(word)


def message(text: str) -> str:
    """An error, without whatever it quotes."""
    own = _OWN_WORDS.match(text)
    return text if own and own[0] == text else f"{own[0] if own else 'it failed'} (the details are hidden)"


def note(text: str) -> str:
    return _QUOTED.sub("(hidden)", text).replace("((hidden))", "(hidden)")
