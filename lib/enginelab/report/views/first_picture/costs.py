"""The first picture of a run with a demand: what each arm's fleet costs as the demand grows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from enginelab.analysis.decisions.fleet import FleetRecommendation
from enginelab.analysis.decisions.fleet_size import Fleet
from enginelab.analysis.decisions.twins import Check
from enginelab.report.chart import chart_of, mark, tagged
from enginelab.report.key import Key
from enginelab.report.style import Look
from enginelab.report.tables import RunTables
from enginelab.report.tags import Control, Tag
from enginelab.report.text.fleet_words import cost_words, layout_words
from enginelab.report.text.words import named
from enginelab.report.views.curves import best_first, line_looks
from enginelab.report.views.first_picture.frame import Picture, framed, workload_from
from enginelab.study.demand import Demand

_MOST_ARMS = 6
_TIMES_THE_DEMAND = 2  # that the axis reaches
_SAMPLES = 800  # finer than the picture's pixels
_MOST_HEIGHT = 3  # times the cheapest fleet's cost at the right edge; a far dearer arm leaves the picture
_OWN_DEMAND = Tag(needs=(Control.DEMAND,))


class _Measure(NamedTuple):
    label: str
    of_a_replica: Callable[[Fleet], float]
    needs: tuple[Control, ...] = ()


def cost_against_demand(run: RunTables) -> Picture | None:
    recommendation = run.decided.recommendation
    demand = run.study.demand
    if not (demand and isinstance(recommendation, FleetRecommendation) and recommendation.fleets):
        return None
    arms = [arm for arm in best_first(run) if arm in recommendation.fleets][:_MOST_ARMS]
    fleets = {arm: recommendation.fleets[arm] for arm in arms}
    measure = _measure_for(list(fleets.values()))
    key = Key(_looks(run, arms, recommendation), always_direct=True, leaders=recommendation.arms)
    key.remarks = {arm: _remark(arm, recommendation) for arm in arms}
    point = recommendation.offer.loads.points[0]
    about = workload_from(run, point, (fleet.origin for fleet in fleets.values()))
    tag = Tag(lengths=point.lengths, needs=(Control.LIMITS, *measure.needs))
    with framed(f"{measure.label} against demand", about, key.figure_height_in() - 0.2, tag) as axes:
        for arm in reversed(arms):
            with tagged(axes, key.tag(arm)):
                _draw_fleet(axes, arm, fleets[arm], demand, measure, key)
        _frame(axes, demand, measure, key)
        key.draw(axes)
    caption = "Lower is better. Each step is one more replica. Dashed lines and hollow points are predicted, "
    caption += "and solid ones measured."
    if demand.headroom_percent:
        caption += f" Every fleet includes {demand.headroom_percent:g}% headroom."
    if len(recommendation.fleets) > len(arms):
        caption += f" These are the best {len(arms)} of {len(recommendation.fleets)}."
    return Picture(chart_of(axes), f"{caption} A replica is one copy of the engine and the model.")


def _measure_for(fleets: Sequence[Fleet]) -> _Measure:
    if all(fleet.replica.gpu_price_per_hour for fleet in fleets):
        return _Measure("Cost a month", lambda fleet: fleet.replica.cost_per_month_of(1), (Control.PRICE,))
    label = "GPUs" if any(fleet.replica.gpus for fleet in fleets) else "Replicas"
    return _Measure(label, lambda fleet: fleet.replica.paid_gpus)


def _looks(run: RunTables, arms: Sequence[str], recommendation: FleetRecommendation) -> dict[str, Look]:
    """An arm that cannot be recommended is pale."""
    looks = line_looks(run)
    return {arm: replace(looks[arm], alpha=1 if arm in recommendation.ranked else 0.45) for arm in arms}


def _remark(arm: str, recommendation: FleetRecommendation) -> str:
    ruling = recommendation.overruled.get(arm)
    if not recommendation.offer.supplies[arm].is_valid:
        return "\nworse answers"
    if ruling and ruling.check in (Check.NEEDS_MORE, Check.NEEDS_FEWER):
        return "\noverruled"
    return ""


def _draw_fleet(axes: Axes, arm: str, fleet: Fleet, demand: Demand, measure: _Measure, key: Key) -> None:
    look = key.looks[arm]
    each = measure.of_a_replica(fleet)
    demands = np.linspace(0, _TIMES_THE_DEMAND * demand.level, _SAMPLES + 1)
    loads = demands * demand.with_headroom / demand.level
    replicas = np.array([fleet.replicas_at(load) for load in loads])
    is_step = np.diff(replicas, append=math.inf) > 0
    is_step[0] = True
    width = 2 if arm in key.leaders else 1.2
    style: dict[str, Any] = {"color": look.color, "alpha": look.alpha}
    axes.step(demands[is_step], each * replicas[is_step], where="pre", linestyle="--", lw=width, **style)
    measured = demands[replicas == fleet.replicas_run]
    if len(measured):
        axes.plot(measured[[0, -1]], [each * fleet.replicas_run] * 2, lw=width + 1, **style)
    place = demand.level, each * fleet.replicas
    face = look.color if fleet.is_measured else "white"
    axes.plot(*place, marker=look.marker, ms=7, markerfacecolor=face, zorder=3, **style)
    about = ", for ".join(filter(None, [layout_words(fleet), cost_words(fleet)]))
    mark(axes, *place, f"{named(arm)} at {demand}:\n{about}")
    key.anchors[arm] = demands[-1], each * replicas[-1]


def _frame(axes: Axes, demand: Demand, measure: _Measure, key: Key) -> None:
    ends = [height for _, height in key.anchors.values()]
    top = 1.08 * min(max(ends), _MOST_HEIGHT * min(ends))
    axes.set(xlim=(0, _TIMES_THE_DEMAND * demand.level), ylim=(0, top), ylabel=measure.label)
    axes.set_xlabel("Users at once" if demand.counts_users else "Requests a second")
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=demand.counts_users))
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    with tagged(axes, _OWN_DEMAND):
        axes.axvline(demand.level, color="0.35", linewidth=0.8, zorder=1.8)
        axes.text(demand.level, 1.01, "the demand", transform=axes.get_xaxis_transform(), ha="center")
