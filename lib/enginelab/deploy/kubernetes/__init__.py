"""A service as plain Kubernetes manifests.

Any pod of a cluster may reach any other, so an engine and the router listen only on their pod's loopback. A
gateway in the same pod is the one way in. That also guards the engines that cannot check a key themselves.
"""

from enginelab.common.text import count
from enginelab.deploy import front
from enginelab.deploy.kubernetes import cache, manifests
from enginelab.deploy.kubernetes.names import Names
from enginelab.deploy.service import CHOOSE_KEY, PUBLIC_PORT, START_LIMIT_S, DeployFormat, Rendered, Service
from enginelab.deploy.words import API_KEY, HF_TOKEN

_FILE_NAME = "kubernetes.yaml"


def _render(service: Service) -> Rendered:
    names = Names.of(service.arm)
    return Rendered(
        documents=manifests.documents(service, names),
        option_files={},
        sources=[source for source in service.sources if not source.download],
        checks_key=True,
        key_warning=(
            f"{front.KEY_RULE} Every pod has such a gateway. Metrics need no key, and are on the pods' port "
            f"{front.METRICS_PORT}, which no Service offers."
        ),
        differences=[
            f"Inside the cluster it answers at http://{names.public}:{PUBLIC_PORT}, in plain HTTP. "
            "To open it further, add an Ingress or a Gateway with TLS.",
            f"A replica may take {START_LIMIT_S // 60} minutes to start. It restarts if it stops answering.",
        ],
        warnings=_warnings(service),
        start=_start(service, names),
    )


FORMAT = DeployFormat(_FILE_NAME, "127.0.0.1", "a Kustomize patch", _render)


def _warnings(service: Service) -> list[str]:
    volume = f"Each replica claims a volume of {cache.size_gib(service)} GiB from the default storage class."
    if service.weight_bytes is None:
        volume += " The run does not hold the model's size, so check that this is enough."
    warnings = [volume]
    if service.gpu_count:
        warnings.append(
            f"Each replica requests {count(service.gpu_count, 'GPU')} of any NVIDIA model, and no cores or "
            "memory. In a cluster with several models, add a nodeSelector for the one that was measured."
        )
    else:
        warnings.append("A replica requests no cores or memory, so it is as fast as its node has room for.")
    if service.fleet.policy:
        warnings.append(
            "Requests go only to the replicas that this file lists. To change their number, deploy again "
            "with `--replicas`, since scaling the StatefulSet is not enough."
        )
    return warnings


def _start(service: Service, names: Names) -> list[str]:
    required = [API_KEY, *(secret for secret in service.replica.secrets if not secret.is_optional)]
    entries = [f'--from-literal={secret.variable}="${secret.variable}"' for secret in required]
    steps = [CHOOSE_KEY]
    if any(source.hub_revision or source.download for source in service.sources):
        token = HF_TOKEN.variable
        steps.append(f"If the model is gated, export {token} too.")
        entries.append(f'${{{token}:+--from-literal={token}="${token}"}}')  # TGI would send an empty one
    steps += [
        f"Create the Secret: kubectl create secret generic {names.public} {' '.join(entries)}",
        f"Start it in this folder: kubectl apply -f {_FILE_NAME}",
        *cache.copy_steps(service, names),
    ]
    workloads = [f"statefulset/{names.replicas}"]
    if service.fleet.policy:
        workloads.append(f"deployment/{names.router}")
    return [
        *steps,
        f"Wait for it: kubectl rollout status {' '.join(workloads)}",
        f"Reach it from here: kubectl port-forward service/{names.public} {PUBLIC_PORT}",
    ]
