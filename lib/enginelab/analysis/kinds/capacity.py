"""How many users each arm holds, what stops it at more, and what would change that."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from enginelab import sizing
from enginelab.analysis.answer import Answer, thin_percentiles
from enginelab.analysis.arms import ArmRecord
from enginelab.analysis.fairness import MAX_FAILED_SHARE
from enginelab.analysis.results import Results
from enginelab.analysis.searches import SearchResult, range_words, search_results, supported
from enginelab.analysis.wording import arm_words, model_words, too_few
from enginelab.common.text import count, join, rounded
from enginelab.store.metrics import label
from enginelab.study.point import Point

_POOR_HIT_SHARE = 0.9
_HEADROOM = 1.1  # sessions grow, and a cache that is just full already evicts
Row = Mapping[Any, Any]


@dataclass(frozen=True)
class Capacity(SearchResult):
    arm: ArmRecord
    cells: Mapping[int, Row]  # by the load, in steps

    @property
    def supported(self) -> str:
        return supported(self.bracket, self.scale)

    @property
    def range_words(self) -> str:
        return range_words(self.bracket, self.scale)

    @property
    def span(self) -> str:
        bracket, level = self.bracket, self.scale.level
        needs_no_range = bracket.high in (math.inf, bracket.low) or not bracket.holds
        return self.supported + (
            "" if needs_no_range else f" ({level(bracket.low):,g}–{level(bracket.high):,g})"
        )

    @property
    def slots(self) -> int | None:
        """An engine with slots keeps one session in each, however short the session is."""
        engine = self.arm.settings.engine_spec
        return self.arm.latest.sequences if engine and engine.has_slots else None

    @property
    def cache(self) -> tuple[int, str] | None:
        """The tokens that the engine's own cache holds, and where that figure is from."""
        if logged := self.arm.logged("kv_cache_tokens"):
            return logged, "logged"
        if self.slots:
            return self.slots * (self.arm.latest.slot_tokens or 0), f"in {count(self.slots, 'slot')}"
        deployment = self.arm.deployment()
        if deployment and deployment.kv_bytes_per_token:
            return round(_room_tokens(deployment)), "predicted"
        return None

    @property
    def over(self) -> Row | None:
        """The cell of the lightest load that the arm does not hold."""
        return self.cells.get(int(self.bracket.fails_at)) if self.bracket.fails_at < math.inf else None

    @property
    def is_cache_bound(self) -> bool:
        if not (over := self.over) or pd.isna(over["working_set_tokens"]):
            return False
        if pd.notna(over["hit_share"]):
            return bool(over["hit_share"] < _POOR_HIT_SHARE)
        if pd.notna(over["cached_share"]):
            return bool(over["cached_share"] < _POOR_HIT_SHARE * over["ideal_cached_share"])
        return bool(self.cache and over["working_set_tokens"] > self.cache[0])


def _room_tokens(deployment: sizing.Deployment) -> float:
    return sizing.fit(deployment, 1).cache_bytes.likely / deployment.kv_bytes_per_token


def capacities(run: Results) -> list[Capacity]:
    """The capacity of each arm that has a trial, the largest first."""
    scale, found = run.study.load_scale, []
    for each in search_results(run.trials, run.checks, scale):
        own = run.cells[(run.cells["arm"] == each.name) & run.cells[scale.axis].notna()].to_dict("records")
        cells = {scale.steps(cell[scale.axis]): cell for cell in own}
        found.append(Capacity(**vars(each), arm=run.arms[each.name], cells=cells))
    return found


def limit(capacity: Capacity) -> str:
    """Say why the arm holds no more users."""
    if not (over := capacity.over):
        return "no heavier load was tried"
    at = f"at {Point.of(over).load}"
    too_many_failed = over["failed"] > MAX_FAILED_SHARE * over["requests"]
    if "engine_failed" in over["flags"] or too_many_failed or not over["requests"]:
        return f"{at} {over['not_ranked_because']}"
    misses = [f"{label(key)} is {rounded(over[key])} ms" for key in over["slo_misses"] if pd.notna(over[key])]
    if over["queue_grows"] is True:
        misses.append("the queue keeps growing")
    missed = f"{at} {join(misses or ['most trials missed the SLO'])}"
    if not capacity.is_cache_bound:
        share: float = over["cached_share"]
        reused = f", though {share:.0%} of the prompt tokens are reused" if share > 0.05 else ""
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
    """Changes that are predicted to reach `target` users, the cheapest first."""
    over, settings, launch = capacity.over, capacity.arm.settings, capacity.arm.latest
    if over and capacity.is_cache_bound:
        needed = _HEADROOM * over["working_set_tokens"] * target / over["concurrency"]
        deployment, held = capacity.arm.deployment(), (capacity.cache or (0, ""))[0]
        fits = "so that the sessions fit; whether it is then fast enough has not been measured"
        if capacity.slots and capacity.slots < target and (settings.max_sequences or not deployment):
            room = sizing.fit(deployment, launch.slot_tokens or 1).sequences.low if deployment else target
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
            host_bytes = launch.machine.memory_bytes if launch.machine else 0
            can_offload = settings.engine_spec and "kv_offload_gb" in settings.engine_spec.settings
            if can_offload and (settings.kv_offload_gb or 0) < host_gb < 0.8 * host_bytes / 2**30:
                yield f"`kv_offload_gb: {host_gb}` of host memory, {fits}"
    if holds := capacity.bracket.holds:
        yield f"{math.ceil(target / holds)} such servers, with each user kept on one of them"
    else:
        yield "a looser SLO or faster hardware, since it was not seen to hold any load"


