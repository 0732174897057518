"""What a report opens with: the answer, and where each arm stands."""

from enginelab.analysis.arms import hardware_of
from enginelab.analysis.decisions.decision import Ground, Standing, Status
from enginelab.analysis.decisions.tree import TreeTooLargeError
from enginelab.analysis.results import Results
from enginelab.common.text import count, join
from enginelab.report import markup
from enginelab.report.controls import controls_of
from enginelab.report.markup import Html
from enginelab.report.tables import RunTables
from enginelab.report.tags import OWN_LIMITS, OWN_QUESTION
from enginelab.report.text.answer import reason
from enginelab.report.text.deploying import arms_with_commands, deploy_command, fleet_flags
from enginelab.report.text.first_screen import definitions, first_caveats, target_sentence
from enginelab.report.text.words import named, terms
from enginelab.report.view import View
from enginelab.report.views.curves import best_first
from enginelab.report.views.first_picture import first_picture
from enginelab.report.views.first_picture.frame import Picture

_OTHER_DEPLOYMENTS = (
    "That writes a compose file. `--format kubernetes` writes manifests, and `--replicas` sets the copies."
)
_FOR_MEASURING = "It is set up for the benchmark's lengths and this host's paths, and not for users."
_TOO_LARGE = "This run is too large for the page's controls. In Python, `select` part of it first."
_STATUSES = {
    Status.RECOMMENDED: "is recommended",
    Status.TIED: "is tied for the lead",
    Status.SLOWER: "is slower",
    Status.MISSES_SLO: "misses the SLO",
    Status.EXCLUDED: "is excluded",
    Status.UNKNOWN: "cannot be placed",
}


def answer(run: RunTables) -> View:
    """What the run recommends, the picture that shows it, and its caveats. `data` has the deciding cells."""
    results = run.results
    words = run.answer
    title = markup.title(results.title) + markup.note(_about(results))
    box = markup.answer_box(words.question, words.headline, words.margin)
    picture = first_picture(run)
    is_deciding = [run.decided.point in (None, cell.point) for cell in results.cells]
    charts = [picture.chart] if picture else []
    caveats = first_caveats(results, run.decided)
    beside = _beside(run, picture, caveats)
    return View(title + box, *charts, beside, _method(run, caveats), data=run.cells[is_deciding])


def _beside(run: RunTables, picture: Picture | None, caveats: list[str]) -> Html:
    words = run.answer
    notes = []
    if picture:
        notes.append(markup.explained(picture.chart.tag, markup.note(picture.caption)))
    if target := target_sentence(run.study.slo):
        notes.append(markup.tagged(OWN_LIMITS, markup.note(target)))
    if defined := definitions([words.headline, words.margin, *caveats]):
        notes.append(markup.note(defined))
    return markup.beside_picture(caveats, markup.joined(notes))


def _method(run: RunTables, shown_caveats: list[str]) -> Html:
    """All that follows the first screen. It begins by defining the terms that the rest uses."""
    results = run.results
    words = run.answer
    parts = [
        markup.heading("In detail"),
        markup.tagged(OWN_LIMITS, markup.paragraph(terms(results.study.slo))),
    ]
    if words.causes:
        parts.append(markup.tagged(OWN_QUESTION, markup.heading("Why") + markup.bullets(words.causes)))
    other_caveats = [caveat for caveat in words.caveats if caveat not in shown_caveats]
    if warnings := [*other_caveats, *words.limitations]:
        parts += [markup.heading("Before you rely on it"), markup.bullets(warnings)]
    if words.details:
        details = markup.heading("The figures behind the answer") + markup.bullets(words.details)
        parts.append(markup.tagged(OWN_QUESTION, details))
    commands = [_commands(run, arm) for arm in arms_with_commands(run.decided.recommendation)]
    return markup.joined([*parts, markup.tagged(OWN_QUESTION, markup.joined(commands)), _controls(results)])


