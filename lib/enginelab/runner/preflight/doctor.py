"""What `doctor` finds."""

from collections.abc import Callable

from enginelab.common import resources, web
from enginelab.common.errors import LaunchError
from enginelab.load import selftest
from enginelab.load.wire.apis import Address
from enginelab.runner.preflight.fit_warnings import fit_warnings
from enginelab.serving import checks, command, disk
from enginelab.serving.checks import Diagnostic, Diagnostics
from enginelab.serving.model_files import ModelFiles
from enginelab.serving.prepare import check_flags
from enginelab.serving.runtimes import CONTAINERS, conda, gpus, machine, platforms
from enginelab.serving.setup import Setup, set_up
from enginelab.sizing.units import size
from enginelab.study.schema import Study
from enginelab.workloads.sources import Sources
from enginelab.workloads.tokenizer import find_tokenizer
from enginelab.workloads.workload import Workload


def machine_diagnostics() -> Diagnostics:
    about = machine.describe()
    yield Diagnostic("ok", f"{about.cores} cores of {about.cpu}, {size(about.memory_bytes)} of memory")
    cache = resources.cache_dir()
    yield Diagnostic("ok", f"{size(disk.free_bytes(cache))} of disk free for {cache}")
    for gpu in gpus.detect():
        users = checks.other_users((gpu.index,))
        text = f"GPU {gpu.index}: {gpu.name}, {size(gpu.memory_bytes or 0)}, driver {about.driver}"
        yield Diagnostic("warning", f"{text}, in use by {users}") if users else Diagnostic("ok", text)
    if other := platforms.other_platform():
        yield Diagnostic("warning", f"{other}; {platforms.WHERE_WE_LAUNCH}")
    elif not about.gpus:
        yield Diagnostic("warning", "no NVIDIA GPU, so only CPU studies and running servers can be measured")
    problems = {name: runtime.problem() for name, runtime in CONTAINERS.items()}
    working = [name for name, problem in problems.items() if problem is None]
    if working:
        yield Diagnostic("ok", f"container runtime: {', '.join(working)}")
    else:
        yield Diagnostic("warning", f"no container runtime: {'; '.join(filter(None, problems.values()))}")


def timing_diagnostics() -> Diagnostics:
    levels = list(selftest.levels())
    accurate = [level for level in levels if level.is_accurate]
    if accurate:
        most = accurate[-1]
        timed = f"one process timed {most.streams:,} streams and {most.tokens_per_s:,.0f} tokens/s"
        yield Diagnostic("ok", f"{timed}, with first tokens within {most.error_p99_ms:.2f} ms at p99")
    last = levels[-1]
    if not last.is_accurate:
        fault = (
            f"first tokens were {last.error_p99_ms:.1f} ms off at p99, "
            f"and sends {last.late_share:.0%} of a request late"
        )
        yield Diagnostic(
            "ok" if accurate else "warning", f"at {last.streams:,} streams it fell behind: {fault}"
        )
    processes = machine.cores() // 2
    if processes > 1:
        yield Diagnostic("ok", f"a heavier cell spreads over up to {processes} processes")


def planned_workload(study: Study) -> Workload:
    """For its lengths. It downloads no tokenizer."""
    tokenizer = find_tokenizer(study, offline=True)[0] if study.input_file else None
    return Workload(study, 0, tokenizer, Sources.read(study, planning=True))


def arm_diagnostics(
    study: Study, name: str, workload: Workload, downloads: disk.Downloads, say: Callable[[str], None]
) -> Diagnostics:
    setup = set_up(study, name)
    if setup is None:
        yield _url_diagnostic(study, study.resolved_arms[name].url or "")
        return
    diagnostics = checks.check(setup, downloads)
    yield from diagnostics
    yield from (Diagnostic("warning", note) for note in setup.notes)
    if diagnostics[-1].level != "failed":
        yield from fit_warnings(study, setup, workload)
        yield from _flag_diagnostics(study, setup, say)


def _url_diagnostic(study: Study, url: str) -> Diagnostic:
    response = web.call(Address.of(url).url_of("/v1/models"))
    shown_url = study.secrets.blank(url)
    if response.status:
        return Diagnostic("ok", f"{shown_url} answers")
    return Diagnostic("failed", f"cannot reach {shown_url}: {response.text}")


def _flag_diagnostics(study: Study, setup: Setup, say: Callable[[str], None]) -> Diagnostics:
    if setup.runtime == "conda":
        is_here = conda.is_installed(setup.engine.conda_specs)
    else:
        is_here = not setup.image or CONTAINERS[setup.runtime].digest(setup.image) is not None
    if not is_here:
        yield Diagnostic("ok", "the engine is fetched on first use, and its flags are checked then")
        return
    draft = setup.arm.speculation.model if setup.arm.speculation else None
    files = ModelFiles(str(resources.cache_dir()), draft)
    try:
        plan = command.build(setup, study, files, command.LargestRequest(study.longest_tokens), 1)
        yield from check_flags(setup, plan, say)
    except LaunchError as fault:
        yield Diagnostic("failed", str(fault))
