"""The objects of a service, as plain values."""

import math
from typing import Any

from enginelab.deploy import front
from enginelab.deploy.kubernetes import cache
from enginelab.deploy.kubernetes.names import Names
from enginelab.deploy.service import PUBLIC_PORT, START_LIMIT_S, Container, Service
from enginelab.deploy.words import Secret, literal, spelled

Object = dict[str, Any]

_GPU = "nvidia.com/gpu"
_PROBE_PERIOD_S = 10
_SHARED_MEMORY_GIB = 16  # a limit, which takes no memory until it is used
_DRAIN_S = 120  # for the replies that are under way when a pod is stopped
_FRONT_RESOURCES = {"requests": {"cpu": "100m", "memory": "128Mi"}}
_HEALTH = {"httpGet": {"path": front.HEALTH_PATH, "port": front.GATEWAY_PORT}}


def documents(service: Service, names: Names) -> list[Object]:
    objects = [
        _service(names, names.public, "router" if service.fleet.policy else "replica", PUBLIC_PORT),
        # It gives each replica a name of its own, which leads to the pod only while that is ready.
        _service(names, names.replicas, "replica", front.GATEWAY_PORT, clusterIP="None"),
        _network_policy(names),
    ]
    if service.option_files:
        data = {path.name: text for path, text in service.option_files.items()}
        objects.append(_object("v1", "ConfigMap", names.public, names) | {"data": data})
    objects.append(_replicas(service, names))
    return [*objects, _router(service, names)] if service.fleet.policy else objects


def _labels(names: Names, component: str | None = None) -> dict[str, str]:
    labels = {"app.kubernetes.io/instance": names.public}
    return labels | {"app.kubernetes.io/component": component} if component else labels


def _object(version: str, kind: str, name: str, names: Names) -> Object:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "labels": _labels(names)}}


def _service(names: Names, name: str, component: str, port: int, **more: str) -> Object:
    ports = [{"name": "http", "port": port, "targetPort": front.GATEWAY_PORT}]
    spec = {**more, "selector": _labels(names, component), "ports": ports}
    return _object("v1", "Service", name, names) | {"spec": spec}


def _network_policy(names: Names) -> Object:
    """An engine's own processes may talk to each other on further ports, and on every interface."""
    spec = {
        "podSelector": {"matchLabels": _labels(names)},
        "policyTypes": ["Ingress"],
        "ingress": [{"ports": [{"port": front.GATEWAY_PORT}, {"port": front.METRICS_PORT}]}],
    }
    return _object("networking.k8s.io/v1", "NetworkPolicy", names.public, names) | {"spec": spec}


