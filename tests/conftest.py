import json
import multiprocessing
import os
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest

from enginelab.serving.runtimes import gpus
from enginelab.serving.weights import hub
from enginelab.workloads.tokenizer import Tokenizer
from fake_server import Hosted, Hosts, Loop
from helpers import LLAMA_8B, MODEL


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # These share the machine's caches and containers, so parallel workers must not run two at once.
    for item in items:
        if item.get_closest_marker("engine") or item.name.startswith("test_clean"):
            item.add_marker(pytest.mark.xdist_group("machine"))
        if "serve" in item.fixturenames:
            item.add_marker(pytest.mark.timed)


@pytest.fixture(scope="session")
def shared_data():
    if not (folder := os.environ.get("ENGINELAB_TEST_DATA")) or not Path(folder).is_dir():
        pytest.skip("third-party data is not in this repository; ENGINELAB_TEST_DATA names its folder")
    return Path(folder)


@pytest.fixture
def servers():
    yield (loop := Loop())
    loop.close()


@pytest.fixture(scope="session")
def hosts():
    with Hosts(ctx=multiprocessing.get_context("spawn")) as manager:
        yield manager


@pytest.fixture
def serve(hosts):
    yield partial(Hosted, host := hosts.Host())
    host.close()


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture(scope="session")
def tokenizer():
    return Tokenizer(hub.one_file(MODEL, "tokenizer.json", None))


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    """A folder that passes for Llama 3.1 8B, for the fake engine."""
    monkeypatch.setenv("ENGINELAB_CACHE", str(tmp_path / "cache"))
    (folder := tmp_path / "checkpoint").mkdir()
    (folder / "config.json").write_text(json.dumps(LLAMA_8B))
    (folder / "model.safetensors").write_bytes(b"not real weights")
    return str(folder)


@pytest.fixture
def nvml(monkeypatch):
    """Two simulated H100s. A test changes what they report through the result."""
    state = SimpleNamespace(driver="580.65", cuda=13000, pids=[], used=0, throttle=0, millijoules=0)

    def energy(_):
        state.millijoules += 60_000
        return state.millijoules

    answers = {
        "nvmlDeviceGetCount": lambda: 2,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetName": lambda _: "NVIDIA H100 80GB HBM3",
        "nvmlDeviceGetMemoryInfo": lambda _: SimpleNamespace(total=81559 << 20, used=state.used),
        "nvmlSystemGetDriverVersion": lambda: state.driver,
        "nvmlSystemGetCudaDriverVersion": lambda: state.cuda,
        "nvmlDeviceGetTotalEnergyConsumption": energy,
        "nvmlDeviceGetComputeRunningProcesses": lambda _: [SimpleNamespace(pid=pid) for pid in state.pids],
        "nvmlDeviceGetUtilizationRates": lambda _: SimpleNamespace(gpu=80),
        "nvmlDeviceGetPowerUsage": lambda _: 400_000,
        "nvmlDeviceGetCurrentClocksThrottleReasons": lambda _: state.throttle,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)
    monkeypatch.setattr(gpus, "_ready", lambda: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return state


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(gpus, "_ready", lambda: False)
