"""A made-up run whose launch is recorded as a real one would be, and the server that `deploy` makes of it."""

import yaml

import made_up
from enginelab import load_run
from enginelab.deploy.folder import write_folder
from enginelab.deploy.plan import plan_deployment
from enginelab.engines import ENGINES
from enginelab.serving import command
from enginelab.serving.model_files import ModelFiles
from enginelab.serving.setup import set_up
from enginelab.study.schema import Study
from helpers import LLAMA_8B

MODEL, GGUF = "meta-llama/Llama-3.1-8B-Instruct", "org/repo/llama-q8_0.gguf"
REVISION, DIGEST = "0123456789" * 4, "sha256:" + "ab" * 32
CONFIG = LLAMA_8B | {"max_position_embeddings": 131_072, "torch_dtype": "bfloat16"}


def measured(
    out, engine, *, paces_ms=None, card="NVIDIA H100 80GB HBM3", launch=None, failing=(), users=32, **arm
):
    """A run on one GPU, whose launch is recorded as a real one would be."""
    spec = ENGINES[engine]
    arm = {"engine": engine, "model": MODEL, "gpus": [0]} | ({"gguf": GGUF} if spec.reads_gguf else {}) | arm
    arm |= {} if "executable" in arm else {"runtime": "docker"}
    arm |= {} if spec.image or "executable" in arm else {"image": "ghcr.io/me/own:1"}
    study = Study.parse({"arms": {"a": arm}, "concurrency": users, "plan_gpu": "h100-sxm"})
    size_bytes = 8 << 30 if spec.reads_gguf else None
    files = ModelFiles(f"{out}/weights/model", config=CONFIG, dtype="bfloat16", gguf_bytes=size_bytes)
    plan = command.build(
        setup := set_up(study, "a", planning=True), study, files, command.LargestRequest(384), 4321
    )
    stored = {
        "command": plan.text(),
        "runtime": setup.runtime,
        "image": setup.image,
        "digest": setup.image and DIGEST,
        "revision": REVISION,
        "config": CONFIG,
        "gguf_bytes": size_bytes,
        "sequences": plan.config.sequences,
        "slot_tokens": plan.config.slot_tokens,
        "equal_memory": True,
        "memory": plan.memory.record(plan.config.context),
    }
    paces_ms = paces_ms or {"a": 10}
    options = {"launch": stored | (launch or {}), "gpus": dict.fromkeys(paces_ms, card), "failing": failing}
    return load_run(made_up.sweep(out, paces_ms, (1,), arm=dict.fromkeys(paces_ms, arm), **options))


def written(run, folder, context=None, sequences=None):
    write_folder(plan_deployment(run.results, "a", context, sequences), folder)
    text = (folder / "compose.yaml").read_text()
    return yaml.safe_load(text)["services"]["server"], " ".join(text.replace("\n#", "").split())


def deployed(run, folder, arm="a", **options):
    """The documents of the file that `deploy` writes, and its text without line breaks."""
    plan = plan_deployment(run.results, arm, **options)
    write_folder(plan, folder)
    text = (folder / plan.file_name).read_text()
    return list(yaml.safe_load_all(text)), " ".join(text.replace("\n#", "").split())


def after(server, flag):
    return server["command"][server["command"].index(flag) + 1]
