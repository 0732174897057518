"""Play a case's repeats."""

from collections import Counter

from enginelab.stats.trial import Pool, TrialStats
from scripted_engine.account import Account
from scripted_engine.cases import Case
from scripted_engine.exports import replicated_trial_of, trial_of
from scripted_engine.scheduler import simulate
from scripted_engine.truth import Truth


def accounts_of(case: Case) -> list[Account]:
    return [simulate(case.server, case.load, 10 * case.seed + repeat) for repeat in range(case.repeats)]


def truth_of(accounts: list[Account]) -> Truth:
    whole = Account(
        [request for account in accounts for request in account.requests],
        sum((account.waited_s for account in accounts), Counter()),
        sum((account.worked_s for account in accounts), Counter()),
    )
    return Truth.of(whole)


def pool_of(case: Case, accounts: list[Account]) -> Pool:
    trials = (trial_of(case, account, repeat) for repeat, account in enumerate(accounts))
    return Pool([TrialStats.of(trial, case.point) for trial in trials])


def replicated_pool_of(case: Case, accounts: list[Account]) -> Pool:
    return Pool([TrialStats.of(replicated_trial_of(case, accounts), case.point)])
