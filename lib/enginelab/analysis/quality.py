"""The `quality` table, and what the checks mean for a run's answer."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, fields

import pandas as pd

from enginelab.analysis.results import Results
from enginelab.analysis.searches import QUALITY_FLAG
from enginelab.common.text import join
from enginelab.quality.judgement import METRICS, PASSES, UNKNOWN, QualityFinding

CHECK_WORDS = {"divergence": "divergence", "needles": "long-context recall", "tool_calls": "tool calls"}
_CHECK_OF = {metric: check for check, metrics in METRICS.items() for metric in metrics}


def quality_table(findings: Iterable[QualityFinding]) -> pd.DataFrame:
    table = pd.DataFrame(map(asdict, findings), columns=[each.name for each in fields(QualityFinding)])
    return table.astype(dict.fromkeys(("value", "low", "high", "limit", "reference_value"), float))


def failed_only_quality(run: Results) -> dict[str, str]:
    """Each cell whose speed is sound but whose answers are not, with a phrase that says how."""
    faults = run.checks[run.checks["material"].astype(bool)].groupby("cell").filter(lambda own: len(own) == 1)
    own = faults[faults["flag"] == QUALITY_FLAG]
    return dict(zip(own["cell"], own["reason"].str.removeprefix("it "), strict=True))


def unknowns(run: Results, recommended: list[str]) -> Iterator[str]:
    """A check that could not be made is no pass, so it is a catch for the arm that is recommended."""
    rows = run.quality[(run.quality["outcome"] == UNKNOWN) & run.quality["arm"].isin(recommended)]
    reasons: dict[tuple[str, str], list[str]] = {}
    for row in rows.to_dict("records"):
        reasons.setdefault((_CHECK_OF[row["metric"]], row["reason"]), []).append(row["arm"])
    for (check, reason), arms in reasons.items():
        yield f"The {CHECK_WORDS[check]} of {join(dict.fromkeys(arms))} could not be judged: {reason}."


def passes(run: Results, recommended: list[str]) -> Iterator[str]:
    reference = run.study.quality and run.study.quality.reference
    for arm in recommended:
        rows = run.quality[run.quality["arm"] == arm].to_dict("records")
        if arm == reference:
            yield f"{arm} is the reference that the other arms' answers were checked against."
        elif passed := [_figure(row) for row in rows if row["outcome"] == PASSES]:
            yield f"Checked against {reference or 'its reference'}, {arm} {join(passed)}."


def _figure(row: Mapping[object, object]) -> str:
    return {
        "kl": "has a KL divergence of at least {value:.2g} nats",
        "top1_agreement": "picks the same token {value:.1%} of the time",
        "needle_recall": "recalls {value:.0%} of the needles",
        "tool_call_success": "gets {value:.0%} of the tool tasks right",
    }[str(row["metric"])].format(value=row["value"])
