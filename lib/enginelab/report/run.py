"""The public `Run`, which adds writing a report to what the analysis can do."""

import os
from pathlib import Path

from enginelab.analysis.results import Results
from enginelab.analysis.tables import read_results
from enginelab.common import resources


class Run(Results):
    """A stored run, with its `path` and its tables as DataFrames.

    The tables are `requests`, `trials`, `cells`, `verdicts`, `checks`, `samples`, `quality`, `capacity`,
    `tuning` and `candidates`. docs/metrics.md lists their columns. `select` and `rejudge` give a new `Run`,
    and `write_report` saves one as HTML.
    """

    def write_report(self, path: str | os.PathLike[str]) -> Path:
        """Write this run's report as one HTML file, with any selection or new SLO, and return its path."""
        # These bring in matplotlib, which reading the tables does not need.
        from nbformat.v4 import new_output

        from enginelab.report import layouts, page, views

        cells = layouts.report_cells("compare_runs" if self.differences is not None else self.study.notebook)
        for cell in cells:
            if name := cell.metadata.get("view"):
                shown = getattr(views, name)(self).outputs()
                cell.outputs = [new_output("display_data", data, metadata=about) for data, about in shown]
        page.save(path := Path(path).expanduser().absolute(), page.render(cells))
        return path


def load_run(path: str | os.PathLike[str]) -> Run:
    """Read a run by its directory, its name under runs/, or a bundled name such as `example`.

    It needs no GPU, and works while the run is still going.
    """
    return Run.of(read_results(resources.run_path(path)))
