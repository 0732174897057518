"""Compare LLM inference engines on equal work. docs/python.md lists the whole public API."""

from typing import TYPE_CHECKING, Any

from enginelab.common.errors import InputError, LabError

if TYPE_CHECKING:
    from enginelab.report.run import Run, load_run

__all__ = ["InputError", "LabError", "Run", "load_run"]


def __getattr__(name: str) -> Any:
    # On demand, since the measuring side must not import pandas.
    if name in ("Run", "load_run"):
        from enginelab.report import run

        return getattr(run, name)
    raise AttributeError(f"module 'enginelab' has no attribute '{name}'")