def _headline(name: str, sound: list[Capacity], target: int) -> str:
    holds, words = sound[0].bracket.holds, f"{name} supports {sound[0].supported}"
    if holds >= target:
        wanted = f"{'more than' if holds > target else 'which is'} the {target:,} that were wanted"
        return f"Run {name}. It supports {sound[0].supported}, {wanted}."
    if all(each.bracket.fails_at <= target for each in sound):
        return f"No engine supports the {count(target, 'user')} that were wanted. At best, {words}."
    return f"No engine has been seen to support {count(target, 'user')} yet. So far, {words}."


def margin_words(run: Results, sound: list[Capacity]) -> str:
    best, *others = sound
    if level := [each.name for each in others if each.bracket.high >= max(1, best.bracket.low)]:
        return f"It is no clear winner: {join(arm_words(run, name) for name in level)} may support as many."
    if not others:
        return best.range_words
    return f"The runner-up, {arm_words(run, others[0].name)}, supports {others[0].supported}."


def left_out(run: Results, every: list[Capacity]) -> Iterator[str]:
    faults = {each.name: each.fault for each in every}
    best = next((each.bracket.holds for each in every if not each.fault), 0)
    for each in every:
        if each.fault and each.has_sound_speed:
            link, how = "but" if each.bracket.holds > best else "and", each.fault.removeprefix("it ")
            yield f"{arm_words(run, each.name)} supports {each.supported}, {link} {how}."
            faults[each.name] = None
    for name, arm in run.arms.items():
        if why := faults.get(name, arm.latest.error or "it has no trial that can be judged"):
            yield f"{arm_words(run, name)} was left out: {why}."


def speeds(every: list[Capacity]) -> dict[str, tuple[float, float, float]]:
    return {
        each.name: (
            each.scale.level(each.bracket.holds),
            each.scale.level(each.bracket.low),
            each.scale.level(each.bracket.high),
        )
        for each in every
        if each.has_sound_speed
    }


def conclude(run: Results) -> Answer:
    every, target = capacities(run), run.study.users or 1
    agents = f"{count(target, 'user')} of coding agents"
    question = f"Which engine serves {model_words(run)} to {agents} within the latency target?"
    found = Answer(
        "No answer: no arm was measured soundly.", question=question, catches=list(left_out(run, every))
    )
    if not (sound := [each for each in every if not each.fault]):
        return found
    best, found.speed_title, found.speeds = sound[0], "Users supported", speeds(every)
    found.headline, found.margin = (
        _headline(arm_words(run, best.name), sound, target),
        margin_words(run, sound),
    )
    if len(sound) > 1:
        found.details.append(f"For {best.name}: {best.range_words}")
    if best.over:
        found.details.append(f"It supports no more because {limit(best)}.")
    if all(each.bracket.fails_at <= target for each in sound):
        found.details.append(
            "Predicted, not measured: the cheapest change that would "
            f"support {target:,} is {next(remedies(best, target))}."
        )
    if held := best.cells.get(best.bracket.holds):
        found.arms, found.point = [best.name], Point.of(held)
        found.details.append(
            f"With {count(best.bracket.holds, 'user')} connected, "
            f"{rounded(held['in_flight_mean'])} requests were in "
            f"flight on average, and {held['in_flight_peak']:,.0f} at most."
        )
        if thin := thin_percentiles([held], run.study.slo):
            found.details.append(f"{too_few(thin, held['requests'])} A longer `duration_s` gives more.")
    found.details += [f"{each.name} supports {each.supported}. {each.range_words}" for each in sound[1:]]
    return found
