"""What a run will download."""

from collections.abc import Sequence

from enginelab.common.errors import LaunchError
from enginelab.common.text import join
from enginelab.serving import model_files, router
from enginelab.serving.runtimes import CONTAINERS, conda
from enginelab.serving.setup import Setup
from enginelab.serving.weights import hub
from enginelab.sizing.units import size
from enginelab.study.schema import Study


def downloads_sentence(study: Study, setups: Sequence[Setup]) -> str:
    if setups and study.cluster:
        return "Each worker downloads the engines and models that it lacks."
    engines = dict.fromkeys(map(_missing_engine, setups))
    models = dict.fromkeys(model for setup in setups for model in model_files.sources(setup))
    weights = [_missing_weights(name, revision) for name, revision in models]
    lacks_router = any(setup.arm.router_policy for setup in setups) and not router.is_installed()
    routers = [f"{router.RELEASE} (about {router.DOWNLOAD_MB} MB)"] if lacks_router else []
    missing = [words for words in (*engines, *routers, *weights) if words]
    return f"It will download {join(missing)}." if missing else "It needs no download."


def _missing_engine(setup: Setup) -> str | None:
    engine = setup.engine
    if setup.runtime == "conda" and not conda.is_installed(engine.conda_specs):
        return f"{engine.name} from conda-forge (about {engine.conda_download_mb} MB)"
    if setup.image and not CONTAINERS[setup.runtime].digest(setup.image):
        return f"the image {setup.image}"
    return None


def _missing_weights(name: str, revision: str | None) -> str | None:
    place = hub.on_hub(name)
    if not place:
        return None
    repo, file = place
    if hub.downloaded(repo, file, revision):
        return None
    try:
        missing_bytes = hub.missing_bytes(repo, revision, [hub.gguf_parts(file)] if file else hub.CHECKPOINT)
    except LaunchError:
        return None  # the arm's own check reports that
    return f"{name} ({size(missing_bytes)})" if missing_bytes else name
