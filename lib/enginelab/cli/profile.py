"""The `profile` command. Its flags are spelled as GenAI-Perf's are."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from enginelab.cli.run import exit_for
from enginelab.common.text import strip_controls

if TYPE_CHECKING:
    from enginelab.analysis.cell import Cell
    from enginelab.report.run import Run

Text = str | None
Texts = list[str] | None


def _number(*names: str, about: str) -> Any:
    return Option(*names, metavar="N", help=about)


def profile(
    context: typer.Context,
    url: Annotated[str, Option("--url", "-u", help="A host and port, a base URL or a full route.")],
    model: Annotated[str, Option("--model", "-m", help="The name that the server knows.")],
    endpoint_type: Annotated[
        Text, Option(help="chat, completions, huggingface_generate, triton_generate or ollama.")
    ] = None,
    streaming: Annotated[bool | None, Option(help="Default: on, except for huggingface_generate.")] = None,
    concurrency: Annotated[
        Text, _number(about="Users. A list is swept, and `auto` finds the most within --slo.  [default: 1]")
    ] = None,
    request_rate: Annotated[
        Text, _number(about="Poisson arrivals a second, in place of users, or `auto`.")
    ] = None,
    slo: Annotated[
        Texts,
        Option(metavar="LIMIT=MS", help="A latency limit, such as ttft_p95_ms=500. Repeat it for more."),
    ] = None,
    demand: Annotated[
        Texts,
        Option(metavar="KEY=NUMBER", help="Size a fleet for this, such as request_rate=40 or users=200."),
    ] = None,
    max_users: Annotated[Text, _number(about="Where `--concurrency auto` stops.  [default: 256]")] = None,
    prefix_tokens: Annotated[
        Text, _number(about="Of the input tokens, this many open every prompt alike.")
    ] = None,
    request_count: Annotated[
        Text, _number("--request-count", "--num-requests", about="Default: 5 a user, 10 at least.")
    ] = None,
    measurement_interval: Annotated[
        Text, _number("--measurement-interval", "-p", about="Milliseconds of load, in place of a count.")
    ] = None,
    warmup_request_count: Annotated[
        str,
        _number(
            "--warmup-request-count",
            "--num-warmup-requests",
            about="Before each load. A prefix is warmed in any case.",
        ),
    ] = "0",
    synthetic_input_tokens_mean: Annotated[
        Text, _number("--synthetic-input-tokens-mean", "--isl", about="[default: 550]")
    ] = None,
    synthetic_input_tokens_stddev: Annotated[Text, _number(about="[default: 0]")] = None,
    output_tokens_mean: Annotated[
        Text,
        _number(
            "--output-tokens-mean",
            "--osl",
            about="Forced where the server allows. Default: the model stops, by 512.",
        ),
    ] = None,
    output_tokens_stddev: Annotated[Text, _number(about="[default: 0]")] = None,
    output_tokens_mean_deterministic: Annotated[
        bool, Option("--output-tokens-mean-deterministic", help="Always so here.")
    ] = False,
    batch_size_image: Annotated[Text, _number(about="Synthetic images in a request.")] = None,
    image_width_mean: Annotated[Text, _number(about="Pixels.")] = None,
    image_width_stddev: Annotated[Text, _number(about="Pixels.")] = None,
    image_height_mean: Annotated[Text, _number(about="Pixels.")] = None,
    image_height_stddev: Annotated[Text, _number(about="Pixels.")] = None,
    image_format: Annotated[Text, Option(help="png or jpeg.")] = None,
    input_file: Annotated[
        Text, Option(metavar="FILE", help="Your prompts: JSONL, JSON, CSV, Parquet or one on each line.")
    ] = None,
    unique_prompts: Annotated[
        bool,
        Option(
            "--unique-prompts", help="Start each of your prompts with a word of its own, to defeat a cache."
        ),
    ] = False,
    tokenizer: Annotated[Text, Option(help="A Hub id or a path. Default: the model.")] = None,
    random_seed: Annotated[Text, _number(about="Default: new for each run.")] = None,
    extra_inputs: Annotated[
        Texts, Option(metavar="KEY:VALUE", help="A body field, or a JSON object of them.")
    ] = None,
    header: Annotated[Texts, Option("--header", "-H", metavar="NAME:VALUE", help="An HTTP header.")] = None,
    api_key_env: Annotated[
        Text, Option(metavar="NAME", help="The variable that holds the key.  [default: ENGINELAB_API_KEY]")
    ] = None,
    timeout: Annotated[Text, _number(about="Seconds of silence that fail a request.  [default: 600]")] = None,
    stagger: Annotated[bool, Option(help="Spread the users' starts; without it they start together.")] = True,
    client_processes: Annotated[
        Text, _number(about="That send the load. Default: as many as it takes.")
    ] = None,
    repeats: Annotated[str, _number(about="Two or more give intervals.")] = "1",
    out: Annotated[
        Path | None,
        Option("--out", "--artifact-dir", metavar="DIR", help="Default: a new folder under runs/."),
    ] = None,
    no_report: Annotated[bool, Option("--no-report", help="Print the table only.")] = False,
) -> None:
    """Measure one running endpoint, and print a table."""
    from enginelab.cli.profile_study import refuse_extra, study_from_flags

    refuse_extra(context.args, [name for parameter in context.command.params for name in parameter.opts])
    study = study_from_flags(context.params)

    from enginelab.runner.main import run_study

    path = run_study(study, lambda update: print(update, file=sys.stderr, flush=True))

    from enginelab.report.run import load_run

    stored = load_run(path)
    _print_tables(stored)
    if no_report:
        print(f"Run: {path}")
    else:
        from enginelab.report.rebuild import rebuild

        print(f"Report: {rebuild([path])}")
    exit_for(stored)


def _print_tables(run: "Run") -> None:
    from enginelab.cli.profile_bottleneck import bottleneck_lines
    from enginelab.cli.profile_slo import slo_lines
    from enginelab.report.text.limitations import arm_notes

    for bottleneck in run.diagnosed:
        cell = bottleneck.cell
        if cell.has_successes:
            _print_cell(cell)
        for line in slo_lines(cell, run.study.slo):
            print(line)
        if cell.has_successes:
            print("\n".join(bottleneck_lines(bottleneck)))
    for arm in run.arms.values():
        for note in arm_notes(arm):
            print(strip_controls(f"Note: {note}."))
    if run.study.kind.searches_load or run.study.demand:
        print(strip_controls("\n".join([run.answer.headline, *run.answer.caveats, *run.answer.details])))
    sys.stdout.flush()


def _print_cell(cell: "Cell") -> None:
    from rich.console import Console
    from rich.table import Column, Table

    from enginelab.report.frames.profile import profile_figures, profile_table
    from enginelab.report.text.flags import flag_text

    rows = profile_table(profile_figures(cell), cell)
    table = Table(
        *(Column(name, justify="right") for name in rows.columns), title=f"Measured at {cell.point}"
    )
    for row in rows.itertuples(index=False):
        table.add_row(*row)
    # A narrower console would cut numbers short.
    Console(width=200, markup=False, emoji=False, highlight=False).print(table)
    if {"p99", "p90"} & set(cell.few_samples):
        print("* Too few requests for this percentile.")
    for finding in cell.findings:
        level = "Warning" if finding.disqualifies else "Note"
        print(strip_controls(f"{level} ({finding.kind}): {flag_text(finding)}."))
