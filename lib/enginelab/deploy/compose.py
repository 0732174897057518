"""A service as a compose file, for one machine."""

from dataclasses import replace
from typing import Any

from enginelab.common.text import count
from enginelab.deploy import front
from enginelab.deploy.models import MODELS
from enginelab.deploy.options import FILES
from enginelab.deploy.service import (
    CHOOSE_KEY,
    PUBLIC_PORT,
    START_LIMIT_S,
    STATE,
    Container,
    DeployFormat,
    Rendered,
    Service,
    http_check,
)
from enginelab.deploy.words import API_KEY, HF_TOKEN, Secret, literal, spelled
from enginelab.engines.base import Engine

_BIND = "ENGINELAB_BIND"
_PORT = "ENGINELAB_PORT"
_RESTART = "unless-stopped"
_USUAL_HOST_GPUS = 8
_DIFFERENCES = (
    f"It listens on 127.0.0.1:{PUBLIC_PORT}, not on a random port. {_PORT} changes the port, "
    f"and {_BIND}=0.0.0.0 opens it to the network.",
    "It restarts unless you stop it, and has a health check.",
)


def _render(service: Service) -> Rendered:
    checks_key = bool(service.fleet.policy) or _takes_key(service.engine)
    start = [CHOOSE_KEY] if checks_key else []
    # A replica that an earlier file had would keep its GPUs, and an earlier lone server its port.
    up = "docker compose up --detach --wait" + (" --remove-orphans" if service.fleet.policy else "")
    return Rendered(
        documents=[_fleet(service) if service.fleet.policy else _lone_server(service)],
        option_files={path.name: text for path, text in service.option_files.items()},
        sources=service.sources,
        checks_key=checks_key,
        key_warning=_key_warning(service),
        differences=list(_DIFFERENCES),
        warnings=_host_warnings(service),
        start=[*start, f"Start it in this folder: {up}"],
    )


FORMAT = DeployFormat("compose.yaml", "0.0.0.0", "compose.override.yaml", _render)


def _lone_server(service: Service) -> dict[str, Any]:
    server = _replica(service, "state", {"count": service.gpu_count}, _published(service.engine.port))
    return {"services": {"server": server}, "volumes": {"state": {}}}


def _fleet(service: Service) -> dict[str, Any]:
    engine = service.engine
    policy = service.fleet.policy
    assert policy is not None
    replicas = {}
    volumes: dict[str, Any] = {}
    for index in range(service.fleet.replicas):
        # The Hub's client locks what it downloads. Engines that keep a GGUF file would write over each other.
        volume = f"state-{index}" if engine.reads_gguf else "state"
        volumes[volume] = {}
        first_gpu = index * service.gpu_count
        device_ids = [str(gpu) for gpu in range(first_gpu, first_gpu + service.gpu_count)]
        replicas[f"replica-{index}"] = _replica(service, volume, {"device_ids": device_ids}, {})
    addresses = [f"{name}:{engine.port}" for name in replicas]
    routers = {}
    if service.has_router:
        upstream = front.router_upstream("router")
        check = http_check("curl", front.ROUTER_PORT, front.ROUTER_READY_PATH)
        router = _container(front.router_container("0.0.0.0", addresses, policy))
        routers["router"] = router | _kept_alive(check)
    else:
        upstream = front.Upstream(addresses, engine.ready_path, policy, takes_key=_takes_key(engine))
    gateway = _container(front.gateway_container(upstream))
    gateway |= _published(front.GATEWAY_PORT) | {"restart": _RESTART}
    return {"services": {"gateway": gateway, **routers, **replicas}, "volumes": volumes}


def _replica(service: Service, volume: str, gpus: dict[str, Any], ports: dict[str, Any]) -> dict[str, Any]:
    replica = _container(_with_key(service.replica, service.engine)) | ports
    replica["volumes"] = _mounts(service, volume)
    replica |= _kept_alive(service.health)
    if service.gpu_count:
        devices = [{"driver": "nvidia", **gpus, "capabilities": ["gpu"]}]
        replica |= {
            "ipc": "host",
            "ulimits": {"memlock": -1, "stack": 67108864},
            "deploy": {"resources": {"reservations": {"devices": devices}}},
        }
    return replica


