"""Put the notebooks, studies and data into the wheel.

A plain force-include of those folders would ignore .gitignore, and ship checkpoints and users' runs.
"""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PATTERNS = (
    "notebooks/*.ipynb",
    "notebooks/studies/*.yaml",
    "data/published/*.yaml",
    "data/example*-run/**/*.*",
)


class WheelFiles(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # it reads the checkout's own files
            return
        for pattern in PATTERNS:
            for path in Path(self.root).glob(pattern):
                build_data["force_include"][str(path)] = f"enginelab/{path.relative_to(self.root)}"
