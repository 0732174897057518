"""A server that answers, whoever started it."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from enginelab.common import web
from enginelab.common.errors import InputError
from enginelab.engines.base import Engine
from enginelab.load.client import Client
from enginelab.study.arm import Arm
from enginelab.study.schema import Study

_REFERENCE = re.compile(r"\$\{(\w+)\}")
_DEFAULT_KEY = "ENGINELAB_API_KEY"


def secrets_of(name: str, arm: Arm) -> dict[str, str]:
    """The environment variables that the arm's requests draw on."""
    variables = [variable for value in arm.headers.values() for variable in _REFERENCE.findall(value)]
    secrets = {
        each: os.environ.get(each, "").strip() for each in filter(None, [_key_variable(arm), *variables])
    }
    for variable, value in secrets.items():
        if not value or not value.isprintable():
            raise InputError(f"arms.{name} needs the environment variable {variable} set to one line of text")
    return secrets


def _key_variable(arm: Arm) -> str | None:
    # Never OPENAI_API_KEY unasked: that would hand the user's key to any server that they measure.
    return arm.api_key_env or (_DEFAULT_KEY if arm.url and os.environ.get(_DEFAULT_KEY) else None)


def api_of(arm: Arm, needs_chat: bool) -> str:
    """Choose raw completions where the workload allows, since engines apply different chat templates."""
    default = arm.engine_spec.api if arm.engine_spec else "completions"
    return arm.api or ("chat" if needs_chat else default)


@dataclass
class Endpoint:
    url: str
    model: str
    api: str
    engine: Engine | None
    study: Study
    name: str

    def __post_init__(self) -> None:
        arm = self.study.resolved_arms[self.name]
        secrets = secrets_of(self.name, arm)
        self.secrets = list(secrets.values())
        self.headers = {"Authorization": f"Bearer {secrets[key]}"} if (key := _key_variable(arm)) else {}
        for header, value in arm.headers.items():
            self.headers[header] = _REFERENCE.sub(lambda found: secrets[found[1]], value)
        self.own_fields: dict[str, Any] = dict(arm.extra_body)
        self.refused_fields: set[str] = set()

    @property
    def forcing_fields(self) -> dict[str, Any]:
        if not self.study.forces_length or self.api not in ("chat", "completions"):
            return {}
        return dict(self.engine.force_length) if self.engine else {"ignore_eos": True}

    def client(
        self,
        count_tokens: Callable[[str], int] | None = None,
        *,
        forced: bool = True,
        timeout_s: float | None = None,
    ) -> Client:
        fields = (
            (self.forcing_fields if forced else {}) | dict.fromkeys(self.refused_fields) | self.own_fields
        )
        return Client(
            self.url,
            self.model,
            api=self.api,
            streaming=self.study.streaming,
            headers=self.headers,
            extra_body=fields,
            timeout_s=timeout_s or self.study.timeout_s,
            count_tokens=count_tokens,
        )

    def get(self, path: str, timeout_s: float = 3) -> web.Response:
        return web.call(self.url + path, headers=self.headers, timeout_s=timeout_s)

    def version(self) -> str | None:
        if not (self.engine and self.engine.version_at):
            return None
        path, key = self.engine.version_at
        version = self.get(path).json().get(key)
        return str(version)[:100] if version else None

    def served_models(self) -> list[str]:
        listed = self.get("/v1/models").json().get("data")
        models = listed if isinstance(listed, list) else []
        return [str(each.get("id")) for each in models if isinstance(each, dict)]
