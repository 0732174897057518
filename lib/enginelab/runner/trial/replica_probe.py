"""Small requests to each replica directly, since a router does not say which of them it chose."""

import asyncio

from enginelab.common.errors import LaunchError
from enginelab.load.record import Record
from enginelab.runner.trial.probe import Probe
from enginelab.serving.endpoint import Endpoint
from enginelab.workloads.workload import Workload

_STUCK_S = 60  # for a few tokens, once the load has ended


async def probe_the_rest(router: Endpoint, workload: Workload) -> None:
    """Once the first replica has answered, give the others their cold start, and try the router."""
    replicas = router.replicas
    records = await _send_to_each(replicas[1:], workload)
    for number, record in enumerate(records, 2):
        if not record.ok:
            raise LaunchError(f"{record.error}, on replica {number} of {len(replicas)}")
    record = await Probe(router, router.study, workload).send_small()
    if not record.ok:
        raise LaunchError(f"the router could not pass on a request that the engine takes: {record.error}")


async def find_stuck(router: Endpoint, workload: Workload) -> int | None:
    """The index of a replica that serves nothing. Its health route may well answer all the same."""
    records = await _send_to_each(router.replicas, workload, min(router.study.timeout_s, _STUCK_S))
    return next((index for index, record in enumerate(records) if not record.ok), None)


async def _send_to_each(
    replicas: list[Endpoint], workload: Workload, timeout_s: float | None = None
) -> list[Record]:
    probes = (Probe(replica, replica.study, workload) for replica in replicas)
    return await asyncio.gather(*(probe.send_small(timeout_s) for probe in probes))
