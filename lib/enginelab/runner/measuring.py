"""Measure a study in a child process: a kernel's event loop and GIL would distort the clock."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from enginelab.common.errors import InputError, LabError
from enginelab.runner.progress import Update
from enginelab.study.schema import Study


def measure_in_child(study: Study, show: Callable[[Update], None]) -> Path:
    """Returns the run's directory."""
    with tempfile.TemporaryFile() as noise:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", "enginelab.runner.child"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=noise,
            text=True,
            env=os.environ | {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"},
            start_new_session=True,  # Ctrl-C reaches it once, through us
        )
        assert child.stdin and child.stdout
        message = {}
        try:
            child.stdin.write(json.dumps(study.parameters()) + "\n")
            child.stdin.flush()
            for line in child.stdout:
                if "update" in (message := json.loads(line)):
                    show(Update(**message["update"]))
        finally:
            with suppress(BrokenPipeError):
                child.stdin.close()
            child.stdout.close()
            child.wait()  # its engine is gone before we return
        noise.seek(0)
        last_words = noise.read()[-2000:].decode(errors="replace")
    if "done" in message:
        return Path(message["done"])
    if "refused" in message:
        raise InputError(message["refused"])
    if "interrupted" in message:
        raise KeyboardInterrupt
    cause = message.get("crashed") or f"exit status {child.returncode} {last_words}".strip()
    raise LabError(f"the measuring process ended early; running again resumes. The cause: {cause}")
