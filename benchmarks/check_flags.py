"""Hold every flag and parser name that we emit against the pinned release's own argument definitions.

    python benchmarks/check_flags.py [--tgi-source FOLDER]

It downloads each release's wheel with pip, and reads its source without running it. TGI is not on PyPI,
so its check needs a checkout at the pinned tag. TensorRT-LLM's wheel there is a stub with no source.
"""

import argparse
import ast
import re
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from enginelab.common import resources
from enginelab.common.errors import InputError
from enginelab.engines import ENGINES
from enginelab.engines.knobs import Workplace
from enginelab.engines.parsers import OFF
from enginelab.serving import command
from enginelab.serving.model_files import ModelFiles
from enginelab.serving.setup import set_up
from enginelab.study.schema import Study

# The files that define each server's arguments.
SOURCES = {
    "vllm": r"vllm/(engine/arg_utils|entrypoints/.*cli_args)\.py",
    "sglang": r"sglang/srt/(server_args|arg_groups/fields/.*)\.py",
    "lmdeploy": r"lmdeploy/cli/(serve|utils)\.py",
}
# The files that name its tool parsers, and those that name its reasoning parsers.
PARSER_SOURCES = {
    "vllm": (r"vllm/tool_parsers/__init__\.py", r"vllm/reasoning/__init__\.py"),
    "sglang": (
        r"sglang/srt/function_call/function_call_parser\.py",
        r"sglang/srt/parser/reasoning_parser\.py",
    ),
    "lmdeploy": (
        r"lmdeploy/serve/parsers/tool_parser/.*\.py",
        r"lmdeploy/serve/parsers/reasoning_parser/.*\.py",
    ),
}
SETTINGS = [
    {"dtype": "bfloat16", "tp": 2, "max_sequences": 200, "memory_share": 0.8},
    *({"quantization": name} for name in ("fp8", "awq", "gptq", "nvfp4")),
    *({"kv_dtype": name} for name in ("fp8", "fp8_e4m3", "fp8_e5m2", "int8", "int4")),
    *({"prefix_caching": value} for value in (True, False)),
    *({"speculation": method} for method in ("mtp", "ngram", {"method": "eagle3", "model": "draft"})),
    *({"kv_offload_gb": 8, "kv_offload_backend": name} for name in ("native", "lmcache")),
    {"tool_parser": "tools", "reasoning_parser": "thoughts"},
]


def emitted(engine: str) -> set[str]:
    flags = set()
    for settings in SETTINGS:
        arms = {"a": {"engine": engine, "runtime": "docker"} | settings}
        try:
            study = Study.parse({"model": "m", "arms": arms})
        except InputError:
            continue
        setup = set_up(study, "a", planning=True)
        assert setup is not None
        files = ModelFiles("/weights", "/draft")
        plan = command.build(setup, study, files, command.LargestRequest(1024), 8000)
        deployed = replace(plan.config, own_sampling=True, hub_revision="main")
        flags |= {*plan.command.flags, *command.engine_command(setup.engine, setup.arm, deployed).flags}
    rules = ENGINES[engine].deploy
    named = [rules.api_key_flag or "", *rules.context_options, *rules.sequence_options]
    named += [knob.key for knob in ENGINES[engine].knobs(Workplace(64, True, 16, speculates=True))]
    named += ["--logprobs-mode"] if engine == "lmdeploy" else []
    return flags | {flag for flag in named if flag.startswith("-")}


def unknown_parsers(engine: str) -> list[str]:
    """The default parsers whose names are not in the release's own tables."""
    unknown = set()
    with zipfile.ZipFile(wheel(engine)) as archive:
        for kind, pattern in enumerate(PARSER_SOURCES[engine]):
            files = [name for name in archive.namelist() if re.fullmatch(pattern, name)]
            nodes = [node for name in files for node in ast.walk(ast.parse(archive.read(name)))]
            names = {node.value for node in nodes if isinstance(node, ast.Constant)}
            unknown |= {each[kind] for each in ENGINES[engine].parsers.values()} - names - {None, OFF}
    return sorted(unknown)


def pinned(engine: str) -> str:
    image = ENGINES[engine].image
    assert image is not None
    return re.findall(r":v?([\d.]+)", image.name)[0]


def wheel(engine: str) -> Path:
    folder = resources.cache_dir() / "releases" / f"{engine}-{pinned(engine)}"
    if not any(folder.glob("*.whl")):
        platforms = [
            f"--platform=manylinux{tag}_x86_64"
            for tag in ("2014", *(f"_2_{minor}" for minor in range(24, 40)))
        ]
        options = [
            "--quiet",
            "--no-deps",
            "--only-binary=:all:",
            "--python-version=3.12",
            *platforms,
            "-d",
            folder,
        ]
        subprocess.run(
            [sys.executable, "-m", "pip", "download", *options, f"{engine}=={pinned(engine)}"],
            check=True,
            capture_output=True,
        )
    return next(folder.glob("*.whl"))


def defined_in_python(source: str, fields_are_flags: bool) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "add_argument":
            yield from (each.value for each in node.args if isinstance(each, ast.Constant))
        elif isinstance(node, ast.ClassDef) and fields_are_flags:
            names = (
                each.target.id
                for each in node.body
                if isinstance(each, ast.AnnAssign) and isinstance(each.target, ast.Name)
            )
            yield from (f"--{name.replace('_', '-')}" for name in names)


def defined(engine: str) -> set[str]:
    with zipfile.ZipFile(wheel(engine)) as archive:
        files = [name for name in archive.namelist() if re.fullmatch(SOURCES[engine], name)]
        flags = {
            flag
            for name in files
            for flag in defined_in_python(
                archive.read(name).decode(), engine == "sglang" or "cli_args" in name
            )
        }
    # vLLM gives each of its switches a --no- form.
    return flags | {f"--no-{flag[2:]}" for flag in flags if engine == "vllm" and flag.startswith("--enable-")}


def defined_by_tgi(checkout: Path) -> set[str]:
    arguments = (
        (checkout / "launcher/src/main.rs").read_text().partition("struct Args {")[2].partition("\n}")[0]
    )
    return {f"--{name.replace('_', '-')}" for name in re.findall(r"^    (\w+): ", arguments, re.MULTILINE)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tgi-source", type=Path)
    checkout = parser.parse_args().tgi_source
    offered = {engine: defined(engine) for engine in SOURCES} | (
        {"tgi": defined_by_tgi(checkout)} if checkout else {}
    )
    unknown = {engine: sorted(emitted(engine) - flags) for engine, flags in offered.items()}
    for engine, flags in unknown.items():
        print(
            f"{engine} {pinned(engine)}: {len(emitted(engine))} flags emitted, "
            f"not defined there: {flags or 'none'}"
        )
    parsers = {engine: unknown_parsers(engine) for engine in PARSER_SOURCES}
    for engine, names in parsers.items():
        print(f"{engine} {pinned(engine)}: default parsers not defined there: {names or 'none'}")
    sys.exit(any([*unknown.values(), *parsers.values()]))


if __name__ == "__main__":
    main()
