"""Real llama.cpp in a real container, through both the podman and the docker client."""

import json
import os
import re
import resource
import shutil
import subprocess
import tempfile
import threading
import uuid
from pathlib import Path

import psutil
import pytest

from compose_tool import compose
from enginelab import show
from enginelab.common import resources, web
from enginelab.engines import ENGINES
from enginelab.serving.runtimes import conda
from enginelab.serving.runtimes.program import OWNER_LABEL, ask
from enginelab.serving.server import free_port
from helpers import ENGINELAB, MODEL, cell, cli, measure, saved, study, trials_in, wait_for

pytestmark = [pytest.mark.container, pytest.mark.engine]
IMAGE = f"localhost/enginelab-test:{uuid.uuid4().hex[:8]}"
GLIBC = (
    "libc.so.6",
    "libm.so.6",
    "libdl.so.2",
    "libpthread.so.0",
    "librt.so.1",
    "libresolv.so.2",
    "libutil.so.1",
)


def pack_image(folder):
    """No registry is needed: it is llama.cpp's conda prefix, with this host's glibc, chown and curl."""
    conda.install(specs := ENGINES["llama.cpp"].conda_specs)
    libraries = [Path("/lib/x86_64-linux-gnu", name) for name in GLIBC]
    if curl := shutil.which("curl"):  # which the official image has, for the health check
        libraries += map(Path, [curl, *re.findall(r"=> (/\S+)", ask(["ldd", curl])[1])])
    for path in [*libraries, Path("/lib64/ld-linux-x86-64.so.2"), Path(shutil.which("chown"))]:
        (folder / path.parent.relative_to("/")).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / path.relative_to("/"))
    members = [
        "-C",
        folder,
        ".",
        "-C",
        conda.prefix(specs),
        "--transform=s,^\\(bin\\|lib\\),opt/engine/&,S",
        "bin",
        "lib",
    ]
    with subprocess.Popen(["tar", "-c", "--exclude=*.a", *members], stdout=subprocess.PIPE) as tar:
        entrypoint = 'ENTRYPOINT ["/opt/engine/bin/llama-server"]'
        subprocess.run(
            ["podman", "import", "--change", entrypoint, "-", IMAGE],
            stdin=tar.stdout,
            check=True,
            capture_output=True,
        )


@pytest.fixture(scope="module")
def podman():
    if not (shutil.which("podman") and shutil.which("runc") and Path("/lib/x86_64-linux-gnu").is_dir()):
        pytest.skip("these tests need podman and runc, on a Debian-like x86-64 host")
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        files = min(
            20_000, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        )  # a container cannot have more than we do
        limits = f'default_ulimits = ["nofile={files}:{files}", "nproc=4096:4096"]'
        Path(folder, "containers.conf").write_text(f'[containers]\n{limits}\n[engine]\nruntime = "runc"\n')
        patch.setenv("CONTAINERS_CONF", f"{folder}/containers.conf")
        patch.setenv("DOCKER_HOST", f"unix://{folder}/podman.sock")
        if not (info := ask(["podman", "info"]))[0]:
            pytest.skip(f"podman does not work here: {info[1][:200]}")
        pack_image(Path(folder, "root"))
        with subprocess.Popen(
            ["podman", "system", "service", "--time=0", os.environ["DOCKER_HOST"]]
        ) as service:
            try:
                if not (started := ask(["podman", "run", "--rm", IMAGE, "--version"]))[0]:
                    pytest.skip(f"podman cannot run a container here: {started[1][:200]}")
                yield
            finally:
                service.terminate()
                ask(["podman", "rmi", "--force", IMAGE], 120)


@pytest.fixture(params=["podman", "docker"])
def client(request, podman):
    if not shutil.which(request.param):
        pytest.skip(f"there is no {request.param} client")
    return request.param


def containers():
    return ask(["podman", "ps", "--all", "--quiet", "--filter", f"ancestor={IMAGE}"])[1].split()


def in_container(out, client, **keys):
    arms = {"a": {"engine": "llama.cpp", "image": IMAGE, "runtime": client}}
    return study(
        out,
        arms,
        **{"model": MODEL, "input_tokens": 16, "output_tokens": 24, "concurrency": [1, 2, 3], "requests": 3}
        | keys,
    )


