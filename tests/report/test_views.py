"""Views: real figures, the data behind them, and the report that Python writes."""

import base64
import inspect
from functools import cache

import pandas as pd
import pytest
from matplotlib.figure import Figure

from enginelab import InputError, load_run, show
from enginelab.importers.run import import_results
from helpers import DATA, cli, measure, study
from made_up import sweep

RUN_OF = dict.fromkeys(("plan", "capacity", "cache_cliff"), "example-capacity")
RUN_OF |= dict.fromkeys(("grid_table", "heat_maps", "speedups"), "example-decode")
RUN_OF |= {"quality": "example-quantization", "tuning": "example-tuning", "candidates": "example-tuning"}
TABLES = {
    "capacity",
    "checks",
    "decision",
    "differences",
    "grid_table",
    "profile",
    "provenance",
    "results",
    "verdicts",
}
shared_run = cache(load_run)


@pytest.mark.xdist_group("views")
@pytest.mark.parametrize(
    "name", sorted(set(show.__all__) - {"effects", "fleet", "labels", "replicas"})
)  # no bundled run has those
def test_every_view_has_a_docstring_figures_and_data(name):
    view = getattr(show, name)(shared_run(RUN_OF.get(name, "example")))
    assert inspect.getdoc(getattr(show, name)).endswith(".")
    assert all(isinstance(figure, Figure) and figure.axes for figure in view.figures)
    assert bool(view.figures) == (name not in {*TABLES, "energy"})  # no GPU, so no energy
    assert isinstance(view.data, pd.DataFrame)
    assert len(view.data) or name in ("differences", "checks")


def test_a_figure_shows_its_data_and_can_be_restyled_and_saved(tmp_path):
    run = load_run("example").select(arm="ollama", asked_output_tokens=24)
    view = show.throughput(run)
    (figure,) = view.figures
    assert list(figure.axes[0].lines[0].get_ydata()) == list(view.data["output_tokens_per_s"])
    before = view._repr_html_()
    figure.axes[0].set_title("For the slide")
    figure.savefig(tmp_path / "slide.svg")
    assert "For the slide" in (tmp_path / "slide.svg").read_text()
    assert view._repr_html_() != before
    assert base64.b64decode(figure._repr_png_()[0]).startswith(b"\x89PNG")


def test_changing_a_views_data_leaves_the_run_alone():
    run = load_run("example")
    data = show.results(run).data
    data.loc[:, "output_tokens_per_s"] = 0
    assert data["output_tokens_per_s"].max() == 0
    assert run.cells["output_tokens_per_s"].min() > 0


def test_an_arm_keeps_its_look_in_a_selection(out):
    run = load_run(sweep(out, {"a": 10, "b": 20}))
    whole, part = (
        show.throughput(each).figures[0].legends[0].legend_handles for each in (run, run.select(arm="b"))
    )
    assert (whole[1].get_color(), whole[1].get_marker()) == (part[0].get_color(), part[0].get_marker())


@pytest.mark.parametrize("kind", ["nothing", "summary", "all failed"])
def test_every_view_copes_with_little_to_show(out, kind):
    if kind == "nothing":
        measure(study(out, {"a": {"url": "127.0.0.1:1"}}))
    elif kind == "summary":
        list(import_results([DATA / "peer-results" / "aiperf-0.13-c16.json"], out, []))
    else:
        sweep(out, {"a": 10}, levels=[1], failing=[("a", 1)])
    run = load_run(out)
    for name in set(show.__all__) - {"capacity", "cache_cliff"}:
        assert list(getattr(show, name)(run).outputs()), name


def test_the_timelines_panels_fill_their_figure():
    figures = show.timeline(load_run("example")).figures
    assert len(figures) == 3
    for figure in figures:
        figure.draw_without_rendering()
        assert sum(axes.get_position().height for axes in figure.axes) > 0.7


def test_write_report_gives_the_page_that_the_command_gives(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("report", "example-capacity", "--out", "command.html")
    assert load_run("example-capacity").write_report("new/python.html") == tmp_path / "new" / "python.html"
    assert (tmp_path / "new" / "python.html").read_text() == (tmp_path / "command.html").read_text()


@pytest.mark.usefixtures("blank_figures")
def test_a_written_report_says_how_it_differs_from_the_run(out, tmp_path):
    run = load_run(sweep(out, {"first": 10, "second": 12, "third": 20}, slo={"tpot_p95_ms": 100}))
    html = (
        run.select(arm=["second", "third"]).rejudge(slo={"tpot_p95_ms": 15}).write_report(tmp_path / "r.html")
    )
    for words in (
        "Only second was seen to meet the latency target",
        "leaves out first",
        "own was TPOT p95 ≤ 100 ms",
    ):
        assert words in html.read_text()
    with pytest.raises(InputError, match="cannot write"):
        run.write_report(tmp_path)
