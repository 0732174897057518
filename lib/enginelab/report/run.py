"""The public `Run`, which adds writing a report to a run's tables."""

import os
from pathlib import Path

from enginelab.analysis.tables.derive import read_results
from enginelab.common import resources
from enginelab.report.tables import RunTables


class Run(RunTables):
    """A stored run, with its `path` and its tables as DataFrames.

    The tables are `decision`, `fleet`, `requests`, `trials`, `cells`, `verdicts`, `checks`, `bottlenecks`,
    `samples`, `quality`, `capacity`, `tuning` and `candidates`. docs/metrics.md lists their columns. `select`
    and `rejudge` give a new `Run`, and `write_report` saves one as HTML.
    """

    def write_report(self, path: str | os.PathLike[str]) -> Path:
        """Write this run's report as one HTML file, with any selection or new SLO, and return its path."""
        # These bring in matplotlib, which reading the tables does not need.
        from nbformat.v4 import new_output

        from enginelab.report import layouts, page, views

        cells = layouts.report_cells("compare_runs" if self.results.comparison else self.study.notebook)
        for cell in cells:
            if name := cell.metadata.get("view"):
                shown = getattr(views, name)(self).outputs(with_png=False)
                cell.outputs = [new_output("display_data", data, metadata=about) for data, about in shown]
        file = Path(path).expanduser().absolute()
        page.save(file, page.render(cells))
        return file


def load_run(path: str | os.PathLike[str]) -> Run:
    """Read a run by its directory, its name under runs/, or a bundled name such as `example`.

    It needs no GPU, and works while the run is still going.
    """
    return Run(read_results(resources.run_path(path)))
