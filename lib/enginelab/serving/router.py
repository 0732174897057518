"""Install vllm-router from its makers' wheel, and run it on loopback in front of an arm's replicas."""

import hashlib
import math
import platform
import shlex
import shutil
import sys
import venv
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from prometheus_client.parser import text_string_to_metric_families

from enginelab.common import files, resources, web
from enginelab.common.errors import LaunchError
from enginelab.common.secrets import Secrets
from enginelab.engines import router
from enginelab.load.client import allow_many_files
from enginelab.serving.runtimes.program import HostCommand, ask
from enginelab.serving.server import Daemon

RELEASE = f"{router.NAME} {router.VERSION}"
DOWNLOAD_MB = 35
# It routes in Rust, and its launcher only imports the others.
_REQUIREMENTS = (
    f"{router.NAME}=={router.VERSION}",
    "aiohttp==3.14.5",
    "fastapi==0.170.1",
    "orjson==3.13.0",
    "requests==2.34.2",
    "setproctitle==1.3.8",
    "uvicorn==0.58.0",
)
_INSTALL_TIMEOUT_S = 1800
_COMPLETE = ".complete"
_HOST = "127.0.0.1"
_NO_PROXY = {"NO_PROXY": _HOST}  # or it would send the replicas' requests to the shell's HTTP_PROXY
_KEEP_ENVIRONMENT = {"SPT_NOENV": "1"}  # or its new title would erase the mark that `clean` looks for


@dataclass(frozen=True)
class RouterPlan:
    host: HostCommand
    url: str
    metrics_url: str
    worker_urls: Sequence[str]

    def text(self, quote: Callable[[str], str] = shlex.quote) -> str:
        """The command as it would be typed in a shell."""
        variables = [f"{name}={quote(value)}" for name, value in self.host.env.items()]
        return " ".join([*variables, *map(quote, self.host.argv)])


def prefix() -> Path:
    """A virtual environment, which depends on the Python that it was made from."""
    identity = f"{_REQUIREMENTS} {Path(sys.executable).resolve()} {sys.version_info[:2]}"
    digest = hashlib.sha256(identity.encode()).hexdigest()[:8]
    return resources.cache_dir() / "engines" / f"{router.NAME}-{digest}"


def is_installed() -> bool:
    return (prefix() / _COMPLETE).exists()


def install_problem() -> str | None:
    if platform.system() == "Linux":
        return None
    return f"`replicas` needs {RELEASE}, which is built only for Linux; measure one replica here"


def install() -> None:
    folder = prefix()
    with files.writing(folder), FileLock(f"{folder}.lock"):
        if is_installed():
            return
        shutil.rmtree(folder, ignore_errors=True)  # an interrupted install
        venv.create(folder, symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", str(folder / "bin" / "python")]
        ok, text = ask(
            [*pip, "install", "--quiet", "--only-binary=:all:", *_REQUIREMENTS], _INSTALL_TIMEOUT_S
        )
        if not ok:
            raise LaunchError(f"cannot install {RELEASE} with pip: {text[-400:]}")
        (folder / _COMPLETE).touch()


def plan_router(
    policy: router.Policy, worker_urls: Sequence[str], port: int, metrics_port: int, startup_timeout_s: float
) -> RouterPlan:
    program, *arguments = router.command(
        host=_HOST,
        port=port,
        metrics_port=metrics_port,
        policy=policy,
        worker_urls=worker_urls,
        startup_timeout_s=math.ceil(startup_timeout_s),
    )
    command = HostCommand([str(prefix() / "bin" / program), *arguments], _NO_PROXY, _KEEP_ENVIRONMENT)
    metrics_url = f"http://{_HOST}:{metrics_port}/metrics"
    return RouterPlan(command, f"http://{_HOST}:{port}", metrics_url, tuple(worker_urls))


def start_router(plan: RouterPlan, cpus: tuple[int, ...], log_path: Path, secrets: Secrets) -> Daemon:
    allow_many_files()  # it inherits our limit, and holds two sockets for each request
    return Daemon(plan.host, plan.url + router.HEALTH_PATH, cpus, log_path, secrets)


def requests_routed(plan: RouterPlan) -> list[int] | None:
    """To each replica so far, or None if the router does not answer."""
    page = web.call(plan.metrics_url, timeout_s=2)
    if not page.ok:
        return None
    lines = [line for line in page.text.splitlines() if line.startswith(router.ROUTED_REQUESTS)]
    families = text_string_to_metric_families("\n".join([*lines, ""]))
    counts = {sample.labels["worker"]: int(sample.value) for family in families for sample in family.samples}
    return [counts.get(url, 0) for url in plan.worker_urls]
