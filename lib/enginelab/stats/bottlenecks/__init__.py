"""What held a server back. docs/bottlenecks.md gives the rules, and a wrong cause is worse than none."""

from enginelab.stats.bottlenecks import queues, replicated, work
from enginelab.stats.bottlenecks.diagnoses import Ambiguity, ClientLimit, Diagnosis, NoCause
from enginelab.stats.bottlenecks.evidence import Evidence
from enginelab.stats.trial import Pool
from enginelab.stats.validity import has_too_many_failures, is_client_saturated
from enginelab.store.records import ServerFacts


def diagnose(pool: Pool, server: ServerFacts) -> Diagnosis:
    if pool.has_summaries:
        return NoCause(Ambiguity.NO_REQUESTS)
    requests = pool.requests
    if not requests.ok.any() or has_too_many_failures(len(requests), requests.failed):
        return NoCause(Ambiguity.FAILED_REQUESTS)
    strains = [(trial.requests, trial.meta.strain) for trial in pool.trials if trial.meta.strain]
    if any(is_client_saturated(*strain) for strain in strains):
        return ClientLimit()
    if any(trial.meta.gpu_shared for trial in pool.trials):
        return NoCause(Ambiguity.SHARED_GPU)
    if len(pool.trials[0].meta.replicas) > 1:
        of_replicas = replicated.ReplicaEvidence(pool, server)
        return queues.why_requests_wait(of_replicas) or replicated.where_time_goes(of_replicas)
    evidence = Evidence(pool, server)
    return queues.why_requests_wait(evidence) or work.where_time_goes(evidence)
