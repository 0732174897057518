"""The `plan` command."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from enginelab.common.errors import InputError
from enginelab.serving.weights.config import ModelConfig, NoConfigError, read_config


def plan(
    model: Annotated[str, typer.Option("--model", "-m", help="A Hub id, a folder or a config.json.")],
    gpu: Annotated[
        str, typer.Option(help="Such as h100-sxm, l40s or rtx-4090, or any card's figures: '48GB, 768GB/s'.")
    ],
    context: Annotated[str, typer.Option(metavar="N", help="Tokens in a sequence, such as 8192 or 128k.")],
    tp: Annotated[
        str | None,
        typer.Option(metavar="N", help="GPUs that share the model. Default: 1, or the cheapest fleet's."),
    ] = None,
    quantization: Annotated[
        str | None, typer.Option(help="fp8, awq, gptq, nvfp4 or a GGUF type. Default: as stored.")
    ] = None,
    kv_dtype: Annotated[str | None, typer.Option(help="fp8, int8, q8_0 or q4_0. Default: as stored.")] = None,
    concurrency: Annotated[str | None, typer.Option(metavar="N", help="Users, for speed figures.")] = None,
    input_tokens: Annotated[str | None, typer.Option(metavar="N", help="In each prompt.")] = None,
    output_tokens: Annotated[str | None, typer.Option(metavar="N", help="In each reply.")] = None,
    engine: Annotated[str | None, typer.Option(help="Default: vllm, or llama.cpp for a GGUF type.")] = None,
    users: Annotated[
        str, typer.Option(metavar="N", help="Agents wanted, which sizes SGLang's pool of states.")
    ] = "30",
    request_rate: Annotated[
        str | None,
        typer.Option(metavar="N", help="Requests a second, to size a fleet for each tp that fits."),
    ] = None,
    headroom_percent: Annotated[
        str | None, typer.Option(metavar="N", help="Size the fleet for this much more than the rate.")
    ] = None,
    slo: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LIMIT=MS", help="The fleet's latency limit, such as ttft_p95_ms=500. Repeat it."
        ),
    ] = None,
    gpu_price_per_hour: Annotated[
        str | None, typer.Option(metavar="PRICE", help="Of one GPU, for the fleet's cost a month.")
    ] = None,
    figure: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw users against context, as PNG.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Work out memory, speed and the size of a fleet from arithmetic alone, with no GPU."""
    from enginelab import sizing
    from enginelab.cli.plan_fleet import read_fleet_flags
    from enginelab.cli.plan_model import PlannedModel
    from enginelab.sizing.fleet_text import fleet_notes, fleet_text

    card = sizing.find_gpu(gpu)
    tokens = _count("--context", context)
    gpus = None if tp is None else _count("--tp", tp)
    fleet_flags = read_fleet_flags(request_rate, headroom_percent, slo or (), gpu_price_per_hour)
    lengths = _lengths(input_tokens, output_tokens, tokens)
    if fleet_flags and not lengths:
        raise InputError("a fleet's size depends on its requests, so give --input-tokens and --output-tokens")
    has_half_a_load = bool(lengths) != (concurrency is not None)
    if has_half_a_load and not fleet_flags:
        raise InputError("speed figures need all of --concurrency, --input-tokens, --output-tokens")
    load = (
        sizing.Load(_count("--concurrency", concurrency), *lengths)
        if concurrency is not None and lengths
        else None
    )
    planned = PlannedModel(_config(model, quantization), card, tokens, quantization, kv_dtype, engine)
    fleet = planned.fleet(fleet_flags, lengths, gpus) if fleet_flags and lengths else None
    gpus = gpus or (fleet.likeliest_tp if fleet else 1)
    answer = planned.replica(gpus, load, _count("--users", users))
    if figure:
        from enginelab.report.fit_figure import fit_figure, usual_formats

        formats = usual_formats(planned.found.config, card, gpus)
        drawn = fit_figure(formats, tokens, load.users if load else None)
        try:
            drawn.savefig(figure, dpi=150)
        except (OSError, ValueError) as fault:
            raise InputError(f"cannot write {figure}: {fault}") from None
    if not as_json:
        print(answer.text() + (f"\n\n{fleet_text(fleet)}" if fleet else ""))
        return
    values = answer.values()
    if fleet:
        values["notes"] += fleet_notes(fleet)
        values["fleet"] = [row.values() for row in fleet.fleets]
    print(json.dumps(values, indent=2))


def _lengths(input_tokens: str | None, output_tokens: str | None, context: int) -> tuple[int, int] | None:
    if input_tokens is None and output_tokens is None:
        return None
    if input_tokens is None or output_tokens is None:
        raise InputError("speed figures need both --input-tokens and --output-tokens")
    lengths = _count("--input-tokens", input_tokens), _count("--output-tokens", output_tokens)
    if sum(lengths) > context:
        raise InputError(
            f"input plus output is {sum(lengths):,} tokens, more than the context of {context:,}"
        )
    return lengths


def _config(model: str, quantization: str | None) -> ModelConfig:
    from enginelab.serving.weights.config import format_in_name, known_config

    try:
        return read_config(model)
    except NoConfigError as fault:
        # A bundled shape is of the 16-bit model, so it cannot say how another edition is stored.
        if not (shape := known_config(model)) or (format_in_name(model) and not quantization):
            raise
        print(f"Using the bundled shape of a model of that name, since {fault}.", file=sys.stderr)
        return ModelConfig(shape, None)


def _count(flag: str, value: str) -> int:
    from pydantic import TypeAdapter, ValidationError

    from enginelab.common.values import Count

    try:
        return TypeAdapter[int](Count).validate_python(value)
    except ValidationError:
        raise InputError(
            f"{flag}: expected a whole number from 1 to {1 << 24:,}, not {value!r:.40}"
        ) from None
