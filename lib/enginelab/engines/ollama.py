"""Ollama. Settings: envconfig/config.go."""

import hashlib
import json
import shlex
from functools import partial
from pathlib import Path

from enginelab.common import web
from enginelab.common.errors import LaunchError
from enginelab.common.text import slug
from enginelab.engines.base import (
    ANY,
    GGUF_TYPES,
    BottleneckRules,
    Command,
    DeployRules,
    Engine,
    Image,
    ServerConfig,
    StartScript,
)
from enginelab.engines.knobs import (
    TPOT,
    TTFT,
    Knob,
    Workplace,
    kv_dtype_knob,
    sequences_knob,
    thread_counts,
)

_KV_DTYPES = {"q8_0": "q8_0", "q4_0": "q4_0", "int8": "q8_0", "f16": "f16"}
_LOAD_TIMEOUT_S = 1800
_IMAGE = "docker.io/ollama/ollama:0.32.15"


def _name(config: ServerConfig) -> str:
    """Ollama's store outlives a launch, so the name stands for one file."""
    file = Path(config.weights)
    return f"enginelab-{hashlib.sha256(f'{file} {file.stat().st_mtime_ns}'.encode()).hexdigest()[:12]}"


def _command(config: ServerConfig) -> Command:
    kv_dtype = _KV_DTYPES.get(config.arm.kv_dtype or "")
    env = {
        "HOME": config.state_dir,
        "OLLAMA_MODELS": config.state_dir / "models",
        "OLLAMA_HOST": f"{config.host}:{config.port}",
        "OLLAMA_NO_CLOUD": 1,
        "OLLAMA_NUM_PARALLEL": config.sequences,  # the default is one request at a time
        "OLLAMA_MAX_QUEUE": max(512, config.admitted),
        "OLLAMA_CONTEXT_LENGTH": config.slot_tokens,
        "OLLAMA_KEEP_ALIVE": -1,
        "OLLAMA_KV_CACHE_TYPE": kv_dtype,
        "OLLAMA_FLASH_ATTENTION": 1 if kv_dtype else None,  # without it the cache type is ignored
        "OLLAMA_SCHED_SPREAD": 1 if config.gpu_count > 1 else None,
        "LLAMA_ARG_CACHE_RAM": 0,  # newer releases run llama-server, which inherits this
    }
    then = partial(_load_command, _short_name(config))
    return Command({}, env=env, then=then, notes=["Ollama cannot be forced to an output length"])


def _short_name(config: ServerConfig) -> str:
    return slug(Path(config.model).name)


def _load_command(name: str, url: str, quoted_file: str) -> str:
    """The requests of `_load_model`, since a host that runs Ollama in a container has no `ollama`."""
    unquoted_digest = "'$digest'"  # the body stands in single quotes
    body = json.dumps({"model": name, "files": {"model.gguf": unquoted_digest}, "stream": False})
    steps = [
        f"file={quoted_file}",
        'digest=sha256:$(sha256sum < "$file" | cut -c 1-64)',
        f'curl -fsS -X POST -T - {url}/api/blobs/$digest < "$file"',
        f"curl -fsS {url}/api/create -d '{body}'",
    ]
    return " && ".join(steps)


def _load_model(url: str, config: ServerConfig) -> None:
    name = _name(config)
    file = Path(config.weights)

    def post(path: str, body: object) -> None:
        if not (answer := web.call(url + path, body, timeout_s=_LOAD_TIMEOUT_S)).ok:
            raise LaunchError(f"Ollama refused {path}: {answer.text[:300]}")

    if not web.call(f"{url}/api/show", {"model": name}).ok:
        with file.open("rb") as weights:
            digest = f"sha256:{hashlib.file_digest(weights, 'sha256').hexdigest()}"
        blob_path = f"/api/blobs/{digest}"
        # Ollama hangs up on the upload of a file that it already holds under another name.
        if not web.call(url + blob_path, head=True).ok:
            post(blob_path, file)
        post("/api/create", {"model": name, "files": {"model.gguf": digest}, "stream": False})
    post("/api/generate", {"model": name, "stream": False})  # with no prompt, this only loads it


def _start_script(config: ServerConfig) -> StartScript:
    """Its image has no HTTP client but Ollama's own."""
    name = _short_name(config)
    modelfile = shlex.quote(str(config.state_dir / "Modelfile"))
    lines = [
        'ollama serve "$@" & server=$!',
        "trap 'kill $server; wait $server' TERM INT",
        "until ollama list >/dev/null 2>&1; do kill -0 $server || exit 1; sleep 1; done",
        f"echo FROM {shlex.quote(config.weights)} > {modelfile}",
        f"ollama create {name} -f {modelfile} || exit 1",
        "wait $server",
    ]
    return StartScript("\n".join(lines) + "\n", name, ("ollama", "show", name))


def _knobs(place: Workplace) -> list[Knob]:
    return [
        Knob("OLLAMA_FLASH_ATTENTION", (1, 0)),  # its default depends on the model
        Knob(
            "extra_body.options.num_batch",
            (2048, 1024, 128) if place.on_gpu else (128, 32),
            512,
            (TTFT,),
            (TPOT,),
        ),
        sequences_knob(place),
        Knob("extra_body.options.num_thread", () if place.on_gpu else thread_counts(place)),
        kv_dtype_knob("q8_0"),
    ]


ENGINE = Engine(
    name="ollama",
    title="Ollama",
    color="#44AA99",
    program=("ollama", "serve"),
    command=_command,
    knobs=_knobs,
    deploy=DeployRules(
        start_script=_start_script,
        context_options=("OLLAMA_CONTEXT_LENGTH",),
        sequence_options=("OLLAMA_NUM_PARALLEL",),
    ),
    bottlenecks=BottleneckRules(
        spellings={"max_sequences": "`OLLAMA_NUM_PARALLEL={}`", "kv_dtype": "`OLLAMA_KV_CACHE_TYPE={}`"},
    ),
    variables=("OLLAMA_", "GGML_"),
    settings={
        "gguf": ANY,
        "dtype": ANY,
        "quantization": GGUF_TYPES,
        "max_sequences": ANY,
        "kv_dtype": _KV_DTYPES,
        "prefix_caching": (True,),
    },
    reads_gguf=True,
    has_slots=True,
    image=Image(_IMAGE, cuda=12, entrypoint_words=1, cpu_name=_IMAGE),
    port=11434,
    conda_specs=("ollama ==0.24.0 cpu*",),
    conda_download_mb=25,
    help_flag=None,
    api="ollama",
    served_name=_name,
    force_length={},
    logprob_routes=("ollama",),
    ready_path="/api/version",
    router_problem="the router waits for a /health route, which it lacks",
    version_at=("/api/version", "version"),
    load_model=_load_model,
    log_facts={"max_sequences": r"\bParallel:(\d+)"},
    log_notes={
        "does not currently support parallel requests": (
            "Ollama serves this architecture one request at a time"
        )
    },
)
