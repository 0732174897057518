"""Whether an arm's answers are worse than the reference's, beyond both the noise and the stated limit.

The runner and the analysis both ask, and must agree.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from enginelab.common.text import count
from enginelab.store.quality import REFERENCE_TEXT, CheckResult, Graded, PromptScore
from enginelab.study.quality import Quality

PASSES, FAILS, UNKNOWN = "passes", "fails", "unknown"
METRICS = {
    "divergence": ("kl", "top1_agreement"),
    "needles": ("needle_recall",),
    "tool_calls": ("tool_call_success",),
}
_LEAST_PROMPTS, _LEAST_TASKS = 5, 10
_LEAST_REFERENCE_SHARE = 0.5  # a quarter of the tool tasks is passed by never calling a tool
_RESAMPLES = 2000
_Z = 1.959964

Results = Mapping[tuple[str, str], CheckResult]  # by arm and check
Estimate = tuple[float, float, float]  # a value, and its 95% interval


@dataclass(frozen=True)
class QualityFinding:
    arm: str
    metric: str
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    outcome: str = UNKNOWN
    limit: float = math.nan
    reference_value: float = math.nan  # for a divergence, the noise floor
    samples: int = 0  # positions or tasks
    reason: str = ""  # why it fails or is unknown


def judge(quality: Quality, arm: str, results: Results) -> list[QualityFinding]:
    findings = []
    for check in quality.checks:
        found = (_divergence if check == "divergence" else _tasks)(quality, arm, check, results)
        findings += (
            [QualityFinding(arm, name, reason=found) for name in METRICS[check]]
            if isinstance(found, str)
            else found
        )
    return findings


def why_it_fails(findings: Iterable[QualityFinding]) -> str | None:
    """A phrase that follows the arm's name, or None if it fails no check."""
    return ". It also ".join(dict.fromkeys(each.reason for each in findings if each.outcome == FAILS)) or None


def why_reference_cannot(result: CheckResult | None) -> str | None:
    """Why no arm can be judged on this check, given the reference's own result."""
    if why := _why_unusable(result):
        return f"for the reference, {why}"
    assert result is not None
    if result.check == REFERENCE_TEXT:
        prompts = result.prompts
        return (
            f"for the reference, {_too_few(result, prompts, 'prompt')}" if prompts < _LEAST_PROMPTS else None
        )
    if len(result.graded) < _LEAST_TASKS:
        return f"for the reference, {_too_few(result, len(result.graded), 'task')}"
    if _share(result.graded) < _LEAST_REFERENCE_SHARE:
        return f"the reference itself gets only {_score(result.graded)}"
    return None


def _why_unusable(result: CheckResult | None) -> str | None:
    return result.unknown_because if result else "the check has not run yet"


def _too_few(result: CheckResult, number: int, noun: str) -> str:
    done = f"only {count(number, noun)} could be compared"
    if result.out_of_time:
        return f"{done} in the time that `quality.max_time_s` allows"
    return f"{done} ({result.error})" if result.error else done


def _resampled(sums: Sequence[float], counts: Sequence[int]) -> Estimate:
    """Positions of one prompt are alike, so whole prompts are resampled."""
    top, bottom = np.array(sums, float), np.array(counts, float)
    drawn = np.random.default_rng(0).multinomial(len(top), np.full(len(top), 1 / len(top)), _RESAMPLES)
    low, high = np.percentile(drawn @ top / np.maximum(1, drawn @ bottom), [2.5, 97.5])
    return float(top.sum() / max(1, bottom.sum())), float(low), float(high)


def _estimates(scores: Sequence[PromptScore]) -> tuple[Estimate, Estimate]:
    kl = _resampled([each.kl_nats for each in scores], [each.kl_positions for each in scores])
    return kl, _resampled([each.agreed for each in scores], [each.positions for each in scores])


