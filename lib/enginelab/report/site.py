"""Reports as a static site with an index, fit for GitHub Pages."""

import json
import re
import tempfile
from pathlib import Path

from bs4 import BeautifulSoup

from enginelab.common import files, resources
from enginelab.common.errors import InputError
from enginelab.common.text import slug
from enginelab.report.markup import TEMPLATES
from enginelab.report.rebuild import rebuild, write
from enginelab.store.directory import RunDirectory
from enginelab.store.harmless import Hider
from enginelab.store.scrub import scrubbed_copy
from enginelab.study.report_studies import REPORT_STUDIES, ReportStudy

_SUMMARY = {"title": "h1", "about": "h1 + .note", "headline": ".headline"}


def publish_runs(paths: list[Path], site: Path, own: Path | None = None, *, keep_private: bool) -> list[Path]:
    """Each report is built anew from a scrubbed copy, so that its figures and CSV files are clean too."""
    readings = {path: _reading(path) for path in paths}
    pages = []
    for path, reading in readings.items():
        with tempfile.TemporaryDirectory(prefix="enginelab-") as folder:
            sources = [resources.run_path(run) for run in reading.runs] if reading else [path.absolute()]
            copies = sources if keep_private else _copies(sources, Path(folder))
            if reading:
                pages.append(site / f"{slug(path.absolute().name)}.html")
                write(
                    reading.notebook,
                    reading.parameters() | {"runs": list(map(str, copies))},
                    pages[-1],
                    own=own,
                )
            else:
                pages.append(rebuild(copies, site / _page_name(copies[0]), own))
    write_index(site)
    return [*pages, site / "index.html"]


def _copies(sources: list[Path], folder: Path) -> list[Path]:
    copies = [folder / str(number) / source.name for number, source in enumerate(sources, 1)]
    hider = Hider()
    for source, copy in zip(sources, copies, strict=True):
        scrubbed_copy(source, copy, hider)
    return copies


def _reading(path: Path) -> ReportStudy | None:
    """None for a run. A notebook that measured nothing leaves only itself, with its parameters."""
    directory = RunDirectory(path)
    if directory.holds_run() or not directory.notebook_path.is_file():
        directory.manifest()
        return None
    try:
        parameters = json.loads(directory.notebook_path.read_bytes())["metadata"]["papermill"]["parameters"]
        return REPORT_STUDIES[parameters["notebook"]].parse(parameters)
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is not a run: it has no run.json") from None


def _page_name(path: Path) -> str:
    """A file name that stays the same when a run is published again, and differs between runs."""
    manifest = RunDirectory(path).manifest()
    digits = re.sub(r"\D", "", manifest.created)
    return f"{slug(manifest.title)}-{digits[:8]}-{digits[8:14]}.html"


def write_index(site: Path) -> None:
    """List every report in the folder, whichever release wrote it and whatever it has been renamed to."""
    pages = []
    for path in sorted(site.glob("*.html")):
        page = BeautifulSoup(path.read_bytes(), "html.parser")
        found = {name: tag.text for name, selector in _SUMMARY.items() if (tag := page.select_one(selector))}
        if "headline" in found:
            pages.append(found | {"file": path.name})
    index = TEMPLATES.get_template("index.html").render(title="enginelab reports", pages=pages)
    files.write_text(site / "index.html", index)
    (site / ".nojekyll").touch()
