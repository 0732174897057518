"""Why the runner-up lost, and what holds the winner back."""

from enginelab.analysis.decisions.causes import Causes
from enginelab.analysis.tables.bottlenecks import Bottleneck
from enginelab.common.text import count, join
from enginelab.report.text.bottlenecks import ceiling_text, evidence_text, remedy_text, share_words
from enginelab.report.text.words import LATENCY_WORDS, load_words, named
from enginelab.stats.bottlenecks import diagnoses
from enginelab.stats.bottlenecks.diagnoses import Ambiguity, NoCause
from enginelab.stats.slo import latency_of


def cause_sentences(causes: Causes | None) -> list[str]:
    if not causes:
        return []
    if causes.is_of_a_twin:
        source = "What limits the replicas is read from the arm that ran one alone."
        return [f"{source} {_what_holds_it_back(causes.winner)}"]
    lost = [_why_it_lost(causes.runner_up, causes.winner)] if causes.runner_up else []
    return [*lost, _what_holds_it_back(causes.winner)]


def _why_it_lost(loser: Bottleneck, winner: Bottleneck) -> str:
    name = named(loser.cell.arm)
    load = load_words(loser.cell.point)
    limit = _limit_clause(loser)
    is_same_load = loser.cell.point == winner.cell.point
    if limit and not (is_same_load and loser.diagnosis.cause == winner.diagnosis.cause):
        return _with_remedy(f"With {load}, {name} lost because {limit}.", loser)
    if missed := dict.fromkeys(LATENCY_WORDS[latency_of(key)] for key in loser.cell.slo_misses):
        missing = f"With {load}, {name} lost by missing the limit on {join(missed)}"
        return f"{missing}, and {clause}." if (clause := limit or _work_clause(loser)) else f"{missing}."
    if is_same_load and (slower := _slower_phase(loser, winner)):
        return f"{name} lost mostly {slower}."
    return f"The measurements do not show why {name} lost."


def _slower_phase(loser: Bottleneck, winner: Bottleneck) -> str | None:
    phases_ms = {
        "before the first token, which came after": (loser.split.ttft_ms, winner.split.ttft_ms),
        "in writing a reply, which took": (_writing_ms(loser), _writing_ms(winner)),
    }
    slower = {phase: times_ms for phase, times_ms in phases_ms.items() if times_ms[0] > times_ms[1]}
    if not (slower and loser.split.latency_ms > winner.split.latency_ms):
        return None
    phase = max(slower, key=lambda phase: slower[phase][0] - slower[phase][1])
    own_ms, other_ms = slower[phase]
    return f"{phase} {own_ms:,.0f} ms on average, against {other_ms:,.0f} ms for {named(winner.cell.arm)}"


def _writing_ms(bottleneck: Bottleneck) -> float:
    """By our clock, since not every engine has its own."""
    return bottleneck.split.latency_ms - bottleneck.split.ttft_ms


def _what_holds_it_back(winner: Bottleneck) -> str:
    name = named(winner.cell.arm)
    load = load_words(winner.cell.point)
    if limit := _limit_clause(winner):
        return _with_remedy(f"With {load}, {name} is held back because {limit}.", winner)
    if work := _work_clause(winner):
        sentence = f"With {load}, no limit makes {name}'s requests wait, and {work}."
        return " ".join(filter(None, [sentence, ceiling_text(winner)]))
    return f"What holds {name} back with {load} is not known. {evidence_text(winner)}"


def _with_remedy(sentence: str, bottleneck: Bottleneck) -> str:
    return " ".join(filter(None, [sentence, remedy_text(bottleneck)]))


def _limit_clause(bottleneck: Bottleneck) -> str | None:
    match bottleneck.diagnosis:
        case diagnoses.SlotsFull(slots=slots, wait_share=wait_share):
            who = "each replica" if bottleneck.replicas > 1 else "it"
            running = count(slots, "request")
            return f"{who} runs only {running} at once, so requests wait for {wait_share:.0%} of their time"
        case diagnoses.CacheFull():
            return "its cache is full, so requests wait or are interrupted"
        case diagnoses.PrefixReadAgain() as found:
            return f"{share_words(found)} of its time goes to reading again what earlier prompts shared"
    return None


def _work_clause(bottleneck: Bottleneck) -> str | None:
    match bottleneck.diagnosis:
        case diagnoses.MostlyPrefill() as reading:
            return f"{share_words(reading)} of its time goes to reading prompts"
        case diagnoses.MostlyDecode() as writing:
            return f"{share_words(writing)} of its time goes to writing replies"
        case NoCause(ambiguity=Ambiguity.EVEN_SPLIT):
            return "its time is split about evenly between reading prompts and writing replies"
    return None
