"""The sentences for whatever could reverse a decision."""

from collections.abc import Iterator

from enginelab.analysis.checks import caches, setup
from enginelab.analysis.checks.quality import UnjudgedCheck
from enginelab.analysis.checks.workloads import MixedWorkloads
from enginelab.analysis.decisions.caveats import HiddenMiss, Loops
from enginelab.analysis.decisions.decision import LeftOut
from enginelab.analysis.decisions.load_search import SearchCapped, ShortTrials
from enginelab.analysis.decisions.per_gpu import OtherOrderPerGpu
from enginelab.analysis.decisions.search import LoadWithWorseAnswers
from enginelab.analysis.decisions.sweep import InvalidCell
from enginelab.analysis.decisions.tuning import UncheckedTuning
from enginelab.analysis.decisions.worse_answers import WorseAnswers
from enginelab.analysis.finding import Finding
from enginelab.analysis.results import Results
from enginelab.common.groups import group_by
from enginelab.common.text import count, join, rounded
from enginelab.report.text.budget import budget_sentence
from enginelab.report.text.flags import CHECK_WORDS, flag_text, flags_text
from enginelab.report.text.fleet_details import fleet_sentence
from enginelab.report.text.per_gpu import other_order_sentence
from enginelab.report.text.quality import how_answers_differ
from enginelab.report.text.race import race_sentence
from enginelab.report.text.search import supported
from enginelab.report.text.standings import why_not_placed
from enginelab.report.text.words import all_named, arm_words, arms_words, named
from enginelab.store.metrics import label, slo_text

_LIMITS = {"max_sequences": "requests at once", "context": "tokens a request"}


def caveat_sentences(results: Results, finding: Finding) -> list[str]:
    if isinstance(finding, LeftOut):
        return list(_left_out(results, finding))
    text = _of_arms(results, finding) or _of_setup(finding) or _of_caches(finding)
    text = text or race_sentence(results, finding) or budget_sentence(results, finding)
    text = text or fleet_sentence(results, finding)
    if not text:
        raise NotImplementedError(f"no words for {finding!r}")
    return [text]


def _left_out(results: Results, finding: LeftOut) -> Iterator[str]:
    by_cause = group_by(
        finding.standings, lambda arm: why_not_placed(results, arm, finding.standings[arm], finding.point)
    )
    for cause, arms in by_cause.items():
        verb = "was left out:" if len(arms) == 1 else "were left out, each because"
        yield f"{arms_words(results, arms)} {verb} {cause}."


def _of_arms(results: Results, finding: Finding) -> str | None:
    match finding:
        case Loops(findings):
            loops = "; ".join(f"for {named(arm)}, {flag_text(loop)}" for arm, loop in findings.items())
            return f"Looping can make an engine faster, and its answers useless: {loops}."
        case WorseAnswers(cell):
            answers = how_answers_differ(results, cell.arm)
            return f"{arm_words(results, cell.arm)} is {_speed_of(finding)} {answers}."
        case LoadWithWorseAnswers(capacity, is_higher):
            supports = f"{arm_words(results, capacity.arm)} supports {supported(capacity)}"
            return f"{supports}, {'but' if is_higher else 'and'} {how_answers_differ(results, capacity.arm)}."
        case OtherOrderPerGpu():
            return other_order_sentence(results, finding)
        case InvalidCell(cell):
            return f"{named(cell.arm)}: {flags_text(cell.disqualifiers)}."
        case UnjudgedCheck(arms, check, cause):
            return f"The {CHECK_WORDS[check]} of {all_named(arms)} could not be judged: {cause}."
        case HiddenMiss(arm, kind, limits):
            missed = join(map(label, limits))
            return f"On {named(arm)}, the “{kind}” requests taken alone miss the limit on {missed}."
        case UncheckedTuning([]):
            return "Answer quality was not checked, before or after tuning."
        case UncheckedTuning(gained):
            return (
                f"What tuning gained {arms_words(results, gained)} was not checked for answer quality, "
                "and new settings can change the answers. Add `quality` to the study to check it."
            )
        case SearchCapped(most_users):
            return f"The search stopped at {count(most_users, 'user')}; `max_users` raises that."
        case ShortTrials(sending_s, request_s):
            return (
                f"A trial sent requests for only {rounded(sending_s)} s, "
                f"and one takes {rounded(request_s)} s. "
                "That is too short to show a growing queue, so set a longer `duration_s`."
            )
    return None


