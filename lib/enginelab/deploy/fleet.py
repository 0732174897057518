"""How many replicas are deployed, how requests find one, and what the run says of both."""

import re
from dataclasses import dataclass

from enginelab.analysis.arms import ArmRecord
from enginelab.analysis.decisions import decide
from enginelab.analysis.decisions.fleet_size import Fleet
from enginelab.analysis.results import Results
from enginelab.common.errors import InputError
from enginelab.common.text import count
from enginelab.engines import router
from enginelab.engines.router import Policy
from enginelab.report.text.fleet_words import load_words, range_words
from enginelab.study.demand import Demand

MAX_REPLICAS = 256


@dataclass(frozen=True)
class DeployedFleet:
    replicas: int
    policy: Policy | None  # None for one replica with no router
    origin: str | None  # a sentence on where the number comes from, unless it is just the arm's one server
    differences: list[str]
    warnings: list[str]
    measured_host_gpus: int
    threads: int | None  # of each, where they were measured sharing a CPU


def choose_fleet(run: Results, name: str, asked: int | None, asked_policy: Policy | None) -> DeployedFleet:
    record = run.arms[name]
    demand = run.study.demand
    needed = decide(run).fleets.get(name) if demand else None
    replicas = asked or (needed.replicas if needed else record.replica_count)
    if replicas > MAX_REPLICAS:
        raise InputError(
            f"the demand needs {replicas:,} replicas of {name}, and one file holds at most {MAX_REPLICAS}; "
            "deploy a part of them with `--replicas`"
        )
    policy = asked_policy or _default_policy(run, record, replicas)
    threads = _measured_threads(record) if replicas > 1 else None
    machine = record.latest.machine
    return DeployedFleet(
        replicas=replicas,
        policy=policy,
        origin=_origin(record, replicas, asked, demand, needed),
        differences=_routing_differences(record, policy),
        warnings=[
            *_demand_warnings(replicas, demand, needed),
            *_routing_warnings(policy, replicas),
            *_thread_warnings(threads),
        ],
        measured_host_gpus=len(machine.gpus) if machine else 0,
        threads=threads,
    )


def _default_policy(run: Results, record: ArmRecord, replicas: int) -> Policy | None:
    if replicas == 1:
        return record.settings.router
    # A lone replica was measured with all of an agent's turns in its cache, and only one policy keeps that.
    usual: Policy = "cache_aware" if run.study.has_sessions else router.DEFAULT_POLICY
    return record.settings.router_policy or usual


def _measured_threads(record: ArmRecord) -> int | None:
    """Only the command holds them."""
    found = re.search(r"\bOMP_NUM_THREADS=(\d+)", record.latest.command or "")
    return int(found[1]) if found and record.replica_count > 1 and not record.gpu_count else None


def _thread_warnings(threads: int | None) -> list[str]:
    if not threads:
        return []
    return [f"Each replica keeps the {count(threads, 'thread')} that it had on the measured machine."]


def _origin(
    record: ArmRecord,
    replicas: int,
    asked: int | None,
    demand: Demand | None,
    needed: Fleet | None,
) -> str | None:
    size = f"It has {count(replicas, 'replica')}"
    ran = f"{count(record.replica_count, 'replica')} ran"
    if demand and needed and replicas == needed.replicas:
        text = f"{size}, as the fleet table gives for {_demand_words(demand)}."
        if needed.is_measured:
            text += " That number was measured."
        else:
            text += f" That number is predicted, since {ran}."
        allowed = range_words(needed)
        return f"{text} The measurement allows {allowed}." if allowed else text
    if replicas == record.replica_count == 1:
        return None
    source = "as `--replicas` asks" if asked else "as the arm has"
    if replicas == record.replica_count:
        return f"{size}, {source}. That number was measured."
    return f"{size}, {source}. That number was not measured, since {ran}."


def _demand_words(demand: Demand) -> str:
    headroom = f" with {demand.headroom_percent:g}% headroom" if demand.headroom_percent else ""
    return load_words(demand.level, counts_users=demand.counts_users) + headroom


def _demand_warnings(replicas: int, demand: Demand | None, needed: Fleet | None) -> list[str]:
    if not demand:
        return []
    if not needed:
        return [
            f"It is not sized for {_demand_words(demand)}, since the run has no load that this arm carried "
            "within the SLO."
        ]
    if replicas < needed.replicas:
        return [
            f"It is too small for {_demand_words(demand)}, for which the fleet table gives "
            f"{needed.replicas:,} replicas ({needed.origin})."
        ]
    return []


def _routing_differences(record: ArmRecord, policy: Policy | None) -> list[str]:
    measured = record.settings.router_policy
    if not policy:
        return [f"It has no router, where {router.NAME} was measured."] if measured else []
    engine = record.settings.engine_spec
    assert engine is not None
    if engine.router_problem:
        return [
            f"The gateway chooses a replica by {policy}, which was not measured. {router.NAME} cannot work "
            f"in front of {engine.title or engine.name}: {engine.router_problem}."
        ]
    comparison = "as" if policy == measured else f"where {measured or 'no router'}"
    return [
        f"{router.NAME} chooses a replica by {policy}, {comparison} was measured. `--router` sets that. "
        "It now retries a request that fails, and passes over a replica until that is healthy again."
    ]


def _routing_warnings(policy: Policy | None, replicas: int) -> list[str]:
    if policy != "cache_aware" or replicas == 1:
        return []
    return [
        f"Clients must send the header {router.SESSION_HEADER}, with one value for all the turns of a "
        "conversation. Without it, turns may miss their cache, and the load may be uneven."
    ]
