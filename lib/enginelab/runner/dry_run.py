"""What a study would do. It needs no GPU, runtime or network, and changes nothing."""

import shlex
import sys
from pathlib import Path

from enginelab.common.text import count
from enginelab.runner import forecast
from enginelab.runner.kinds import scheduler_for
from enginelab.runner.readiness import set_up_all
from enginelab.serving import command, model_files
from enginelab.serving.setup import Setup
from enginelab.serving.weights import convert, hub
from enginelab.store.location import directory_of
from enginelab.study.schema import Study
from enginelab.workloads.sources import Sources
from enginelab.workloads.workload import Workload


def describe(study: Study) -> str:
    scheduler = scheduler_for(study)
    setups, workload = (
        set_up_all(study, planning=True),
        Workload(study, 0, None, Sources.read(study, planning=True)),
    )
    cells = len(study.arms) * len(study.points)
    path = directory_of(study).path
    lines = [
        f"# {study.title}: {count(cells, 'cell')}, {count(study.rounds, 'repeat')}, into {path}",
        *(f"# {note}" for note in workload.notes),
    ]
    for name, setup in setups.items():
        if setup is None:
            lines += [
                "",
                f"# {name}: already running at {study.resolved_arms[name].url} ({workload.apis[name]})",
            ]
            continue
        served, downloads = _expected_files(setup)
        port = setup.engine.port if setup.engine.port >= 1024 else setup.engine.port + 8000
        plan = command.build(setup, study, served, workload.demand, port)
        text = plan.text()
        for placeholder, download in downloads.items():
            text = text.replace(placeholder, download)
        warnings = [finding.text for finding in forecast.fit_warnings(study, setup)]
        notes = [*setup.notes, *plan.command.notes, *filter(None, [setup.driver_problem]), *warnings]
        lines += ["", f"# {name}", *(f"#   {note}" for note in notes), text]
    return "\n".join([*lines, "", *scheduler.describe(study, setups)])


def _expected_files(setup: Setup) -> tuple[model_files.ModelFiles, dict[str, str]]:
    """A file that is not here yet has no path, so the command that fetches it stands in its place."""
    arm, downloads = setup.arm, dict[str, str]()

    def place(name: str, revision: str | None = None) -> str:
        if not (on_hub := hub.on_hub(name)):
            return str(Path(name).expanduser().absolute())
        repo, file = on_hub
        if found := hub.downloaded(repo, file, revision):
            return str(found)
        words = [str(Path(sys.executable).with_name("hf")), "download", repo, *filter(None, [file])]
        words += ["--quiet", "--revision", revision] if revision else ["--quiet"]
        placeholder = f"DOWNLOAD{len(downloads)}"
        downloads[placeholder] = f'"$({shlex.join(words)})"'
        return placeholder

    weights = place(arm.gguf) if arm.gguf else place(arm.model or "", arm.revision)
    if setup.engine.reads_gguf and not arm.gguf:
        revision = "REVISION" if downloads else Path(weights).name
        weights = str(convert.converted_path(revision, model_files.gguf_type(setup)))
    draft = place(arm.speculation.model) if arm.speculation and arm.speculation.model else None
    config = dict(hub.config_at_hand(arm.model or "", arm.revision) or {})
    quantized = bool(model_files.quantization_of(config)) or model_files.looks_quantized(arm.model or "")
    return model_files.ModelFiles(
        weights, draft, quantized=quantized, dtype=model_files.dtype_of(config)
    ), downloads
