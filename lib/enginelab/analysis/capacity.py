"""How many users each arm holds, what stops it at more, and what would change that."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from enginelab import sizing
from enginelab.analysis.answer import Answer, slo_text, thin_percentiles
from enginelab.analysis.arms import ArmRecord
from enginelab.analysis.caveats import caveats
from enginelab.analysis.fairness import MAX_FAILED_SHARE
from enginelab.analysis.run import Run
from enginelab.analysis.verdicts import label
from enginelab.common.text import count, join, rounded
from enginelab.engines import ENGINES
from enginelab.study.bracket import Bracket
from enginelab.study.point import Point
from enginelab.study.schema import GGUF_ENGINES

_SIGNS_OF_OVERLOAD = ("failed_requests", "engine_failed", "launch_failed", "not_measured")
_CAN_OFFLOAD = [name for name, engine in ENGINES.items() if "kv_offload_gb" in engine.settings]
_POOR_HIT_SHARE = 0.9
_HEADROOM = 1.1  # sessions grow, and a cache that is just full already evicts
Cell = Mapping[Any, Any]


@dataclass(frozen=True)
class Capacity:
    name: str
    arm: ArmRecord
    bracket: Bracket
    cells: Mapping[int, Cell]  # by users
    fault: str | None  # why its result cannot be trusted

    @property
    def span(self) -> str:
        bracket = self.bracket
        if bracket.high == math.inf:
            return f"at least {count(bracket.holds, 'user')}" + f" ({bracket.low:,} in every trial)" * (
                bracket.low < bracket.holds
            )
        if not bracket.holds:
            return f"fewer than {count(int(bracket.high) + 1, 'user')}" if bracket.high else "no user"
        return f"{count(bracket.holds, 'user')} ({bracket.low:,}–{bracket.high:,.0f})"

    @property
    def slots(self) -> int | None:
        """These engines keep one session in each slot, however short it is."""
        return self.arm.fact("sequences") if self.arm.engine in GGUF_ENGINES else None

    @property
    def cache(self) -> tuple[int, str] | None:
        """The tokens that the engine's own cache holds, and where that figure is from."""
        if logged := self.arm.logged("kv_cache_tokens"):
            return int(logged.replace(",", "")), "logged"
        if self.slots:
            return self.slots * self.arm.fact("slot_tokens"), f"in {count(self.slots, 'slot')}"
        deployment = self.arm.deployment()
        return (
            (round(_room_tokens(deployment)), "predicted")
            if deployment and deployment.kv_bytes_per_token
            else None
        )

    @property
    def over(self) -> Cell | None:
        """The lightest load that it does not hold."""
        return self.cells.get(int(self.bracket.fails_at)) if self.bracket.fails_at < math.inf else None

    @property
    def is_cache_bound(self) -> bool:
        if not (over := self.over):
            return False
        if pd.notna(over["hit_share"]):
            return bool(over["hit_share"] < _POOR_HIT_SHARE)
        if pd.notna(over["cached_share"]):
            return bool(over["cached_share"] < _POOR_HIT_SHARE * over["ideal_cached_share"])
        return bool(self.cache and over["working_set_tokens"] > self.cache[0])


def _room_tokens(deployment: sizing.Deployment) -> float:
    return sizing.fit(deployment, 1).cache_bytes.likely / deployment.kv_bytes_per_token


def capacities(run: Run) -> list[Capacity]:
    """Of the arms that have a trial, the largest first."""
    found = []
    for name, trials in run.trials.groupby("arm", sort=False):
        met = trials["meets_slo"].eq(True) & trials["halted"].isna()
        bracket = Bracket.of(zip(map(int, trials["concurrency"]), map(bool, met), strict=True))
        cells = {cell["concurrency"]: cell for cell in run.cells[run.cells["arm"] == name].to_dict("records")}
        checks = run.checks[(run.checks["arm"] == name) & run.checks["material"].astype(bool)]
        checks = checks[
            ~checks["flag"].isin(_SIGNS_OF_OVERLOAD) & (checks["concurrency"] <= bracket.fails_at)
        ]
        found.append(
            Capacity(str(name), run.arms[str(name)], bracket, cells, next(iter(checks["reason"]), None))
        )
    return sorted(found, key=lambda each: (-each.bracket.holds, -each.bracket.low))


