"""What a reader should know before relying on a run, though it is unlikely to reverse the decision."""

from collections.abc import Iterator

from enginelab.analysis.arms import ArmRecord
from enginelab.analysis.checks.design import NotInterleaved, NotRelaunched, UnknownHardware
from enginelab.analysis.decisions.decision import Decision, Recommendation
from enginelab.analysis.decisions.race import MeasuredOnce
from enginelab.analysis.finding import Finding
from enginelab.analysis.results import Results
from enginelab.common.groups import group_by
from enginelab.common.text import count
from enginelab.report.text.comparison import comparison_notes
from enginelab.report.text.flags import flag_text, flags_text
from enginelab.report.text.race import measured_once
from enginelab.report.text.words import all_named, named
from enginelab.store.metrics import slo_text


def limitations(results: Results, decision: Decision[Recommendation]) -> list[str]:
    return [
        *_selection(results),
        *_new_slo(results),
        *_new_demand(results),
        *_new_margin(results),
        *_invalid_cells(results),
        *_lesser_flags(results),
        *_notes_by_arms(results),
        *map(_of_design, decision.limitations),
        *results.manifest.notes,
        *(comparison_notes(results.comparison) if results.comparison else ()),
    ]


def arm_notes(arm: ArmRecord) -> list[str]:
    """Differences that a reader should know of, though they do not change the ranking."""
    notes = arm.notes
    if arm.settings.speculation:
        notes.append("it speculates, and the gain depends on the text: synthetic prompts may mislead")
    if arm.has_unlike_launches:
        notes.append("loads were added later, so its launches differ in how many sequences they allow")
    return notes


def _selection(results: Results) -> Iterator[str]:
    if results.query.cells is None:
        return
    text = f"This answer rests on {count(len(results.cells), 'selected cell')}, not on the whole run."
    left_out = [name for name in results.stored_arms if name not in results.arms]
    yield f"{text} The selection leaves out {all_named(left_out)}." if left_out else text


def _new_slo(results: Results) -> Iterator[str]:
    stored_slo = results.manifest.study.slo
    if results.study.slo == stored_slo:
        return
    was = f"The study's own was {slo_text(stored_slo)}." if stored_slo else "The study had none."
    yield f"This SLO was chosen after measuring. {was}"
    if results.study.kind.searches_load:
        yield (
            "The search chose its loads for the study's own SLO, so the range may be wide. "
            "A trial that it ended early counts only if it misses this SLO too."
        )
    elif results.manifest.tuning:
        yield "The tuner chose its settings for the study's own SLO."


def _new_demand(results: Results) -> Iterator[str]:
    if results.study.demand and not results.manifest.study.demand and results.study.kind.chooses_trials:
        yield "The study had no demand, so its repeats may have gone to the fastest arm and not the cheapest."


def _new_margin(results: Results) -> Iterator[str]:
    stored_percent = results.manifest.study.margin_percent
    if results.study.margin_percent != stored_percent:
        was = f"The study's own margin was {stored_percent:g}%."
        yield f"A lead under {results.study.margin_percent:g}% counts as a tie here. {was}"


def _invalid_cells(results: Results) -> Iterator[str]:
    causes = {}
    for arm, cells in group_by(results.cells, lambda cell: cell.arm).items():
        if invalid := [cell for cell in cells if not cell.is_valid]:
            where = "" if len(invalid) == len(cells) else f" at {len(invalid)} of {len(cells)} load points"
            causes[arm] = f"{where}: {flags_text(invalid[-1].disqualifiers)}"
    for cause, arms in group_by(causes, causes.__getitem__).items():
        yield f"{all_named(arms)} {'is' if len(arms) == 1 else 'are'} not ranked{cause}."


def _lesser_flags(results: Results) -> Iterator[str]:
    flags = [(cell.arm, finding) for cell in results.cells for finding in cell.findings]
    lesser = [(arm, finding) for arm, finding in flags if not finding.disqualifies]
    for alike in group_by(lesser, lambda flag: flag[1].kind).values():
        arms = dict.fromkeys(arm for arm, _ in alike)
        _, example = alike[-1]
        lead = "in one cell, for example, " if len(alike) > 1 else ""
        yield f"{all_named(arms)}: {lead}{flag_text(example)}."


def _notes_by_arms(results: Results) -> Iterator[str]:
    holders: dict[str, list[str]] = {}
    for name, arm in results.arms.items():
        for note in arm_notes(arm):
            holders.setdefault(note, []).append(name)
    for note, arms in holders.items():
        names_its_arm = len(arms) == 1 and note.startswith(f"{named(arms[0])} ")
        yield f"{note}." if names_its_arm else f"{all_named(arms)}: {note}."


def _of_design(finding: Finding) -> str:
    match finding:
        case NotRelaunched(arms):
            return (
                f"{all_named(arms)} {'was' if len(arms) == 1 else 'were'} not relaunched between repeats, "
                "so the intervals leave out launch-to-launch variance."
            )
        case UnknownHardware(arms):
            return f"The hardware behind {all_named(arms)} is not recorded, so a gap may come from that."
        case MeasuredOnce():
            return measured_once(finding)
        case NotInterleaved():
            return "The repeats did not all run in interleaved rounds, so drift over time may favour an arm."
    raise NotImplementedError(f"no words for {finding!r}")
