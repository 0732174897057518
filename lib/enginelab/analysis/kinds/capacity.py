"""How many users each arm holds, what stops it at more, and what would change that."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from enginelab import sizing
from enginelab.analysis import quality
from enginelab.analysis.answer import Answer, thin_percentiles
from enginelab.analysis.arms import ArmRecord
from enginelab.analysis.fairness import MAX_FAILED_SHARE
from enginelab.analysis.results import Results
from enginelab.analysis.wording import arm_words, model_words, too_few
from enginelab.common.text import count, join, rounded
from enginelab.store.metrics import label
from enginelab.study.bracket import Bracket
from enginelab.study.point import Point

_SIGNS_OF_OVERLOAD = ("failed_requests", "engine_failed", "launch_failed", "not_measured")
_POOR_HIT_SHARE = 0.9
_HEADROOM = 1.1  # sessions grow, and a cache that is just full already evicts
Row = Mapping[Any, Any]


@dataclass(frozen=True)
class Capacity:
    name: str
    arm: ArmRecord
    bracket: Bracket
    cells: Mapping[int, Row]  # by users
    fault: str | None  # why it is not ranked
    has_sound_speed: bool  # it has no fault, or only its answers are worse

    @property
    def span(self) -> str:
        bracket = self.bracket
        is_open = bracket.high == math.inf or not bracket.holds
        return supported(bracket) + ("" if is_open else f" ({bracket.low:,}–{bracket.high:,.0f})")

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
        if not (over := self.over):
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
    found = []
    is_unknown = run.trials["meets_slo"].isna() & run.trials["halted"].isna() & (run.trials["requests"] > 0)
    for name, trials in run.trials[~is_unknown].groupby("arm", sort=False):
        met = trials["meets_slo"].eq(True) & trials["halted"].isna()
        bracket = Bracket.of(zip(map(int, trials["concurrency"]), map(bool, met), strict=True))
        cells = {cell["concurrency"]: cell for cell in run.cells[run.cells["arm"] == name].to_dict("records")}
        checks = run.checks[(run.checks["arm"] == name) & run.checks["material"].astype(bool)]
        checks = checks[
            ~checks["flag"].isin(_SIGNS_OF_OVERLOAD) & (checks["concurrency"] <= bracket.fails_at)
        ]
        of_speed = checks[checks["flag"] != quality.FLAG]
        fault = next(iter([*of_speed["reason"], *checks["reason"]]), None)
        found.append(Capacity(str(name), run.arms[str(name)], bracket, cells, fault, of_speed.empty))
    return sorted(found, key=lambda each: (-each.bracket.holds, -each.bracket.low))


def limit(capacity: Capacity) -> str:
    """Say why the arm holds no more users."""
    if not (over := capacity.over):
        return "no heavier load was tried"
    at = f"at {count(over['concurrency'], 'user')}"
    too_many_failed = over["failed"] > MAX_FAILED_SHARE * over["requests"]
    if "engine_failed" in over["flags"] or too_many_failed or not over["requests"]:
        return f"{at} {over['not_ranked_because']}"
    misses = [f"{label(key)} is {rounded(over[key])} ms" for key in over["slo_misses"] if pd.notna(over[key])]
    missed = f"{at} {join(misses or ['most trials missed the SLO'])}"
    if not capacity.is_cache_bound:
        share: float = over["cached_share"]
        reused = f", though {share:.0%} of the prompt tokens are reused" if pd.notna(share) else ""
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


def range_words(bracket: Bracket) -> str:
    if not bracket.trials:
        return "Every trial was ended early, so none can be judged."
    met = f"Every trial with {count(bracket.low, 'user')} met the latency target." if bracket.low else ""
    if bracket.high == math.inf:
        return f"{met} No heavier load missed it every time, so the limit may be higher.".strip()
    return (
        f"{met} None with {bracket.high + 1:,.0f} did."
        if met
        else f"No trial with {bracket.high + 1:,.0f} met the latency target."
    )


def supported(bracket: Bracket) -> str:
    if bracket.high == math.inf:
        return f"at least {count(bracket.holds, 'user')}"
    if not bracket.holds:
        return f"fewer than {count(int(bracket.high) + 1, 'user')}" if bracket.high else "no user"
    return count(bracket.holds, "user")


def _headline(name: str, sound: list[Capacity], target: int) -> str:
    holds, words = sound[0].bracket.holds, f"{name} supports {supported(sound[0].bracket)}"
    if holds >= target:
        wanted = f"{'more than' if holds > target else 'which is'} the {target:,} that were wanted"
        return f"Run {name}. It supports {supported(sound[0].bracket)}, {wanted}."
    if all(each.bracket.fails_at <= target for each in sound):
        return f"No engine supports the {count(target, 'user')} that were wanted. At best, {words}."
    return f"No engine has been seen to support {count(target, 'user')} yet. So far, {words}."


def _margin(run: Results, sound: list[Capacity]) -> str:
    best, *others = sound
    if level := [each.name for each in others if each.bracket.high >= max(1, best.bracket.low)]:
        return f"It is no clear winner: {join(arm_words(run, name) for name in level)} may support as many."
    if not others:
        return range_words(best.bracket)
    return f"The runner-up, {arm_words(run, others[0].name)}, supports {supported(others[0].bracket)}."


def _left_out(run: Results, every: list[Capacity]) -> Iterator[str]:
    faults = {each.name: each.fault for each in every}
    best = next((each.bracket.holds for each in every if not each.fault), 0)
    for each in every:
        if each.fault and each.has_sound_speed:
            link, how = "but" if each.bracket.holds > best else "and", each.fault.removeprefix("it ")
            yield f"{arm_words(run, each.name)} supports {supported(each.bracket)}, {link} {how}."
            faults[each.name] = None
    for name, arm in run.arms.items():
        if why := faults.get(name, arm.latest.error or "it has no trial that can be judged"):
            yield f"{arm_words(run, name)} was left out: {why}."


def conclude(run: Results) -> Answer:
    every, target = capacities(run), run.study.users or 1
    agents = f"{count(target, 'user')} of coding agents"
    question = f"Which engine serves {model_words(run)} to {agents} within the latency target?"
    found = Answer(
        "No answer: no arm was measured soundly.", question=question, catches=list(_left_out(run, every))
    )
    if not (sound := [each for each in every if not each.fault]):
        return found
    best, found.speed_title = sound[0], "Users supported"
    found.speeds = {
        each.name: (each.bracket.holds, each.bracket.low, each.bracket.high)
        for each in every
        if each.has_sound_speed
    }
    found.headline, found.margin = _headline(arm_words(run, best.name), sound, target), _margin(run, sound)
    if len(sound) > 1:
        found.details.append(f"For {best.name}: {range_words(best.bracket)}")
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
    found.details += [
        f"{each.name} supports {supported(each.bracket)}. {range_words(each.bracket)}" for each in sound[1:]
    ]
    if run.study.slo != run.manifest.study.slo:
        found.caveats.append(
            "The search chose its loads for the study's own SLO, so the range may be wide. "
            "A trial that it ended early counts only if it misses this SLO too."
        )
    return found
