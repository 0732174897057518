"""An arm's launch as a command that can be pasted into a shell before anything has been fetched."""

import re
import shlex
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from enginelab.common.errors import LaunchError
from enginelab.common.text import join
from enginelab.serving import model_files, router
from enginelab.serving.command import LaunchPlan
from enginelab.serving.group import GroupPlan
from enginelab.serving.runtimes import CONTAINERS, conda
from enginelab.serving.setup import Setup
from enginelab.serving.weights import convert, hub
from enginelab.store.records import as_script

_MARKER = re.compile(r"(@enginelab-substitution-\d+@)")
_UNKNOWN_REVISION = "REVISION"


class Substitutions:
    """Values that only the shell can work out. A marker holds each one's place until the words are quoted."""

    def __init__(self) -> None:
        self._expansions: dict[str, str] = {}

    def add(self, expansion: str) -> str:
        marker = f"@enginelab-substitution-{len(self._expansions)}@"
        self._expansions[marker] = f'"{expansion}"'
        return marker

    def quote(self, word: str) -> str:
        """A marker may be a part of a word, as it is of JSON. Quotes around it would stop its expansion."""
        parts = filter(None, _MARKER.split(word))
        return "".join(self._expansions.get(part) or shlex.quote(part) for part in parts) or "''"


def expected_files(setup: Setup, substitutions: Substitutions) -> model_files.ModelFiles:
    """A file that is not here yet has no path, so the command that fetches it stands in its place."""
    sources = model_files.sources(setup)
    weights, *drafts = (_place(name, revision, substitutions) for name, revision in sources)
    if _is_converted(setup):
        weights = str(_converted_path(setup))
    draft_weights = drafts[0] if drafts else None
    return replace(model_files.expected_files(setup), weights=weights, draft_weights=draft_weights)


def launch_text(setup: Setup, plan: GroupPlan, substitutions: Substitutions) -> str:
    commands = [_replica_text(setup, replica, substitutions) for replica in plan.replicas]
    return as_script([*commands, plan.router.text()] if plan.router else commands)


def _replica_text(setup: Setup, plan: LaunchPlan, substitutions: Substitutions) -> str:
    # The engine reads its key under a name of its own. HF_TOKEN keeps its name, except for Apptainer.
    sources = {
        name: "HF_TOKEN" if name.endswith("HF_TOKEN") else setup.arm.api_key_env
        for name in plan.host.hidden_env
    }
    secrets = {name: substitutions.add(f"${source}") for name, source in sources.items() if source != name}
    host = replace(plan.host, env=plan.host.env | secrets)
    text = replace(plan, host=host).text(substitutions.quote)
    if plan.config.state_dir.is_dir():
        return text
    return f"mkdir -p {shlex.quote(str(plan.config.state_dir))} && {text}"


def first_run_notes(setup: Setup) -> list[str]:
    """What the command names, though only a run can make it."""
    steps = list(_first_run_steps(setup))
    if not steps:
        return []
    return [f"a first run, even with `--smoke`, {join(steps)}; print this command again after that"]


def _first_run_steps(setup: Setup) -> Iterator[str]:
    if setup.runtime == "conda" and not conda.is_installed(setup.engine.conda_specs):
        yield "installs the engine"
    if setup.runtime == "apptainer" and not CONTAINERS[setup.runtime].digest(setup.image or ""):
        yield "pulls the image"
    if setup.arm.router_policy and not router.is_installed():
        yield "installs the router"
    if _is_converted(setup) and not _converted_path(setup).exists():
        yield "converts the model to GGUF"


def _place(name: str, revision: str | None, substitutions: Substitutions) -> str:
    if found := model_files.place_of(name, revision):
        return str(found)
    repo, file = hub.on_hub(name) or (name, "")
    parts = hub.gguf_parts(file)
    is_split = parts != file
    words = [str(Path(sys.executable).with_name("hf")), "download", repo]
    if file:
        words += ["--include", parts] if is_split else [file]
    words += ["--quiet", "--revision", revision] if revision else ["--quiet"]
    printed = substitutions.add(f"$({shlex.join(words)})")
    return f"{printed}/{file}" if is_split else printed  # for several files, it prints their folder


def _is_converted(setup: Setup) -> bool:
    return setup.engine.reads_gguf and not setup.arm.gguf


def _converted_path(setup: Setup) -> Path:
    model = setup.arm.model or ""
    file_type = model_files.gguf_type(setup)
    folder = model_files.place_of(model, setup.arm.revision)
    if not (folder and folder.is_dir()):
        return convert.converted_path(_UNKNOWN_REVISION, file_type)
    if hub.on_hub(model):
        return convert.converted_path(folder.name, file_type)
    try:
        return convert.path_of(hub.checkpoint(model, None), file_type)
    except (LaunchError, OSError):  # the run's own check reports that
        return convert.converted_path(_UNKNOWN_REVISION, file_type)
