"""Run a study to its end, or resume it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from enginelab.common.errors import InputError, OutOfTime, WriteError
from enginelab.common.text import count
from enginelab.quality.stored_reference import stored_references
from enginelab.runner.deadline import Deadline
from enginelab.runner.driver import Driver, Report
from enginelab.runner.preflight.budget import find_shortfall
from enginelab.runner.preflight.downloads import downloads_sentence
from enginelab.runner.preflight.planning import RunPlan, plan_run
from enginelab.runner.preflight.readiness import set_up_all
from enginelab.runner.preflight.validation import strategy_for
from enginelab.runner.progress import Progress, Update
from enginelab.runner.recorder import Recorder
from enginelab.runner.run_state import RunState
from enginelab.runner.strategies.base import Strategy
from enginelab.runner.strategies.wording import Forecast
from enginelab.serving import checks
from enginelab.serving.setup import Setup
from enginelab.store.directory import RunDirectory
from enginelab.store.location import directory_of
from enginelab.store.records import WorkLeft
from enginelab.study.schema import Study
from enginelab.workloads.sources import Sources, at_recorded_speed
from enginelab.workloads.tokenizer import find_tokenizer
from enginelab.workloads.workload import Workload


def check_study(study: Study) -> RunState:
    """Raise InputError if the study cannot run here, or cannot resume its directory. Nothing is written."""
    strategy_type = strategy_for(study)
    setups = set_up_all(study)
    state = RunState(study, directory_of(study), strategy_type)
    _check_budget(strategy_type, state, setups)
    return state


def run_study(study: Study, show: Callable[[Update], None], report: Report = None) -> Path:
    """`report` is called now and then in a long run, while no engine of ours is up."""
    deadline = Deadline(study)
    study = at_recorded_speed(study)
    strategy_type = strategy_for(study)
    setups = set_up_all(study)
    state = RunState(study, directory_of(study), strategy_type)
    warning = _check_budget(strategy_type, state, setups)
    sources = Sources.read(study, state.manifest.prompt_shape)
    tokenizer, about_tokenizer = find_tokenizer(study, state.manifest.tokenizer)
    # Both may refuse the study, and still nothing has been written.
    unseeded = Workload(study, 0, tokenizer, sources)
    state.refuse_changed_inputs(unseeded)
    stored_references(study, unseeded, state.directory.path)

    directory = RunDirectory(state.directory.path)
    with directory.locked(), _resumable():
        state = RunState(study, directory, strategy_type)  # again, now that nobody else writes
        workload = Workload(study, state.seed, tokenizer, sources)
        notes = workload.notes
        if not tokenizer:
            notes.append(
                "Prompt lengths are approximate, and token counts are the server's: "
                f"no tokenizer ({about_tokenizer})."
            )
        for note in [*directory.notes(), *notes]:
            show(Update(note, 0, 0, None))
        state.open(workload, about_tokenizer if tokenizer else None, notes)

        plan = plan_run(strategy_type, state, workload, setups)
        progress = Progress(plan.history, plan.forecaster, show)
        forecast = plan.forecaster.forecast(if_unknown="How long it takes is known after the first trial.")
        if forecast.arms:
            progress.announce(_announcement(plan.strategy, forecast, setups))
        else:
            progress.say("every cell is already stored, so nothing is measured again")
        if warning:
            progress.announce(warning)
        recorder = Recorder(state, workload, plan, progress, deadline)
        arms = [arm for arm in study.reference_first if arm in forecast.arms]
        try:
            with closing(plan.stopwatch):
                Driver(recorder, arms, plan.stopwatch.timed(report) if report else None).run(plan.strategy)
        except OutOfTime:
            progress.announce("The time budget is used up, so the work that was under way is given up.")
        if study.time_budget:
            plan.history.time_left_s = deadline.left_s
            state.manifest.work_left = _work_left(plan)
            state.save()
    return directory.path


def _check_budget(
    strategy_type: type[Strategy], state: RunState, setups: Mapping[str, Setup | None]
) -> str | None:
    """Refuse a budget that cannot cover one pass, and return a warning of one that may not."""
    study = state.asked
    if not study.time_budget:
        return None
    history = plan_run(strategy_type, state, None, setups).history
    if not study.cluster and find_shortfall(state, history):  # an arm that will be skipped takes no time
        lacks = {arm: next(checks.lacks(setup), None) for arm, setup in setups.items() if setup}
        history.failures |= {arm: lack for arm, lack in lacks.items() if lack}
    shortfall = find_shortfall(state, history)
    if shortfall and shortfall.is_certain:
        raise InputError(f"the {shortfall.text}")
    return shortfall.sentence if shortfall else None


def _work_left(plan: RunPlan) -> WorkLeft | None:
    strategy = plan.strategy
    rest = plan.forecaster.forecast(if_unknown="")
    # A check may also wait for a reference that failed, which no time would change.
    has_checks = any(
        plan.history.quality_of(arm).is_pending and not strategy.has_time_to_check(arm) for arm in rest.arms
    )
    if not (rest.trials or has_checks or strategy.launches_given_up):
        return None
    return WorkLeft(
        trials=rest.trials,
        predicted_s=rest.total_s,
        has_checks=has_checks,
        tuner_launches=strategy.launches_given_up,
    )


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except WriteError as fault:
        raise WriteError(f"{fault}. What was stored before is kept, and running again resumes.") from None


def _announcement(strategy: Strategy, forecast: Forecast, setups: Mapping[str, Setup | None]) -> str:
    sentences = []
    if not forecast.trials:
        sentences.append("Every cell is already stored, so only quality checks are left.")
    elif not strategy.is_adaptive:
        sentences.append(f"This measures {count(forecast.trials, 'trial')}.")
    elif strategy.history.trial_count:
        sentences.append("The stored trials are not measured again.")
    launched = [setup for arm, setup in setups.items() if setup and arm in forecast.arms]
    sentences.append(downloads_sentence(strategy.study, launched))
    return " ".join([*sentences, *strategy.describe(forecast)])
