"""How often the diagnosis names the true cause, on a simulated engine that batches and queues.

python benchmarks/bottlenecks.py [--first-seed N] [--cases N] [--replicas N]

`scripted_engine/truth.py` defines the true cause. In a borderline case, the cause on either side of the line
counts as right, and the last row says what comes of counting only one.
"""

import argparse
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from enginelab.stats.bottlenecks import diagnose
from enginelab.stats.bottlenecks.remedies import remedy_for
from enginelab.study.vary import Changes
from scripted_engine.cases import Case, draw
from scripted_engine.changes import changed
from scripted_engine.trials import accounts_of, pool_of, replicated_pool_of, truth_of
from scripted_engine.truth import Truth

CAUSES = ("slots", "kv_cache", "prefix_cache", "prefill", "decode")


@dataclass(frozen=True)
class Outcome:
    case: Case
    truth: Truth
    named: str
    remedy: Changes
    cause_after: str | None  # the true cause once the remedy is applied

    @property
    def is_borderline(self) -> bool:
        return len(self.truth.fair_causes) > 1

    def grade(self, *, strictly: bool = False) -> str:
        if self.named == "unknown":
            return "unknown"
        causes = {self.truth.cause} if strictly else self.truth.fair_causes
        return "right" if self.named in causes else "wrong"


def examine(case: Case, replicas: int = 1) -> Outcome:
    """Each of several replicas gets the case's load, in one trial."""
    if replicas > 1:
        case = replace(case, repeats=replicas)
    accounts = accounts_of(case)
    pool = replicated_pool_of(case, accounts) if replicas > 1 else pool_of(case, accounts)
    diagnosis = diagnose(pool, pool.trials[0].meta.server)
    remedy = remedy_for(diagnosis, case.arm, case.known_engine)
    cause_after = None
    if remedy:
        cause_after = truth_of(accounts_of(replace(case, server=changed(case.server, remedy)))).cause
    return Outcome(case, truth_of(accounts), diagnosis.cause, remedy, cause_after)


def accuracy_table(outcomes: Sequence[Outcome]) -> Iterator[str]:
    groups = {"All": outcomes}
    for cause in CAUSES:
        groups[f"`{cause}`"] = [outcome for outcome in outcomes if outcome.truth.cause == cause]
    for evidence in sorted({outcome.case.evidence for outcome in outcomes}, reverse=True):
        groups[evidence] = [outcome for outcome in outcomes if outcome.case.evidence == evidence]
    groups["Clear"] = [outcome for outcome in outcomes if not outcome.is_borderline]
    groups["Borderline"] = [outcome for outcome in outcomes if outcome.is_borderline]
    yield "| Cases | Number | Right | Unknown | Wrong |"
    yield "|---|---|---|---|---|"
    for name, group in groups.items():
        if group:
            yield _row(name, Counter(outcome.grade() for outcome in group))
    yield _row(
        "All, with one right cause each", Counter(outcome.grade(strictly=True) for outcome in outcomes)
    )


def remedy_table(outcomes: Sequence[Outcome]) -> Iterator[str]:
    yield "| Cause, true and named | Number | Given a remedy | Removed by it |"
    yield "|---|---|---|---|"
    for cause in CAUSES[:3]:
        found = [outcome for outcome in outcomes if outcome.named == outcome.truth.cause == cause]
        treated = [outcome for outcome in found if outcome.remedy]
        cured = [outcome for outcome in treated if outcome.cause_after != cause]
        yield f"| `{cause}` | {len(found)} | {len(treated)} | {len(cured)} |"
    yield ""
    for name, is_borderline in (("Clearly healthy", False), ("Healthy but borderline", True)):
        healthy = [
            outcome
            for outcome in outcomes
            if outcome.truth.cause == "decode" and outcome.is_borderline == is_borderline
        ]
        yield f"{name}: {sum(bool(outcome.remedy) for outcome in healthy)} of {len(healthy)} got a remedy."


def _row(name: str, grades: Counter[str]) -> str:
    shares = " | ".join(f"{grades[grade] / grades.total():.1%}" for grade in ("right", "unknown", "wrong"))
    return f"| {name} | {grades.total()} | {shares} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=100_000, help="the rules were tuned on lower ones")
    parser.add_argument("--cases", type=int, default=1500)
    parser.add_argument("--replicas", type=int, default=1, help="with several, a `url`'s cases are left out")
    options = parser.parse_args()
    cases = (draw(options.first_seed + number) for number in range(options.cases))
    results = [examine(case, options.replicas) for case in cases if options.replicas == 1 or not case.arm.url]
    print(*accuracy_table(results), "", *remedy_table(results), sep="\n")