def _container(container: Container) -> dict[str, Any]:
    written: dict[str, Any] = {"image": literal(container.image)}
    if container.entrypoint:
        written["entrypoint"] = [literal(word) for word in container.entrypoint]
    if container.args:
        written["command"] = [spelled(word, _required) for word in container.args]
    # With no value, Compose passes the token on only if there is one. TGI would send an empty one.
    written["environment"] = {
        name: None if word == (HF_TOKEN,) else spelled(word, _required)
        for name, word in container.env.items()
    }
    return written


def _required(secret: Secret) -> str:
    """Compose refuses to start while the variable is unset or empty."""
    return f"${{{secret.variable}:?set it to {secret.purpose}}}"


def _published(port: int) -> dict[str, Any]:
    return {"ports": [f"${{{_BIND}:-127.0.0.1}}:${{{_PORT}:-{PUBLIC_PORT}}}:{port}"]}


def _kept_alive(check: tuple[str, ...]) -> dict[str, Any]:
    healthcheck = {
        "test": ["CMD", *check],
        "interval": "10s",
        "timeout": "30s",
        "retries": 3,
        "start_period": f"{START_LIMIT_S // 60}m",
    }
    return {"restart": _RESTART, "healthcheck": healthcheck}


def _mounts(service: Service, volume: str) -> list[str]:
    mounts = [f"{volume}:{STATE}"]
    if not all(source.hub_revision for source in service.sources):
        mounts.append(f"./models:{MODELS}:ro")
    if service.own_files:
        mounts.append(f"./files:{FILES}")
    return [*mounts, *(f"./{path.name}:{path}:ro" for path in service.option_files)]


def _takes_key(engine: Engine) -> bool:
    return bool(engine.api_key_variable or engine.deploy.api_key_flag)


def _with_key(replica: Container, engine: Engine) -> Container:
    """The router passes a client's key on, so a replica behind it checks the key again."""
    if engine.api_key_variable:
        return replace(replica, env=replica.env | {engine.api_key_variable: (API_KEY,)})
    if engine.deploy.api_key_flag:
        return replace(replica, args=[*replica.args, (f"{engine.deploy.api_key_flag}=", API_KEY)])
    return replica


def _key_warning(service: Service) -> str:
    engine = service.engine
    title = engine.title or engine.name
    if service.fleet.policy:
        unguarded = "The router" if service.has_router else title
        text = (
            f"{front.KEY_RULE} {unguarded} asks for none on Compose's own network, which the users of "
            "this host can reach."
        )
        if _takes_key(engine):
            text += f" {title} checks the key again."
    elif _takes_key(engine):
        text = f"{title} asks for the key in {API_KEY.variable}, except on {engine.deploy.open_routes}."
    else:
        return (
            f"{title} cannot check an API key, so anyone who reaches the port can use it. "
            f"Leave {_BIND} unset, and put a proxy that checks a key in front of it."
        )
    if engine.deploy.api_key_flag:
        text += " It takes the key only as a flag, so the host's process list shows it."
    if engine.deploy.passes_key_as_flag:
        text += " It passes the key on as a flag, so the host's process list shows it."
    if engine.deploy.logs_key:
        text += " It logs the key as it starts, so the container's log shows it."
    return text


def _host_warnings(service: Service) -> list[str]:
    fleet = service.fleet
    if fleet.replicas == 1:
        return []
    if not service.gpu_count:
        return [
            f"The {fleet.replicas} replicas share one machine's cores and memory, so more of them add little "
            "or no speed. `--format kubernetes` can spread them over several machines."
        ]
    gpus = fleet.replicas * service.gpu_count
    needed = f"Compose runs on one machine, and this fleet needs {gpus} GPUs there, numbered 0 to {gpus - 1}."
    if gpus <= fleet.measured_host_gpus:
        return [needed]
    largest = max(_USUAL_HOST_GPUS, fleet.measured_host_gpus)
    if gpus <= largest:
        known = fleet.measured_host_gpus
        return [f"{needed} The measured machine has only {known}." if known else needed]
    fitting = max(1, largest // service.gpu_count)
    return [
        f"{needed} That is more than one machine holds: one with {largest} GPUs has room for "
        f"{count(fitting, 'replica')}. Use `--format kubernetes`, or `--replicas {fitting}` on each of "
        "several machines, behind a load balancer of your own."
    ]
