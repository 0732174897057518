"""The spans of demand within which no fleet changes. A report's page holds one answer for each."""

import heapq
import math
from collections.abc import Iterator
from itertools import count, groupby
from typing import NamedTuple

from enginelab.analysis.decisions.fleet import Offer
from enginelab.study.demand import Demand

_ROUNDING = 5e-7  # of a replica, which `replicas_needed` lets pass


class DemandSpan(NamedTuple):
    """It begins above the span before it."""

    most: float  # the largest demand in it, without the headroom
    load: float  # of some demand in it, with the headroom


def demand_spans(offer: Offer, demand: Demand, reach: float) -> Iterator[DemandSpan]:
    """From nothing up to `reach` at least. `demand` gives the unit and the headroom."""
    factor = demand.with_headroom / demand.level
    loads = {
        load
        for supply in offer.supplies.values()
        for load in (*vars(supply.load).values(), supply.reached_load, supply.possible_load)
        if 0 < load < math.inf
    }
    ends = heapq.merge(*(_multiples(load / factor) for load in loads)) if loads else [reach]
    start = 0.0
    for end, _ in groupby(map(math.floor, ends) if demand.counts_users else ends):
        if end:
            yield DemandSpan(end, factor * (end if demand.counts_users else (start + end) / 2))
        if end >= reach:
            return
        start = end


def _multiples(load: float) -> Iterator[float]:
    return ((replicas + _ROUNDING) * load for replicas in count(1))
