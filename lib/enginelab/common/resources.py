"""Where the notebooks, the bundled studies, the cache and new runs are."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# An editable install imports from lib/, beside which the checkout's notebooks are the live ones.
_ROOT = _PACKAGE if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parents[1]

QUICK_START = "cpu-quickstart"


def notebooks() -> dict[str, Path]:
    return {path.stem: path for path in sorted((_ROOT / "notebooks").glob("*.ipynb"))}


def studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted((_ROOT / "notebooks" / "studies").glob("*.yaml"))}


def data_dir() -> Path:
    return _ROOT / "data"


def cache_dir() -> Path:
    if chosen := os.environ.get("ENGINELAB_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "enginelab"


def runs_dir() -> Path:
    """Where new runs go. A checkout has one such folder, since JupyterLab starts kernels in notebooks/."""
    here = Path.cwd()
    return (_ROOT if here.is_relative_to(_ROOT) else here) / "runs"


def run_path(name: str | os.PathLike[str]) -> Path:
    """`example` is the bundled run of the quick start, and a bare name may be one under runs/."""
    places = [Path(name).expanduser(), runs_dir().parent / name, runs_dir() / name]
    if name == "example":
        places.append(data_dir() / "example-run")
    return next((place for place in places if place.is_dir()), places[0])
