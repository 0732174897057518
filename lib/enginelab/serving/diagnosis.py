"""Name what went wrong with an engine, and the likely remedy."""

import re
import signal

_KNOWN = {
    r"out of memory|OutOfMemory|cudaMalloc failed|failed to allocate|No available memory for the cache"
    r"|larger than the available KV cache|Not enough memory|less than desired GPU memory"
    r"|Not? enough (?i:gpu) memory|leave no GPU memory|exceeds available Mamba cache": (
        "ran out of memory",
        "lower `context`, `max_sequences` or `memory_share`, quantize, or raise `tp`",
    ),
    (
        r"driver version is insufficient|unsatisfied condition: "
        r"cuda|driver on your system is too old|Error 80[34]"
    ): (
        "needs a newer driver",
        "upgrade the driver, or give an `image` built for an older CUDA",
    ),
    r"no kernel image is available": ("needs a build for this GPU", "give it an `image` or a newer release"),
    r"No such file or directory: '(ninja|nvcc)'|(ninja|nvcc): (command )?not found": (
        "could not compile its kernels",
        "install ninja in its environment, and put the CUDA toolkit's nvcc on PATH",
    ),
    r"Insufficient space in /dev/shm": ("found /dev/shm too small", "enlarge it, or lower `kv_offload_gb`"),
    r"could not select device driver|unresolvable CDI devices": (
        "could not be given a GPU",
        "install the NVIDIA Container Toolkit",
    ),
    r"unrecognized arguments|unexpected argument|invalid argument: -|No such option|invalid choice": (
        "refused an argument",
        "hold `args` against the engine's --help",
    ),
    r"[Aa]ddress already in use|port is already allocated": ("found its port taken", "run the study again"),
    r"No space left on device": ("filled the disk", "free some space, or move ENGINELAB_CACHE and HF_HOME"),
    r"Unsupported model type|are not supported for now|unknown model architecture|not recognize this arch": (
        "does not know this model's architecture",
        "use a newer `image`, or leave this arm out",
    ),
}
_ERROR = re.compile(r"\b\w*(Error|Exception): \S|\bpanicked at\b|GGML_ASSERT")


def explain(log_tail: str, status: int | None, when: str, subject: str = "the engine") -> str:
    """`status` is None if the program still runs, which makes the fault a hang."""
    for pattern, (what, remedy) in _KNOWN.items():
        if re.search(pattern, log_tail):
            return f"{subject} {what} {when}; {remedy}"
    if status is None:
        return f"{subject} hung {when}; lower the load, or raise the timeout if it is only slow"
    lines = [line.strip() for line in log_tail.splitlines() if line.strip()]
    error = next(filter(_ERROR.search, reversed(lines)), None)
    # SGLang kills itself after an error of its own, so that signal alone does not mean the kernel did.
    if status in (-signal.SIGKILL, 128 + signal.SIGKILL) and not error:
        why = "it was killed and logged no error, as when the host runs out of memory"
        return f"{subject} crashed {when}: {why}"
    crashed = f"{subject} crashed {when} with " + (
        f"signal {-status}" if status < 0 else f"exit status {status}"
    )
    if error:
        return f"{crashed}; its log's last error is: {error[:300]}"
    return f"{crashed}; its log ends: {lines[-1][:200]}" if lines else f"{crashed}; it logged nothing"
