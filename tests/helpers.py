"""Ways to run the product from a test."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import yaml

from enginelab import load_run
from enginelab.runner.main import run_study
from enginelab.study.schema import Study

DATA = Path(__file__).with_name("data")
ROOT = Path(__file__).parents[1]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENGINELAB = [sys.executable, "-m", "enginelab"]
LLAMA_8B = {
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
TINY = {"model": "fake", "input_tokens": 40, "output_tokens": 10, "requests": 6, "repeats": 1}


def study(out, arms, **keys):
    arms = {name: {"url": arm.url} if hasattr(arm, "url") else arm for name, arm in arms.items()}
    return {
        key: value
        for key, value in (TINY | {"out": str(out), "arms": arms} | keys).items()
        if value is not None
    }


def measure(parameters):
    return load_run(run_study(Study.parse(parameters), lambda update: None))


def saved(parameters, folder):
    (path := folder / "study.yaml").write_text(yaml.safe_dump(parameters, sort_keys=False))
    return path


def cli(*words, status=0, **options):
    done = subprocess.run(
        [*ENGINELAB, *map(str, words)], capture_output=True, text=True, timeout=400, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def copy_of_checkout(folder):
    """A checkout whose notebooks a test may save over, and the environment that runs it."""
    for part in ("lib", "notebooks", "data"):
        shutil.copytree(ROOT / part, folder / "checkout" / part)
    return folder / "checkout", os.environ | {"PYTHONPATH": str(folder / "checkout" / "lib")}


def fake_engine(**options):
    program = [sys.executable, str(Path(__file__).with_name("fake_server.py"))]
    return {"engine": "vllm", "executable": program, "env": {"FAKE": json.dumps(options)}}


def cell(run, arm):
    return run.cells[run.cells["arm"] == arm].iloc[-1]


def flags(run, arm):
    """Apart from the note of late sends, which any busy machine may earn."""
    return [flag for flag in cell(run, arm)["flags"] if flag != "late_sends"]


def throughput_verdict(run):
    return run.verdicts[run.verdicts["metric"] == "output_tokens_per_s"].iloc[-1]


def wait_for(condition, timeout_s=90):
    deadline_s = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < deadline_s, "it did not happen in time"
        time.sleep(0.05)
    return found


def processes_naming(text):
    running = psutil.process_iter(["cmdline", "status"])
    return [
        each
        for each in running
        if str(text) in " ".join(each.info["cmdline"] or ()) and each.info["status"] != "zombie"
    ]


def trials_in(out):
    return sorted(out.glob("trials/[!.]*.parquet"))


def everything_in(folder):
    """Every stored byte, with the Parquet files' text unpacked."""
    requests = load_run(folder).requests.to_csv().encode()
    return requests + b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
