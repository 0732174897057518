"""vllm-router, which spreads requests over an arm's replicas. Flags: py_src/vllm_router/router_args.py."""

from collections.abc import Sequence
from typing import Literal

Policy = Literal["round_robin", "least_load", "cache_aware"]

NAME = "vllm-router"  # of its package and of its program
VERSION = "0.1.17"
IMAGE = f"docker.io/vllm/vllm-router:v{VERSION}"  # it has no entrypoint, so it takes the whole command
HEALTH_PATH = "/health"
SESSION_HEADER = "X-Session-ID"  # `cache_aware` keeps the requests that share its value on one replica
ROUTED_REQUESTS = "vllm_router_processed_requests_total"  # its counter for each `worker`
ROUTED_APIS = ("completions", "chat")
REFUSES_ADDED_FIELDS = "it refuses fields that the router adds to each request, such as `no_stop_trim`"
DEFAULT_POLICY: Policy = "round_robin"
# Its own `cache_aware` needs vLLM's /tokenize on each replica, and without that loses sessions in silence.
# Its `consistent_hash` keeps them, but leaves it to chance how many a replica gets.
POLICIES: dict[Policy, str] = {
    "round_robin": "round_robin",
    "least_load": "power_of_two",
    "cache_aware": "sticky_least_loaded",
}
# It reuses an idle connection, and a request fails if the engine closes that one just then.
KEEP_ALIVE_S = 120
_REQUEST_TIMEOUT_S = 7 * 24 * 3600  # it covers the whole reply, so only the client's own limit should apply
_NEVER = 1_000_000  # failed health checks in a row


def command(
    *,
    host: str,
    port: int,
    metrics_port: int,
    policy: Policy,
    worker_urls: Sequence[str],
    startup_timeout_s: int = 1800,
    retries: bool = False,
) -> list[str]:
    """It listens once any one replica answers. `retries` are for production, since they hide failures."""
    words = [NAME, "--host", host, "--port", str(port)]
    words += ["--prometheus-host", host, "--prometheus-port", str(metrics_port)]
    words += ["--policy", POLICIES[policy]]
    words += ["--worker-startup-check-interval", "1"]
    words += ["--worker-startup-timeout-secs", str(startup_timeout_s)]
    words += ["--request-timeout-secs", str(_REQUEST_TIMEOUT_S)]
    if not retries:
        words += ["--disable-retries", "--disable-circuit-breaker"]
        words += ["--health-failure-threshold", str(_NEVER)]  # or it would pass over a replica that is busy
        words += ["--log-level", "error"]  # it would write several lines for each request
    return [*words, "--worker-urls", *worker_urls]
