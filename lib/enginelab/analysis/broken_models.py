"""Is an arm's model broken? Healthy models loop when forced to a length, so unforced answers decide."""

from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher

from enginelab.common.text import is_degenerate
from enginelab.store.records import ProbeAnswer

Answers = Sequence[ProbeAnswer]


def _right_share(answers: Answers) -> float:
    return sum(answer.expected in answer.text.lower() for answer in answers) / len(answers)


def _loops(answers: Answers) -> bool:
    return all(is_degenerate(answer.text) for answer in answers)


def _agree(one: Answers, other: Answers) -> bool:
    texts = {answer.prompt: answer.text for answer in other}
    ratios = [
        SequenceMatcher(None, each.text, texts[each.prompt]).ratio() for each in one if each.prompt in texts
    ]
    return 2 * sum(ratio > 0.8 for ratio in ratios) >= len(ratios)


def broken_models(answers: Mapping[str, Answers]) -> dict[str, str]:
    """Each broken arm, with the reason. One right answer clears an arm: quantization changes wording."""
    answers = {arm: each for arm, each in answers.items() if len(each) >= 2}
    broken = {}
    for arm, own in answers.items():
        others = [each for name, each in answers.items() if name != arm]
        majority = any(
            sum(_agree(one, other) for other in others) > len(answers) / 2 and not _agree(one, own)
            for one in others
        )
        outdone = any(_right_share(other) >= 0.5 or (_loops(own) and not _loops(other)) for other in others)
        if not _right_share(own) and (outdone or majority):
            example = f"“{own[0].prompt}” gave “{own[0].text[:60].strip()}”"
            broken[arm] = (
                f"its model seems broken, since other arms answer simple prompts and it does not: {example}"
            )
    return broken
