"""Before the first launch: refuse bad input, check each arm, then fetch what those that passed need."""

import importlib.util
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from dataclasses import dataclass, field, replace

from enginelab.common.errors import InputError, LaunchError
from enginelab.quality.plan import demand
from enginelab.runner.preflight.fit_warnings import fit_warnings, unsized_slots
from enginelab.serving import checks, command
from enginelab.serving.disk import Downloads
from enginelab.serving.endpoint import secrets_of
from enginelab.serving.prepare import Prepared, check_flags, prepare, without_absent_flags
from enginelab.serving.setup import Setup, set_up
from enginelab.store.records import Launch
from enginelab.study.schema import Study
from enginelab.workloads.workload import Workload


def set_up_all(study: Study, *, planning: bool = False) -> dict[str, Setup | None]:
    """Raises InputError for whatever is wrong with an arm on any machine."""
    if study.cluster and not planning and not importlib.util.find_spec("distributed"):
        raise InputError("`cluster` needs Dask: install enginelab with its `dask` extra")
    setups = {name: set_up(study, name, planning=planning) for name in study.arms}
    for name, arm in study.resolved_arms.items():
        if not planning:
            secrets_of(name, arm)
        command.refuse_address_flags(name, arm)
    return setups


@dataclass
class Readiness:
    prepared: dict[str, Prepared | None] = field(default_factory=dict)  # None for an arm with a `url`
    failures: dict[str, str] = field(default_factory=dict)


def make_ready(
    study: Study,
    arms: Iterable[str],
    workload: Workload,
    revisions: MutableMapping[str, str],
    earlier: Mapping[str, Launch],
    say: Callable[[str], None],
    on_failure: Callable[[str, str], None] | None = None,
) -> Readiness:
    """`earlier` has the last launch of each arm that has been measured.

    `on_failure` gets an arm and its cause at once, since the other arms' downloads may take long.
    """
    ready = Readiness()
    downloads = Downloads()
    needed = demand(study, workload)
    passed = []

    def warn(name: str, diagnostics: list[checks.Diagnostic]) -> None:
        for diagnostic in diagnostics:
            if diagnostic.level == "warning":
                say(f"{name}: warning: {diagnostic.text}")

    def fail(name: str, cause: str) -> None:
        ready.failures[name] = cause
        if on_failure:
            on_failure(name, cause)

    for name in arms:
        setup = set_up(study, name)
        if setup is None:
            ready.prepared[name] = None
            continue
        setup = replace(setup, earlier=earlier.get(name))
        diagnostics = checks.check(setup, downloads)
        warn(name, diagnostics)
        if diagnostics[-1].level == "failed":
            fail(name, diagnostics[-1].text)
        else:
            warn(name, fit_warnings(study, setup, workload))
            passed.append(setup)
    for setup in passed:
        try:
            prepared = prepare(setup, revisions, say)
            plan = command.build(setup, study, prepared.files, needed, setup.engine.port)
            warn(setup.name, [*check_flags(setup, plan, say), *unsized_slots(setup, plan)])
            ready.prepared[setup.name] = replace(prepared, setup=without_absent_flags(setup, plan, say))
        except LaunchError as fault:
            fail(setup.name, str(fault))
    return ready
