"""Every notebook through papermill, and the reports and site that come of them."""

import base64
import json
import os
import re
import shutil
import subprocess
import sys

import nbformat
import pytest
from click.testing import CliRunner
from papermill import cli as papermill_cli

from enginelab import load_run
from enginelab.common import resources
from enginelab.notebook import study_of
from enginelab.report import layouts
from enginelab.report.site import write_index
from enginelab.report.templating import HEADLESS
from enginelab.study.report_studies import REPORT_STUDIES
from enginelab.study.schema import Study
from helpers import CHROMIUM, DATA, ROOT, call_main, cli, measure, saved, study, throughput_verdict
from made_up import compared, sweep

HOSTILE = "<script>alert(1)</script> $x^$ {a} `b`"


def papermill(name, tmp_path, *words):
    """papermill's own command, in this process."""
    arguments = [resources.notebooks()[name], tmp_path / "out.ipynb", *words]
    arguments.append("--no-request-save-on-cell-execute")
    return CliRunner().invoke(papermill_cli.papermill, list(map(str, arguments)))


def papermill_process(name, tmp_path, *words):
    """The same command in a process of its own, with a real kernel."""
    env = os.environ | {"JUPYTER_PREFER_ENV_PATH": "1"}
    command = [sys.executable, "-m", "papermill", resources.notebooks()[name], tmp_path / "out.ipynb", *words]
    command.append("--no-request-save-on-cell-execute")
    return subprocess.run(command, capture_output=True, text=True, env=env, timeout=300)


def assert_no_warning(cells):
    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []


def assert_self_contained(html):
    assert not re.search(r"<iframe|(src|href)=\"(?!data:|#)|url\((?!#)|@import", html)
    assert re.findall("<script[^>]*>", html) == ['<script type="application/json">', "<script>"]


def written_cells(path):
    """Without the empty one that JupyterLab adds when a user runs the last."""
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.source]


def tagged(notebook, tag):
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]


@pytest.mark.parametrize("name", resources.notebooks())
def test_each_parameter_of_a_notebook_has_an_example(name):
    notebook = nbformat.read(resources.notebooks()[name], as_version=4)
    (parameters,) = tagged(notebook, "parameters")
    _, *lines = parameters.source.splitlines()
    known = REPORT_STUDIES.get(name, Study).model_fields.keys() | {"study", "stored_run"}
    assert len(lines) <= 15
    assert [
        line for line in lines if line.split()[0] not in known or not re.search(r'# .*(such as|")', line)
    ] == []


def as_committed(path):
    if shutil.which("git"):
        shown = subprocess.run(["git", "show", f":./{path.name}"], cwd=path.parent, capture_output=True)
        if shown.returncode == 0:
            return nbformat.reads(shown.stdout.decode(), as_version=4)
    if not os.environ.get("CI"):
        pytest.skip(f"git does not hold {path.name}")
    return nbformat.read(path, as_version=4)


