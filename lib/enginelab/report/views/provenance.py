"""What a report closes with: where its figures came from, and how to measure them again."""

import re
import shlex

import yaml

from enginelab.analysis.arms import ArmRecord
from enginelab.common.text import join
from enginelab.report import markup
from enginelab.report.markup import Html
from enginelab.report.tables import RunTables
from enginelab.report.tags import Tag
from enginelab.report.text.words import named
from enginelab.report.view import View
from enginelab.report.views.cell_text import without_blanks

_CLOCKS = {"kernel": "the kernel's socket timestamps", "process": "the process's clock"}


def provenance(run: RunTables) -> View:
    """What ran, with which commands, and how to run it again. `data` has a row for each arm."""
    facts = without_blanks([{"Arm": name} | _facts(arm) for name, arm in run.arms.items()])
    shared = [name for name in facts.columns[1:] if facts[name].nunique() == 1]
    parts = [markup.bullets(f"{name}: {facts[name].iloc[0]}" for name in shared)]
    if len(shared) + 1 < len(facts.columns):
        parts.append(markup.table(facts.drop(columns=shared), "arms", map(Tag, run.arms)))
    for name, arm in run.arms.items():
        if command := arm.latest.script:
            digest = f"# {arm.latest.image} was {arm.latest.digest}\n" if arm.latest.digest else ""
            folded = markup.folded(f"The command that launched {named(name)}", markup.code(digest + command))
            parts.append(markup.tagged(Tag(name), folded))
    parts.append(_places(run))
    if run.manifest.origin == "measured":
        parts.append(_how_to_repeat(run))
    return View(markup.joined(parts), data=facts)


def _facts(arm: ArmRecord) -> dict[str, str]:
    logged = arm.logged("kv_cache_tokens")
    predicted = arm.predicted_cache_tokens
    each = " for each replica" if arm.replica_count > 1 else ""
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
        "Replicas": arm.latest.router and f"{arm.replica_count}, by {arm.settings.router_policy}",
        "Router": arm.latest.router,
        "API": arm.latest.api,
        "Server": arm.settings.url,
        "KV cache, tokens": f"{logged:,} logged{each}" if logged else "",
        "Predicted KV cache, tokens": f"{predicted:,}{each}" if predicted else "",
        "Measured by": arm.latest.tool,
    }
    return {name: str(value or "") for name, value in facts.items()}


def _places(run: RunTables) -> Html:
    """Only where the trials moved between hosts or GPUs."""
    placements = run.trials.dropna(subset="gpus").astype({"gpus": str}).groupby("arm")["gpus"].nunique()
    if not (run.trials["host"].nunique() > 1 or placements.max() > 1):
        return Html()
    places = run.trials[["cell", "repeat", "host", "gpus", "hardware"]].astype(str)
    return markup.folded("Where each trial ran", markup.table(places, "places", map(Tag, run.trials["arm"])))


def _how_to_repeat(run: RunTables) -> Html:
    manifest = run.manifest
    clocks = [_CLOCKS[clock] for clock in run.requests["clock"].dropna().unique()]
    study = {key: value for key, value in manifest.parameters.items() if key != "out"}
    judging = run.results.query.keys
    study |= {"seed": manifest.seed, **judging}
    if judging.get("demand"):
        study["demand"] = judging["demand"].given()
    text = (
        f"enginelab {manifest.enginelab} sent the load from {manifest.machine.cores} "
        f"cores of {manifest.machine.cpu}, and timed it by {join(clocks or ['no clock'])}. "
        "To measure it again, save this as study.yaml and run the command below it."
    )
    if re.search(r"\*\*\*|hidden-\d", str(study)):
        text += " First fill in the values that are blanked or hidden."
    study_file = yaml.safe_dump(study, sort_keys=False, default_flow_style=None, allow_unicode=True)
    command = f"enginelab run study.yaml --out {shlex.quote(f'runs/{run.path.name}-again')}"
    return markup.paragraph(text) + markup.code(study_file) + markup.code(command)
