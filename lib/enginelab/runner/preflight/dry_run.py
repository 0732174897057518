"""What a study would do. It needs no GPU, runtime or network, and changes nothing."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from enginelab import sizing
from enginelab.common.errors import InputError
from enginelab.common.text import count, join
from enginelab.quality.plan import demand
from enginelab.runner import resume
from enginelab.runner.preflight.budget import find_shortfall
from enginelab.runner.preflight.fit_warnings import agent_sessions, fit_warnings, unsized_slots
from enginelab.runner.preflight.launch_text import Substitutions, expected_files, first_run_notes, launch_text
from enginelab.runner.preflight.planning import plan_run
from enginelab.runner.preflight.readiness import set_up_all
from enginelab.runner.preflight.validation import strategy_for
from enginelab.runner.run_state import RunState
from enginelab.runner.strategies.base import Strategy
from enginelab.serving import checks, command, model_files
from enginelab.serving.group import plan_group, ports_needed
from enginelab.serving.runtimes import gpus
from enginelab.serving.setup import Setup, gpus_needed
from enginelab.store.directory import RunDirectory
from enginelab.store.location import directory_of
from enginelab.study.keys import AUTO
from enginelab.study.schema import Study
from enginelab.workloads.sources import Sources
from enginelab.workloads.tokenizer import find_tokenizer
from enginelab.workloads.workload import Workload

_NO_TIME = "No time is predicted. That needs `duration_s`, or a GPU (`plan_gpu`) and the model's config."


def describe(study: Study) -> str:
    strategy_type = strategy_for(study)
    setups = set_up_all(study, planning=True)
    directory = directory_of(study)
    state = _state_of(study, directory, strategy_type)
    # A tokenizer counts the user's own prompts to size a launch, and tells which stored checks still hold.
    needs_tokenizer = study.input_file or (study.quality and state.trials)
    tokenizer = find_tokenizer(study, offline=True)[0] if needs_tokenizer else None
    workload = Workload(study, state.seed, tokenizer, Sources.read(study, planning=True))
    stored_trials = directory.trial_metadata() if directory.holds_run() else []
    earlier = resume.last_launches(resume.measured_launches(directory, stored_trials))

    cells = count(len(study.arms) * len(study.points), "cell")
    repeats = "repeats as needed" if _chooses_repeats(study) else count(study.rounds, "repeat")
    lines = [f"# {study.title}: {cells}, {repeats}, into {directory.path}"]
    lines += map(_comment, workload.notes)
    skipped = {}
    for name, setup in setups.items():
        lines.append("")
        if setup is None:
            lines.append(
                f"# {name}: already running at {study.resolved_arms[name].url} ({workload.apis[name]})"
            )
            continue
        setup = replace(setup, earlier=earlier.get(name))
        substitutions = Substitutions()
        files = expected_files(setup, substitutions)
        group = plan_group(setup, study, files, demand(study, workload), _shown_ports(setup))
        plan = group.replicas[0]
        lacks = list(filter(None, [*checks.lacks(setup), plan.command.conflict]))
        if lacks:
            skipped[name] = lacks[0]
        lines.append(f"# {name}")
        lines += [_comment(f"  it will be skipped: {lack}") for lack in lacks]
        lines += [_comment(f"  {note}") for note in _launch_notes(study, setup, workload, files, plan)]
        lines.append(launch_text(setup, group, substitutions))
    lines.append("")
    ending = _forecast_lines(strategy_type, state, workload, setups, skipped)
    return "\n".join([*lines, *map(_comment, ending)])


def _chooses_repeats(study: Study) -> bool:
    return study.repeats == AUTO and (study.kind.races or study.kind.searches_load) and not study.smoke


def _state_of(study: Study, directory: RunDirectory, strategy_type: type[Strategy]) -> RunState:
    if directory.holds_run():
        with suppress(InputError):  # a run that cannot be resumed here may be on another machine
            return RunState(study, directory, strategy_type)
    return RunState(study, directory, strategy_type, reads_files=False)


def _forecast_lines(
    strategy_type: type[Strategy],
    state: RunState,
    workload: Workload,
    setups: Mapping[str, Setup | None],
    skipped: Mapping[str, str],
) -> list[str]:
    plan = plan_run(strategy_type, state, workload, setups)
    lines = []
    if skipped:
        lines.append(f"On this machine, the run will skip {join(skipped)}.")
    # With nothing ready here, the run is meant for another machine.
    if 0 < len(skipped) < len(setups):
        plan.history.failures |= skipped
        lines[-1] += " The prediction leaves that out."
    lines += plan.strategy.outline()
    forecast = plan.forecaster.forecast(if_unknown=_NO_TIME)
    if not forecast.arms:
        return [*lines, "Every cell is already stored, so nothing is measured again."]
    lines += plan.strategy.describe(forecast)
    shortfall = find_shortfall(state, plan.history)
    return [*lines, shortfall.sentence] if shortfall else lines


def _shown_ports(setup: Setup) -> range:
    first = setup.engine.port if setup.engine.port >= 1024 else setup.engine.port + 8000
    return range(first, first + ports_needed(setup))


def _launch_notes(
    study: Study, setup: Setup, workload: Workload, files: model_files.ModelFiles, plan: command.LaunchPlan
) -> list[str]:
    diagnostics = [*fit_warnings(study, setup, workload), *unsized_slots(setup, plan)]
    warnings = [diagnostic.text for diagnostic in diagnostics]
    notes = [*setup.notes, *plan.command.notes, *_memory_notes(study, setup, plan), *warnings]
    if setup.gpus and setup.arm.replica_count > 1:
        notes.insert(0, gpus_needed(setup.arm))
    if study.input_file and not workload.tokenizer:
        notes.append("its lengths are estimates, since the tokenizer is not on this machine yet")
    if _estimates_memory(setup, files):
        notes.append(
            "its memory settings are estimates; a run sizes them from the real card and the model's files"
        )
    if plan.memory.deployment and files.quantized and not (files.config or setup.engine.reads_gguf):
        notes.append("its format is taken from the model's name, since its config is not on this machine yet")
    return [*notes, *first_run_notes(setup)]


def _comment(text: str) -> str:
    """A note may quote the user's files, and a line break in it must not start a command."""
    return "\n".join(f"# {line}" for line in text.splitlines())


