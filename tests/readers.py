"""Seeded questions that a reader might put to a report's controls, and Python's own answers to them."""

import math
import random
from dataclasses import dataclass, replace

from enginelab.common.text import rounded
from enginelab.report.text.controls import ALL_LENGTHS, NEEDS_A_LIMIT
from enginelab.report.text.deploying import arms_with_commands
from enginelab.study.demand import Demand


@dataclass(frozen=True)
class Asked:
    arms: list
    limits: dict
    lengths: str
    price: float
    demand: float | None = None


def questions(run, keys, scopes, number, seed=0):
    """Most limits lie on a measured figure or just under it, where an answer changes."""
    rng = random.Random(seed)
    cells = run.results.cells
    latencies = [measured.latency for cell in cells for measured in (cell, *cell.repeats)]
    for _ in range(number):
        limits = {}
        for key in keys:
            measured_ms = [
                latency.least_ms[key] for latency in latencies if 0 < latency.least_ms[key] < math.inf
            ]
            figure_ms = rng.choice(measured_ms or [1000])
            limit_ms = rng.choice(
                [None, figure_ms, math.nextafter(figure_ms, 0), figure_ms * 4 ** rng.gauss(0, 1)]
            )
            if limit_ms:
                limits[key] = limit_ms
        lengths = rng.choice(scopes)
        with_cells = [arm for arm in run.arms if _cells_of(run, [arm], lengths)]
        arms = rng.sample(with_cells, rng.randint(1, len(with_cells)))
        yield Asked(arms, limits, lengths, rng.uniform(0.5, 9), run.study.demand and run.study.demand.level)


def questions_on_demand(run, data, number):
    """As far as the page follows the arms and the limits. Half of the demands just fill some fleet."""
    rng = random.Random(0)
    control = data["demand"]
    keys = [limit["key"] for limit in data["limits"]]
    for asked in questions(run, keys, [scope["name"] for scope in data["scopes"]], number):
        levels = [cell.point.level for cell in _cells_of(run, run.arms, asked.lengths)]
        full = rng.choice(levels) * rng.randint(1, 3) / _demand_of(run, 1).with_headroom
        demand = rng.choice([full, full * rng.uniform(0.1, 1.2)])
        yield replace(
            asked,
            demand=math.ceil(demand) if control["isWhole"] else demand,
            limits=asked.limits if control["followsLimits"] else run.study.slo,
            arms=asked.arms if control["followsArms"] else list(run.arms),
        )


def _demand_of(run, level):
    own = run.study.demand
    counts_users = own.counts_users if own else run.study.axis != "request_rate"
    headroom_percent = own.headroom_percent if own else 0
    return Demand(**{"users" if counts_users else "request_rate": level}, headroom_percent=headroom_percent)


def _cells_of(run, arms, lengths):
    return [
        cell
        for cell in run.results.cells
        if cell.arm in arms and lengths in (ALL_LENGTHS, cell.point.lengths)
    ]


def pythons_answer(run, asked):
    """The headline, the margin, the arms to deploy with their flags, and the cost of a million tokens."""
    if (run.study.kind.searches_load or asked.demand) and not asked.limits:
        return NEEDS_A_LIMIT, "", {}, None
    wanted = {"arm": asked.arms}
    if asked.lengths != ALL_LENGTHS:
        point = _cells_of(run, asked.arms, asked.lengths)[0].point
        wanted |= {"asked_input_tokens": point.input_tokens, "asked_output_tokens": point.output_tokens}
    demand = asked.demand and _demand_of(run, asked.demand)
    judged = run.select(**wanted).rejudge(slo=asked.limits, gpu_price_per_hour=asked.price, demand=demand)
    recommendation = judged.decided.recommendation
    costs = [
        cell.figures["cost_per_million_tokens"] for cell in recommendation.leaders if not cell.plays_sessions
    ]
    cost = rounded(costs[0]) if costs and costs[0] > 0 else None
    fleets = judged.decided.fleets
    arms = {
        arm: f" --replicas {fleets[arm].replicas}" if fleets else ""
        for arm in arms_with_commands(recommendation)
    }
    return judged.answer.headline, judged.answer.margin, arms, cost


def look_up(data, asked):
    """As the page's script walks the tree."""
    scope = [scope["name"] for scope in data["scopes"]].index(asked.lengths)
    names = [arm["name"] for arm in data["arms"]]
    limits_ms = [asked.limits.get(limit["key"], float("inf")) for limit in data["limits"]]
    chosen = [name in asked.arms for name in names]
    control = data["demand"]
    if control and asked.demand != control["value"]:
        spans = _leaf(control, control["roots"][scope], chosen, limits_ms if control["followsLimits"] else [])
        found = next(control["answers"][place] for most, place in spans if asked.demand <= most)
    else:
        found = _leaf(data, data["scopes"][scope]["root"], chosen, limits_ms)
    headline, margin, arms, _, cost, monthly = found

    def text(places):
        return ". ".join(data["sentences"][place] for place in places)

    amount = rounded(cost[1] * asked.price) if cost and "million" in text(cost[0]) else None
    ending = f" {text(monthly[0])}{rounded(monthly[1] * asked.price)}{text(monthly[2])}" if monthly else ""
    return text(headline) + ending, text(margin), {names[arm]: text(flags) for arm, flags in arms}, amount


def _leaf(tree, node, chosen, limits_ms):
    while node >= 0:
        question, if_yes, if_no = tree["forks"][node]
        arm, figures_ms = tree["questions"][question]
        is_within = all(
            figure_ms <= limit_ms for figure_ms, limit_ms in zip(figures_ms, limits_ms, strict=True)
        )
        node = if_yes if (arm is None or chosen[arm]) and is_within else if_no
    return tree["leaves"][-1 - node]
