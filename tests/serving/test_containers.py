"""Real llama.cpp in a real container, through both the podman and the docker client."""

import json
import os
import re
import resource
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
import urllib.request
import uuid
from pathlib import Path

import psutil
import pytest

from compose_tool import CADDY_SPECS, compose, installed
from enginelab import show
from enginelab.common import resources, web
from enginelab.engines import ENGINES
from enginelab.serving import router
from enginelab.serving.runtimes import conda
from enginelab.serving.runtimes.program import OWNER_LABEL, ask
from enginelab.serving.server import free_port
from helpers import ENGINELAB, MODEL, cell, cli, measure, saved, study, trials_in, wait_for

pytestmark = [pytest.mark.container, pytest.mark.engine]
IMAGE = f"localhost/enginelab-test:{uuid.uuid4().hex[:8]}"
FRONT_IMAGE = f"{IMAGE}-front"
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


def pack_front_image():
    """Caddy from conda-forge, the router from its wheel, and this host's sh, curl and Python."""
    router.install()
    caddy = installed(CADDY_SPECS) / "caddy"
    python = Path(sys.executable).resolve()
    standard_library = Path(sysconfig.get_path("stdlib"))
    programs = [python, Path("/bin/sh"), caddy, shutil.which("curl")]
    needed = ask(["ldd", *map(str, [*programs, *standard_library.glob("lib-dynload/*.so")])])[1]
    libraries = {*re.findall(r"(/\S+) \(0x", needed)}
    libraries |= {f"/lib/x86_64-linux-gnu/{name}" for name in (*GLIBC, "libgcc_s.so.1", "libstdc++.so.6")}
    unused = [f"{standard_library}/{name}" for name in ("site-packages", "test", "config-*")]
    members = [*programs, *map(os.path.normpath, libraries), standard_library, router.prefix()]
    archive = ["tar", "-chP", "--hard-dereference", *(f"--exclude={path}" for path in unused)]
    archive += [f"--exclude={router.prefix()}/lib64", "--exclude=*.opt-?.pyc", *members]
    with subprocess.Popen(archive, stdout=subprocess.PIPE) as tar:
        path = f"ENV PATH={router.prefix() / 'bin'}:{caddy.parent}:{Path(shutil.which('curl')).parent}"
        importing = ["podman", "import", "--change", path, "-", FRONT_IMAGE]
        subprocess.run(importing, stdin=tar.stdout, check=True, capture_output=True)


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
                ask(["podman", "rmi", "--force", IMAGE, FRONT_IMAGE], 120)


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


class Fleet:
    """A compose file that is up."""

    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        self.key = "a $key: 'quoted' {env.PATH} *"
        self.url = f"http://127.0.0.1:{self.port}"
        self.authorized = {"Authorization": f"Bearer {self.key}"}
        self.chat = {"model": MODEL, "messages": [{"role": "user", "content": "Private"}], "max_tokens": 2}

    def compose(self, *words):
        return compose(self.folder, *words, ENGINELAB_API_KEY=self.key, ENGINELAB_PORT=str(self.port))

    def container(self, service):
        return self.compose("ps", "--all", "--quiet", service).stdout.strip()

    def is_healthy(self, service):
        """Without systemd, Podman runs a health check only when it is asked to."""
        return ask(["podman", "healthcheck", "run", self.container(service)])[0]

    def answers(self, session):
        headers = self.authorized | {"X-Session-ID": session}
        return web.call(f"{self.url}/v1/chat/completions", self.chat, headers=headers, timeout_s=60).ok

    def served(self, replica):
        """The chats that it has answered, by its own log."""
        return self.compose("logs", replica).stdout.count("total time =")

    def healthy_replicas(self):
        return web.call(f"{self.url}/health").json().get("healthy_workers")


def test_a_deployed_fleet_serves_through_one_port_and_only_with_its_key(podman, tmp_path, out):
    if not shutil.which("curl"):
        pytest.skip("the test image takes its curl from this host, which has none")
    pack_front_image()
    measure(in_container(out, "podman", concurrency=1, requests=1, repeats=1, output_tokens=4))
    fleet = Fleet(tmp_path / f"fleet-{uuid.uuid4().hex[:8]}")
    options = ["--arm", "a", "--replicas", "2", "--router", "cache_aware", "--context", "512"]
    cli("deploy", out, *options, "--out", fleet.folder)
    own_images = {name: {"image": FRONT_IMAGE} for name in ("gateway", "router")}
    (fleet.folder / "compose.override.yaml").write_text(json.dumps({"services": own_images}))
    try:
        fleet.compose("up", "--detach")
        wait_for(lambda: all(map(fleet.is_healthy, ("replica-0", "replica-1", "router"))))
        wait_for(lambda: fleet.healthy_replicas() == 2)
        check_the_key(fleet)
        check_the_routing(fleet)
        logs = fleet.compose("logs", "gateway", "router").stdout
        assert [secret for secret in ("$key", "Private") if secret in logs] == []
    finally:
        fleet.compose("down", "--volumes", "--timeout", "1")
    assert not containers()


def check_the_key(fleet):
    removal = "/remove_worker?url=http://replica-0:8080"
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": f"Bearer {fleet.key[:-1]}x"}):
        for route in ("/v1/chat/completions", "/completion", "/workers", "/health", removal):
            assert web.call(fleet.url + route, fleet.chat, headers=headers).status == 401
        for route in ("/v1/models", "/list_workers", "/metrics"):
            assert web.call(fleet.url + route, headers=headers).status == 401
    assert web.call(fleet.url + removal, {}, headers=fleet.authorized).status == 404
    assert (fleet.served("replica-0"), fleet.served("replica-1"), fleet.healthy_replicas()) == (0, 0, 2)

    body = json.dumps(fleet.chat | {"stream": True, "max_tokens": 16, "ignore_eos": True}).encode()
    headers = fleet.authorized | {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{fleet.url}/v1/chat/completions", body, headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
        pieces = list(iter(reply.read1, b""))
    assert b"[DONE]" in pieces[-1]
    assert len(pieces) > 8


def check_the_routing(fleet):
    def spread(sessions):
        """How many of these chats each replica answers."""
        before = [fleet.served(replica) for replica in ("replica-0", "replica-1")]
        assert all(map(fleet.answers, sessions))
        return [fleet.served(f"replica-{index}") - earlier for index, earlier in enumerate(before)]

    assert sorted(spread(3 * ["one"])) == [0, 3]
    sessions = [f"session-{index}" for index in range(4)]
    assert spread(sessions) == [2, 2]
    fleet.compose("kill", "replica-1")
    wait_for(lambda: fleet.healthy_replicas() == 1)
    assert spread(sessions) == [4, 0]
    fleet.compose("start", "replica-1")
    wait_for(lambda: fleet.healthy_replicas() == 2)
    assert spread(["new", "newer"]) == [0, 2]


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
