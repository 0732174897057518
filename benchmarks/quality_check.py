"""Hold the divergence check against `llama-perplexity --kl-divergence`, on the very same positions.

That tool scores the second half of each window of a text. So each prompt here has half a window and one
token, and the text is made of the prompts with the reference's continuations.
"""

import json
import re
import subprocess
import tempfile
from pathlib import Path

from enginelab.engines import ENGINES
from enginelab.quality.divergence import Openings
from enginelab.runner.main import run_study
from enginelab.serving.runtimes import conda
from enginelab.serving.weights import convert, hub
from enginelab.store.directory import RunDirectory
from enginelab.store.quality import REFERENCE_TEXT
from enginelab.study.schema import Study
from enginelab.workloads.tokenizer import Tokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WINDOW, PROMPT_TOKENS = 32, 17
ARMS = {
    "f32": {"engine": "llama.cpp", "dtype": "float32"},
    "q8_0": {"engine": "llama.cpp", "quantization": "q8_0"},
    "q4_0": {"engine": "llama.cpp", "quantization": "q4_0"},
}


def perplexity_tool(file_type: str, folder: Path, *more: str) -> str:
    program = conda.prefix(ENGINES["llama.cpp"].conda_specs) / "bin" / "llama-perplexity"
    weights = convert.as_gguf(hub.checkpoint(MODEL, None), file_type).path
    words = ["-m", weights, "-f", folder / "text", "-c", str(WINDOW), "-b", str(WINDOW), "--no-escape"]
    words += ["--kl-divergence-base", folder / "logits", *more]
    done = subprocess.run([program, *words], capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def main(folder: Path) -> None:
    tokenizer = Tokenizer(hub.one_file(MODEL, "tokenizer.json", None))
    cut = (tokenizer.ids(f" {text}")[:PROMPT_TOKENS] for text in Openings.of([], 10_000).texts)
    prompts = ["".join(map(tokenizer.piece, ids)) for ids in cut]
    prompts = [text for text in prompts if tokenizer.count(text) == PROMPT_TOKENS]
    (file := folder / "prompts.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in prompts))
    quality = {
        "reference": "f32",
        "checks": "divergence",
        "positions": (WINDOW - PROMPT_TOKENS) * len(prompts),
    }
    study = {"model": MODEL, "runtime": "conda", "arms": ARMS, "input_file": str(file), "quality": quality}
    study |= {"output_tokens": 2, "concurrency": 4, "requests": 4, "repeats": 1, "out": str(folder / "run")}
    results = RunDirectory(run_study(Study.parse(study), lambda _: None)).check_results()

    scores = {arm: {each.prompt: each for each in results[arm, "divergence"].scores["raw"]} for arm in ARMS}
    text, kept = "", []
    for each in results["f32", REFERENCE_TEXT].continuations["raw"]:
        window = prompts[each.prompt] + "".join(step.token for step in each.steps)
        is_whole = all(own[each.prompt].positions == WINDOW - PROMPT_TOKENS for own in scores.values())
        ids = tokenizer.ids(window)
        if is_whole and len(ids) == WINDOW and tokenizer.ids(text + window) == tokenizer.ids(text) + ids:
            text, kept = text + window, [*kept, each.prompt]
    (folder / "text").write_text(f"{text} .")
    perplexity_tool("f32", folder)

    print(f"{len(kept) * (WINDOW - PROMPT_TOKENS)} positions of {len(kept)} prompts, against F32\n")
    print(
        "| Format | Our KL bound | Its full KL | Our top-1 agreement | Its top-1 agreement |\n"
        + "|---" * 5
        + "|"
    )
    for arm in ("q8_0", "q4_0"):
        said, own = perplexity_tool(arm, folder, "--kl-divergence"), [scores[arm][prompt] for prompt in kept]
        kl, same = (
            float(re.findall(rf"{name}:\s+([\d.]+)", said)[-1]) for name in (r"Mean\s+KLD", "Same top p")
        )
        ours = sum(each.kl_nats for each in own) / sum(each.kl_positions for each in own)
        agreed = sum(each.agreed for each in own) / sum(each.positions for each in own)
        print(f"| {arm.upper()} | {ours:.4f} | {kl:.4f} | {agreed:.1%} | {same:.1f}% |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
