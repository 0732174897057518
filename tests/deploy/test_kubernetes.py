"""What the manifests hold. `test_api_server.py` has a real API server check them."""

import re
import subprocess

import pytest

from enginelab import InputError
from enginelab.deploy.kubernetes.names import Names
from enginelab.engines import ENGINES
from helpers import wait_for
from made_up_launch import MODEL, REVISION, deployed, measured

pytestmark = pytest.mark.usefixtures("no_gpu")


def objects(run, folder, **options):
    documents, text = deployed(run, folder, format="kubernetes", **options)
    return {(document["kind"], document["metadata"]["name"]): document for document in documents}, text


def replica_pod(found):
    return found["StatefulSet", "llm-a-replica"]["spec"]["template"]


def expanded(text, variables):
    """As the kubelet does it (third_party/forked/golang/expansion)."""
    return re.sub(r"\$\$|\$\((.*?)\)", lambda use: variables.get(use[1], use[0]) if use[1] else "$", text)


@pytest.mark.parametrize("engine", ENGINES)
def test_every_engine_is_reached_only_through_a_gateway(engine, out, tmp_path):
    found, text = objects(measured(out, engine), tmp_path, replicas=2)
    assert str(tmp_path) not in text
    assert "0.0.0.0" not in text
    pod = replica_pod(found)
    server, gateway = pod["spec"]["containers"]
    assert f"reverse_proxy 127.0.0.1:{ENGINES[engine].port} " in gateway["command"][-1]
    assert gateway["env"][0]["valueFrom"]["secretKeyRef"] == {"name": "llm-a", "key": "ENGINELAB_API_KEY"}
    assert server["resources"]["limits"] == {"nvidia.com/gpu": 1}
    assert server["startupProbe"]["periodSeconds"] * server["startupProbe"]["failureThreshold"] == 3600
    mounted = {mount["mountPath"] for mount in server["volumeMounts"]}
    assert {"/dev/shm", "/state"} <= mounted
    assert (
        ("initContainers" in pod["spec"]) == ("/models" in mounted) == (not ENGINES[engine].deploy.downloads)
    )
    assert ("annotations" in pod["metadata"]) == (engine not in ("ollama", "transformers"))
    router = found["Deployment", "llm-a-router"]["spec"]["template"]
    assert found["Service", "llm-a"]["spec"]["selector"] == router["metadata"]["labels"]
    assert found["Service", "llm-a-replica"]["spec"]["selector"] == pod["metadata"]["labels"]
    assert "llm-a-replica-1.llm-a-replica:8700" in str(router)


def test_one_replica_needs_no_router(out, tmp_path):
    found, _ = objects(measured(out, "vllm", kv_offload_gb=40), tmp_path)
    pod = replica_pod(found)
    assert "Deployment" not in dict(found.keys())
    assert found["Service", "llm-a"]["spec"]["selector"] == pod["metadata"]["labels"]
    assert pod["spec"]["volumes"][0]["emptyDir"] == {"medium": "Memory", "sizeLimit": "56Gi"}


def test_a_users_text_stays_text_and_a_secret_is_filled_in(out, tmp_path):
    args = ["--x", "$(HF_HOME) $$(A) $HOME $", "--otlp", "https://me:hunter2secret@collector/$(A)"]
    found, text = objects(measured(out, "vllm", args=args, env={"A": "$(HF_TOKEN)"}), tmp_path)
    assert "hunter2" not in text
    server = replica_pod(found)["spec"]["containers"][0]
    variables = {}
    for entry in server["env"]:
        variables[entry["name"]] = expanded(entry["value"], variables) if "value" in entry else "SECRET"
    assert variables["A"] == "$(HF_TOKEN)"
    assert [expanded(word, variables) for word in server["args"][-4:]] == [
        *args[:3],
        "https://SECRET@collector/$(A)",
    ]


def test_a_model_on_the_hub_is_downloaded_once(out, tmp_path):
    found, text = objects(measured(out, "lmdeploy"), tmp_path / "written")
    assert "Download the model" not in text
    pod = replica_pod(found)["spec"]
    for program in ("pip", "hf"):
        (tmp_path / program).write_text(f'#!/bin/sh\necho {program} "$@"\n')
        (tmp_path / program).chmod(0o755)

    def fill():
        command = pod["initContainers"][0]["command"]
        env = {"PATH": f"{tmp_path}:/usr/bin:/bin"}
        return subprocess.run(
            command, cwd=tmp_path, env=env, capture_output=True, text=True, check=True
        ).stdout

    folder = re.search(rf"hf download {MODEL} --revision {REVISION} --local-dir (\S+)", fill())[1]
    assert f"/{folder}" in pod["containers"][0]["args"]
    assert fill() == ""


def test_a_replica_waits_for_the_files_that_only_this_machine_has(out, tmp_path):
    (tmp_path / "chat.jinja").write_text("a template")
    arm = {"executable": "/opt/vllm", "model": "/home/me/tuned", "launch": {"revision": "local-1"}}
    run = measured(out, "vllm", args=["--chat-template", str(tmp_path / "chat.jinja")], **arm)
    found, text = objects(run, tmp_path / "written", replicas=2)
    assert (tmp_path / "written/files/chat.jinja").is_file()
    assert "for pod in llm-a-replica-0 llm-a-replica-1; do kubectl cp models $pod:/cache" in text
    assert "kubectl cp files $pod:/cache" in text
    command = replica_pod(found)["spec"]["initContainers"][0]["command"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as filler:
        try:
            assert filler.stdout.readline().startswith("Waiting")
            assert filler.poll() is None
            (tmp_path / re.search(r"touch /cache/([\w-]+)", text)[1]).touch()
            wait_for(lambda: filler.poll() == 0, 20)
        finally:
            filler.kill()


def test_an_engines_file_of_options_is_a_config_map(out, tmp_path):
    found, _ = objects(measured(out, "tensorrt-llm"), tmp_path / "written")
    server = replica_pod(found)["spec"]["containers"][0]
    mount = server["volumeMounts"][-1]
    assert mount["mountPath"] in server["args"]
    assert "free_gpu_memory_fraction" in found["ConfigMap", "llm-a"]["data"][mount["subPath"]]
    assert [path.name for path in (tmp_path / "written").iterdir()] == ["kubernetes.yaml"]


def test_no_two_arms_share_a_name():
    arms = ["a", "A", "a.", "a-replica", "a-router", "模型", "型", "x" * 60, "x" * 61, "x" * 31 + "-y"]
    names = [name for arm in map(Names.of, arms) for name in (arm.public, arm.replicas, arm.router)]
    assert len(set(names)) == 3 * len(arms)
    assert all(re.fullmatch(r"[a-z][a-z0-9-]{0,50}[a-z0-9]", name) for name in names)


def test_each_format_replaces_only_its_own_unedited_file(out, tmp_path):
    run = measured(out, "vllm")
    (tmp_path / "compose.yaml").write_text("mine")
    objects(run, tmp_path)
    objects(run, tmp_path, replicas=2)
    assert (tmp_path / "compose.yaml").read_text() == "mine"
    file = tmp_path / "kubernetes.yaml"
    file.write_text(file.read_text().replace("replicas: 2", "replicas: 3"))
    with pytest.raises(InputError, match=r"kubernetes\.yaml was edited"):
        objects(run, tmp_path)
