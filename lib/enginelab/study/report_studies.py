"""Studies for the notebooks that measure nothing and only read stored runs."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from enginelab.common import resources
from enginelab.common.strict import Role, Strict
from enginelab.common.values import Amount, Name, Spread
from enginelab.study.keys import Slo


def _paths(value: Any) -> Any:
    if isinstance(value, str):
        return [value] if Path(value).exists() else value.split(",")
    return [str(item) for item in value] if isinstance(value, list | tuple) else value or []


Paths = Annotated[list[Name], BeforeValidator(_paths)]


class ReportStudy(Strict):
    notebook: Name
    out: Name | None = None
    runs: Paths = []

    @property
    def directory(self) -> Path:
        default = resources.runs_dir() / self.notebook.replace("_", "-")
        return Path(self.out).expanduser().absolute() if self.out else default

    def parameters(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True, exclude={"out"})


class ComparisonStudy(ReportStudy):
    runs: Annotated[Paths, Field(min_length=1)]
    slo: Slo | None = None
    demand: dict[str, Any] | None = None  # `rejudge` checks it, and takes an empty one as none
    margin_percent: Spread | None = None
    gpu_price_per_hour: Amount | None = None


class ClaimsStudy(ReportStudy):
    claims: Annotated[Name | None, Role.FILE] = None


REPORT_STUDIES: dict[str, type[ReportStudy]] = {
    "compare_runs": ComparisonStudy,
    "published_claims": ClaimsStudy,
}
