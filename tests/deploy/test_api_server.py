"""The manifests, held to a real Kubernetes API server. It has no node, so no pod runs."""

import json
import os
import re
import secrets
import subprocess
from contextlib import ExitStack

import pytest

from compose_tool import installed
from enginelab.engines import ENGINES
from enginelab.serving.server import free_port
from helpers import cli, wait_for
from made_up_launch import deployed, measured

pytestmark = [pytest.mark.container, pytest.mark.usefixtures("no_gpu")]
SPECS = ("kubernetes-server ==1.34.3", "kubernetes-client ==1.34.3", "etcd ==3.4.16")


class Cluster:
    def __init__(self, programs, folder, port, token):
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [
                {
                    "name": "test",
                    "cluster": {
                        "server": f"https://127.0.0.1:{port}",
                        "certificate-authority": str(folder / "apiserver.crt"),
                    },
                }
            ],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (folder / "kubeconfig").write_text(json.dumps(config))
        self.env = {
            "KUBECONFIG": str(folder / "kubeconfig"),
            "HOME": str(folder),
            "PATH": f"{programs}:{os.environ['PATH']}",
        }

    def shell(self, script, folder=None, text=None):
        return subprocess.run(
            ["sh", "-ec", script], cwd=folder, env=self.env, input=text, capture_output=True, text=True
        )

    def validate(self, text):
        return self.shell("kubectl create --dry-run=server --validate=strict -o json -f -", text=text)

    def accepted(self, text):
        """The objects, as the server has understood them."""
        done = self.validate(text)
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads("[" + done.stdout.replace("\n}\n{", "\n},\n{") + "]")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    programs = installed(SPECS)
    folder = tmp_path_factory.mktemp("cluster")
    token = secrets.token_hex(16)
    (folder / "tokens.csv").write_text(f"{token},test,1,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", folder / "accounts.key"], check=True, capture_output=True)
    store = f"http://127.0.0.1:{free_port()}"
    port = free_port()
    etcd = {
        "data-dir": folder / "etcd",
        "listen-client-urls": store,
        "advertise-client-urls": store,
        "listen-peer-urls": f"http://127.0.0.1:{free_port()}",
    }
    api_server = {
        "etcd-servers": store,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",  # which refuses loopback
        "secure-port": port,
        "cert-dir": folder,
        "token-auth-file": folder / "tokens.csv",
        "authorization-mode": "RBAC",
        "service-cluster-ip-range": "10.96.0.0/16",
        "service-account-issuer": "https://127.0.0.1",
        "service-account-key-file": folder / "accounts.key",
        "service-account-signing-key-file": folder / "accounts.key",
        "disable-admission-plugins": "ServiceAccount",  # no controller makes the default one
    }
    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        for program, flags in (("etcd", etcd), ("kube-apiserver", api_server)):
            words = [f"--{flag}={value}" for flag, value in flags.items()]
            process = stack.enter_context(subprocess.Popen([programs / program, *words], stderr=log, env={}))
            stack.callback(process.kill)
        cluster = Cluster(programs, folder, port, token)
        wait_for(lambda: cluster.shell("sleep 0.3; kubectl get namespace default").returncode == 0)
        yield cluster


def manifests(run, folder, **options):
    deployed(run, folder, format="kubernetes", **options)
    return (folder / "kubernetes.yaml").read_text()


def pods_of(objects):
    """A StatefulSet is accepted with much that would keep its pods from being made, so they are tried too."""
    pods = []
    for workload in objects:
        if template := workload["spec"].get("template") if "spec" in workload else None:
            name = workload["metadata"]["name"]
            claims = [claim["metadata"]["name"] for claim in workload["spec"].get("volumeClaimTemplates", ())]
            volumes = [{"name": claim, "persistentVolumeClaim": {"claimName": claim}} for claim in claims]
            volumes += template["spec"].get("volumes", ())
            spec = template["spec"] | {"hostname": f"{name}-255", "volumes": volumes}
            labels = template["metadata"]["labels"] | {"controller-revision-hash": f"{name}-0123456789"}
            metadata = template["metadata"] | {"name": f"{name}-255", "labels": labels}
            pods.append({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": pods})


def test_every_engines_manifests_and_their_pods_are_accepted(cluster, tmp_path):
    texts = []
    for engine in ENGINES:
        run = measured(tmp_path / engine, engine)
        texts += [manifests(run, tmp_path / f"{engine}-{count}", replicas=count) for count in (1, 3)]
    objects = cluster.accepted("\n---\n".join(texts))
    kinds = [document["kind"] for document in objects]
    assert (kinds.count("StatefulSet"), kinds.count("Deployment")) == (2 * len(ENGINES), len(ENGINES))
    assert len(cluster.accepted(pods_of(objects))) == 3 * len(ENGINES)


def test_any_arms_name_and_any_text_is_accepted_as_it_is(cluster, tmp_path):
    args = ["--x", "y", "N", "no", "on", "1e3", "0o7", "1_000", "12:30", "~", "a: #b", "two\nlines ", "", "é"]
    names = ["vLLM tp=4, fp8", "7b", "模型", "x" * 60, "a.b_"]
    run = measured(tmp_path / "run", "vllm", paces_ms=dict.fromkeys(names, 10), args=args, env={"Y": "n"})
    texts = [manifests(run, tmp_path / str(index), arm=name, replicas=2) for index, name in enumerate(names)]
    pod, *others = cluster.accepted(pods_of(cluster.accepted("\n---\n".join(texts))))
    assert len(others) == 2 * len(names) - 1
    assert pod["spec"]["containers"][0]["args"][-len(args) :] == args
    assert {"name": "Y", "value": "n"} in pod["spec"]["containers"][0]["env"]


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        ("startupProbe:", "startUpProbe:", "unknown field"),
        ("name: llm-a-replica", "name: llm_A", "Invalid value"),
        ("limits:\n            nvidia.com/gpu: 1", "limits:\n            nvidia.com/gpu: 2", "must be equal"),
    ],
)
def test_a_broken_manifest_is_refused(cluster, out, tmp_path, right, wrong, said):
    done = cluster.validate(manifests(measured(out, "vllm"), tmp_path, replicas=2).replace(right, wrong))
    assert done.returncode == 1
    assert said in done.stderr


def test_the_printed_steps_make_every_secret_that_the_pods_need(cluster, out, tmp_path):
    measured(out, "vllm", args=["--otlp", "https://me:hunter2secret@collector/x"])
    said = cli("deploy", out, "--format", "kubernetes", "--replicas", "2", "--out", tmp_path).stdout
    key, secret, apply, status, _ = re.findall(r"^- .*?: ((?:export|kubectl) .*)", said, re.M)
    steps = ["ENGINELAB_SECRET_1='me: pw'", key, secret, apply, f"{status} --watch=false"]
    done = cluster.shell("\n".join(steps), tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    stored = json.loads(cluster.shell("kubectl get secret llm-a -o json").stdout)["data"]
    needed = re.findall(r"key: (ENGINELAB\w+)", (tmp_path / "kubernetes.yaml").read_text())
    assert set(stored) == set(needed) == {"ENGINELAB_API_KEY", "ENGINELAB_SECRET_1"}

    cli("deploy", out, "--format", "kubernetes", "--replicas", "5", "--out", tmp_path)
    again = f"{apply} >/dev/null; kubectl get statefulset llm-a-replica -o jsonpath={{.spec.replicas}}"
    assert cluster.shell(again, tmp_path).stdout == "5"
