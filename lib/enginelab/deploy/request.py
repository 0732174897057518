"""The options of `deploy`, checked."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field

from enginelab.common.errors import InputError
from enginelab.common.strict import Strict
from enginelab.common.values import Count, Lower
from enginelab.deploy.fleet import MAX_REPLICAS
from enginelab.engines.router import Policy


class DeployRequest(Strict):
    context: Count | None
    max_sequences: Count | None
    replicas: Annotated[Count, Field(le=MAX_REPLICAS)] | None
    router: Annotated[Policy, Lower] | None
    format: Annotated[Literal["compose", "kubernetes"], Lower]

    @classmethod
    def of(cls, **given: Any) -> Self:
        try:
            return cls.parse(given)
        except InputError as fault:
            raise InputError(f"--{fault}".replace("max_sequences", "max-sequences")) from None
