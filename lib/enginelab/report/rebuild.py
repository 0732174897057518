"""A report from stored runs."""

from pathlib import Path

from enginelab.common import resources
from enginelab.report.execute import execute
from enginelab.store.directory import RunDirectory


def rebuild(paths: list[Path], out: Path | None = None) -> Path:
    directories = [RunDirectory(path.absolute()) for path in paths]
    manifests = [directory.manifest() for directory in directories]
    if len(paths) > 1:
        out = out or Path("comparison.html")
        execute("compare_runs", {"runs": [str(directory.path) for directory in directories]}, out)
        return out
    directory, name = directories[0], manifests[0]["study"].get("notebook", "engine_comparison")
    if directory.path.is_relative_to(resources.data_dir()):
        out = out or Path("report.html")  # the bundled run stays as it is
    notebook = None if out else directory.notebook_path
    execute(name, {"stored_run": str(directory.path)}, out or directory.report_path, notebook)
    return out or directory.report_path
