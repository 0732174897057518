"""The load clients that the benchmarks run, each from its own command line."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from enginelab import load_run

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_QUIET = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_NO_USAGE_STATS": "1",
}


@dataclass(frozen=True)
class Load:
    url: str
    streams: int
    requests: int
    input_tokens: int
    output_tokens: int


@dataclass(frozen=True)
class Said:
    """What a tool reported."""

    ttft_p50_ms: float
    ttft_p99_ms: float
    tpot_p50_ms: float
    output_tokens: float  # mean
    is_saturated: bool = False  # only enginelab says
    wall_s: float = 0


def _release(load: Load, out: Path) -> tuple[str, Callable[[], Said]]:
    def read() -> Said:
        cell = load_run(out / "run").cells.iloc[0]
        return Said(
            *cell[["ttft_p50_ms", "ttft_p99_ms", "tpot_p50_ms", "output_tokens_mean"]],
            "client_saturated" in cell["flags"],
        )

    return (
        f"profile --url {load.url} -m {MODEL} --endpoint-type chat --concurrency {load.streams} --no-stagger "
        f"--request-count {load.requests} --isl {load.input_tokens} "
        f"--osl {load.output_tokens} --no-report --out run"
    ), read


def _enginelab(load: Load, out: Path) -> tuple[str, Callable[[], Said]]:
    """In one process, since the server's own figures would also cover a trial that is run again."""
    arguments, read = _release(load, out)
    return f"{arguments} --client-processes 1", read


def _aiperf(load: Load, out: Path) -> tuple[str, Callable[[], Said]]:
    def read() -> Said:
        said = json.loads(next(out.rglob("profile_export_aiperf.json")).read_text())
        ttft = said["time_to_first_token"]
        return Said(
            ttft["p50"],
            ttft["p99"],
            said["inter_token_latency"]["p50"],
            said["output_sequence_length"]["avg"],
        )

    return (
        f"profile --url {load.url} -m {MODEL} --endpoint-type chat --streaming --concurrency {load.streams} "
        f"--request-count {load.requests} --isl {load.input_tokens} --osl {load.output_tokens} "
        "--extra-inputs ignore_eos:true --use-server-token-count "
        "--ui none --no-gpu-telemetry --no-server-metrics"
    ), read


def _guidellm(load: Load, out: Path) -> tuple[str, Callable[[], Said]]:
    def read() -> Said:
        metrics = json.loads((out / "result.json").read_text())["benchmarks"][0]["metrics"]
        ttft, tpot = (
            metrics[name]["successful"]["percentiles"]
            for name in ("time_to_first_token_ms", "inter_token_latency_ms")
        )
        return Said(
            ttft["p50"], ttft["p99"], tpot["p50"], metrics["output_token_count"]["successful"]["mean"]
        )

    return (
        f"run --backend kind=openai_http,target={load.url},model={MODEL} "
        f"--profile kind=concurrent,streams={load.streams} "
        f"--constraint kind=max_requests,count={load.requests} --output "
        "kind=json,path=result.json --disable-console "
        f"--data kind=synthetic_text,prompt_tokens={load.input_tokens},output_tokens={load.output_tokens}"
    ), read


def _vllm(load: Load, out: Path) -> tuple[str, Callable[[], Said]]:
    def read() -> Said:
        said = json.loads((out / "result.json").read_text())
        return Said(
            said["median_ttft_ms"],
            said["p99_ttft_ms"],
            said["median_tpot_ms"],
            said["total_output_tokens"] / said["completed"],
        )

    return (
        "bench serve --backend openai-chat --endpoint /v1/chat/completions "
        f"--base-url {load.url} --model {MODEL} "
        f"--max-concurrency {load.streams} --num-prompts {load.requests} --dataset-name random --ignore-eos "
        f"--random-input-len {load.input_tokens} --random-output-len {load.output_tokens} --temperature 0 "
        "--disable-tqdm --save-result --result-filename result.json"
    ), read


TOOLS = {
    "enginelab": _enginelab,
    "release": _release,
    "aiperf": _aiperf,
    "guidellm": _guidellm,
    "vllm": _vllm,
}


def find(peers: Path | None, release: Path | None = None) -> dict[str, list[str]]:
    """Each peer is looked for in PEERS/NAME/bin, then on the PATH."""
    found = {"enginelab": [sys.executable, "-m", "enginelab"]}
    if release:
        found["release"] = ["env", f"PYTHONPATH={release.absolute() / 'lib'}", *found["enginelab"]]
    for name in list(TOOLS)[2:]:
        if program := (peers and shutil.which(name, path=peers.absolute() / name / "bin")) or shutil.which(
            name
        ):
            found[name] = [program]
    return found


def run(name: str, program: list[str], load: Load, limit_s: float) -> Said | str:
    """Or why there is no result."""
    with tempfile.TemporaryDirectory() as folder, (Path(folder) / "log").open("w+") as log:
        arguments, read = TOOLS[name](load, Path(folder))
        began_s = time.monotonic()
        process = subprocess.Popen(
            [*program, *arguments.split()],
            cwd=folder,
            stdout=log,
            stderr=log,
            env=os.environ | _QUIET,
            process_group=0,
        )
        try:
            process.wait(limit_s)
            wall_s = time.monotonic() - began_s
        except subprocess.TimeoutExpired:
            return f"not done in {limit_s:g} s"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if process.returncode:
            log.seek(0)
            return f"failed: {' '.join(log.read().split())[-300:]}"
        return Said(**vars(read()) | {"wall_s": wall_s})
