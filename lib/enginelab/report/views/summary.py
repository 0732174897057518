"""What a report opens and closes with: the answer, and where its figures came from."""

import re
import shlex

import pandas as pd
import yaml

from enginelab.analysis.answer import Answer
from enginelab.analysis.arms import ArmRecord
from enginelab.analysis.caches import predicted_tokens
from enginelab.analysis.choices import TooManyAnswersError, choices
from enginelab.analysis.kinds import decide
from enginelab.analysis.results import Results
from enginelab.analysis.wording import terms
from enginelab.common.text import count, join
from enginelab.deploy.choice import deploy_command
from enginelab.report import markup
from enginelab.report.markup import Html
from enginelab.report.view import View
from enginelab.report.views.tables import without_blanks
from enginelab.study.point import Point

_FOR_MEASURING = "It is set up for the benchmark's lengths and this host's paths, and not for users."


def about(run: Results) -> str:
    models = dict.fromkeys(filter(None, (arm.settings.model for arm in run.arms.values())))
    hardware = dict.fromkeys(filter(None, (arm.hardware for arm in run.arms.values())))
    starts = sorted(run.trials["started"].dropna())
    began = [f"{start[:10]} {start[11:16]} UTC" if start[11:] else start for start in starts[:1]]
    ended = [start[:10] for start in starts[-1:] if start[:10] != starts[0][:10]]
    parts = [
        join(run.cells["origin"].unique()).capitalize() + (f" on {join(hardware)}" if hardware else ""),
        join(models) if models else "",
        " to ".join([*began, *ended]),
        count(int(run.cells["requests"].sum()), "request"),
    ]
    return " · ".join(filter(None, parts))


def answer(run: Results) -> View:
    """What the run recommends, how sure that is, and its caveats. `data` has the cells that decide it."""
    found = decide(run)
    deciding = [found.point in (None, Point.of(cell)) for cell in run.cells.to_dict("records")]
    return View(opening(run, found), data=run.cells[deciding])


def opening(run: Results, found: Answer) -> Html:
    first_screen = markup.verdict_box(found.question, found.headline, found.margin, found.catches)
    parts = [markup.title(run.title), markup.note(about(run)), first_screen]
    parts += [markup.paragraph(terms(run.study.slo)), markup.bullets(found.details)]
    if caveats := [line for line in found.caveats if line not in found.catches]:
        parts += [markup.heading("Before you rely on it"), markup.bullets(caveats)]
    for name in found.arms:
        if command := run.arms[name].latest.command:
            if deploying := deploy_command(run, name):
                parts += [
                    markup.paragraph(f"To serve users with {name}, give `deploy` this run's folder:"),
                    markup.code(deploying),
                ]
            measured = markup.note(_FOR_MEASURING) + markup.code(command)
            parts.append(markup.folded(f"The measured command of {name}", measured))
        elif url := run.arms[name].settings.url:
            parts.append(markup.note(f"{name} was already running, at {url}."))
    return markup.joined([*parts, _controls(run, found)])


def _controls(run: Results, found: Answer) -> Html:
    try:
        data = choices(run, found)
    except TooManyAnswersError:
        return markup.note(
            "This run is too large for the page's controls. In Python, `select` part of it first."
        )
    if not data:
        return Html()
    arms = [arm | {"deploy": deploy_command(run, arm["name"]) or ""} for arm in data["arms"]]
    return markup.controls(data | {"arms": arms})


def differences(run: Results) -> View:
    """The conditions that differ between compared runs, with a column for each run."""
    if run.differences is None or run.differences.empty:
        return View(
            markup.note("Nothing that was recorded differs. The notes above say what was not recorded.")
        )
    data = run.differences.rename_axis("condition").reset_index()
    return View(markup.table(data.rename(columns={"condition": "Condition"}), "differences"), data=data)


def arm_facts(arm: ArmRecord) -> dict[str, str]:
    logged, predicted = arm.logged("kv_cache_tokens"), predicted_tokens(arm)
    facts = {
        "Engine": arm.settings.engine,
        "Version": arm.version,
        "Model": arm.settings.model,
        "Revision": (arm.latest.revision or "")[:18],
        "Weights": arm.latest.format,
        "Hardware": arm.hardware,
        "Driver": arm.latest.machine and arm.latest.machine.driver,
        "Runtime": arm.latest.runtime,
        "Image": arm.latest.image,
        "API": arm.latest.api,
        "Server": arm.settings.url,
        "KV cache, tokens": f"{logged:,} logged" if logged else "",
        "Predicted KV cache, tokens": f"{predicted:,}" if predicted else "",
        "Measured by": arm.latest.tool,
    }
    return {name: str(value or "") for name, value in facts.items()}


def provenance(run: Results) -> View:
    """What ran, with which commands, and how to run it again. `data` has a row for each arm."""
    manifest = run.manifest
    facts = without_blanks([{"Arm": name} | arm_facts(arm) for name, arm in run.arms.items()])
    shared = [name for name in facts.columns[1:] if facts[name].nunique() == 1]
    parts = [markup.bullets(f"{name}: {facts[name].iloc[0]}" for name in shared)]
    if len(shared) + 1 < len(facts.columns):
        parts.append(markup.table(facts.drop(columns=shared), "arms"))
    for name, arm in run.arms.items():
        if command := arm.latest.command:
            digest = f"# {arm.latest.image} was {arm.latest.digest}\n" if arm.latest.digest else ""
            parts.append(markup.folded(f"The command that launched {name}", markup.code(digest + command)))
    placements = run.trials.dropna(subset="gpus").astype({"gpus": str}).groupby("arm")["gpus"].nunique()
    if run.trials["host"].nunique() > 1 or placements.max() > 1:
        places = run.trials[["cell", "repeat", "host", "gpus", "hardware"]].astype(str)
        parts.append(markup.folded("Where each trial ran", markup.table(pd.DataFrame(places), "places")))
    if manifest.origin != "measured":
        return View(markup.joined(parts), data=facts)
    clocks = {"kernel": "the kernel's socket timestamps", "process": "the process's clock"}
    used = join([clocks[clock] for clock in run.requests["clock"].dropna().unique()] or ["no clock"])
    machine = manifest.machine
    study = {key: value for key, value in manifest.parameters.items() if key != "out"} | {
        "seed": manifest.seed,
        **run.query.keys,
    }
    text = (
        f"enginelab {manifest.enginelab} sent the load from {machine.cores} "
        f"cores of {machine.cpu}, and timed it by {used}. "
        "To measure it again, save this as study.yaml and run the command below it."
    )
    if re.search(r"\*\*\*|hidden-\d", str(study)):
        text += " First fill in the values that are blanked or hidden."
    rerun = f"enginelab run study.yaml --out {shlex.quote(f'runs/{run.path.name}-again')}"
    study_file = yaml.safe_dump(study, sort_keys=False, default_flow_style=None, allow_unicode=True)
    parts += [markup.paragraph(text), markup.code(study_file), markup.code(rerun)]
    return View(markup.joined(parts), data=facts)