@pytest.mark.parametrize("name", resources.notebooks())
def test_a_notebook_is_committed_without_outputs(name):
    """This reads git's index, since JupyterLab saves a user's outputs in the working copy."""
    notebook = as_committed(resources.notebooks()[name])
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@pytest.mark.parametrize("name", sorted(resources.notebooks().keys() - {"start_here"}))
def test_a_notebook_shows_what_its_report_shows(name):
    cells = written_cells(resources.notebooks()[name])
    shown = [cell.source for cell in cells if "workbench" not in cell.metadata.get("tags", ())]
    assert shown == [cell.source for cell in layouts.report_cells(name)]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("decode_grid", ["-p", "stored_run", "example-decode"]),
        ("capacity", ["-p", "stored_run", "example-capacity"]),
        ("quantization", ["-p", "stored_run", "example-quantization"]),
        ("tuning", ["-p", "stored_run", "example-tuning"]),
        ("compare_runs", ["-y", "{runs: [example, example-decode], slo: {ttft_p95_ms: 500}}"]),
        ("published_claims", []),
    ],
)
def test_a_notebook_reads_a_bundled_run_and_its_worked_cells_give_tables(name, words, tmp_path, monkeypatch):
    monkeypatch.setenv(HEADLESS, "1")  # each figure is drawn once, as SVG
    done = papermill(name, tmp_path, *words)
    assert done.exit_code == 0, done.exception
    cells = nbformat.read(tmp_path / "out.ipynb", as_version=4).cells
    assert_no_warning(cells)
    worked = [cell for cell in cells if cell.cell_type == "code" and cell.id.startswith("explore")]
    assert [["<td>" in output.data["text/html"] for output in cell.outputs] for cell in worked] in (
        [[True]] * 2,
        [[True]] * 3,
    )


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("engine_comparison", {}),
        ("endpoint_profile", {}),
        ("decode_grid", {"batch_size": 2}),
        (
            "capacity",
            {
                "input_tokens": None,
                "output_tokens": None,
                "requests": None,
                "users": 2,
                "context": "64k",
                "slo": {"ttft_p95_ms": 9},
            },
        ),
    ],
)
def test_headless_a_failed_run_reaches_the_last_cell_and_then_fails(name, keys, out, tmp_path):
    done = papermill(
        name, tmp_path, "-f", saved(study(out, {"gone": {"url": "127.0.0.1:1"}}, **keys), tmp_path)
    )
    *others, last = [cell for cell in written_cells(tmp_path / "out.ipynb") if cell.cell_type == "code"]
    assert done.exit_code == 1
    assert all(cell.metadata.papermill.status == "completed" for cell in others)
    assert "gone: cannot connect" in last.outputs[0].evalue


def edited(path, parameters, scratch):
    notebook = nbformat.read(path, as_version=4)
    tagged(notebook, "parameters")[0].source += f"\n{parameters}"
    notebook.cells.append(nbformat.v4.new_code_cell(scratch))
    nbformat.write(notebook, path)
    return path


@pytest.mark.usefixtures("blank_figures")
def test_saving_a_notebook_changes_no_command_unless_it_is_named(serve, out, tmp_path, monkeypatch):
    root = tmp_path / "checkout"
    shutil.copytree(ROOT / "notebooks", root / "notebooks")
    (root / "data").symlink_to(ROOT / "data")
    monkeypatch.setattr(resources, "_ROOT", root)
    parameters = 'stored_run = "example"\nslo = {"ttft_p95_ms": 777}\nrepeats = 9'
    mine = edited(root / "notebooks" / "engine_comparison.ipynb", parameters, 'print("my", "scratch")')
    file, site = saved(study(out, {"a": serve()}), tmp_path), tmp_path / "site"

    def page(*words):
        said = cli(*words, cwd=root).stderr
        html = (next(site.glob("fake-*.html")) if "publish" in words else out / "report.html").read_text()
        assert len(load_run(out).requests) == 6
        return "ollama" in html, "my scratch" in html, "within 777 ms" in html, "cannot apply" in said

    for command in (["run", file], ["report", out], ["publish", out, "--out", site]):
        assert page(*command) == (False, False, False, False)
        assert page(*command, "--notebook", mine) == (False, True, command[0] != "run", True)


@pytest.mark.usefixtures("blank_figures")
def test_a_fault_in_the_users_notebook_costs_no_measurement(serve, out, tmp_path):
    mine = edited(shutil.copy(resources.notebooks()["endpoint_profile"], tmp_path), "", "1 / 0")
    file = saved(study(out, {"a": serve()}), tmp_path)
    nbformat.write(nbformat.v4.new_notebook(), bare := tmp_path / "bare.ipynb")
    for unusable, said in ((file, "is not a Jupyter notebook"), (bare, "no cell tagged `parameters`")):
        assert said in cli("run", file, "--notebook", unusable, status=2).stderr
    assert not out.exists()
    done = call_main("run", file, "--notebook", mine)
    assert (done.returncode, "ZeroDivisionError" in done.stderr, len(load_run(out).requests)) == (1, True, 6)


