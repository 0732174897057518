"""The views that `enginelab.show` offers, and that reports are made of."""

from enginelab.report.views.bottlenecks import bottlenecks
from enginelab.report.views.capacity import cache_cliff, capacity
from enginelab.report.views.curves import energy, frontier, goodput, latency, throughput
from enginelab.report.views.fleet import fleet
from enginelab.report.views.grid import grid_table, heat_maps, speedups
from enginelab.report.views.labels import labels
from enginelab.report.views.plan import plan
from enginelab.report.views.provenance import provenance
from enginelab.report.views.quality import quality
from enginelab.report.views.replicas import replicas
from enginelab.report.views.request_figures import distributions, timeline
from enginelab.report.views.settings import candidates, effects, tuning
from enginelab.report.views.summary import answer, decision, differences
from enginelab.report.views.tables import checks, profile, results, verdicts

__all__ = [
    "answer",
    "bottlenecks",
    "cache_cliff",
    "candidates",
    "capacity",
    "checks",
    "decision",
    "differences",
    "distributions",
    "effects",
    "energy",
    "fleet",
    "frontier",
    "goodput",
    "grid_table",
    "heat_maps",
    "labels",
    "latency",
    "plan",
    "profile",
    "provenance",
    "quality",
    "replicas",
    "results",
    "speedups",
    "throughput",
    "timeline",
    "tuning",
    "verdicts",
]
