"""The notebooks that reports come from: ours, built from `layouts.yaml`, or one that the user names."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import nbformat
import yaml
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from enginelab.common import files, resources
from enginelab.common.errors import InputError
from enginelab.report.page import WORKBENCH

_MAX_NOTEBOOK_BYTES = 256 << 20
_LOADING = {
    "compare_runs": ("compare", "run"),
    "published_claims": ("audit_claims", "published"),
}
_KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}


@dataclass(frozen=True)
class Section:
    heading: str = ""
    text: str = ""
    views: tuple[str, ...] = ()
    code: str = ""

    @property
    def markdown(self) -> str:
        return f"{self.heading}\n\n{self.text}".strip()


@cache
def _layouts() -> dict[str, Any]:
    return dict(yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes()))


def _sections(name: str) -> list[Section]:
    """A study that names a notebook of the user's own is a sweep, and gets a sweep's sections."""
    reports = _layouts()["reports"]
    return [Section(**_layouts()["sections"][key]) for key in reports.get(name, reports["engine_comparison"])]


def report_cells(name: str) -> list[NotebookNode]:
    """A report's cells, not yet run. A cell that shows a view names it in its metadata."""
    cells = []
    for section in _sections(name):
        if section.markdown:
            cells.append(new_markdown_cell(section.markdown))
        cells += [new_code_cell(f"show.{view}(run)", metadata={"view": view}) for view in section.views]
        if section.code:
            cells.append(new_code_cell(section.code))
    return cells


def built_in(name: str) -> NotebookNode:
    function, variable = _LOADING.get(name, ("measure", "run"))
    imports = f"from enginelab import show\nfrom enginelab.notebook import {function}"
    loading = f"{imports}\n\n{variable} = {function}(globals())"
    cells = [
        new_code_cell(f"notebook = {name!r}", metadata={"tags": ["parameters", WORKBENCH]}),
        new_code_cell(loading, metadata={"tags": [WORKBENCH]}),
        *report_cells(name),
    ]
    notebook: NotebookNode = new_notebook(cells=cells, metadata={"kernelspec": _KERNEL})
    return notebook


def named_by_study(name: str) -> Path | None:
    """The user's own file, if a study's `notebook` key names one under notebooks/ that is not ours."""
    return None if name in _layouts()["reports"] else resources.notebooks().get(name)


def read_notebook(path: Path) -> NotebookNode:
    try:
        notebook: NotebookNode = nbformat.reads(files.read_text(path, _MAX_NOTEBOOK_BYTES), as_version=4)
        has_parameters = any("parameters" in cell.metadata.get("tags", ()) for cell in notebook.cells)
    except (ValueError, AttributeError, TypeError, nbformat.ValidationError):
        raise InputError(f"{path} is not a Jupyter notebook") from None
    if not has_parameters:
        raise InputError(
            f"{path} has no cell tagged `parameters`, so it cannot be told which run to read; "
            "start from a copy of a bundled notebook, or tag a cell that sets `stored_run`"
        )
    notebook.metadata["kernelspec"] = _KERNEL
    return notebook