def _replicas(service: Service, names: Names) -> Object:
    engine = service.engine
    upstream = front.Upstream([f"127.0.0.1:{engine.port}"], engine.ready_path, takes_key=False)
    metrics = front.MetricsPage(engine.port, engine.metrics_path) if engine.metrics else None
    pod: Object = {}
    if filler := cache.filler(service):
        place = {"workingDir": cache.ROOT, "volumeMounts": [{"name": "cache", "mountPath": cache.ROOT}]}
        pod["initContainers"] = [_container(cache.FILLER, filler, names) | place]
    pod["containers"] = [_engine(service, names), _gateway(upstream, metrics, names)]
    pod["volumes"] = _volumes(service, names)
    if service.gpu_count:
        pod["tolerations"] = [{"key": _GPU, "operator": "Exists", "effect": "NoSchedule"}]
    storage = {"requests": {"storage": f"{cache.size_gib(service)}Gi"}}
    claim = {"metadata": {"name": "cache"}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": storage}}
    spec = {
        "serviceName": names.replicas,
        "replicas": service.fleet.replicas,
        "podManagementPolicy": "Parallel",
        **_pods(names, "replica", pod, metrics),
        "volumeClaimTemplates": [claim],
    }
    return _object("apps/v1", "StatefulSet", names.replicas, names) | {"spec": spec}


def _engine(service: Service, names: Names) -> Object:
    engine = _container("engine", service.replica, names)
    if service.gpu_count:
        engine["resources"] = {"requests": {_GPU: service.gpu_count}, "limits": {_GPU: service.gpu_count}}
    mounts: list[Object] = [{"name": "shm", "mountPath": "/dev/shm"}]
    for folder in cache.folders(service):
        mounts.append({"name": "cache", "mountPath": folder, "subPath": folder.removeprefix("/")})
    for path in service.option_files:
        mounts.append({"name": "options", "mountPath": str(path), "subPath": path.name})
    # An engine with a start script answers before it has its model.
    check = {"exec": {"command": list(service.health)}} if service.engine.deploy.start_script else _HEALTH
    return engine | {
        "volumeMounts": mounts,
        "startupProbe": _probe(check, START_LIMIT_S),
        "readinessProbe": _probe(check, 30),
        "livenessProbe": _probe(check, 180),  # a busy engine may be slow to answer, and a restart is costly
    }


def _volumes(service: Service, names: Names) -> list[Object]:
    shared_gib = _SHARED_MEMORY_GIB + math.ceil(service.offload_bytes / 2**30)
    volumes: list[Object] = [
        {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": f"{shared_gib}Gi"}}
    ]
    if service.option_files:
        volumes.append({"name": "options", "configMap": {"name": names.public}})
    return volumes


def _router(service: Service, names: Names) -> Object:
    policy = service.fleet.policy
    assert policy is not None
    addresses = [f"{pod}.{names.replicas}:{front.GATEWAY_PORT}" for pod in names.pods(service.fleet.replicas)]
    containers = []
    metrics = None
    upstream = front.Upstream(addresses, front.HEALTH_PATH, policy)
    if service.has_router:
        router = _container("router", front.router_container("127.0.0.1", addresses, policy), names)
        containers.append(router | {"resources": _FRONT_RESOURCES})
        metrics = front.MetricsPage(front.ROUTER_METRICS_PORT, front.METRICS_PATH)
        upstream = front.router_upstream("127.0.0.1")
    # No liveness probe: this one fails while no replica is up, which a restart would not cure.
    containers.append(_gateway(upstream, metrics, names) | {"readinessProbe": _probe(_HEALTH, 30)})
    spec = {
        "replicas": 1,
        "progressDeadlineSeconds": START_LIMIT_S,  # it is ready only once a replica is
        **_pods(names, "router", {"containers": containers}, metrics),
    }
    return _object("apps/v1", "Deployment", names.router, names) | {"spec": spec}


def _gateway(upstream: front.Upstream, metrics: front.MetricsPage | None, names: Names) -> Object:
    ports = [{"name": "http", "containerPort": front.GATEWAY_PORT}]
    if metrics:
        ports.append({"name": "metrics", "containerPort": front.METRICS_PORT})
    gateway = _container("gateway", front.gateway_container(upstream, metrics), names)
    return gateway | {"ports": ports, "resources": _FRONT_RESOURCES}


def _pods(names: Names, component: str, pod: Object, metrics: front.MetricsPage | None) -> Object:
    metadata = {"labels": _labels(names, component)}
    if metrics:
        metadata["annotations"] = {
            "prometheus.io/scrape": "true",
            "prometheus.io/port": str(front.METRICS_PORT),
            "prometheus.io/path": front.METRICS_PATH,
        }
    spec = {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,  # a Service called vllm would set VLLM_PORT, which vLLM reads
        "terminationGracePeriodSeconds": _DRAIN_S,
        **pod,
    }
    selector = {"matchLabels": _labels(names, component)}
    return {"selector": selector, "template": {"metadata": metadata, "spec": spec}}


def _probe(check: Object, patience_s: int) -> Object:
    return check | {
        "periodSeconds": _PROBE_PERIOD_S,
        "timeoutSeconds": _PROBE_PERIOD_S,
        "failureThreshold": patience_s // _PROBE_PERIOD_S,
    }


def _container(name: str, container: Container, names: Names) -> Object:
    written: Object = {"name": name, "image": container.image}
    if container.entrypoint:
        written["command"] = [literal(word) for word in container.entrypoint]
    if container.args:
        written["args"] = [spelled(word, _reference) for word in container.args]
    # Secrets come first, since a value can refer only to the variables before it.
    env = {secret.variable: _from_secret(secret, names) for secret in container.secrets}
    for variable, word in container.env.items():
        env.setdefault(variable, {"value": spelled(word, _reference)})
    if env:
        written["env"] = [{"name": variable, **value} for variable, value in env.items()]
    return written


def _reference(secret: Secret) -> str:
    return f"$({secret.variable})"


def _from_secret(secret: Secret, names: Names) -> Object:
    source: Object = {"name": names.public, "key": secret.variable}
    if secret.is_optional:
        source["optional"] = True
    return {"valueFrom": {"secretKeyRef": source}}