def _speed_of(finding: WorseAnswers) -> str:
    """With the word that leads on to its answers: `but` after a gain, and otherwise `and`."""
    speedup = finding.speedup
    if not finding.is_clear:
        speed = "not clearly faster" if speedup > 1 else "no faster"
    elif speedup < 1:
        speed = f"{1 - speedup:.0%} slower"
    else:
        speed = f"{speedup:.{1 if speedup >= 1.15 else 2}f} times as fast"
    if finding.meets_slo_up_to:
        return f"{speed} and meets the latency target up to {finding.meets_slo_up_to.load}, but"
    return f"{speed}, {'but' if finding.is_clear and speedup > 1 else 'and'}"


def _of_setup(finding: Finding) -> str | None:
    match finding:
        case MixedWorkloads(arms):
            return (
                f"{all_named(arms)} record different workloads at the same load, so their speeds may not be "
                "comparable. The report's notes list the settings."
            )
        case setup.MixedModels(models):
            return f"The results come from different models: {join(models)}."
        case setup.MixedHardware(hardware):
            return f"The results come from different hardware: {join(hardware)}."
        case setup.BorrowedSlo(slo, owner, others):
            return (
                f"Every run is judged by the SLO of {owner}, {slo_text(slo)}, "
                f"which is not that of {join(others)}."
            )
        case setup.MeasuredApart(conditions):
            differ = f", and differ in {count(conditions, 'recorded condition')}" if conditions else ""
            return f"The runs were measured apart{differ}, so a gap need not come from the engines."
        case setup.UnrecordedSetup():
            return _unrecorded_setup(finding)
        case setup.ScaledSessions(scale):
            share = f"1/{1 / scale:.0f}" if scale <= 0.1 else f"{scale:.0%}"
            return (
                f"The sessions were {share} of their real size, so real agents need far more memory and time."
            )
        case setup.SlowBuild(engine):
            return f"{named(engine)} was handicapped by a slow build, so yours may be much faster."
        case setup.RanOnCpu(arms, is_every_arm):
            return (
                f"{'This' if is_every_arm else all_named(arms)} ran on a CPU, "
                "which says nothing about speed on a GPU."
            )
        case setup.UncheckedFormats():
            return _unchecked_formats(finding)
    return None


def _unrecorded_setup(finding: setup.UnrecordedSetup) -> str:
    by_tools = f", by {join(finding.tools)}" if len(finding.tools) > 1 else ""
    sentences = [
        f"The imported results were measured apart{by_tools}, so a gap need not come from the engines."
    ]
    for conditions, arms in finding.arms.items():
        if conditions:
            sentences.append(
                f"The files of {all_named(arms)} do not record the {join(conditions)}, which may differ."
            )
    return " ".join(sentences)


def _unchecked_formats(finding: setup.UncheckedFormats) -> str:
    formats = []
    for (weights, cache), arms in finding.arms.items():
        served = f"{weights} with its cache in {cache}" if cache else weights
        formats.append(f"{served} for {all_named(arms)}")
    how = (
        "Measure them in one study with `quality`" if finding.is_comparison else "Add `quality` to the study"
    )
    return (
        f"Answer quality was not checked, and the weights differ in format: {'; '.join(formats)}. "
        f"{how} to check it."
    )


def _of_caches(finding: Finding) -> str | None:
    match finding:
        case caches.UnequalCaches(sizes):
            logged = join(f"{tokens:,} tokens for {named(arm)}" for arm, tokens in sizes.items())
            return f"The KV caches were not equal, which can decide the result: the engines logged {logged}."
        case caches.UnexpectedCaches(sizes, predicted):
            gaps = [
                f"{named(arm)} logged {sizes[arm]:,} tokens where we predicted {predicted[arm]:,}"
                for arm in sizes
            ]
            return f"A KV cache differs from our prediction by over 10%: {'; '.join(gaps)}."
        case caches.LimitCut(arm, limit, allowed, asked):
            return (
                f"{named(arm)} cut a limit that we set: "
                f"it allows {allowed:,} {_LIMITS[limit]}, not {asked:,}."
            )
    return None
