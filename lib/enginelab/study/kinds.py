"""The kinds of study. `module` names one module in `runner/kinds/` and one in `analysis/kinds/`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Kind:
    module: str
    noun: str  # for error messages
    has_sessions: bool = False  # its users are agents with growing histories
    probes_thoroughly: bool = True  # it finds out what each server honours before measuring
    searches_load: bool = False  # it chooses its loads as it goes
    tunes: bool = False  # an arm's `vary` lists what to try, and is not expanded into a grid
    also_takes: tuple[str, ...] = ()  # keys that are marked as another notebook's


SWEEP = Kind("sweep", "a sweep")
# What a sweep becomes when its load is `auto`.
LOAD_SEARCH = Kind(
    "load_search",
    "a search for the highest load",
    searches_load=True,
    also_takes=("users", "max_users", "time_budget"),
)
# By the study's `notebook` key.
KINDS = {
    "engine_comparison": SWEEP,
    "decode_grid": SWEEP,
    "quantization": SWEEP,
    "endpoint_profile": Kind("sweep", "a sweep", probes_thoroughly=False),  # a profile should start at once
    "capacity": Kind("capacity", "a capacity study", has_sessions=True, searches_load=True),
    "tuning": Kind("tuning", "a tuning study", tunes=True, also_takes=("time_budget",)),
}
