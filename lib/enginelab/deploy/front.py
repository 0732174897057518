"""What stands between clients and the replicas: a gateway that asks for the key, and the router.

vllm-router cannot guard a port. Its `--api-key` is only what it sends to replicas, and whoever reaches it may
add or remove them (src/server.rs). So Caddy checks the key, and lets nothing but the OpenAI routes through.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import indent

from enginelab.deploy.service import START_LIMIT_S, Container
from enginelab.deploy.words import API_KEY, Word, plain
from enginelab.engines import router
from enginelab.engines.router import Policy

CADDY_VERSION = "2.11.2"
CADDY_IMAGE = f"docker.io/library/caddy:{CADDY_VERSION}-alpine"
GATEWAY_PORT = 8700
METRICS_PORT = 9700
ROUTER_PORT = 8701
ROUTER_METRICS_PORT = 9701
HEALTH_PATH = "/health"
METRICS_PATH = "/metrics"
ROUTER_READY_PATH = "/readiness"  # its /health fails while any one replica is down
KEY_RULE = (
    f"A gateway, Caddy, asks for the key in {API_KEY.variable} on every route but {HEALTH_PATH}, "
    "and lets only the routes under /v1 through."
)
_HEALTH_INTERVAL_S = 2
_CADDY_POLICIES: dict[Policy, str] = {
    "round_robin": "round_robin",
    "least_load": "least_conn",
    "cache_aware": f"header {router.SESSION_HEADER}",
}
# Docker may set a proxy for every container, and the replicas are not behind it.
_NO_PROXY: dict[str, Word] = {"NO_PROXY": ("*",), "no_proxy": ("*",)}


@dataclass(frozen=True)
class Upstream:
    """Where a gateway sends requests."""

    addresses: Sequence[str]  # each as host:port
    ready_path: str
    policy: Policy | None = None  # if the gateway chooses among them
    takes_key: bool = True


@dataclass(frozen=True)
class MetricsPage:
    """On loopback. The gateway serves it without the key, on a port of its own."""

    port: int
    path: str


def router_upstream(host: str) -> Upstream:
    return Upstream([f"{host}:{ROUTER_PORT}"], ROUTER_READY_PATH)


def router_container(host: str, addresses: Sequence[str], policy: Policy) -> Container:
    words = router.command(
        host=host,
        port=ROUTER_PORT,
        metrics_port=ROUTER_METRICS_PORT,
        policy=policy,
        worker_urls=[f"http://{address}" for address in addresses],
        startup_timeout_s=START_LIMIT_S,
        retries=True,
    )
    # By default it takes minutes to see that a replica has gone, or has come back.
    words += ["--health-check-interval-secs", str(_HEALTH_INTERVAL_S)]
    # A few requests that an engine answers with 500 would otherwise shut every replica out for a minute.
    words += ["--disable-circuit-breaker"]
    # By default it logs users' prompts. Its image and its wheel spell the level for warnings differently.
    words += ["--log-level", "error"]
    return Container(router.IMAGE, plain(words), _NO_PROXY)


def gateway_container(upstream: Upstream, metrics: MetricsPage | None = None) -> Container:
    """Its settings are part of its command, so a change of them restarts it."""
    script = f"exec caddy run --adapter caddyfile --config - <<'END'\n{caddyfile(upstream, metrics)}END\n"
    env = {API_KEY.variable: (API_KEY,)} | _NO_PROXY
    return Container(CADDY_IMAGE, [], env, ["/bin/sh", "-c", script])


def caddyfile(upstream: Upstream, metrics: MetricsPage | None) -> str:
    """`{env.NAME}` is read as a value, so no key can alter these settings. An empty key admits nobody."""
    key = f"{{env.{API_KEY.variable}}}"
    is_health = f"(method('GET') && path('{HEALTH_PATH}'))"
    has_key = f"({key} != '' && {{header.Authorization}} == 'Bearer ' + {key})"
    route = _block(
        "route",
        'respond @denied "The API key is missing or wrong." 401',
        'respond @unknown "Only the routes under /v1 are served." 404',
        f"rewrite {HEALTH_PATH} {upstream.ready_path}?",
        _proxy(upstream),
    )
    blocks = [
        _block("", "admin off", "auto_https off", "persist_config off"),
        _block(
            f":{GATEWAY_PORT}",
            f"@denied `!{is_health} && !{has_key}`",
            f"@unknown not path /v1/* {HEALTH_PATH}",
            route,
        ),
    ]
    if metrics:
        page = _block(
            "route",
            "respond @unknown 404",
            f"rewrite * {metrics.path}?",
            f"reverse_proxy 127.0.0.1:{metrics.port}",
        )
        blocks.append(_block(f":{METRICS_PORT}", f"@unknown not path {METRICS_PATH}", page))
    return "\n".join(blocks) + "\n"


def _proxy(upstream: Upstream) -> str:
    lines = [
        "header_up Host {upstream_hostport}",  # on loopback, Ollama refuses any other
        _block("transport http", "keepalive 3s"),  # engines close an idle connection after 5 s
    ]
    if not upstream.takes_key:
        lines.append("header_up -Authorization")
    if upstream.policy:
        lines += [
            f"lb_policy {_CADDY_POLICIES[upstream.policy]}",
            f"lb_try_duration {2 * _HEALTH_INTERVAL_S}s",
            f"health_uri {upstream.ready_path}",
            f"health_interval {_HEALTH_INTERVAL_S}s",
        ]
    return _block(f"reverse_proxy {' '.join(upstream.addresses)}", *lines)


def _block(head: str, *lines: str) -> str:
    body = indent("\n".join(lines), "  ")
    return f"{head} {{\n{body}\n}}".lstrip()
