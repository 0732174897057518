"""The plan command, and where it finds a config and a size."""

import json
import threading
import time

import huggingface_hub
import pytest
import typer
from typer.testing import CliRunner

from enginelab.cli.plan import plan
from enginelab.common.errors import InputError
from enginelab.serving.weights import config as configs
from enginelab.serving.weights import hub
from helpers import LLAMA_8B


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_8B), encoding="utf-8-sig")
    return tmp_path


@pytest.fixture
def run(folder):
    app = typer.Typer()
    app.command()(plan)

    def invoke(flags):
        words = ["--model", str(folder), "--gpu", "h100-sxm", "--context", "8k", *flags.split()]
        return CliRunner().invoke(app, words, catch_exceptions=False).stdout

    return invoke


def test_json(run):
    values = json.loads(run("--json --concurrency 8 --input-tokens 1k --output-tokens 256"))
    assert values["weight_bytes"] == 2 * 8_030_261_248
    assert (values["kv_bytes_per_token"], values["sequence_bytes"]) == (131_072, 1 << 30)
    assert values["sequences_that_fit"] == 53
    assert 4.5 < values["floor_tpot_ms"] < values["predicted_tpot_ms"]


def test_nothing_fitting_is_an_answer(run):
    assert json.loads(run("--json --context 1024k"))["sequences_that_fit"] == 0
    assert "No speed is predicted" in run(
        "--context 1024k --concurrency 1 --input-tokens 999k --output-tokens 1"
    )


def test_text_marks_a_prediction_outside_the_evidence(run):
    text = run("--quantization AWQ --concurrency 8 --input-tokens 1k --output-tokens 256")
    assert "Speed, predicted" in text and "not fitted to awq weights" in text


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--gpu h100", "h100-pcie, h100-sxm, h100-nvl"),
        ("--gpu h100-smx", "did you mean 'h100-sxm'"),
        ("--context 0", "--context"),
        ("--context lots", "--context"),
        ("--tp 3", "does not divide"),
        ("--quantization q4km", "q4_k_m"),
        ("--kv-dtype fp7", "fp8"),
        ("--concurrency 4", "--input-tokens"),
        ("--concurrency 4 --input-tokens 8k --output-tokens 1", "more than the context"),
        ("--model ./nowhere/config.json", "no file or folder"),
    ],
)
def test_refusals(run, flags, said):
    with pytest.raises(InputError, match=said):
        run(flags)


@pytest.mark.parametrize("text", ["{", "[]", "[" * 100_000])
def test_a_broken_config_is_refused(folder, text):
    (folder / "config.json").write_text(text)
    with pytest.raises(InputError, match="JSON"):
        configs.read_config(str(folder))


def test_the_size_is_of_a_whole_checkpoint_and_one_copy(folder):
    def size():
        return configs.read_config(str(folder)).checkpoint_bytes

    for name in ("model-00001-of-00002", "consolidated"):
        (folder / f"{name}.safetensors").write_bytes(bytes(5000))
    assert size() is None
    (folder / "model-00002-of-00002.safetensors").write_bytes(bytes(5000))
    assert size() == 10_000
    (folder / "model.safetensors.index.json").write_text('{"metadata": {"total_size": 9000}}')
    assert size() == 9000


def test_without_the_hub_a_bundled_shape_stands_in(run, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, **__: 1 / 0)
    assert json.loads(run("--json --model meta-llama/Llama-3.1-8B")) == json.loads(run("--json"))
    assert "65,536 bytes" in run("--model Qwen/Qwen3.6-27B-FP8 --quantization fp8")
    for model in ("Qwen/Qwen3.6-27B-FP8", "someone/unheard-of"):
        with pytest.raises(InputError, match="the Hub gave no config"):
            run(f"--model {model}")


def test_a_silent_hub_is_given_up_on(monkeypatch):
    over = threading.Event()
    monkeypatch.setattr(hub, "DEADLINE_S", 0.1)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, **__: over.wait(30) / 0)
    start = time.monotonic()
    with pytest.raises(InputError, match="did not answer"):
        configs.read_config("nobody/nothing")
    over.set()
    assert time.monotonic() - start < 5
