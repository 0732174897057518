"""A dry run can be pasted into a shell. Stand-ins for `hf` and the runtimes note what they are given."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from enginelab.common import resources
from enginelab.engines import ENGINES
from enginelab.runner.preflight.dry_run import describe
from enginelab.serving import router
from enginelab.serving.runtimes import conda
from enginelab.serving.weights import convert, hub
from enginelab.study.files import load_study
from shells import executed, stand_in

pytestmark = pytest.mark.usefixtures("bare_machine")
MODEL = "Qwen/Qwen2.5-7B-Instruct"
DRAFT = {"method": "eagle3", "model": "owner/draft"}
GGUF = {"gguf": "owner/repo/m-q8_0.gguf"}


@pytest.fixture(autouse=True)
def _stand_ins(tmp_path, monkeypatch):
    """`hf` prints a path with a space in it."""
    programs = tmp_path / "bin"
    for name in ("docker", "podman", "apptainer", "curl"):
        stand_in(programs / name)
    stand_in(programs / "hf", 'echo "/hub cache/$2"\n')
    for name in ("mkdir", "sha256sum", "cut"):
        (programs / name).symlink_to(shutil.which(name))
    monkeypatch.setattr("sys.executable", str(programs / "python"))
    monkeypatch.setattr("enginelab.serving.setup.find_container_runtime", lambda: "docker")


def dry_run(engine, **arm):
    study = {"model": MODEL, "gpus": [0], "arms": {"a": {"engine": engine} | arm}}
    return describe(load_study(study, {}))


def pasted(engine, **arm):
    return executed(dry_run(engine, **arm), Path.cwd())


def after(words, flag):
    return words[words.index(flag) + 1]


@pytest.mark.parametrize("name", [name for name in resources.studies() if name != "published-claims"])
def test_each_bundled_study(name, tmp_path):
    study = load_study(name, {})
    text = describe(study)
    assert ("GPU hours" in text) == (not name.startswith("cpu-") and name != "tgi-vision")
    for engine in ENGINES.values():
        if engine.conda_specs:
            stand_in(conda.prefix(engine.conda_specs) / "bin" / engine.program[0])
    stand_in(router.prefix() / "bin" / "vllm-router")
    calls = executed(f"{text}\nwait", tmp_path)  # replicas start in the background
    launches = [call for call in calls if call[0] != "hf"]
    launched = [arm for arm in study.resolved_arms.values() if not arm.url]
    assert len(launches) == sum(arm.replica_count + bool(arm.router_policy) for arm in launched)
    for word in (word for launch in launches for word in launch):
        assert "$(" not in word
        assert not word.startswith("{") or json.loads(word)


@pytest.mark.parametrize("runtime", ["docker", "podman", "apptainer"])
def test_a_download_inside_json(runtime):
    *downloads, launch = pasted("vllm", speculation=DRAFT, runtime=runtime)
    assert downloads == [["hf", "download", model, "--quiet"] for model in (MODEL, "owner/draft")]
    assert launch[0] == runtime
    assert f"/hub cache/{MODEL}" in launch
    assert json.loads(after(launch, "--speculative-config"))["model"] == "/hub cache/owner/draft"


def test_a_download_inside_a_file_of_options():
    launch = pasted("tensorrt-llm", speculation=DRAFT)[-1]
    options = json.loads(Path(after(launch, "--extra_llm_api_options")).read_text())
    assert options["speculative_config"]["speculative_model_dir"] == "/hub cache/owner/draft"


def test_a_file_of_options_keeps_its_escapes(tmp_path):
    draft = tmp_path / 'a "new" draft\\é'
    draft.mkdir()
    launch = pasted("tensorrt-llm", speculation=DRAFT | {"model": str(draft)})[-1]
    options = json.loads(Path(after(launch, "--extra_llm_api_options")).read_text())
    assert options["speculative_config"]["speculative_model_dir"] == str(draft)


@pytest.mark.parametrize(
    ("engine", "flag", "arm"),
    [
        ("sglang", "--speculative-draft-model-path", {}),
        ("lmdeploy", "--speculative-draft-model", {}),
        ("llama.cpp", "-md", GGUF),
    ],
)
def test_a_download_that_is_a_whole_word(engine, flag, arm):
    assert after(pasted(engine, speculation=DRAFT, **arm)[-1], flag) == "/hub cache/owner/draft"


def test_every_part_of_a_split_file_is_downloaded():
    download, launch = pasted("llama.cpp", gguf="owner/repo/Q8/m-00001-of-00003.gguf")
    assert after(download, "--include") == "Q8/m-*-of-00003.gguf"
    assert after(launch, "-m") == "/hub cache/owner/repo/Q8/m-00001-of-00003.gguf"


def test_a_users_text_stays_text():
    args = ["--x", "DOWNLOAD0", "$(hf) `hf` $HOME", "it's", "two\nlines", "", "a\\nb", "*", "~"]
    launch = pasted("vllm", args=args, env={"A": "$B c"})[-1]
    assert launch[-len(args) :] == args
    assert "A=$B c" in launch


@pytest.mark.parametrize(("runtime", "prefix"), [("docker", ""), ("apptainer", "APPTAINERENV_")])
def test_the_engine_is_given_its_key(runtime, prefix, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", "tulip 4821")
    text = dry_run("vllm", api_key_env="MY_KEY", runtime=runtime)
    assert "tulip" not in text
    stand_in(tmp_path / "bin" / runtime, f'printf %s "${prefix}VLLM_API_KEY" > key\n')
    executed(text, tmp_path, MY_KEY="tulip 4821")
    assert Path("key").read_text() == "tulip 4821"


def test_ollama_is_given_its_model_at_the_published_port(tmp_path):
    Path("my model.gguf").write_bytes(b"")
    then = dry_run("ollama", gguf="./my model.gguf").partition("# then, beside it: ")[2].splitlines()[0]
    upload, create = executed(then, tmp_path)
    digest = json.loads(create[-1])["files"]["model.gguf"]
    assert digest.startswith("sha256:e3b0c442")  # of no bytes
    assert upload[-1] == f"http://127.0.0.1:11434/api/blobs/{digest}"


def test_a_converted_file_has_its_real_path_and_a_note_until_it_exists(checkpoint):
    path = convert.path_of(hub.checkpoint(checkpoint, None), "q8_0")
    text = dry_run("llama.cpp", model=checkpoint)
    assert f"-m {shlex.quote(str(path))} " in text
    assert "a first run, even with `--smoke`, converts the model" in text
    path.parent.mkdir(parents=True)
    path.touch()
    assert "a first run" not in dry_run("llama.cpp", model=checkpoint)
