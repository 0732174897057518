"""What a study would do. It needs no GPU, runtime or network, and changes nothing."""

import shlex
import sys
from pathlib import Path

from enginelab.common.text import count, duration
from enginelab.runner import forecast
from enginelab.runner.readiness import set_up_all
from enginelab.serving import command, model_files
from enginelab.serving.fitting import deployment_of
from enginelab.serving.setup import Setup
from enginelab.serving.weights import convert, hub
from enginelab.study.schema import GGUF_ENGINES, Study
from enginelab.workloads.workload import Sources, Workload


def describe(study: Study) -> str:
    setups, workload = set_up_all(study, planning=True), Workload(study, 0, None, Sources.read(study))
    cells = len(study.arms) * len(study.points)
    lines = [
        f"# {study.title}: {count(cells, 'cell')}, {count(study.rounds, 'repeat')}, into {study.directory}"
    ]
    for name, setup in setups.items():
        if setup is None:
            lines += [
                "",
                f"# {name}: already running at {study.resolved_arms[name].url} ({workload.apis[name]})",
            ]
            continue
        served, downloads = _expected_files(setup)
        plan = command.build(
            setup, study, served, workload.demand, setup.engine.port + 8000 * (setup.engine.port < 1024)
        )
        text = plan.text()
        for placeholder, download in downloads.items():
            text = text.replace(placeholder, download)
        warnings = [finding.text for finding in forecast.fit_warnings(study, setup)]
        notes = [*setup.notes, *plan.command.notes, *filter(None, [setup.driver_problem]), *warnings]
        lines += ["", f"# {name}", *(f"#   {note}" for note in notes), text]
    if study.is_capacity and not study.smoke:
        search = (
            f"each arm's search starts at {count(study.users or 1, 'user')} "
            f"and goes up to {study.most_users:,}"
        )
        budget = (
            f"at most the `time_budget` of {duration(study.time_budget)}"
            if study.time_budget
            else "unknown without a `time_budget`"
        )
        return "\n".join(
            [
                *lines,
                "",
                f"# Cells: {search}, in trials of {duration(study.trial_s)}.",
                f"# The time and the GPU hours are {budget}.",
            ]
        )
    lines += ["", "# Cells, for each arm"]
    for point in study.points:
        requests = study.requests_at(point)
        lines.append(
            f"#   {point}: {count(requests, 'request') if requests else duration(study.duration_s or 0)}"
        )
    return "\n".join([*lines, "", f"# {_estimate(study, setups)}"])


def _expected_files(setup: Setup) -> tuple[model_files.ModelFiles, dict[str, str]]:
    """A file that is not here yet has no path, so the command that fetches it stands in its place."""
    arm, downloads = setup.arm, dict[str, str]()

    def place(name: str, revision: str | None = None) -> str:
        repo, file = (hub.split_gguf(name) or ("", "")) if name.endswith(".gguf") else (name, "")
        if not repo or Path(name).expanduser().exists() or name.startswith(("/", ".", "~")):
            return str(Path(name).expanduser().absolute())
        found = hub.cached(repo, file or "config.json", revision)
        if found and (file or any(found.parent.glob("*.safetensors"))):
            return str(found if file else found.parent)
        words = [
            str(Path(sys.executable).with_name("hf")),
            "download",
            repo,
            *filter(None, [file]),
            "--quiet",
        ]
        placeholder = f"DOWNLOAD{len(downloads)}"
        downloads[placeholder] = f'"$({shlex.join(words + ["--revision", revision or ""] * bool(revision))})"'
        return placeholder

    weights = place(arm.gguf) if arm.gguf else place(arm.model or "", arm.revision)
    if setup.engine.name in GGUF_ENGINES and not arm.gguf:
        weights = str(
            convert.converted_path(
                "REVISION" if downloads else Path(weights).name, model_files.gguf_type(setup)
            )
        )
    draft = place(arm.speculation.model) if arm.speculation and arm.speculation.model else None
    config = dict(hub.config_at_hand(arm.model or "", arm.revision) or {})
    quantized = bool(model_files.quantization_of(config)) or model_files.looks_quantized(arm.model or "")
    return model_files.ModelFiles(
        weights, draft, quantized=quantized, dtype=model_files.dtype_of(config)
    ), downloads


def _estimate(study: Study, setups: dict[str, Setup | None]) -> str:
    total_s = gpu_s = 0.0
    for setup in setups.values():
        deployment = setup and deployment_of(study, setup)
        trials_s = [forecast.trial_s(study, point, deployment or None) for point in study.points]
        if None in trials_s:
            return (
                "No time is predicted. That needs `duration_s`, or a GPU (`plan_gpu`) and the model's config."
            )
        launches = (study.rounds if study.relaunch else 1) if setup and setup.gpus else 0
        arm_s = study.rounds * sum(filter(None, trials_s)) + launches * forecast.LAUNCH_S
        total_s, gpu_s = total_s + arm_s, gpu_s + arm_s * (len(setup.gpus) if setup else 0)
    if not gpu_s:
        return f"Predicted: {duration(total_s)} of load, without downloads and launches."
    cost = f", costing {gpu_s / 3600 * study.gpu_price_per_hour:,.2f}" if study.gpu_price_per_hour else ""
    return (
        f"Predicted: {duration(total_s)}, or {gpu_s / 3600:.1f} GPU hours{cost}. "
        f"That assumes {duration(forecast.LAUNCH_S)} a launch, and leaves out downloads."
    )
