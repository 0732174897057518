"""What a report opens and closes with: the answer, and where its figures came from."""

import re
import shlex

import pandas as pd
import yaml

from enginelab.analysis.answer import Answer
from enginelab.analysis.arms import ArmRecord
from enginelab.analysis.caches import predicted_tokens
from enginelab.analysis.kinds import decide
from enginelab.analysis.results import Results
from enginelab.common.text import count, join
from enginelab.report import markup
from enginelab.report.markup import Html
from enginelab.report.view import View
from enginelab.report.views.tables import without_blanks
from enginelab.study.point import Point


def about(run: Results) -> str:
    models = dict.fromkeys(filter(None, (arm.settings.model for arm in run.arms.values())))
    hardware = dict.fromkeys(filter(None, (arm.hardware for arm in run.arms.values())))
    days = sorted({started[:10] for started in run.trials["started"].dropna()})
    parts = [
        join(run.cells["origin"].unique()).capitalize() + (f" on {join(hardware)}" if hardware else ""),
        join(models) if models else "",
        " to ".join(dict.fromkeys([*days[:1], *days[-1:]])),
        count(int(run.cells["requests"].sum()), "request"),
    ]
    return " · ".join(filter(None, parts))


def answer(run: Results) -> View:
    """What the run recommends, how sure that is, and its caveats. `data` has the cells that decide it."""
    found = decide(run)
    deciding = [found.point in (None, Point.of(cell)) for cell in run.cells.to_dict("records")]
    return View(opening(run, found), data=run.cells[deciding])


def opening(run: Results, found: Answer) -> Html:
    body = [*map(markup.paragraph, found.details[:2]), markup.bullets(found.details[2:])]
    for name in found.arms:
        if command := run.arms[name].latest.command:
            shown = markup.code(command)
            if len(found.arms) == 1:
                body += [markup.note(f"Launch {name} with:"), shown]
            else:
                body.append(markup.folded(f"The command that launched {name}", shown))
        elif url := run.arms[name].settings.url:
            body.append(markup.note(f"{name} was already running, at {url}."))
    has_gpus = any(arm.gpu_count for arm in run.arms.values())
    if found.arms and has_gpus and run.cells["cost_per_million_tokens"].isna().all():
        advice = "For the cost, give the study a gpu_price_per_hour and run it again"
        body.append(markup.note(f"{advice}; nothing is measured twice."))
    caveats = (
        markup.heading("Before you rely on it") + markup.bullets(found.caveats) if found.caveats else Html()
    )
    box = markup.verdict_box(found.headline, markup.joined(body))
    return markup.title(run.title) + markup.note(about(run)) + box + caveats


def differences(run: Results) -> View:
    """The conditions that differ between compared runs, with a column for each run."""
    if run.differences is None or run.differences.empty:
        return View(markup.note("Nothing that was recorded differs."))
    data = run.differences.rename_axis("condition").reset_index()
    return View(markup.table(data.rename(columns={"condition": ""}), "differences"), data=data)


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
        parts.append(markup.table(facts.drop(columns=shared), "arms", facts))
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
