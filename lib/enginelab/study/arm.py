"""An arm: one engine with one set of settings, or a server that is already running."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, JsonValue, ValidationError, field_validator, model_validator

from enginelab.common.strict import Role, explain
from enginelab.common.text import unknown
from enginelab.common.values import Count, Lower, Name, Text, Values, Word, Words
from enginelab.engines import ENGINES, canonical_name, check_settings
from enginelab.engines.base import Engine
from enginelab.engines.flags import last_value
from enginelab.engines.parallel import Layout, ParallelFlags
from enginelab.engines.router import DEFAULT_POLICY, ROUTED_APIS, SESSION_HEADER, Policy
from enginelab.engines.settings import LaunchSettings
from enginelab.load.wire.apis import Address, known_api
from enginelab.study.vary import Changes, applied, check_vary

MAX_REPLICAS = 64
_SECRET = re.compile(
    r"(^|[-_])(token|secret|password|api[-_]?keys?|(access|subscription)[-_]key|authorization|cookie)$", re.I
)


class SharedKeys(LaunchSettings):
    """Every key that both a study and an arm may hold."""

    model: Name | None = None
    context: Count | None = None
    api: Annotated[Word, AfterValidator(known_api)] | None = None
    api_key_env: Annotated[Name | None, Role.MAY_CHANGE] = None
    headers: dict[Name, Name] = {}
    extra_body: dict[str, JsonValue] = {}

    @field_validator("api_key_env")
    @classmethod
    def _is_a_name(cls, name: str | None) -> str | None:
        if name and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
            raise ValueError("expected the name of an environment variable, in capitals, not the key itself")
        return name

    @field_validator("headers")
    @classmethod
    def _no_secret_header(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if not re.fullmatch(r"[\w-]+", name, re.ASCII):
                raise ValueError(f"'{name}' is not a header's name")
            if is_secret(name) and "${" not in value:
                raise ValueError(f"{name} would be stored with the run; export it and write ${{NAME}} here")
        return headers


class Arm(SharedKeys):
    engine: Annotated[Word, AfterValidator(canonical_name)] | None = None
    url: Name | None = None
    image: Name | None = None
    executable: Words = []
    args: Words = []
    without_flags: Words = []  # of ours, for a fork or a release that lacks them
    env: dict[Name, Text] = {}
    replicas: Annotated[Count, Field(le=MAX_REPLICAS)] | None = None
    router: Annotated[Policy, Lower] | None = None
    vary: dict[Name, Values] = {}

    @field_validator("vary")
    @classmethod
    def _can_vary(cls, given: dict[str, list[JsonValue]]) -> dict[str, list[JsonValue]]:
        check_vary(given, cls.model_fields.keys() - {"vary", "url", "headers", "api_key_env"})
        return given

    @field_validator("url")
    @classmethod
    def _valid_url(cls, url: str | None) -> str | None:
        if url:
            Address.of(url)
        return url

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.engine and not self.url:
            raise ValueError("an arm needs an `engine` to launch, or the `url` of a running server")
        launch_keys = [*LaunchSettings.model_fields, "image", "executable", "args", "without_flags", "env"]
        launch_keys += ["replicas", "router"]
        if self.url and (key := next((key for key in launch_keys if key in self.given()), None)):
            raise ValueError(f"`{key}` cannot be applied to a server that is already running")
        if (self.router or "router" in self.vary) and not (self.replicas or "replicas" in self.vary):
            raise ValueError("`router` chooses among an arm's replicas, so it needs `replicas`")
        if self.image and (self.executable or self.runtime in ("local", "conda")):
            raise ValueError("`image` needs a container runtime, and `executable` needs `runtime: local`")
        if self.image and not re.fullmatch(r"[\w/.~][\w./:@+~-]*", self.image):
            raise ValueError(f"'{self.image}' is not the name of an image")
        for name in self.env:
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                raise ValueError(f"'{name}' is not the name of an environment variable")
        flags = (arg.partition("=")[0] for arg in self.args if arg.startswith("--"))
        secret_flags = [flag for flag in flags if re.fullmatch(r"--(api.keys?|hf.token)", flag)]
        for name in [*filter(is_secret, self.env), *secret_flags]:
            raise ValueError(f"{name} would be stored with the run; export it, and name it in `api_key_env`")
        return self

    @property
    def engine_spec(self) -> Engine | None:
        """What enginelab knows of this arm's engine, or None if the arm names no known engine."""
        return ENGINES.get(self.engine or "")

    def own_option(self, *names: str) -> str | None:
        in_args = last_value(self.args, names)
        in_env = next((self.env[name] for name in names if name in self.env), None)
        return in_env if in_args is None else in_args

    @property
    def layout(self) -> Layout:
        """How many GPUs one replica takes, and how it divides them."""
        rules = self.engine_spec.parallel if self.engine_spec else ParallelFlags()
        return rules.layout(self, self.replica_count)

    @property
    def replica_count(self) -> int:
        return self.replicas or 1

    @property
    def total_gpus(self) -> int:
        """Of all its replicas. Like the layout, it counts one for a replica that will run on a CPU."""
        return self.layout.gpus * self.replica_count

    @property
    def router_policy(self) -> Policy | None:
        """None if it has no router. A single replica gets one only if the arm names a policy."""
        return self.router or (DEFAULT_POLICY if self.replica_count > 1 else None)

    @property
    def separate_caches(self) -> int:
        """Replicas' caches add up only if each session stays on one. Otherwise each holds every session."""
        return self.replica_count if self.router == "cache_aware" else 1

    def changed(self, changes: Changes) -> "Arm":
        """Raises ValueError if the changes make no valid arm."""
        try:
            return Arm.model_validate(applied(self.model_dump(mode="json", exclude_unset=True), changes))
        except ValidationError as invalid:
            raise ValueError(explain(invalid)) from None

    def check_engine(self) -> None:
        """Raise ValueError for whatever the engine cannot do. Call it after inheriting the study's keys."""
        if not (engine := self.engine_spec):
            if self.engine:
                raise ValueError(unknown("engine", self.engine, ENGINES))
            return
        check_settings(engine, self)
        if self.router_policy:
            self._check_router(engine)
        if self.api_key_env and not self.url and not engine.api_key_variable:
            raise ValueError(f"{engine.name} reads no key from its environment; remove `api_key_env`")

    def _check_router(self, engine: Engine) -> None:
        if engine.router_problem:
            raise ValueError(
                f"{engine.name} cannot run behind the router, since {engine.router_problem}; "
                "remove `replicas`, and let `demand` predict a fleet from one server"
            )
        if (api := self.api or engine.api) not in ROUTED_APIS:
            raise ValueError(f"the router does not pass on the {api} API; use {' or '.join(ROUTED_APIS)}")
        options = self.extra_body.get("stream_options")
        if isinstance(options, dict) and (dropped := sorted(options.keys() - {"include_usage"})):
            raise ValueError(f"the router drops `stream_options.{dropped[0]}`; remove it from `extra_body`")
        if self.router == "cache_aware" and SESSION_HEADER.lower() in map(str.lower, self.headers):
            raise ValueError(f"`cache_aware` sets {SESSION_HEADER} itself; remove it from `headers`")


def is_secret(name: str) -> bool:
    return bool(_SECRET.search(name))
