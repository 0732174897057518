"""Which arm takes the highest load within the SLO, according to a search with `auto`."""

from enginelab.analysis.answer import Answer, thin_percentiles
from enginelab.analysis.kinds.capacity import Capacity, capacities, left_out, limit, margin_words, speeds
from enginelab.analysis.results import Results
from enginelab.analysis.wording import arm_words, length_words, model_words, too_few
from enginelab.common.text import join, rounded
from enginelab.store.metrics import THROUGHPUT
from enginelab.study.point import Point

_REQUEST_TIMES = 3  # that a trial must last, for a growing queue to show


def conclude(run: Results) -> Answer:
    every, model = capacities(run), model_words(run)
    question = f"Which engine serves {model} at the highest load within the latency target?"
    if len(run.arms) == 1:
        question = f"What load can {arm_words(run, next(iter(run.arms)))} take within the latency target?"
    found = Answer(
        "No answer: no arm was measured soundly.", question=question, catches=list(left_out(run, every))
    )
    if not (sound := [each for each in every if not each.fault]):
        return found
    best, found.margin, found.speeds = sound[0], margin_words(run, sound), speeds(every)
    found.speed_title = "Users supported" if best.scale.step == 1 else "Requests a second supported"
    if not (held := best.cells.get(best.bracket.holds)):
        found.headline, found.margin = "No load that was tried met the latency target.", best.range_words
    else:
        level = [best, *(each for each in sound[1:] if each.bracket.high >= max(1, best.bracket.low))]
        result = f"{best.supported}, with {rounded(held[THROUGHPUT])} tokens/s"
        names, found.point = join(arm_words(run, each.name) for each in level), Point.of(held)
        found.headline = f"Run {names}. It supports {result}."
        if len(run.arms) == 1:
            found.headline = f"{names} supports {result}."
        elif len(level) > 1:
            found.headline = f"{names} tie for the lead, at {result}."
        found.arms = [each.name for each in level]
        found.details += [f"This is for {words}."] if (words := length_words(found.point)) else []
        found.catches += _doubts(best)
        if thin := thin_percentiles([held], run.study.slo):
            found.details.append(f"{too_few(thin, held['requests'])} A longer `duration_s` gives more.")
    for each in sound:
        why = f" It supports no more because {limit(each)}." if each.over else ""
        found.details.append(f"{each.name} supports {each.supported}. {each.range_words}{why}")
    return found


def _doubts(best: Capacity) -> list[str]:
    held = best.cells[best.bracket.holds]
    if best.scale.step == 1:
        is_capped = best.bracket.holds >= best.scale.most
        return (
            [f"The search stopped at {best.scale.words(best.scale.most)}; `max_users` raises that."]
            if is_capped
            else []
        )
    sending_s = held["requests"] / held["repeats"] / held["request_rate"]
    if sending_s >= _REQUEST_TIMES * (request_s := held["latency_p50_ms"] / 1e3):
        return []
    return [
        f"A trial sent requests for only {rounded(sending_s)} s, and one takes {rounded(request_s)} s. "
        "That is too short to show a growing queue, so set a longer `duration_s`."
    ]
