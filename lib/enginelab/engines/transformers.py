"""Hugging Face's `transformers serve`. Flags: transformers/cli/serve.py."""

import math

from enginelab.engines.base import ANY, Command, DeployRules, Engine, ServerConfig
from enginelab.engines.knobs import (
    TPOT,
    TTFT,
    Knob,
    Workplace,
)
from enginelab.engines.router import REFUSES_ADDED_FIELDS

_BLOCK_TOKENS = 32


def _command(config: ServerConfig) -> Command:
    # Continuous batching takes text models only.
    batching = not config.has_images
    blocks = config.sequences * math.ceil(config.slot_tokens / _BLOCK_TOKENS)
    flags = {
        "--host": config.host,
        "--port": config.port,
        "--device": "cuda" if config.gpu_count else "cpu",
        "--dtype": config.arm.dtype,
        "--continuous-batching": batching,
        # Unbounded, the cache takes most of the machine's memory.
        "--cb-block-size": batching and _BLOCK_TOKENS,
        "--cb-num-blocks": batching and max(64, 2 * blocks),
        "--cb-max-batch-tokens": batching and (2048 if config.gpu_count else 512),
    }
    env = {"HF_HUB_OFFLINE": 1, "HF_HUB_DISABLE_UPDATE_CHECK": 1}
    notes = [] if batching else ["transformers serves images one request at a time"]
    return Command(flags, [config.weights], env, notes=notes)


def _knobs(place: Workplace) -> list[Knob]:
    return [
        Knob(
            "--cb-max-batch-tokens",
            (8192, 512) if place.on_gpu else (128, 2048),
            2048 if place.on_gpu else 512,
            (TTFT,),
            (TPOT,),
        ),
        Knob("--cb-block-size", (64, 128), _BLOCK_TOKENS),
    ]


ENGINE = Engine(
    name="transformers",
    color="#882255",
    program=("transformers", "serve"),
    command=_command,
    knobs=_knobs,
    deploy=DeployRules(context_options=("--cb-num-blocks",)),
    variables=("TRANSFORMERS_",),
    settings={"dtype": ANY},
    single_gpu=True,
    router_problem=REFUSES_ADDED_FIELDS,
    conda_specs=(
        "transformers 5.17.*",
        "python 3.12.*",
        "pytorch-cpu 2.13.*",
        "torchvision * cpu*",  # for image processors
        "accelerate",
        "fastapi",
        "uvicorn",
        "openai",
        "pillow",
        "httpcore >=1",  # this and requests are needed, though no package declares them
        "requests",
    ),
    conda_download_mb=350,
    help_flag=None,  # its help is a table that cuts long names short
    served_name=lambda config: config.weights,
    force_length={"generation_config": '{"eos_token_id":-1}'},
)
