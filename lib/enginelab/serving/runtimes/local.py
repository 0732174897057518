"""A program on this machine."""

from contextlib import suppress

import psutil

from enginelab.serving.runtimes.program import OWNER_VARIABLE, HostCommand, Program, is_alive


def gpu_env(gpus: tuple[int, ...]) -> dict[str, str]:
    # CUDA numbers GPUs fastest first unless told to number them as nvidia-smi does.
    order = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if gpus else {}
    return order | {"CUDA_VISIBLE_DEVICES": ",".join(map(str, gpus))}


def command(program: Program) -> HostCommand:
    return HostCommand(program.argv, gpu_env(program.gpus) | program.env, program.secrets)


def remove_leftovers() -> list[str]:
    """Kill the processes of runs that have ended."""
    removed = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if (token := process.environ().get(OWNER_VARIABLE)) and not is_alive(token):
                name = process.name()
                process.kill()
                removed.append(f"process {process.pid} ({name})")
    return removed
