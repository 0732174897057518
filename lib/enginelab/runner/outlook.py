"""What a run says before it starts: what it will download, and how long it should take."""

from collections.abc import Iterable, Sequence

from enginelab.common import resources
from enginelab.common.errors import LaunchError
from enginelab.common.text import duration, join
from enginelab.runner.progress import Progress
from enginelab.runner.run_state import RunState
from enginelab.runner.task import Task
from enginelab.serving import model_files
from enginelab.serving.runtimes import CONTAINERS, conda
from enginelab.serving.setup import Setup, set_up
from enginelab.serving.weights import hub
from enginelab.sizing.units import size
from enginelab.store.directory import RunDirectory
from enginelab.store.records import TrialMetadata
from enginelab.study.schema import Study


def downloads(study: Study, arms: Sequence[str]) -> str:
    setups = [setup for name in arms if (setup := set_up(study, name))]
    if setups and study.cluster:
        return "Each worker downloads the engines and models that it lacks."
    models = dict.fromkeys(model for setup in setups for model in model_files.sources(setup))
    missing = [*dict.fromkeys(map(_engine, setups)), *(_weights(*model) for model in models)]
    missing_texts = [text for text in missing if text]
    return f"It will download {join(missing_texts)}." if missing_texts else "It needs no download."


def _engine(setup: Setup) -> str | None:
    engine = setup.engine
    if setup.runtime == "conda" and not conda.is_installed(engine.conda_specs):
        return f"{engine.name} from conda-forge (about {engine.conda_download_mb} MB)"
    if setup.image and not CONTAINERS[setup.runtime].digest(setup.image):
        return f"the image {setup.image}"
    return None


def _weights(name: str, revision: str | None) -> str | None:
    if not (found := hub.on_hub(name)) or hub.downloaded(*found, revision):
        return None
    repo, file = found
    try:
        missing_bytes = hub.missing_bytes(repo, revision, [hub.gguf_parts(file)] if file else hub.CHECKPOINT)
    except LaunchError:
        return None  # the arm's own check reports that
    return f"{name} ({size(missing_bytes)})" if missing_bytes else name


def time_from_history(study: Study, state: RunState, tasks: Sequence[Task]) -> str | None:
    """Predict from this run's stored trials, or else from a bundled run that has the same cells."""
    if state.trials:
        return _predict(study, tasks, state.trials.values(), state.directory, "this run's stored trials")
    for path in resources.examples().values():
        example = (directory := RunDirectory(path)).manifest()
        same_arms = all(state.manifest.arms[task.arm] == example.arms.get(task.arm) for task in tasks)
        same_cells = {task.cell for task in tasks} <= {cell.cell for cell in example.cells}
        if same_arms and same_cells and example.conditions == state.manifest.conditions:
            source = f"the bundled run on {example.machine.cores} CPU cores"
            return _predict(study, tasks, directory.trial_metadata(), directory, source)
    return None


def _predict(
    study: Study, tasks: Sequence[Task], trials: Iterable[TrialMetadata], directory: RunDirectory, source: str
) -> str:
    progress = Progress(study, lambda _: None)
    progress.expect(tasks, trials)
    for launch in directory.launches():
        progress.launched(launch.arm, launch.took_s)
    return f"Predicted from {source}: about {duration(progress.remaining_s() or 0)}, without downloads."
