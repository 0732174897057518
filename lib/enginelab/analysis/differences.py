"""What differs between runs, and what their records leave unknown."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd

from enginelab.analysis import verdicts
from enginelab.analysis.answer import slo_text
from enginelab.analysis.results import Results
from enginelab.common.text import join

_ESSENTIAL = ("Hardware", "Model", "Model revision", "Weights", "Engines")


def _conditions(run: Results) -> dict[str, Any]:
    def of_arms(values: Any) -> str:
        return ", ".join(dict.fromkeys(map(str, filter(None, values))))

    arms, study = run.arms.values(), run.manifest.study
    facts = {
        "Origin": run.manifest.origin,
        "Date": of_arms(sorted(started[:10] for started in run.trials["started"].dropna())),
        "Load client": of_arms(arm.latest.tool for arm in arms) or f"enginelab {run.manifest.enginelab}",
        "Hardware": of_arms(arm.hardware for arm in arms),
        "Driver": of_arms(arm.latest.machine and arm.latest.machine.driver for arm in arms),
        "Model": of_arms(arm.settings.model for arm in arms),
        "Model revision": of_arms((arm.latest.revision or "")[:12] for arm in arms),
        "Weights": of_arms(arm.latest.format for arm in arms),
        "Engines": of_arms(
            sorted(
                f"{arm.settings.engine} {arm.version or ''}".strip() for arm in arms if arm.settings.engine
            )
        ),
        "Image digests": of_arms((arm.latest.digest or "")[:19] for arm in arms),
        "Loads": "; ".join(map(str, verdicts.by_point(run.cells))),
        "Share of the GPU": of_arms(arm.latest.memory and arm.latest.memory.memory_share for arm in arms),
        "Arms": of_arms(sorted(run.arms)),
        "SLO": slo_text(study.slo) if study.slo else "none",
        "Price of a GPU hour": study.gpu_price_per_hour,
        "Users wanted": study.users,
        "Repeats": run.manifest.repeats,
        "Seed of the prompts": run.manifest.seed,
    }
    return facts | {f"`{key}`": value for key, value in run.manifest.conditions.items()}


def differences(runs: dict[str, Results]) -> pd.DataFrame:
    """One row for each condition that is not the same in all, and one column for each run."""
    facts = {label: _conditions(run) for label, run in runs.items()}
    uses = Counter(name for run in runs.values() for name in run.arms)
    shared = [name for name, number in uses.items() if number > 1]
    for label, run in runs.items():
        for name in shared:
            settings = run.manifest.arms.get(name, {})
            facts[label] |= {
                f"`arms.{name}.{key}`": value for key, value in settings.items() if key != "model"
            }
        # An arm may have been renamed, so the settings of the other arms are compared as a whole.
        others = [run.manifest.arms.get(name, {}) for name in run.arms if name not in shared]
        for key in dict.fromkeys(key for settings in others for key in settings if key != "model"):
            facts[label][f"`{key}`"] = ", ".join(str(settings.get(key, "unset")) for settings in others)
    names = dict.fromkeys(name for each in facts.values() for name in each)
    rows = {
        name: {
            label: str(each.get(name, "unset") or ("unknown" if name[0] != "`" else each[name]))
            for label, each in facts.items()
        }
        for name in names
    }
    return pd.DataFrame({name.strip("`"): row for name, row in rows.items() if len(set(row.values())) > 1}).T


def in_words(runs: dict[str, Results]) -> Iterator[str]:
    for label, run in runs.items():
        facts = _conditions(run)
        if unknown := [name.lower() for name in _ESSENTIAL if not facts[name]]:
            yield f"{label} does not record its {join(unknown)}, so that may differ too."
    names = [name if name.isupper() else name[0].lower() + name[1:] for name in differences(runs).index]
    if names:
        causes = "so a gap may come from any of these, or from drift"
        yield f"The runs differ in {join(names)}. They were not interleaved, {causes}."
    else:
        yield "The runs were recorded alike. They were not interleaved, so a gap may come from drift."
