"""What the notebooks show. Each function takes a run, and returns something that Jupyter displays."""

from enginelab.report.capacity import cache_cliff, capacity, plan
from enginelab.report.curves import energy, frontier, goodput, latency, throughput
from enginelab.report.grid import grid_table, heat_maps, speedups
from enginelab.report.request_figures import distributions, timeline
from enginelab.report.summary import answer, differences, provenance
from enginelab.report.tables import checks, profile, results, verdicts

__all__ = [
    "answer",
    "cache_cliff",
    "capacity",
    "checks",
    "differences",
    "distributions",
    "energy",
    "frontier",
    "goodput",
    "grid_table",
    "heat_maps",
    "latency",
    "plan",
    "profile",
    "provenance",
    "results",
    "speedups",
    "throughput",
    "timeline",
    "verdicts",
]