def limit(capacity: Capacity) -> str:
    """Why it holds no more."""
    if not (over := capacity.over):
        return "no heavier load was tried"
    at = f"at {count(over['concurrency'], 'user')}"
    if (
        "engine_failed" in over["flags"]
        or over["failed"] > MAX_FAILED_SHARE * over["requests"]
        or not over["requests"]
    ):
        return f"{at} {over['not_ranked_because']}"
    misses = [f"{label(key)} is {rounded(over[key])} ms" for key in over["slo_misses"] if pd.notna(over[key])]
    missed = f"{at} {join(misses or ['most trials missed the SLO'])}"
    if not capacity.is_cache_bound:
        reused: str = (
            f", though {over['cached_share']:.0%} of the prompt tokens are reused"
            if pd.notna(over["cached_share"])
            else ""
        )
        return f"{missed} with {rounded(over['in_flight_mean'])} requests in flight on average{reused}"
    cache = f" against a cache of {capacity.cache[0]:,} ({capacity.cache[1]})" if capacity.cache else ""
    if capacity.slots and capacity.slots < over["concurrency"]:
        cache = f", but each needs one of the {count(capacity.slots, 'slot')}"
    text = (
        f"{missed}: the sessions no longer stay in the prefix cache. "
        f"They hold {over['working_set_tokens']:,.0f} tokens{cache}"
    )
    if pd.notna(over["cached_share"]):
        text += (
            f", and {over['cached_share']:.0%} of the prompt tokens are reused "
            f"where {over['ideal_cached_share']:.0%} could be"
        )
    return text


def remedies(capacity: Capacity, target: int) -> Iterator[str]:
    """Predictions, the cheapest first."""
    over, settings = capacity.over, capacity.arm.settings
    if over and capacity.is_cache_bound:
        needed = _HEADROOM * over["working_set_tokens"] * target / over["concurrency"]
        deployment, held = capacity.arm.deployment(), (capacity.cache or (0, ""))[0]
        fits = "so that the sessions fit; whether it is then fast enough has not been measured"
        if capacity.slots and capacity.slots < target and ("max_sequences" in settings or not deployment):
            room = (
                sizing.fit(deployment, capacity.arm.fact("slot_tokens")).sequences.low
                if deployment
                else target
            )
            if room >= target:
                yield f"`max_sequences: {target}`, {fits}"
        if deployment and deployment.kv_bytes_per_token and held:
            smaller = replace(deployment, kv_bits=8.5 if deployment.gguf else 8)
            gain = _room_tokens(smaller) / max(1, _room_tokens(deployment))
            if deployment.kv_bits > 9 and (
                capacity.slots * gain >= target if capacity.slots else held * gain >= needed
            ):
                yield f"`kv_dtype: {'q8_0' if deployment.gguf else 'fp8'}`, {fits}"
            host_gb = math.ceil(needed * deployment.kv_bytes_per_token / 2**30)
            host_bytes = capacity.arm.fact("machine")["memory_bytes"]
            can_offload = capacity.arm.engine in _CAN_OFFLOAD
            if can_offload and settings.get("kv_offload_gb", 0) < host_gb < 0.8 * host_bytes / 2**30:
                yield f"`kv_offload_gb: {host_gb}` of host memory, {fits}"
    if holds := capacity.bracket.holds:
        yield f"{math.ceil(target / holds)} such servers, with each user kept on one of them"
    else:
        yield "a looser SLO or faster hardware, since it was not seen to hold any load"


def decide_capacity(run: Run) -> Answer:
    target, sound = run.manifest["study"]["users"], [each for each in capacities(run) if not each.fault]
    if not sound:
        return Answer("No answer: no arm was measured soundly.", caveats=caveats(run))
    best = sound[0]
    holds = f"{best.name} holds {best.span}"
    if best.bracket.holds >= target:
        found = Answer(f"{holds}, so it serves {target:,}.")
        found.details += [f"It holds no more because {limit(best)}."] * bool(best.over)
    elif all(each.bracket.fails_at <= target for each in sound):
        found = Answer(
            f"None holds {count(target, 'user')}: {holds}.", [f"It holds no more because {limit(best)}."]
        )
        found.details.append(
            "Predicted, not measured: the cheapest change that would "
            f"hold {target:,} is {next(remedies(best, target))}."
        )
    else:
        found = Answer(f"None has been seen to hold {count(target, 'user')} yet: {holds}.")
    if held := best.cells.get(best.bracket.holds):
        found.arms, found.point = [best.name], Point.of(held)
        found.details.append(
            f"With {count(best.bracket.holds, 'user')} connected, "
            f"{rounded(held['in_flight_mean'])} requests were in "
            f"flight on average, and {held['in_flight_peak']:,.0f} at most."
        )
        if thin := thin_percentiles([held], run.slo):
            found.details.append(
                f"That rests on {count(held['requests'], 'request')}, "
                f"too few for a sure {join(thin)}; raise `duration_s`."
            )
    if level := [each.name for each in sound[1:] if each.bracket.high >= max(1, best.bracket.low)]:
        found.details.append(f"{join(level)} cannot be told from it: the ranges overlap.")
    found.details += [f"{each.name} holds {each.span}." for each in sound[1:]]
    found.details.append(
        f"The SLO is {slo_text(run.slo)}. A range runs from the load that met it "
        "in every trial to the last before one that met it in none."
    )
    found.caveats = caveats(run)
    return found
