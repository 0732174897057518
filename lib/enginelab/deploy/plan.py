"""Work out the service that an arm becomes, and each way in which it differs from what was measured."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from enginelab.analysis.arms import ArmRecord
from enginelab.analysis.results import Results
from enginelab.common.errors import InputError
from enginelab.common.text import join
from enginelab.deploy import choice, compose, kubernetes, models, options, service
from enginelab.deploy.fleet import choose_fleet
from enginelab.deploy.image import choose_image
from enginelab.deploy.limits import limit_warnings
from enginelab.deploy.request import DeployRequest
from enginelab.deploy.window import Window, choose_window
from enginelab.engines.base import Command, Engine, ServerConfig
from enginelab.report.text.deploying import why_not_deployable
from enginelab.serving import command, model_files
from enginelab.study.arm import Arm

_FORMATS = {"compose": compose.FORMAT, "kubernetes": kubernetes.FORMAT}


@dataclass(frozen=True)
class DeployPlan:
    title: str
    size: str | None  # a sentence on the number of replicas
    model: str  # the name that clients ask for
    checks_key: bool
    file_name: str
    documents: list[dict[str, Any]]
    option_files: dict[str, str]  # to write beside that file, by name
    sources: list[models.ModelSource]
    own_files: dict[Path, str]  # that the arm's options name, each with its name in `files/`
    measured_at: str | None  # when the arm was last launched
    steps: list[str]  # to take before the first start
    start: list[str]  # the steps that bring it up
    differences: list[str]
    warnings: list[str]

    @property
    def compose(self) -> dict[str, Any]:
        """The content of a compose file, which is one document."""
        (document,) = self.documents
        return document


def plan_deployment(
    run: Results,
    name: str,
    context: int | None = None,
    sequences: int | None = None,
    *,
    replicas: int | None = None,
    router: str | None = None,
    format: str = "compose",
) -> DeployPlan:
    """The arguments are the options of `enginelab deploy`."""
    asked = DeployRequest.of(
        context=context, max_sequences=sequences, replicas=replicas, router=router, format=format
    )
    target = _FORMATS[asked.format]
    if why := why_not_deployable(run.arms[name]):
        raise InputError(why)
    record = run.arms[name]
    arm = Arm.parse(run.manifest.arms[name])
    engine = arm.engine_spec
    launch = record.latest
    assert engine is not None
    fleet = choose_fleet(run, name, asked.replicas, asked.router)
    window = choose_window(record, arm, engine, asked.context, asked.max_sequences)
    container = choose_image(record, arm, engine)
    sources = [models.main_model(arm, engine, launch)]
    if arm.speculation and (draft := arm.speculation.model):
        sources.append(models.in_folder(draft, run.manifest.revisions.get(draft)))
    config = _server_config(run, record, window, sources, container.gpu_count, target.engine_host)
    config = replace(config, threads=fleet.threads)
    if engine.command(config).conflict:  # its own prefill budget was for the benchmark's shorter window
        window = replace(window, arm=options.without(window.arm, engine.deploy.prefill_options))
        config = replace(config, arm=window.arm)
    ours = command.engine_command(engine, window.arm, config)
    for flag in ours.optional_flags:  # which the measured release may have lacked
        if flag not in (launch.command or ""):
            ours.flags.pop(flag, None)
    own = options.own_options(window.arm, launch)
    compatibility = service.compatibility_variables(engine, window.arm, launch.command or "")
    ours.env |= compatibility
    script = engine.deploy.start_script(config) if engine.deploy.start_script else None
    rendered = target.render(
        service.Service(
            arm=name,
            engine=engine,
            replica=service.replica(engine, config, ours, own, container.image, script),
            health=script.health if script else service.health_command(engine),
            gpu_count=container.gpu_count,
            weight_bytes=_weight_bytes(record, config),
            offload_bytes=round((arm.kv_offload_gb or 0) * 2**30) if engine.memory.offloads_to_shm else 0,
            sources=sources,
            own_files=list(own.files.values()),
            option_files=ours.files,
            fleet=fleet,
        )
    )
    differences = [
        *container.differences,
        *fleet.differences,
        *window.differences,
        *_changed_flags(engine, window.arm, config, ours, launch.command or ""),
        *_request_differences(arm, config, launch.revision),
        *own.differences,
        *rendered.differences,
    ]
    warnings = [
        *choice.ranking_warnings(run, name),
        *fleet.warnings,
        *rendered.warnings,
        rendered.key_warning,
        *(f"{note}." for note in command.parser_notes(engine, arm, config.parsers)),
        *limit_warnings(engine, window, config),
        *(service.compatibility_warning(variable, target.own_changes) for variable in compatibility),
        *window.warnings,
        *container.warnings,
    ]
    if ours.conflict:
        warnings.append(f"It may not start: {ours.conflict}.")
    if not all(source.is_pinned for source in sources):
        warnings.append("The run does not hold the model's revision, so the newest one is taken.")
    hardware = f", measured on {record.hardware}" if record.hardware else ""
    return DeployPlan(
        title=f"The arm {name} of the run {run.title}{hardware}.",
        model=script.model if script else engine.served_name(config),
        size=fleet.origin,
        checks_key=rendered.checks_key,
        file_name=target.file_name,
        documents=rendered.documents,
        option_files=rendered.option_files,
        sources=rendered.sources,
        own_files=own.files,
        measured_at=launch.started,
        steps=[*(source.step for source in rendered.sources if source.step), *own.steps],
        start=rendered.start,
        differences=differences,
        warnings=warnings,
    )


def _weight_bytes(record: ArmRecord, config: ServerConfig) -> int | None:
    """On disk, where a checkpoint that the engine quantizes as it loads still has 16 bits."""
    deployment = record.deployment
    if record.latest.gguf_bytes or not deployment:
        return record.latest.gguf_bytes
    if config.quantized:
        return deployment.weight_bytes
    return max(deployment.weight_bytes, 2 * deployment.shape.parameters)


def _sent_images(run: Results) -> bool:
    return any((repeat.trial.requests.images > 0).any() for cell in run.cells for repeat in cell.repeats)


def _server_config(
    run: Results,
    record: ArmRecord,
    window: Window,
    sources: list[models.ModelSource],
    gpu_count: int,
    host: str,
) -> ServerConfig:
    arm = window.arm
    launch = record.latest
    (weights, *drafts) = sources
    engine = arm.engine_spec
    model = arm.model or ""
    config = launch.config
    assert engine is not None
    has_pool = launch.memory and launch.memory.pooled_states
    sessions = launch.memory.pooled_sessions if launch.memory else 0
    is_path = model.startswith(("/", ".", "~"))
    return ServerConfig(
        arm=arm,
        model=Path(model).name if is_path else model,
        weights=weights.weights,
        draft_weights=drafts[0].weights if drafts else None,
        quantized=bool(model_files.quantization_of(config)) if config else model_files.looks_quantized(model),
        checkpoint_dtype=model_files.dtype_of(config or {}),
        model_type=model_files.model_type_of(arm, config),
        host=host,
        port=engine.port,
        state_dir=service.STATE,
        gpu_count=gpu_count,
        tp=arm.layout.tp,
        sequences=window.sequences,
        admitted=max(command.admitted(run.study), 2 * window.sequences),
        context=window.tokens,
        longest_tokens=window.tokens,
        users=window.sequences,
        has_images=bool(run.study.images) or _sent_images(run),
        has_sessions=run.study.has_sessions,
        memory_setting=_memory_setting(engine, launch.command or "") or arm.memory_share,
        pooled_states=engine.memory.pool_size(window.sequences, sessions) if has_pool else 0,
        pooled_sessions=sessions,
        equal_memory=bool(launch.equal_memory),
        parsers=command.choose_parsers(engine, arm, config, by_family=True),
        own_sampling=True,
        hub_revision=weights.hub_revision,
    )


def _memory_setting(engine: Engine, measured_command: str) -> float | None:
    """It was worked out from the real card and files, and only the command holds it."""
    option = engine.deploy.memory_option
    found = option and re.search(rf'{option}(?:":)? (\d*\.?\d+)', measured_command)
    return float(found[1]) if found else None


def _changed_flags(engine: Engine, arm: Arm, config: ServerConfig, ours: Command, measured: str) -> list[str]:
    def flags(**changes: Any) -> dict[str, Any]:
        return command.engine_command(engine, arm, replace(config, **changes)).flags

    def typed(chosen: dict[str, Any]) -> str:
        return f"`{' '.join(command.arguments(Command(chosen)))}`"

    lines = []
    words = measured.split()
    unparsed = flags(parsers=command.choose_parsers(engine, arm, None, by_family=False))
    if added := {flag: ours.flags[flag] for flag in ours.flags if flag not in (*unparsed, *words)}:
        lines.append(f"It parses this model's replies with {typed(added)}, which was not measured.")
    overrides = {flag: value for flag, value in flags(own_sampling=False).items() if flag not in flags()}
    sampling = "Requests were measured with greedy sampling. Now the"
    if overrides:
        lines.append(
            f"{sampling} model's own defaults apply, if it has any, since {typed(overrides)} is left out."
        )
    else:
        lines.append(f"{sampling} engine's defaults for this model apply, unless a request sets its own.")
    # Whatever else follows the window, such as TGI's prefill budget.
    for flag, value in ours.flags.items():
        was = re.search(rf" {flag} (\d+)(?!\S)", measured)
        follows = flags(longest_tokens=1).get(flag) != value and flag not in engine.deploy.context_options
        if follows and was and was[1] != str(value):
            lines.append(f"To suit the window, `{flag}` is {value}, where {was[1]} was measured.")
    return lines


def _request_differences(arm: Arm, config: ServerConfig, revision: str | None) -> list[str]:
    lines = []
    if config.hub_revision and revision:
        lines.append(
            f"The engine downloads the model on its first start, at the measured revision {revision}."
        )
    if sent := [f"`{key}`" for key in ("extra_body", "headers") if getattr(arm, key)]:
        lines.append(f"The measured requests carried the study's {join(sent)}. Clients must send their own.")
    return lines
