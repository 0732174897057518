"""Real Caddy, started as the written files start it, in front of fake engines."""

import subprocess
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from compose_tool import CADDY_SPECS, installed
from enginelab.common import web
from enginelab.deploy import front
from enginelab.serving.server import free_port
from helpers import wait_for

pytestmark = pytest.mark.container
KEY = "k3y"
AUTHORIZED = {"Authorization": f"Bearer {KEY}"}
REQUEST = {"model": "m", "prompt": "Hi", "max_tokens": 1, "stream": True}


@pytest.fixture
def gateway(tmp_path):
    """Returns the URLs of its two ports, which are moved to free ones on loopback."""
    with ExitStack() as stack:

        def start(upstream, metrics=None, key=KEY):
            *shell, script = front.gateway_container(upstream, metrics).entrypoint
            ports = {front.GATEWAY_PORT: free_port(), front.METRICS_PORT: free_port()}
            for usual, port in ports.items():
                script = script.replace(f"\n:{usual} {{", f"\n:{port} {{\nbind 127.0.0.1")
            env = {"PATH": str(installed(CADDY_SPECS)), "HOME": str(tmp_path), "ENGINELAB_API_KEY": key}
            process = stack.enter_context(subprocess.Popen([*shell, script], env=env))
            stack.callback(process.kill)
            urls = [f"http://127.0.0.1:{port}" for port in ports.values()]
            wait_for(lambda: web.call(f"{urls[0]}/health").ok, 20)
            return urls

        yield start


def address(server):
    return urlsplit(server.url).netloc


def generates(url, **headers):
    return web.call(f"{url}/v1/completions", REQUEST, headers=AUTHORIZED | headers).ok


def test_a_replicas_gateway_opens_only_its_health_and_its_metrics(gateway, serve):
    engine = serve()
    page = front.MetricsPage(urlsplit(engine.url).port, "/metrics")
    url, metrics_url = gateway(front.Upstream([address(engine)], "/health", takes_key=False), page)
    for route in ("/v1/completions", "/generate", "/health", "/health/../v1/completions"):
        for headers in ({}, {"Authorization": "Bearer k3"}, {"Authorization": KEY}):
            assert web.call(url + route, REQUEST, headers=headers).status == 401
    assert web.call(f"{url}/generate", REQUEST, headers=AUTHORIZED).status == 404
    assert web.call(f"{metrics_url}/v1/completions", REQUEST).status == 404
    assert web.call(f"{url}/metrics").status == 401
    assert not engine.seen
    assert web.call(f"{metrics_url}/metrics") == web.call(f"http://{address(engine)}/metrics")
    assert generates(url)
    ((_, headers),) = engine.seen
    assert "Authorization" not in headers


def test_an_empty_key_admits_nobody(gateway, serve):
    url, _ = gateway(front.Upstream([address(serve())], "/health"), key="")
    for header in ("", "Bearer", "Bearer "):
        assert web.call(f"{url}/v1/completions", REQUEST, headers={"Authorization": header}).status == 401


@pytest.mark.parametrize(
    ("policy", "most"), [("round_robin", {12}), ("least_load", range(12, 24)), ("cache_aware", {24})]
)
def test_in_place_of_the_router_it_follows_the_policy_and_passes_over_a_dead_replica(
    gateway, serve, policy, most
):
    engines = [serve(), serve()]
    addresses = [*map(address, engines), f"127.0.0.1:{free_port()}"]
    url, _ = gateway(front.Upstream(addresses, "/health", policy))
    assert all(generates(url, **{"X-Session-ID": "one"}) for _ in range(24))
    assert max(len(engine.seen) for engine in engines) in most
