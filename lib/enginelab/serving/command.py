"""Turn an arm into the command that starts it."""

import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from enginelab.common import resources
from enginelab.common.errors import InputError
from enginelab.common.text import slug
from enginelab.engines.base import Command, Engine, ServerConfig
from enginelab.engines.flags import flag_names, same_flag
from enginelab.engines.parsers import Parsers, family_of
from enginelab.engines.router import KEEP_ALIVE_S
from enginelab.serving import own_files
from enginelab.serving.fitting import memory_plan, most_users
from enginelab.serving.memory_plan import MemoryPlan
from enginelab.serving.model_files import ModelFiles, model_type_of
from enginelab.serving.runtimes import CONTAINERS, conda, local
from enginelab.serving.runtimes.program import HostCommand, Program
from enginelab.serving.setup import Setup
from enginelab.serving.weights import mounts
from enginelab.study.arm import Arm
from enginelab.study.schema import Study

_TEMPLATE_TOKENS = 128  # room for a chat template, and for the tokens that engines hold back
_IMAGE_TOKENS = 4096  # allowed for each image when the study gives no context
_NO_TELEMETRY = {"DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
_COMPILE_CACHES = ("CUDA_CACHE_PATH", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
_ADDRESS_FLAGS = {"--host", "--hostname", "--port", "--server-name", "--server-port"}


@dataclass(frozen=True)
class LargestRequest:
    """The most that any one request of the study asks."""

    tokens: int
    images: int = 0

    def context(self, arm: Arm) -> int:
        """The window that the arm is launched with."""
        return arm.context or _in_steps(self._room_tokens)

    def longest_tokens(self, arm: Arm) -> int:
        """Of any one request to the arm. Only the engine knows how many tokens an image takes."""
        return self.context(arm) if self.images else min(self._room_tokens, self.context(arm))

    def slot_tokens(self, arm: Arm) -> int:
        return _in_steps(self.longest_tokens(arm))

    @property
    def _room_tokens(self) -> int:
        return self.tokens + _TEMPLATE_TOKENS + self.images * _IMAGE_TOKENS


def _in_steps(tokens: int) -> int:
    return tokens + -tokens % 256


@dataclass(frozen=True)
class LaunchPlan:
    config: ServerConfig
    command: Command
    host: HostCommand
    url: str
    memory: MemoryPlan

    def text(self, quote: Callable[[str], str] = shlex.quote) -> str:
        """The command as it would be typed in a shell."""
        # Some shells' `echo` would undo the escapes of JSON.
        files = self.command.files.items()
        writes = [f"printf %s {quote(text)} > {quote(str(path))}" for path, text in files]
        words = [f"{name}={quote(value)}" for name, value in self.host.env.items()]
        if self.host.path:
            words.append(f'PATH={quote(":".join(self.host.path))}:"$PATH"')
        words += map(quote, self.host.argv)
        text = " && ".join([*writes, " ".join(words)])
        if not self.command.then:
            return text
        return f"{text}\n# then, beside it: {self.command.then(self.url, quote(self.config.weights))}"


def build(
    setup: Setup, study: Study, files: ModelFiles, demand: LargestRequest, host_port: int
) -> LaunchPlan:
    config, memory = _server_config(setup, study, files, demand, host_port)
    command = engine_command(setup.engine, setup.arm, config)
    if "tool_calls" in study.quality_checks:
        command.notes += parser_notes(setup.engine, setup.arm, config.parsers)
    args = setup.arm.args
    mounted = mounts.folders_to_mount(filter(None, [config.weights, config.draft_weights]))
    if setup.runtime in CONTAINERS:
        args, own = own_files.for_container(args)
        mounted += tuple(file for file in dict.fromkeys(own) if set(mounted).isdisjoint(file.parents))
    program = Program(
        argv=[*program_of(setup), *arguments(command), *args],
        env=environment(command, config) | setup.env | setup.arm.env,
        secrets=_secrets(setup),
        gpus=setup.devices,
        state_dir=config.state_dir,
        image=setup.image or "",
        host_port=host_port,
        cpus=setup.replica_cpus,
        port=config.port,
        mounts=mounted,
    )
    return LaunchPlan(config, command, _on_host(setup, program), f"http://127.0.0.1:{host_port}", memory)


def engine_command(engine: Engine, arm: Arm, config: ServerConfig) -> Command:
    """With only the flags that are really given."""
    command = engine.command(config)
    own = flag_names(arm.args + arm.without_flags)
    # The arm's own flag replaces ours, since some parsers refuse a flag that is given twice.
    command.flags = {
        flag: value
        for flag, value in command.flags.items()
        if value is not None and value is not False and same_flag(flag) not in own
    }
    return command


def arguments(command: Command) -> list[str]:
    words = (word for flag, value in command.flags.items() for word in _words(flag, value))
    return [*command.positional, *words]


def environment(command: Command, config: ServerConfig) -> dict[str, str]:
    env = _NO_TELEMETRY | {name: _spell(value) for name, value in command.env.items() if value is not None}
    if config.threads:
        env["OMP_NUM_THREADS"] = str(config.threads)
    if config.gpu_count:
        env |= {name: str(config.state_dir / name.split("_")[0].lower()) for name in _COMPILE_CACHES}
    return env


def choose_parsers(engine: Engine, arm: Arm, config: dict[str, Any] | None, *, by_family: bool) -> Parsers:
    """The arm's own settings always apply. With `by_family`, the model's family fills in the rest."""
    family = family_of(arm.model or "", config) if by_family else None
    usual = engine.parsers.get(family or "", Parsers())
    return Parsers(arm.tool_parser or usual.tool, arm.reasoning_parser or usual.reasoning)


def parser_notes(engine: Engine, arm: Arm, parsers: Parsers) -> list[str]:
    """For a launch that is meant to call tools."""
    in_args = any(re.fullmatch(r"--tool(-call)?-parser", flag) for flag in flag_names(arm.args))
    if not engine.parsers or parsers.tool or in_args:
        return []
    return [
        f"{engine.title} needs a parser to return tool calls, and none is known for this model; "
        "name one with `tool_parser`, and with `reasoning_parser` if the model thinks"
    ]


def admitted(study: Study) -> int:
    """Twice the users, since one's next request can arrive before its last is released."""
    return 16_384 if study.request_rate else max(512, 2 * most_users(study))


def refuse_address_flags(name: str, arm: Arm) -> None:
    if taken := flag_names(arm.args) & _ADDRESS_FLAGS:
        raise InputError(f"arms.{name}: enginelab chooses the address, so remove {taken.pop()} from `args`")


def short_command(setup: Setup, argv: list[str]) -> HostCommand:
    """It runs where the engine would, but serves nothing."""
    program = Program(
        argv=argv,
        env=_NO_TELEMETRY | setup.env | setup.arm.env,
        secrets={},
        gpus=setup.devices,
        state_dir=state_dir(setup),
        image=setup.image or "",
    )
    return _on_host(setup, program)


def state_dir(setup: Setup) -> Path:
    """Each replica has its own, since they would compile the same kernels into one cache at the same time."""
    suffix = f"-replica-{setup.replica + 1}" if setup.replica else ""
    return resources.cache_dir() / "state" / f"{slug(setup.engine.name)}{suffix}"


def _server_config(
    setup: Setup, study: Study, files: ModelFiles, demand: LargestRequest, host_port: int
) -> tuple[ServerConfig, MemoryPlan]:
    arm = setup.arm
    users = most_users(study)
    published = setup.runtime in CONTAINERS and CONTAINERS[setup.runtime].own_network
    memory = memory_plan(study, setup, files, demand.slot_tokens(arm))
    pooled = memory.deployment and memory.deployment.pooled_states
    sessions = memory.deployment.pooled_sessions if memory.deployment else 0
    place = mounts.real_place if setup.runtime in CONTAINERS else str
    config = ServerConfig(
        arm=arm,
        model=arm.model or "",
        weights=place(files.weights),
        draft_weights=files.draft_weights and place(files.draft_weights),
        quantized=files.quantized,
        checkpoint_dtype=files.dtype,
        model_type=model_type_of(setup.arm, files.config),
        host="0.0.0.0" if published else "127.0.0.1",
        port=setup.engine.port if published else host_port,
        state_dir=state_dir(setup),
        gpu_count=len(setup.devices),
        threads=len(setup.own_cores) or None,
        keep_alive_s=KEEP_ALIVE_S if arm.router_policy else None,
        neighbours=0 if published else setup.replica,
        tp=setup.layout.tp,
        gpu_memory_bytes=memory.deployment.gpu.memory_bytes if memory.deployment else None,
        sequences=memory.sequences,
        admitted=admitted(study),
        context=demand.context(arm),
        longest_tokens=demand.longest_tokens(arm),
        users=users,
        has_sessions=study.has_sessions,
        has_images=demand.images > 0,
        memory_setting=memory.setting,
        pooled_states=setup.engine.memory.pool_size(memory.sequences, sessions) if pooled else 0,
        pooled_sessions=sessions,
        equal_memory=not setup.keeps_first_defaults,
        gives_logprobs="divergence" in study.quality_checks,
        parsers=choose_parsers(
            setup.engine, arm, files.config, by_family="tool_calls" in study.quality_checks
        ),
    )
    return config, memory


def program_of(setup: Setup) -> list[str]:
    first, *rest = setup.engine.program
    if executable := setup.arm.executable:
        # One word stands for the program alone. More are the whole start of the command.
        words = [os.path.expanduser(word) for word in executable]  # noqa: PTH111  keeps ./name
        return [words[0], *(words[1:] or rest)]
    if setup.runtime == "conda":
        return [str(conda.prefix(setup.engine.conda_specs) / "bin" / first), *rest]
    supplied = setup.engine.image.entrypoint_words if setup.image and setup.engine.image else 0
    return [first, *rest][supplied:]


def _on_host(setup: Setup, program: Program) -> HostCommand:
    if setup.runtime in CONTAINERS:
        return CONTAINERS[setup.runtime].command(program)
    return local.command(program, len(setup.arm.executable))


def _secrets(setup: Setup) -> dict[str, str]:
    secrets = {"HF_TOKEN": os.environ["HF_TOKEN"]} if os.environ.get("HF_TOKEN") else {}
    if setup.arm.api_key_env and setup.engine.api_key_variable:
        secrets[setup.engine.api_key_variable] = os.environ.get(setup.arm.api_key_env, "")
    return secrets


def _spell(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _words(flag: str, value: Any) -> list[str]:
    return [flag] if value is True else [flag, _spell(value)]
