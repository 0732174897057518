import gc
import json
import math
import multiprocessing
import os
import shlex
import uuid
from contextlib import nullcontext
from functools import cache, lru_cache, partial
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pynvml
import pytest
from huggingface_hub import constants as hub_constants

from enginelab.load import loop_monitor, selftest
from enginelab.runner import run_state
from enginelab.serving import router
from enginelab.serving.runtimes import gpus
from enginelab.serving.weights import hub
from enginelab.workloads.prompts import Prompts
from enginelab.workloads.tokenizer import Tokenizer
from fake_forks import forking_servers
from fake_server import Hosted, Hosts, Loop
from helpers import LLAMA_8B, MODEL, fake_engine
from selection import is_timed, markers_of

LAG_FLAGS = {"late_sends", "buffered_stream", "queue_grows", "rate_not_offered"}
pytest_plugins = ["pytester", "selection"]
_ROUTER_PREFIX = router.prefix()
_remembered_prompts = lru_cache(maxsize=16)(Prompts)


def pytest_configure():
    # As the command does. A full collection of this large a process would stall a test's client or server.
    gc.set_threshold(50_000)


def pytest_sessionfinish():
    gc.freeze()  # or a worker collects pandas for so long that xdist interrupts it


@pytest.fixture(scope="session", autouse=True)
def _no_kernels():
    """A test that needs a real kernel uses `cli_process`, or `fake_kernel.real_kernels`."""
    import fake_kernel  # only here, so that the process that starts the workers does not wait for papermill

    with fake_kernel.in_place_of_kernels():
        yield fake_kernel


@pytest.fixture(scope="session", autouse=True)
def _forked_servers():
    with forking_servers():
        yield


@pytest.fixture(autouse=True)
def _real_kernels_for_real_engines(request, _no_kernels):
    with _no_kernels.real_kernels() if request.node.get_closest_marker("engine") else nullcontext():
        yield


@pytest.fixture(scope="session", autouse=True)
def _timings_of_shared_fixtures(tmp_path_factory):
    with mock.patch.dict(os.environ, ENGINELAB_TIMINGS=str(tmp_path_factory.mktemp("timings"))):
        yield


@pytest.fixture(autouse=True)
def _own_timings(_timings_of_shared_fixtures, monkeypatch):
    """No test's forecast learns from another test or from the user's runs, and none teaches them."""
    monkeypatch.setenv("ENGINELAB_TIMINGS", str(Path(os.environ["ENGINELAB_TIMINGS"], uuid.uuid4().hex)))


@pytest.fixture(autouse=True)
def _patient_client(request, monkeypatch):
    """Beside another test the load client does lag, and is rightly flagged `client_saturated`.

    It may also read a short reply all at once, and take it for a buffered one, or see a queue grow,
    or send a few arrivals late enough to change their rate.
    So only a `timed` test is held to the limits of a user's run.
    """
    if not is_timed(request.node):
        monkeypatch.setattr(loop_monitor, "_HARMLESS_LAG_MS", math.inf)
        monkeypatch.setattr(loop_monitor, "_BUSY_CPU_SHARE", math.inf)
        monkeypatch.setattr("helpers.EXCUSED_FLAGS", LAG_FLAGS)


@pytest.fixture(scope="session", autouse=True)
def _no_wait_for_the_disk():
    """No test cuts the power, and a made-up run has dozens of files."""
    with mock.patch("os.fsync", lambda descriptor: None):
        yield


@pytest.fixture(scope="session")
def _drawn_seeds():
    new_seed = run_state._new_seed
    return cache(lambda number: new_seed())


@pytest.fixture(autouse=True)
def _shared_prompts(request, monkeypatch, _drawn_seeds):
    """Each test draws the same series of seeds, since making a seed's prompts is a third of a small run.

    A real engine may serve several tests, and its cache would know those prompts.
    """
    if not markers_of(request.node) & {"engine", "conformance"}:
        numbers = count()
        monkeypatch.setattr(run_state, "_new_seed", lambda: _drawn_seeds(next(numbers)))
        monkeypatch.setattr("enginelab.workloads.workload.Prompts", _remembered_prompts)


@pytest.fixture
def offline(monkeypatch):
    """No request reaches the Hugging Face Hub, from this process or from one that it starts."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(hub_constants, "HF_HUB_OFFLINE", True)


@pytest.fixture
def bare_machine(tmp_path, monkeypatch, offline, no_gpu):
    """An empty folder to work in, with nothing downloaded, and no connection to anywhere."""

    def refuse(_, address):
        pytest.fail(f"it connected to {address}")

    monkeypatch.setattr("socket.socket.connect", refuse)
    monkeypatch.setattr(hub_constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("ENGINELAB_CACHE", str(tmp_path / "our cache"))
    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def blank_figures(monkeypatch):
    """Figures are built but not drawn, which is most of the work of a report. For tests of its text."""
    monkeypatch.setattr("matplotlib.figure.Figure.draw", lambda figure, renderer: None)
    monkeypatch.setattr(
        "matplotlib.layout_engine.ConstrainedLayoutEngine.execute", lambda engine, figure: None
    )


@pytest.fixture
def short_selftest(monkeypatch):
    """`doctor` tries one small load, where it would go on until this machine is saturated."""
    monkeypatch.setattr(selftest, "_STREAMS", (8,))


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
def fake_router(checkpoint):
    """It is installed in the cache of `checkpoint`."""
    program = router.prefix() / "bin" / "vllm-router"
    program.parent.mkdir(parents=True)
    program.write_text(f'#!/bin/sh\nexec {shlex.join(fake_engine()["executable"])} "$0" "$@"\n')
    program.chmod(0o755)
    (router.prefix() / ".complete").touch()


@pytest.fixture
def real_router(checkpoint):
    """It is installed once, in the user's own cache, and linked into that of `checkpoint`."""
    with mock.patch.object(router, "prefix", lambda: _ROUTER_PREFIX):
        router.install()
    router.prefix().parent.mkdir(parents=True)
    router.prefix().symlink_to(_ROUTER_PREFIX)


@pytest.fixture(params=["fake_router", pytest.param("real_router", marks=pytest.mark.engine)])
def each_router(request):
    request.getfixturevalue(request.param)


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
        "nvmlDeviceGetUtilizationRates": lambda _: SimpleNamespace(gpu=80, memory=60),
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