def test_a_notebooks_variables_override_its_default_study():
    parsed = study_of({"repeats": 1, "concurrency": "2,8", "model": None, "np": object()})
    assert (parsed.title, parsed.repeats, parsed.levels, len(parsed.arms)) == ("cpu-quickstart", 1, [2, 8], 3)


def test_plain_papermill_stores_a_run_that_report_and_run_take_up(serve, out, tmp_path):
    fake = serve(refuse_every=9, refusal=(503, HOSTILE))
    file = saved(
        study(out, {HOSTILE: fake, "_b": serve()}, concurrency=[1, 2], repeats=2, slo={"ttft_p95_ms": 900}),
        tmp_path,
    )
    done = papermill_process("engine_comparison", tmp_path, "-f", file)
    assert done.returncode == 0, done.stderr
    assert " remaining]" in done.stderr
    assert "This measures 8 trials. It needs no download." in done.stderr
    assert f"The run is stored in `{out}`" in done.stderr
    assert "<progress" in (tmp_path / "out.ipynb").read_text()
    assert_no_warning(nbformat.read(tmp_path / "out.ipynb", as_version=4).cells)
    sent = len(fake.seen)
    cli("run", file)
    assert (len(fake.seen), len(load_run(out).requests)) == (sent, 48)
    html = (out / "report.html").read_text()
    assert_self_contained(html)
    assert "&lt;script&gt;" in html
    assert (
        html.index('class="headline"')
        < html.index("<svg")
        < html.index('<h2 id="Checks')
        < html.index('<h2 id="Provenance')
    )
    assert "show." not in html
    assert nbformat.read(out / "notebook.ipynb", as_version=4).metadata.papermill.parameters["repeats"] == 2


def test_plain_papermill_refuses_a_misspelled_key(tmp_path):
    done = papermill("engine_comparison", tmp_path, "-p", "concurency", "4")
    assert done.exit_code
    assert "did you mean 'concurrency'" in str(done.exception)


@pytest.mark.usefixtures("blank_figures")
@pytest.mark.timed
def test_the_decode_grid(serve, out, tmp_path):
    arms = {"slow": serve(gap_s=0.03), "fast": serve(gap_s=0.015)}
    keys = {
        "notebook": "decode_grid",
        "batch_size": [1, 3],
        "output_tokens": [6, 12],
        "requests": 1,
        "repeats": 2,
        "baseline": "slow",
    }
    cli("run", saved(study(out, arms, **keys), tmp_path))
    assert 'aria-label="speed-up over slow of fast"' in (out / "report.html").read_text()
    assert list(load_run(out).cells["requests"]) == [2, 6, 2, 6] * 2
    assert load_run(out).cells["decode_tokens_per_s"].notna().all()


@pytest.mark.usefixtures("blank_figures")
def test_runs_are_compared_and_their_differences_named(tmp_path):
    old = sweep(
        tmp_path / "old",
        {"v": 20},
        gpus={"v": "A100"},
        arm={"v": {"engine": "vllm"}},
        launch={"version": "0.1"},
    )
    new = sweep(
        tmp_path / "new",
        {"v": 10},
        gpus={"v": "H100"},
        arm={"v": {"engine": "vllm", "kv_dtype": "fp8"}},
        launch={"version": "0.2"},
    )
    run = compared([old, new])
    assert throughput_verdict(run)["winner"] == "v (new)"
    assert list(run.differences.index) == ["Hardware", "Engines", "arms.v.kv_dtype"]
    assert "The runs differ in hardware" in run.answer.limitations[-1]
    cli("import", *(DATA / "peer-results").iterdir(), "--out", tmp_path / "theirs")
    cli("report", old, new, tmp_path / "theirs", "--out", tmp_path / "all.html")
    assert "(imported)" in (tmp_path / "all.html").read_text()


