"""An arm's own `args` and `env`, made fit for another host."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from enginelab.common.secrets import BLANK
from enginelab.deploy.paths import MeasuringHost
from enginelab.deploy.words import Secret, Word
from enginelab.engines.flags import flag_names
from enginelab.serving.own_files import looks_like_input, split_flag
from enginelab.store.records import Launch
from enginelab.study.arm import Arm

FILES = "/files"  # in the container, for the folder `files` beside the written file
_BLANKED = re.compile(rf"{re.escape(BLANK)}(?:[0-9a-f]{{6}})?")
_PART = re.compile(r"""[^"'=:,\s]+""")  # of a value such as name=path, a list, or JSON
_PATH_WITHIN = re.compile(r"""["'=:,\s]~?/[\w.]""")


def without(arm: Arm, names: Collection[str]) -> Arm:
    """Each of these flags takes one value."""
    flags = flag_names(names)
    args = []
    words = iter(arm.args)
    for word in words:
        if not flag_names([word]) & flags:
            args.append(word)
        elif "=" not in word:
            next(words, None)
    env = {name: value for name, value in arm.env.items() if name not in names}
    dropped = [flag for flag in arm.without_flags if not flag_names([flag]) & flags]
    return arm.model_copy(update={"args": args, "env": env, "without_flags": dropped})


@dataclass
class OwnOptions:
    host: MeasuringHost
    args: list[Word] = field(default_factory=list)
    env: dict[str, Word] = field(default_factory=dict)
    # Each path of the measuring host, with its name in `FILES`.
    files: dict[Path, str] = field(default_factory=dict)
    steps: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    secrets: int = 0

    def add_argument(self, word: str, where: str) -> None:
        flag, value = split_flag(word)
        if not flag_names([value]):
            value = self._with_paths_moved(value, where)
        self.args.append(self._text(flag + value, where))

    def add_variable(self, name: str, value: str) -> None:
        path = self.host.path_of(value, name)
        if name in ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"):
            self.differences.append(f"The arm's {name} is left out, since the reservation chooses the GPUs.")
        elif path and looks_like_input(value):
            self.env[name] = self._text(self._moved(path, name), name)
        elif path:
            self.differences.append(
                f"The arm's {name} is left out, since it is a path of the measuring host."
            )
        else:
            self.env[name] = self._text(value, name)

    def _with_paths_moved(self, value: str, where: str) -> str:
        def moved_part(part: re.Match[str]) -> str:
            path = self.host.path_of(part[0], where, is_whole=False)
            return self._moved(path, where) if path else part[0]

        is_list = "," in value and not os.path.exists(value)  # noqa: PTH110  takes any text
        path = None if is_list else self.host.path_of(value, where)
        if path:
            return self._moved(path, where)
        if "://" not in value:
            value = _PART.sub(moved_part, value)
        rest = value.replace("://", "").replace(f"{FILES}/", "")
        if self.host.may_be_named_in(rest) and _PATH_WITHIN.search(rest):
            self.steps.append(f"The value of {where} seems to hold a path of the measuring host. Correct it.")
        return value

    def _moved(self, path: Path, where: str) -> str:
        if path not in self.files:
            name = f"{len(self.files)}-{path.name}" if path.name in self.files.values() else path.name
            self.files[path] = name
            self.steps.append(
                f"If the engine reads the path of {where}, files/{name} must hold a copy of it."
            )
            self.differences.append(f"The path of {where} is now files/{name}, beside this file.")
        return f"{FILES}/{self.files[path]}"

    def _text(self, text: str, where: str) -> Word:
        first, *rest = _BLANKED.split(text)
        parts: list[str | Secret] = [first]
        for after in rest:
            self.secrets += 1
            name = f"ENGINELAB_SECRET_{self.secrets}"
            self.steps.append(f"Export {name}: it is the secret in {where}, which the run does not store.")
            parts += [Secret(name, "the secret that the run does not store"), after]
        return tuple(parts)


def own_options(arm: Arm, launch: Launch) -> OwnOptions:
    options = OwnOptions(MeasuringHost.of(launch))
    flag = "`args`"
    for word in arm.args:
        flag = word.partition("=")[0] if flag_names([word]) else flag
        options.add_argument(word, flag)
    for name, value in arm.env.items():
        options.add_variable(name, value)
    return options
