"""Load clients against a server with a known pace: 100 ms to the first token, 10 ms a token, 200 tokens.

    python benchmarks/accuracy.py [--peers FOLDER] [--streams 256 1024] [--rounds 3]

Every tool starts all its streams at once. An error is the tool's percentile less the server's own.
"""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import tools

from enginelab.common import web
from enginelab.serving.server import free_port

WAVES = 3  # requests for each stream
COLUMNS = (
    "TTFT error p50, ms",
    "p99, ms",
    "Server's TTFT p50, ms",
    "Streams open",
    "Tokens/s",
    "Outside the load, s",
)


@contextmanager
def metronome(ttft_ms: float, itl_ms: float) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        program, port = f"{folder}/metronome", free_port()
        subprocess.run(["cc", "-O2", "-o", program, Path(__file__).with_name("metronome.c")], check=True)
        with subprocess.Popen([program, str(port), str(ttft_ms), str(itl_ms)]) as server:
            try:
                while not web.call(f"http://127.0.0.1:{port}/health").ok:
                    time.sleep(0.02)
                yield f"http://127.0.0.1:{port}"
            finally:
                server.kill()


def measure(name: str, program: str, streams: int, limit_s: float) -> list[float] | str:
    with metronome(100, 10) as url:
        said = tools.run(name, program, tools.Load(url, streams, WAVES * streams, 128, 200), limit_s)
        truth = web.call(f"{url}/truth").json()
    if isinstance(said, str):
        return said
    errors_ms = [said.ttft_p50_ms - truth["ttft_p50_ms"], said.ttft_p99_ms - truth["ttft_p99_ms"]]
    rate = truth["tokens"] / truth["busy_s"]
    return [*errors_ms, truth["ttft_p50_ms"], truth["peak_concurrency"], rate, said.wall_s - truth["busy_s"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, help="holds a virtual environment named after each peer")
    parser.add_argument("--streams", type=int, nargs="+", default=[256, 1024])
    parser.add_argument("--rounds", type=int, default=3, help="each figure is their median")
    parser.add_argument("--limit-s", type=float, default=120)
    options = parser.parse_args()
    print("| Streams | Client | " + " | ".join(COLUMNS) + " |\n" + "|---" * (len(COLUMNS) + 2) + "|")
    for streams in options.streams:
        rounds: dict[str, list[list[float]]] = {name: [] for name in tools.find(options.peers)}
        faults: dict[str, str] = {}
        for _ in range(options.rounds):
            for name, program in tools.find(options.peers).items():
                if name not in faults:
                    if isinstance(figures := measure(name, program, streams, options.limit_s), str):
                        faults[name] = figures
                    else:
                        rounds[name].append(figures)
        for name, measured in rounds.items():
            medians = [median(column) for column in zip(*measured, strict=True)]
            cells = [f"{value:,.{0 if abs(value) >= 100 else 2}f}" for value in medians]
            print(f"| {streams:,} | {name} | {' | '.join(cells) or faults[name]} |", flush=True)


if __name__ == "__main__":
    main()