def test_launch_sweep_crash_restart_and_clean_up(client, out):
    def crash():
        wait_for(lambda: trials_in(out))
        ask(["podman", "kill", *containers()])

    (killer := threading.Thread(target=crash)).start()
    run = measure(in_container(out, client))
    killer.join()
    assert list(run.cells["ranked"]) == [True, False, True]
    assert "crashed at 2 users" in run.cells["not_ranked_because"][1]
    assert run.arms["a"].latest.digest.startswith("sha256:")
    assert f"{client} run " in run.arms["a"].latest.command
    assert "-p 127.0.0.1:" in run.arms["a"].latest.command
    assert not containers()


def test_a_deployed_server_answers_a_long_chat_and_only_with_its_key(podman, out, tmp_path):
    if not shutil.which("curl"):
        pytest.skip("the test image takes its curl from this host, which has none")
    run = measure(in_container(out, "podman", concurrency=2))
    cli("deploy", out, "--out", tmp_path / "written")
    folder = (tmp_path / "written").rename(tmp_path / f"moved-{uuid.uuid4().hex[:8]}")
    port, key = free_port(), "a $key: 'quoted'"
    variables = {"ENGINELAB_API_KEY": key, "ENGINELAB_PORT": str(port)}
    assert "ENGINELAB_API_KEY" in compose(folder, "up", "--detach", status=1).stderr
    try:
        compose(folder, "up", "--detach", **variables)
        (container,) = containers()
        # Without systemd, Podman runs a health check only when it is asked to.
        wait_for(lambda: ask(["podman", "healthcheck", "run", container])[0])
        assert ask(["podman", "port", container])[1] == f"8080/tcp -> 127.0.0.1:{port}"
        url = f"http://127.0.0.1:{port}/v1/chat/completions"
        question = "The sky is blue. " * 130 + "What colour is the sky?"
        chat = {"model": MODEL, "messages": [{"role": "user", "content": question}], "max_tokens": 8}
        assert web.call(url, chat).status == 401
        reply = web.call(url, chat, headers={"Authorization": f"Bearer {key}"}, timeout_s=240)
        assert reply.ok, reply.text
        assert json.loads(reply.text)["choices"][0]["message"]["content"].strip()
        assert json.loads(reply.text)["usage"]["prompt_tokens"] > 2 * run.arms["a"].latest.slot_tokens
    finally:
        compose(folder, "down", "--volumes", **variables)
    assert not containers()


def test_a_killed_runner_leaves_no_container(client, out, tmp_path):
    with subprocess.Popen(
        [*ENGINELAB, "run", saved(in_container(out, client), tmp_path)], stderr=subprocess.DEVNULL
    ) as runner:
        wait_for(lambda: trials_in(out))
        assert containers()
        ours = [
            each for each in psutil.Process(runner.pid).children(recursive=True) if "python" in each.name()
        ]
        for process in [runner, *ours]:
            process.kill()
    wait_for(lambda: not containers(), 60)


@pytest.mark.skipif(os.getuid() != 0, reason="only root can leave a file of another owner")
def test_files_of_another_owner_are_handed_back(podman, out):
    (folder := resources.cache_dir() / "state" / "llama.cpp").mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=folder) as file:
        os.chown(file.name, 1234, 1234)
        measure(in_container(out, "podman", concurrency=1))
        assert Path(file.name).stat().st_uid == folder.stat().st_uid


def test_clean_touches_only_ours(client):
    left = f"{OWNER_LABEL}={os.uname().nodename}/{os.getpid()}/-99"
    _, theirs = (
        ask([client, "create", "--label", label, IMAGE, "--version"])[1] for label in (left, "someone=else")
    )
    try:
        cli("clean")
        assert [theirs.startswith(each) for each in containers()] == [True]
    finally:
        ask(["podman", "rm", "--force", *containers()])


def test_a_missing_image_or_flag_skips_its_arm_before_any_launch(podman, out):
    arms = {
        "absent": {"engine": "llama.cpp", "image": "localhost/absent:1", "runtime": "podman"},
        "other": {"engine": "tgi", "image": IMAGE, "runtime": "podman"},
    }
    run = measure(study(out, arms, model=MODEL))
    assert "there is no image" in cell(run, "absent")["error"]
    assert "has no --cuda-graphs" in cell(run, "other")["error"]


def test_replicas_in_containers_stand_behind_the_router_and_are_all_removed(podman, out):
    parameters = in_container(out, "podman", concurrency=2, output_tokens=4, requests=4)
    parameters["arms"]["a"]["replicas"] = 2
    run = measure(parameters)
    shares = show.replicas(run).data
    assert list(shares["requests"]) == [2, 2]
    assert shares["output_tokens"].min() >= 4  # by each one's own count, which may lack its last reply
    assert run.arms["a"].latest.script.count("podman run ") == 2
    assert not containers()
