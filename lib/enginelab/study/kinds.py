"""The kinds of study. `module` names one module in `runner/kinds/` and one in `analysis/kinds/`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Kind:
    module: str
    noun: str  # for error messages
    has_sessions: bool = False  # its users are agents with growing histories
    probes_thoroughly: bool = True  # it finds out what each server honours before measuring


SWEEP = Kind("sweep", "a sweep")
# By the study's `notebook` key.
KINDS = {
    "engine_comparison": SWEEP,
    "decode_grid": SWEEP,
    "quantization": SWEEP,
    "endpoint_profile": Kind("sweep", "a sweep", probes_thoroughly=False),  # a profile should start at once
    "capacity": Kind("capacity", "a capacity study", has_sessions=True),
}
