"""What each setting of a grid did, from the pairs of arms that differ in that setting alone."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from enginelab.analysis import verdicts
from enginelab.analysis.quality import failed_only_quality
from enginelab.analysis.results import Results
from enginelab.analysis.statistics import contrast
from enginelab.store.metrics import METRICS
from enginelab.study.point import COLUMNS
from enginelab.study.vary import value_words

_COLUMNS = ["grid", *COLUMNS, "setting", "value", "against", "pairs", "ratio", "ratio_low", "ratio_high"]
_COLUMNS += ["least", "most"]

Combination = dict[str, str]


def grids(run: Results) -> dict[str, dict[str, Combination]]:
    """For each arm that was written with `vary`, the arms that it became and their values."""
    found: dict[str, dict[str, Combination]] = {}
    for name, arm in run.arms.items():
        if not run.manifest.tuning and (vary := arm.settings.vary) and "=" in name:
            base = " ".join(word for word in name.split(" ") if "=" not in word)
            found.setdefault(base, {})[name] = {key: value_words(values[0]) for key, values in vary.items()}
    return found


def effects(run: Results) -> pd.DataFrame:
    """A ratio above 1 is better than the setting's first value. `least` and `most` span the single pairs."""
    worse, trials, rows = failed_only_quality(run), verdicts.by_cell(run.trials), []
    for point, cells in verdicts.by_point(run.cells).items():
        metric = verdicts.deciding_metric(point)
        sign = 1 if METRICS[metric].better == "higher" else -1
        speeds = {
            cell["arm"]: [value**sign for value in verdicts.usable_repeats(cell, trials, metric)]
            for cell in cells
            if cell["ranked"] or cell["cell"] in worse
        }
        for base, arms in grids(run).items():
            rows += [{"grid": base} | point.columns() | row for row in _of_grid(arms, speeds)]
    return pd.DataFrame(rows, columns=_COLUMNS)


def _of_grid(arms: Mapping[str, Combination], speeds: Mapping[str, list[float]]) -> Iterator[dict[str, Any]]:
    known = {tuple(sorted(values.items())): speeds[name] for name, values in arms.items() if speeds.get(name)}
    for key in dict.fromkeys(key for values in arms.values() for key in values):
        first, *others = dict.fromkeys(values[key] for values in arms.values() if key in values)
        for value in others:
            twins = (
                (own, known.get(tuple(sorted((dict(held) | {key: first}).items()))))
                for held, own in known.items()
                if (key, value) in held
            )
            if not (pairs := [(own, twin) for own, twin in twins if twin]):
                continue
            ratio, factor = contrast(*zip(*pairs, strict=True))
            singly = [contrast([own], [twin])[0] for own, twin in pairs]
            yield (
                {"setting": key, "value": value, "against": first, "pairs": len(pairs), "ratio": ratio}
                | {"ratio_low": ratio / factor, "ratio_high": ratio * factor}
                | {"least": min(singly), "most": max(singly)}
            )
