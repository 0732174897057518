"""What a report opens and closes with: the answer, and where its figures came from."""

import shlex

import pandas as pd
import yaml

from enginelab.analysis.answer import Answer
from enginelab.analysis.arms import ArmRecord
from enginelab.analysis.decision import decide
from enginelab.analysis.run import Run
from enginelab.common.text import count, join
from enginelab.report import markup
from enginelab.report.markup import Html
from enginelab.report.tables import without_blanks


def about(run: Run) -> str:
    models = dict.fromkeys(filter(None, (arm.settings.get("model") for arm in run.arms.values())))
    hardware = dict.fromkeys(filter(None, (arm.hardware for arm in run.arms.values())))
    days = sorted({started[:10] for started in run.trials["started"].dropna()})
    parts = [
        join(run.cells["origin"].unique()).capitalize() + (f" on {join(hardware)}" if hardware else ""),
        join(models) if models else "",
        " to ".join(dict.fromkeys([*days[:1], *days[-1:]])),
        count(int(run.cells["requests"].sum()), "request"),
    ]
    return " · ".join(filter(None, parts))


def answer(run: Run) -> Html:
    return opening(run, decide(run))


def opening(run: Run, found: Answer) -> Html:
    body = [*map(markup.paragraph, found.details[:2]), markup.bullets(found.details[2:])]
    for name in found.arms:
        if command := run.arms[name].fact("command"):
            shown = markup.code(command)
            body.append(
                markup.note(f"Launch {name} with:") + shown
                if len(found.arms) == 1
                else markup.folded(f"The command that launched {name}", shown)
            )
        elif url := run.arms[name].settings.get("url"):
            body.append(markup.note(f"{name} was already running, at {url}."))
    if (
        found.arms
        and run.cells["cost_per_million_tokens"].isna().all()
        and any(arm.gpu_count for arm in run.arms.values())
    ):
        body.append(
            markup.note(
                "For the cost, give the study a gpu_price_per_hour "
                "and run it again; nothing is measured twice."
            )
        )
    caveats = (
        markup.heading("Before you rely on it") + markup.bullets(found.caveats) if found.caveats else Html()
    )
    return (
        markup.heading(run.title, 1)
        + markup.note(about(run))
        + markup.verdict_box(found.headline, markup.joined(body))
        + caveats
    )


def differences(run: Run) -> Html:
    rows = run.manifest.get("differences")
    return (
        markup.table(pd.DataFrame(rows), "differences")
        if rows
        else markup.note("Nothing that was recorded differs.")
    )


def arm_facts(arm: ArmRecord) -> dict[str, str]:
    facts = {
        "Engine": arm.engine,
        "Version": arm.version,
        "Model": arm.settings.get("model"),
        "Revision": (arm.fact("revision") or "")[:18],
        "Weights": arm.fact("format"),
        "Hardware": arm.hardware,
        "Driver": (arm.fact("machine") or {}).get("driver"),
        "Runtime": arm.fact("runtime"),
        "Image": arm.fact("image"),
        "API": arm.fact("api"),
        "Server": arm.settings.get("url"),
        "KV cache, tokens": arm.logged("kv_cache_tokens"),
        "Measured by": arm.fact("tool"),
    }
    return {name: str(value or "") for name, value in facts.items()}


def provenance(run: Run) -> Html:
    manifest = run.manifest
    facts = without_blanks([{"Arm": name} | arm_facts(arm) for name, arm in run.arms.items()])
    shared = [name for name in facts.columns[1:] if facts[name].nunique() == 1]
    parts = [markup.bullets(f"{name}: {facts[name].iloc[0]}" for name in shared)]
    parts += [markup.table(facts.drop(columns=shared), "arms", facts)] * (
        len(shared) + 1 < len(facts.columns)
    )
    for name, arm in run.arms.items():
        if command := arm.fact("command"):
            digest = f"# {arm.fact('image')} was {arm.fact('digest')}\n" if arm.fact("digest") else ""
            parts.append(markup.folded(f"The command that launched {name}", markup.code(digest + command)))
    if (
        run.trials["host"].nunique() > 1
        or run.trials.dropna(subset="gpus").astype({"gpus": str}).groupby("arm")["gpus"].nunique().max() > 1
    ):
        places = run.trials[["cell", "repeat", "host", "gpus", "hardware"]].astype(str)
        parts.append(markup.folded("Where each trial ran", markup.table(pd.DataFrame(places), "places")))
    if manifest["origin"] != "measured":
        return markup.joined(parts)
    clocks = {"kernel": "the kernel's socket timestamps", "process": "the process's clock"}
    used = join([clocks[clock] for clock in run.requests["clock"].dropna().unique()] or ["no clock"])
    machine = manifest["machine"]
    study = {key: value for key, value in manifest["study"].items() if key != "out"} | {
        "seed": manifest["seed"]
    }
    text = (
        f"enginelab {manifest['enginelab']} sent the load from {machine['cores']} "
        f"cores of {machine['cpu']}, and timed it by {used}. "
        "To measure it again, save this as study.yaml and run the command below it."
    )
    rerun = f"enginelab run study.yaml --out {shlex.quote(f'runs/{run.path.name}-again')}"
    return markup.joined(
        [
            *parts,
            markup.paragraph(text),
            markup.code(yaml.safe_dump(study, sort_keys=False, default_flow_style=None, allow_unicode=True)),
            markup.code(rerun),
        ]
    )
