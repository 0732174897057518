"""A dry run's command really starts its engine."""

import os
import signal
import subprocess

import pytest

from enginelab.common import web
from enginelab.engines import ENGINES
from enginelab.runner.preflight.dry_run import describe
from enginelab.serving.prepare import prepare
from enginelab.serving.server import free_port
from enginelab.serving.setup import set_up
from enginelab.study.schema import Study
from helpers import MODEL, wait_for

pytestmark = pytest.mark.engine


@pytest.mark.parametrize("name", ["llama.cpp", "ollama"])
def test_the_engine_answers(name, tmp_path):
    engine = ENGINES[name]
    study = Study.parse({"model": MODEL, "runtime": "conda", "arms": {"a": {"engine": name}}})
    prepare(set_up(study, "a"), {}, print)
    port = free_port()  # the engine's usual one may be taken
    text = describe(study).replace(f"--port {engine.port}", f"--port {port}")
    text = text.replace(f"127.0.0.1:{engine.port}", f"127.0.0.1:{port}")
    assert "a first run" not in text
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen(["sh", "-c", text], cwd=tmp_path, start_new_session=True) as server:
        try:
            wait_for(lambda: web.call(url + engine.ready_path).ok)
            then = text.partition("# then, beside it: ")[2].partition("\n")[0]
            for _ in range(2):  # the second time, Ollama already holds the file
                subprocess.run(["sh", "-c", then], cwd=tmp_path, check=True, timeout=120)
            body = {"model": "smollm2-135m-instruct", "prompt": "Hello", "max_tokens": 2}
            assert web.call(f"{url}/v1/completions", body, timeout_s=120).json()["choices"][0]["text"]
        finally:
            os.killpg(server.pid, signal.SIGTERM)
