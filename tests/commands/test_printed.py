"""Every command in the docs, the shipped reports, the notebooks and our messages works as printed.

A shell expands each. One of ours then goes through the real parser, and is run if that is quick and
harmless: `run` as a dry run, and `plan`, `export`, `compare` and `deploy` in full.
"""

import re
import shutil
from pathlib import Path

import pytest
import typer
import yaml
from papermill.cli import papermill

import made_up
import printed_commands
from enginelab.cli import app
from enginelab.cli.profile_study import refuse_extra, study_from_flags
from enginelab.common import resources
from enginelab.report.text.deploying import deploy_command
from enginelab.study.files import read_parameters
from helpers import ROOT, cli
from made_up_launch import measured
from shells import expanded

pytestmark = pytest.mark.usefixtures("bare_machine")
COMMANDS = typer.main.get_command(app).commands
READERS_STUDY = "{model: Qwen/Qwen2.5-7B-Instruct, runtime: docker, arms: {prod: {engine: vllm}}}"
READERS_FILES = {
    "input.jsonl": '{"text": "Hello"}\n',
    "mine.csv": "metric,value,engine\noutput_tokens_per_s,4000,vllm\n",
    "spend.csv": "startTime,prompt_tokens,completion_tokens\n1796115600,500,100\n",
}


def check_page(page):
    """Returns the words of every program that was checked."""
    for name, text in READERS_FILES.items():
        Path(name).write_text(text)
    calls = [call for script in page.scripts for call in expanded(script, Path.cwd())]
    for call in dict.fromkeys(map(tuple, calls)):
        program, *words = call[1:] if call[0] in ("nohup", "time") else call
        if program == "enginelab" or (program == "./lab" and words[0] not in ("test", "jupyter")):
            check_ours(words, page)
        elif program == "papermill":
            Path("study.yaml").write_text(page.study or READERS_STUDY)
            with papermill.make_context(program, words) as context:
                assert (ROOT / context.params["notebook_path"]).is_file()
        elif program.endswith("python") and words[0].endswith(".py"):
            assert (ROOT / words[0]).is_file()
    return calls


def check_ours(words, page):
    name, *arguments = words
    if "--help" in words:
        cli(*words)
        return
    assert name in COMMANDS, words
    if not arguments:  # a sentence names the command
        return
    context = COMMANDS[name].make_context(name, list(arguments))
    given = context.params
    if name == "run":
        check_run(words, given, page)
    elif name == "profile":
        refuse_extra(context.args, [])
        study_from_flags(given)
    elif name in ("plan", "export", "compare", "deploy"):
        for run in filter(None, (given.get("run"), given.get("baseline"))):
            provide_run(run)
        cli(*words)


def check_run(words, given, page):
    study = given["study"]
    is_readers = study.endswith(".yaml")
    if is_readers:
        Path(study).write_text(page.study or READERS_STUDY)
    else:
        assert study in resources.studies()
    if any(re.match("quality.reference=.+:", assignment) for assignment in given["assignments"]):
        # A made-up run holds no answers. test_gate_recipe.py runs these lines on a real engine.
        assert "does not hold a result" in cli(*words, "--dry-run", status=2).stderr
    elif is_readers or given["assignments"] or given["smoke"]:  # test_dry_runs.py has each bundled study
        cli(*words, "--dry-run")
    if is_readers and given["out"] and not Path(given["out"]).exists():  # a later command may read it
        made_up.sweep(Path(given["out"]), dict.fromkeys(read_parameters(study)["arms"], 10), (1,), tokens=8)


def provide_run(name):
    """A bare word in small letters must be a bundled run. Any other name is of a run of the reader's."""
    if ("/" in name or name.isupper()) and not Path(name).exists():
        shutil.copytree(resources.examples()["example-capacity"], name)


@pytest.mark.parametrize("source", printed_commands.sources())
def test_a_pages_commands_work(source):
    page = printed_commands.read_page(source)
    calls = check_page(page)
    assert len(calls) >= len(page.scripts)
    if source.startswith("reports/cpu-"):
        assert Path("deploy/compose.yaml").is_file()
        assert yaml.safe_load(Path("study.yaml").read_text())["seed"]


def test_the_commands_in_messages_work():
    calls = check_page(printed_commands.Page(printed_commands.from_messages()))
    assert ["enginelab", "report", printed_commands.SPACED_PATH] in calls
    assert [call for call in calls if printed_commands.SPACED_PATH.split()[0] in call] == []


def test_variables_and_the_readers_own_files_are_provided():
    recipe = """
```sh
enginelab run mine.yaml --out runs/baseline
tonight=runs/$(date +%F)
enginelab run mine.yaml --out "$tonight" --set name="$CI_JOB" &&
  enginelab compare runs/baseline "$tonight" --fail-over 5
```
"""
    calls = check_page(printed_commands.from_markdown(recipe))
    assert calls[-1] == ["enginelab", "compare", "runs/baseline", "runs/word", "--fail-over", "5"]


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("enginelab deploy example-run --out deploy", "is not a run"),
        ("enginelab report RUN --output x", "No such option"),
        ("./lab run h100-quik", "h100-quik"),
        ("./lab run h100-quick --set repeat=2", "repeats"),
        ("enginelab profile --url localhost:1 -m MODEL --users 2", "does not support"),
        ("python benchmarks/gone.py", "gone.py"),
        ("hf download 'unclosed", "non-zero exit status"),
    ],
)
def test_a_broken_command_is_caught(command, said):
    with pytest.raises(Exception, match=said):
        check_page(printed_commands.from_markdown(f"Type `{command}` now."))


@pytest.mark.parametrize("place", ["runs/mine", "runs/nightly/night 1", "elsewhere/example"])
def test_a_reports_deploy_command_finds_its_run_wherever_that_is(place, tmp_path):
    command = deploy_command(measured(tmp_path / place, "vllm").results, "a")
    ((_, *words),) = expanded(command, tmp_path)
    assert "of the run made up" in cli(*words).stdout


@pytest.mark.parametrize(
    ("engine", "arm"), [("lmdeploy", {}), ("llama.cpp", {"gguf": "o/r/m-00001-of-00002.gguf"})]
)
def test_the_steps_that_deploy_prints(engine, arm, out, tmp_path):
    measured(out, engine, **arm)
    said = cli("deploy", out, "--out", "srv").stdout
    steps = re.findall(r"^- .*?: ((?:hf|export|docker) .*)", said, re.M)
    download, key, start = expanded("\n".join(steps), tmp_path)
    assert f"/{download[download.index('--local-dir') + 1]}" in Path("srv/compose.yaml").read_text()
    assert ("m-*-of-00002.gguf" in download) == bool(arm)
    assert (key[0], start[:3]) == ("openssl", ["docker", "compose", "up"])
