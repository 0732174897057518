"""A server that answers, whoever started it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from enginelab.common import web
from enginelab.common.errors import InputError
from enginelab.engines import ENGINES, router
from enginelab.engines.base import FORCE_LENGTH, Engine
from enginelab.load.client import AimedClient, Client
from enginelab.load.wire.apis import Address, dialect
from enginelab.study.arm import Arm
from enginelab.study.schema import Study
from enginelab.study.secrets import REFERENCE

_DEFAULT_KEY = "ENGINELAB_API_KEY"


def secrets_of(name: str, arm: Arm) -> dict[str, str]:
    """The environment variables that the arm's requests draw on."""
    variables = [variable for value in arm.headers.values() for variable in REFERENCE.findall(value)]
    secrets = {
        variable: os.environ.get(variable, "").strip()
        for variable in filter(None, [_key_variable(arm), *variables])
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
    replica_urls: Sequence[str] = ()  # if `url` is that of our router

    def __post_init__(self) -> None:
        arm = self.study.resolved_arms[self.name]
        secrets = secrets_of(self.name, arm)
        self.secrets = self.study.secrets
        self.headers = {"Authorization": f"Bearer {secrets[key]}"} if (key := _key_variable(arm)) else {}
        for header, value in arm.headers.items():
            self.headers[header] = REFERENCE.sub(lambda found: secrets[found[1]], value)
        self.own_fields: dict[str, Any] = dict(arm.extra_body)
        self.refused_fields: set[str] = set()
        self.address = Address.of(self.url)
        self.request_url = self.url_for(self.api)

    @property
    def replicas(self) -> list["Endpoint"]:
        """Each engine itself, past any router of ours."""
        replicas = [replace(self, url=url, replica_urls=()) for url in self.replica_urls]
        for replica in replicas:
            replica.refused_fields = self.refused_fields
        return replicas or [self]

    @property
    def keeps_sessions(self) -> bool:
        """Whether it is a router of ours that sends all of a session's turns to one replica."""
        return bool(self.replica_urls) and self.study.resolved_arms[self.name].router == "cache_aware"

    def url_for(self, api: str) -> str:
        return self.address.url_of(dialect(api, self.study.streaming).path, self.model)

    @property
    def forcing_fields(self) -> dict[str, Any]:
        if not self.study.forces_length or not dialect(self.api).forces_length:
            return {}
        return dict(self.engine.force_length if self.engine else FORCE_LENGTH)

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
        return AimedClient(
            self.request_url,
            self.model,
            self.secrets,
            session_header=router.SESSION_HEADER if self.keeps_sessions else None,
            api=self.api,
            streaming=self.study.streaming,
            headers=self.headers,
            extra_body=fields,
            timeout_s=timeout_s or self.study.timeout_s,
            count_tokens=count_tokens,
        )

    def get(self, path: str, timeout_s: float = 3) -> web.Response:
        return web.call(self.address.url_of(path), headers=self.headers, timeout_s=timeout_s)

    def version(self) -> str | None:
        """A server of an unnamed engine is asked at each engine's route."""
        engines = [self.engine] if self.engine else ENGINES.values()
        for path, key in dict.fromkeys(engine.version_at for engine in engines if engine.version_at):
            answer = self.get(path)
            if version := answer.json().get(key):
                return self.secrets.blank(str(version))[:100]
            if answer.status is None:
                break
        return None

    def served_models(self) -> dict[str, dict[str, Any]]:
        listed = self.get("/v1/models").json().get("data")
        models = listed if isinstance(listed, list) else []
        return {str(model.get("id")): model for model in models if isinstance(model, dict)}
