"""Hugging Face's `transformers serve`. Flags: transformers/cli/serve.py."""

import math

from enginelab.engines.base import ANY, Command, Engine, Serving

_BLOCK_TOKENS = 32


def _command(serving: Serving) -> Command:
    # Continuous batching takes text models only.
    batching = not serving.has_images
    blocks = serving.sequences * math.ceil(serving.slot_tokens / _BLOCK_TOKENS)
    flags = {
        "--host": serving.host,
        "--port": serving.port,
        "--device": "cuda" if serving.gpu_count else "cpu",
        "--dtype": serving.arm.dtype,
        "--continuous-batching": batching,
        # Unbounded, the cache takes most of the machine's memory.
        "--cb-block-size": batching and _BLOCK_TOKENS,
        "--cb-num-blocks": batching and max(64, 2 * blocks),
        "--cb-max-batch-tokens": batching and (2048 if serving.gpu_count else 512),
    }
    env = {"HF_HUB_OFFLINE": 1, "HF_HUB_DISABLE_UPDATE_CHECK": 1}
    notes = [] if batching else ["transformers serves images one request at a time"]
    return Command(flags, [serving.weights], env, notes=notes)


ENGINE = Engine(
    name="transformers",
    program=("transformers", "serve"),
    command=_command,
    settings={"dtype": ANY},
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
    help_flag=None,  # its help is a table that cuts long names short
    served_name=lambda serving: serving.weights,
    force_length={"generation_config": '{"eos_token_id":-1}'},
)
