"""A copy of a run that can be shown to anyone: no home paths, host names or words of the user's."""

import ipaddress
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import pyarrow as pa

from enginelab.common import files
from enginelab.common.strict import Role
from enginelab.store.directory import RunDirectory
from enginelab.store.records import Launch, Manifest, Stored
from enginelab.store.trial import Trial
from enginelab.study.schema import Study

_Stored = TypeVar("_Stored", bound=Stored)
_HOMES = r"/home/[^/\s'\":]+|/Users/[^/\s'\":]+|/root(?=[/\s'\":]|$)"
_PATH_KEYS = {*Study.keys_with(Role.FILE), "out"}
_KEPT_OF_ERROR = re.compile(
    r"HTTP \d+|no token for|cannot connect|the (connection broke|"
    r"stream ended|reply was empty|server reported)"
)
# Identifiers, which tie the files together or name things that are public anyway.
_IDENTIFIERS = {"cell", "arm", "id", "launch", "baseline"}
_UNTOUCHED = _IDENTIFIERS | {"engine", "runtime", "api", "origin", "notebook", "model_config"}


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _scrubber(manifest: Manifest, launches: list[Launch]) -> Callable[[str], str]:
    urls = [arm["url"] for arm in manifest.arms.values() if arm.get("url")]
    urls += [cluster] if "://" in (cluster := manifest.study.cluster or "") else []
    hosts = [urlsplit(url).hostname for url in urls] + [launch.host for launch in launches]
    numbered = enumerate(dict.fromkeys(filter(None, hosts)), 1)
    names = {host: f"host-{number}" for number, host in numbered if not _is_loopback(host)}
    home = _HOMES
    if len(Path.home().parts) > 1:
        home += rf"|{re.escape(str(Path.home()))}(?![\w.-])"

    def scrub(text: str) -> str:
        for host, alias in names.items():
            text = re.sub(rf"(?<![\w.-]){re.escape(host)}(?![\w-]|\.\w)", alias, text, flags=re.IGNORECASE)
        text = re.sub(r"ssh-ed25519 \S+", "ssh-ed25519 hidden", text)  # Ollama logs its identity
        return re.sub(rf"(?<![\w.-])(?:{home})", "~", text)

    return scrub


def _walk(value: Any, scrub: Callable[[str], str], own_prompts: bool, key: str = "") -> Any:
    if isinstance(value, dict):
        if key == "headers":
            return dict.fromkeys(value, "hidden")
        kept = set() if key.endswith("arms") else _UNTOUCHED  # an arm may have any name
        return value | {name: _walk(value[name], scrub, own_prompts, name) for name in value.keys() - kept}
    if isinstance(value, list):
        return [_walk(each, scrub, own_prompts, key) for each in value]
    if not isinstance(value, str):
        return value
    if key in _PATH_KEYS:
        return Path(value).name or "."
    if own_prompts and key in ("log_tail", "halted"):  # an engine may log the prompt that broke it
        return scrub(value.partition("; its log ends")[0]) if key == "halted" else ""
    return scrub(value.partition("; its log ends")[0] if own_prompts else value)


def scrubbed_copy(source: Path, target: Path) -> None:
    """Copy a run without what is private. Prompts are never stored, but a reply or an error may quote one."""
    original, copy = RunDirectory(source), RunDirectory(target)
    manifest, launches = original.manifest(), original.launches()
    scrub = _scrubber(manifest, launches)
    own_prompts = bool(manifest.study.input_file) or manifest.origin != "measured"

    def scrubbed(record: _Stored) -> _Stored:
        return record.model_validate(_walk(record.model_dump(by_alias=True), scrub, own_prompts))

    def error(text: str) -> str:
        kind = _KEPT_OF_ERROR.match(text)
        return (kind[0] if kind else "it failed") if own_prompts else scrub(text)

    for launch in launches:
        copy.write_launch(scrubbed(launch))
        if not own_prompts and (log := original.log_path(launch.id)).exists():
            files.write_text(copy.log_path(launch.id), scrub(log.read_text(errors="replace")))
    for trial in original.trials():
        table = trial.table
        for name, clean in (("error", error), ("text", lambda text: "" if own_prompts else text)):
            column = pa.array([text and clean(text) for text in table[name].to_pylist()], pa.string())
            table = table.set_column(table.schema.get_field_index(name), name, column)
        copy.write_trial(Trial(scrubbed(trial.meta), table))
    copy.write_manifest(scrubbed(manifest))
