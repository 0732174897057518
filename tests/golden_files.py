"""The tables and answers of the bundled runs, as `tests/data/golden` pins them.

After a correction, run `.venv/bin/python tests/golden_files.py`, and read the difference before you commit.
"""

import io
from pathlib import Path

import pandas as pd

from enginelab import load_run
from enginelab.common import resources
from enginelab.report.frames.export import to_csv

GOLDEN = Path(__file__).with_name("data") / "golden"
TABLES = [
    "decision",
    "requests",
    "trials",
    "cells",
    "verdicts",
    "checks",
    "bottlenecks",
    "samples",
    "quality",
    "capacity",
    "tuning",
    "candidates",
    "fleet",
]


def exported(run, table):
    return pd.read_csv(io.StringIO(to_csv(getattr(run, table))))


def answer_text(run):
    answer = run.answer
    sections = {
        "Question": [answer.question],
        "Headline": [answer.headline],
        "Margin": [answer.margin],
        "Leaders": run.decided.recommendation.leading_arms,
        "Deciding load": [str(run.decided.point)],
        "Causes": answer.causes,
        "Caveats": answer.caveats,
        "Details": answer.details,
        "Limitations": answer.limitations,
    }
    return "\n".join("\n".join([f"# {title}", *lines, ""]) for title, lines in sections.items())


def write_all():
    for name in resources.examples():
        run = load_run(name)
        folder = GOLDEN / name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "answer.md").write_text(answer_text(run), encoding="utf-8")
        for table in TABLES:
            exported(run, table).to_csv(folder / f"{table}.csv", index=False, float_format="%.9g")


if __name__ == "__main__":
    write_all()
