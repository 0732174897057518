"""Run the planner over a folder of model configs, and hold its parameter counts against transformers' own.

    python benchmarks/check_shapes.py FOLDER PYTHON

FOLDER holds files named MODEL_config.json, and PYTHON has transformers and PyTorch. No weights are loaded.
"""

import json
import subprocess
import sys
from pathlib import Path

from enginelab import sizing
from enginelab.common.errors import InputError

TOLERANCE = 0.02
_COUNT = """
import json, sys, torch, transformers
for file in sys.argv[1:]:
    try:
        given = json.load(open(file))
        config = transformers.AutoConfig.for_model(**given).get_text_config()
        with torch.device("meta"):
            print("counted", file, transformers.AutoModelForCausalLM.from_config(config).num_parameters())
    except Exception:
        pass  # transformers lacks this architecture
"""


def main(folder: Path, python: str) -> int:
    files = [file for file in sorted(folder.glob("*_config.json")) if "hf_quant" not in file.name]
    said = subprocess.run([python, "-c", _COUNT, *files], capture_output=True, text=True, check=True).stdout
    lines = (line.split() for line in said.splitlines() if line.startswith("counted "))
    counted = {Path(file): int(number) for _, file, number in lines}
    refused, ratios = 0, []
    for file in files:
        try:
            parameters = sizing.deploy(json.loads(file.read_bytes()), "h200").shape.parameters
        except InputError as fault:
            refused += 1
            print(f"{file.name} is refused: {fault}")
            continue
        if file in counted:
            ratios.append(parameters / counted[file])
            if abs(ratios[-1] - 1) > TOLERANCE:
                print(f"{file.name} has {parameters:,} parameters, and {counted[file]:,} in transformers")
    near = sum(abs(ratio - 1) <= TOLERANCE for ratio in ratios)
    print(f"{len(files) - refused} of {len(files)} are planned.")
    print(f"{near} of {len(ratios)} agree with transformers.")
    return int(near < len(ratios) or not ratios)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2]))