def decision(run: RunTables) -> View:
    """Each arm's status, and the reason for it. `data` is the `decision` table."""
    standings = run.decided.standings
    lines = [
        f"{named(arm)} {_status_words(run, standings[arm])}. {reason(run.results, run.decided, arm)}"
        for arm in best_first(run)
    ]
    return View(markup.explained(OWN_QUESTION, markup.bullets(lines)), data=run.decision)


def _status_words(run: RunTables, standing: Standing) -> str:
    if run.study.demand and standing.ground is Ground.SET_ASIDE:
        return "is set aside"
    return (
        "costs more" if run.study.demand and standing.status is Status.SLOWER else _STATUSES[standing.status]
    )


def differences(run: RunTables) -> View:
    """The conditions that differ between compared runs, with a column for each run."""
    if run.differences is None or run.differences.empty:
        return View(
            markup.note("Nothing that was recorded differs. The notes above say what was not recorded.")
        )
    data = run.differences.rename_axis("condition").reset_index()
    return View(markup.table(data.rename(columns={"condition": "Condition"}), "differences"), data=data)


def _about(results: Results) -> str:
    arms = results.arms.values()
    origins = dict.fromkeys(arm.origin for arm in arms) or [results.manifest.origin]
    models = dict.fromkeys(filter(None, (arm.settings.model for arm in arms)))
    hardware = dict.fromkeys(_hardware_words(results))
    # An imported file may record neither, and what another arm records does not speak for it.
    if models and not all(arm.settings.model for arm in arms):
        models["an unrecorded model"] = None
    if hardware and "imported" in origins:
        hardware["unrecorded hardware"] = None
    requests = sum(cell.figures["requests"] for cell in results.cells if cell.figures.knows("requests"))
    parts = [
        join(origins).capitalize() + (f" on {join(hardware)}" if hardware else ""),
        join(models) if models else "",
        _dates(results),
        count(int(requests), "request"),
    ]
    return " · ".join(filter(None, parts))


def _hardware_words(results: Results) -> list[str]:
    """Arms on different numbers of one card share its name, as in `1 and 2 × NVIDIA H100`."""
    each = dict.fromkeys(filter(None, (arm.hardware for arm in results.arms.values())))
    gpu_counts = sorted({arm.gpu_count for arm in results.arms.values() if arm.hardware})
    cards = {hardware_of(launch) for arm in results.arms.values() for launch in arm.launches} - {None}
    if len(cards) == 1 and len(each) > 1:
        return [f"{join(map(str, gpu_counts))} × {cards.pop()}"]
    return list(each)


def _dates(results: Results) -> str:
    starts = [repeat.trial.meta.started for cell in results.cells for repeat in cell.repeats]
    if not any(starts):
        return ""
    first_day, _, first_time = min(filter(None, starts)).partition("T")
    last_day, _, _ = max(filter(None, starts)).partition("T")
    began = f"{first_day} {first_time[:5]} UTC" if first_time else first_day
    dates = began if last_day == first_day else f"{began} to {last_day}"
    return dates if all(starts) else f"{dates} and an unrecorded date"


def _commands(run: RunTables, name: str) -> Html:
    results = run.results
    arm = results.arms[name]
    if not arm.latest.command:
        return (
            markup.note(f"{named(name)} was already running, at {arm.settings.url}.")
            if arm.settings.url
            else Html()
        )
    parts = []
    if deploying := deploy_command(results, name):
        parts.append(markup.paragraph(f"To serve users with {named(name)}, give `deploy` this run's folder:"))
        parts.append(markup.code(deploying + fleet_flags(run.decided.recommendation, name)))
        parts.append(markup.note(_OTHER_DEPLOYMENTS))
    measured = markup.note(_FOR_MEASURING) + markup.code(arm.latest.script or "")
    return markup.joined([*parts, markup.folded(f"The measured command of {named(name)}", measured)])


def _controls(results: Results) -> Html:
    try:
        controls = controls_of(results)
    except TreeTooLargeError:
        return markup.note(_TOO_LARGE)
    return markup.controls(controls.data, can_hide_arms=controls.can_hide_arms) if controls else Html()