def _divergence(quality: Quality, arm: str, check: str, results: Results) -> list[QualityFinding] | str:
    text = results.get((quality.reference, REFERENCE_TEXT))
    if why := why_reference_cannot(text):
        return why
    basis = text and text.text_fingerprint
    own, second = (
        each if (each := results.get((name, check))) and each.basis == basis else None
        for name in (arm, quality.reference)
    )
    if (why := _why_unusable(own)) or not own:
        return why or ""
    mode, scores = next(iter(own.scores.items()), ("raw", []))
    if len(scores) < _LEAST_PROMPTS:
        return _too_few(own, len(scores), "prompt")
    kl, top1 = _estimates(scores)
    noise = [] if not second or second.unknown_because else second.scores.get(mode, [])
    floors = _estimates(noise) if len(noise) >= _LEAST_PROMPTS else None
    reason = (
        f"picks a different token {_percent(1 - top1[0])} of the time, with a KL divergence "
        f"of at least {kl[0]:.3g} nats where the limit is {quality.max_kl:g}"
    )
    if kl[0] <= quality.max_kl:
        allowed = _percent(1 - quality.least_agreement)
        reason = f"picks a different token {_percent(1 - top1[0])} of the time, where the limit is {allowed}"
    positions, findings = sum(each.positions for each in scores), []
    for index, (estimate, limit) in enumerate([(kl, quality.max_kl), (top1, quality.least_agreement)]):
        value, low, high = estimate
        floor, floor_low, floor_high = floors[index] if floors else (math.nan,) * 3
        is_past_limit, is_past_noise = (
            (value < limit, high < floor_low) if index else (value > limit, low > floor_high)
        )
        finding = QualityFinding(arm, METRICS[check][index], *estimate, PASSES, limit, floor, positions)
        if is_past_limit and not floors:
            finding = replace(finding, outcome=UNKNOWN, reason="the reference's noise has not been measured")
        elif is_past_limit and is_past_noise:
            finding = replace(finding, outcome=FAILS, reason=reason)
        findings.append(finding)
    return findings


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.1 else f"{share:.0%}"


def _share(graded: Sequence[Graded]) -> float:
    return sum(each.fault is None for each in graded) / len(graded)


def _score(graded: Sequence[Graded]) -> str:
    return f"{sum(each.fault is None for each in graded)} of {len(graded)} right"


def _wilson(share: float, tasks: int) -> Estimate:
    centre, weight = share + _Z**2 / (2 * tasks), 1 + _Z**2 / tasks
    half = _Z * math.sqrt(share * (1 - share) / tasks + _Z**2 / (4 * tasks**2))
    return share, min(share, max(0, (centre - half) / weight)), max(share, min(1, (centre + half) / weight))


def _tasks(quality: Quality, arm: str, check: str, results: Results) -> list[QualityFinding] | str:
    reference, own = results.get((quality.reference, check)), results.get((arm, check))
    (metric,) = METRICS[check]
    if (why := why_reference_cannot(reference)) or not reference:
        if own is not reference or not own or not own.graded:
            return why or ""
        tasks = len(own.graded)
        return [
            QualityFinding(arm, metric, *_wilson(_share(own.graded), tasks), samples=tasks, reason=why or "")
        ]
    own = own if own and own.basis == reference.basis else None
    if (why := _why_unusable(own)) or not own:
        return why or ""
    theirs = {each.task: each for each in reference.graded}
    graded = [each for each in own.graded if each.task in theirs]
    if len(graded) < _LEAST_TASKS:
        return _too_few(own, len(graded), "task")
    paired = [theirs[each.task] for each in graded]
    changes = Counter((bool(a.fault), bool(b.fault)) for a, b in zip(graded, paired, strict=True))
    lost, gained = changes[True, False], changes[False, True]
    limit = max(0, _share(paired) - quality.max_drop)
    finding = QualityFinding(
        arm, metric, *_wilson(_share(graded), len(graded)), PASSES, limit, _share(paired), len(graded)
    )
    if lost - gained <= quality.max_drop * len(graded) + 1e-9:
        return [finding]
    # The sign test: if the arms were equally good, a task on which they differ would go either way.
    by_chance = sum(math.comb(lost + gained, wins) for wins in range(gained + 1)) / 2 ** (lost + gained)
    ((commonest, _),) = Counter(each.fault for each in graded if each.fault).most_common(1)
    what = "recalls" if check == "needles" else "gets"
    things = "needles" if check == "needles" else "tool tasks right"
    right, right_there = (sum(each.fault is None for each in side) for side in (graded, paired))
    reason = f"{what} {right} of {len(graded)} {things}, against the reference's {right_there}"
    if by_chance > 0.05:
        return [replace(finding, outcome=UNKNOWN, reason=f"it {reason}, which may be chance")]
    if check == "needles" and commonest != "a refusal":
        return [replace(finding, outcome=FAILS, reason=reason)]
    quoted = f" ({own.error})" if commonest == "a refusal" and own.error else ""
    return [replace(finding, outcome=FAILS, reason=f"{reason}, and most often gives {commonest}{quoted}")]
