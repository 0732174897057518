"""Our figures on real llama.cpp, beside the server's own timings and a peer's.

python benchmarks/cross_check.py [--peers FOLDER]
"""

import argparse
import re
import tempfile
from pathlib import Path
from statistics import fmean, median

import tools
from enginelab.serving import command
from enginelab.serving.group import GroupPlan, ServerGroup
from enginelab.serving.prepare import prepare
from enginelab.serving.server import free_port
from enginelab.serving.setup import set_up
from enginelab.study.files import load_study

REQUESTS, INPUT_TOKENS, OUTPUT_TOKENS = 12, 64, 32


def own_timings(log: str) -> tuple[float, float, float]:
    """Medians of llama.cpp's prompt time and its time a token, and its mean count."""
    prompts = re.findall(r"prompt eval time = +([\d.]+) ms", log)[-REQUESTS:]
    decodes = re.findall(r"(?<!prompt) eval time = +([\d.]+) ms / +(\d+) tokens", log)[-REQUESTS:]
    # Its own figure divides by every token, though the first came with the prompt.
    tpots_ms = [float(time_ms) / (int(tokens) - 1) for time_ms, tokens in decodes]
    return median(map(float, prompts)), median(tpots_ms), fmean(int(tokens) for _, tokens in decodes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path)
    found = tools.find(parser.parse_args().peers)
    study = load_study(
        None, {"concurrency": 1, "prefix_caching": False, "arms": {"a": {"engine": "llama.cpp"}}}
    )
    setup = set_up(study, "a")
    assert setup is not None
    plan = command.build(
        setup, study, prepare(setup, {}, lambda _: None).files, command.LargestRequest(512), free_port()
    )
    print(
        "| Client | TTFT p50, ms | Server's | TPOT p50, ms | Server's | Output tokens | Server's |\n"
        + "|---" * 7
        + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        server = ServerGroup(setup, GroupPlan([plan], None), log := Path(folder, "log"), study.secrets)
        try:
            server.start(60)
            for name in [name for name in ("enginelab", "aiperf", "vllm") if name in found]:
                said = tools.run(
                    name,
                    found[name],
                    tools.Load(plan.url, 1, REQUESTS, INPUT_TOKENS, OUTPUT_TOKENS),
                    300,
                )
                if isinstance(said, str):
                    print(f"| {name} | {said} |")
                    continue
                server.copy_logs()
                pairs = zip(
                    (said.ttft_p50_ms, said.tpot_p50_ms, said.output_tokens),
                    own_timings(log.read_text()),
                    strict=True,
                )
                print(f"| {name} | " + " | ".join(f"{value:.2f}" for pair in pairs for value in pair) + " |")
        finally:
            server.stop()


if __name__ == "__main__":
    main()