def test_runs_of_unequal_work_are_not_ranked_against_each_other(tmp_path):
    run = compared([sweep(tmp_path / "a", {"v": 10}), sweep(tmp_path / "b", {"v": 10}, tokens=100)])
    assert throughput_verdict(run)["outcome"] == "not_comparable"


def test_publishing_leaves_out_what_is_private(serve, out, tmp_path, request):
    (file := tmp_path / "input.jsonl").write_text('{"text": "my private question"}')
    fake = serve(refuse_every=9, refusal=(500, "failed on: my private question"))
    measure(
        study(
            out,
            {"a": fake},
            input_tokens=None,
            input_file=str(file),
            requests=10,
            headers={"X-Team": "private"},
        )
    )
    manifest = (
        (out / "run.json")
        .read_text()
        .replace("127.0.0.1", "gpu7.private.example")
        .replace('"fake"', '"/home/private/fake"')
    )
    (out / "run.json").write_text(manifest)

    def published(*flags):
        cli("publish", out, "--out", tmp_path / "site", *flags)
        (page,) = [path for path in (tmp_path / "site").glob("*.html") if path.name != "index.html"]
        assert f'href="{page.name}"' in (tmp_path / "site" / "index.html").read_text()
        tables = re.findall(r"data:text/csv;base64,([^\"]+)", page.read_text())
        return re.sub(r'src="[^"]+"', "", page.read_text()) + "".join(
            base64.b64decode(each).decode() for each in tables
        )

    assert "private" not in (page := published())
    assert 'href="index.html"' in page
    request.getfixturevalue("blank_figures")
    assert "my private question" in published("--keep-private")


def test_the_index_keeps_pages_that_an_earlier_release_published(tmp_path):
    (tmp_path / "old #1.html").write_text(
        '<h1>a &lt;b&gt;</h1><p class="note">About</p><p class="headline"><strong>Run a.</strong></p>'
    )
    (tmp_path / "notes.html").write_text("<h1>Not a report</h1>")
    write_index(tmp_path)
    index = (tmp_path / "index.html").read_text()
    assert '<a href="old%20%231.html">a &lt;b&gt;</a></h2><p>Run a.</p><p class="note">About</p>' in index
    assert "Not a report" not in index


MEASURE = """<iframe src="report.html" style="width:%dpx" onload="const page = this.contentDocument;
document.title = JSON.stringify([page.documentElement.scrollWidth - page.documentElement.clientWidth,
  [...page.querySelectorAll('svg')].filter(each => each.clientHeight).length,
  page.querySelector('.headline').offsetTop])"></iframe>"""


@pytest.mark.browser
@pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium to lay the report out")
def test_twelve_arms_with_half_failed_fit_a_phone_and_a_laptop(out):
    paces = {f"an-engine-with-a-long-name-{number}": 10 + number for number in range(12)}
    cli(
        "report",
        sweep(
            out,
            paces,
            levels=(1, 8),
            failing=[(name, users) for name in list(paces)[::2] for users in (1, 8)],
        ),
    )
    for width in (375, 1280):
        (out / "frame.html").write_text(MEASURE % width)
        flags = (
            "--headless --disable-gpu --no-first-run --disable-background-networking "
            "--disable-component-update --disable-sync"
        )
        flags += " --allow-file-access-from-files --dump-dom" + " --no-sandbox" * (os.getuid() == 0)
        command = [
            CHROMIUM,
            *flags.split(),
            f"--user-data-dir={out / 'browser'}",
            (out / "frame.html").as_uri(),
        ]
        dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
        overflow_px, images, answer_px = json.loads(re.search(r"<title>(.*)</title>", dom)[1])
        assert (overflow_px, images) == (0, (out / "report.html").read_text().count("<svg"))
        assert answer_px < 300