def _estimates_memory(setup: Setup, files: model_files.ModelFiles) -> bool:
    is_sized_by_us = setup.engine.has_slots or setup.engine.memory.setting_covers != "everything"
    if not (setup.gpus and is_sized_by_us):
        return False
    knows_model = files.config and (files.gguf_bytes or files.checkpoint_bytes)
    return not (gpus.detect() and knows_model)


def _keeps_its_pool(study: Study, plan: command.LaunchPlan) -> bool:
    return bool(study.has_sessions and plan.config.pooled_states and not plan.config.pooled_sessions)


def _memory_notes(study: Study, setup: Setup, plan: command.LaunchPlan) -> Iterator[str]:
    arm = setup.arm
    context = plan.config.context
    deployment = plan.memory.deployment
    if setup.gpus and (setup.keeps_first_defaults or _keeps_its_pool(study, plan)):
        yield "it keeps the memory settings that its stored trials had"
    if arm.kv_offload_gb and setup.engine.memory.offloads_to_shm and arm.kv_offload_backend != "lmcache":
        yield f"it needs {arm.kv_offload_gb * arm.replica_count:g} GiB free in /dev/shm"
    if not deployment:
        return
    cache = "each replica's cache" if setup.model_copies > 1 else "its cache"
    if sessions := agent_sessions(study, deployment):
        full = count(sizing.fit(deployment, context).sequences.likely, "sequence")
        span = f"{count(sessions.likely, 'agent session')} ({sessions.low:,} to {sessions.high:,})"
        yield f"{cache} is predicted to hold {span}, or {full} of the full context"
    elif not setup.engine.has_slots:
        yield f"{cache} is predicted to hold {sizing.cache_tokens(deployment, context):,} tokens"
