"""An arm: one engine with one set of settings, in a vocabulary common to all engines."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, JsonValue, field_validator, model_validator

from enginelab.common.strict import Strict
from enginelab.common.values import Amount, Count, Indexes, Lower, Name, Share, Text, Word, Words
from enginelab.load.wire.apis import known_api, split_url

_SECRET = re.compile(
    r"(^|[-_])(token|secret|password|api[-_]?keys?|(access|subscription)[-_]key|authorization|cookie)$", re.I
)
_SPELLINGS = {"bf16": "bfloat16", "fp16": "float16", "f16": "float16", "half": "float16", "fp32": "float32"}
_ENGINE_SPELLINGS = {"llamacpp": "llama.cpp", "llama-cpp": "llama.cpp", "trtllm": "tensorrt-llm"}


def _dtype(value: Any) -> Any:
    return _SPELLINGS.get(value.lower(), value.lower()) if isinstance(value, str) else value


def _method_only(value: Any) -> Any:
    return {"method": value} if isinstance(value, str) else value


class Speculation(Strict):
    method: Annotated[Literal["mtp", "eagle3", "ngram"], Lower]
    tokens: Count = 3  # drafted at each step
    model: Name | None = None  # the draft model

    @model_validator(mode="after")
    def _draft_model(self) -> Self:
        if (self.method == "eagle3") != (self.model is not None):
            raise ValueError("`model` names the draft model, which eagle3 needs and the others do not take")
        return self


class Launch(Strict):
    """Settings of an engine that enginelab starts. A study gives them to all arms; an arm overrides them."""

    revision: Name | None = None
    runtime: Annotated[Literal["docker", "podman", "apptainer", "conda", "local"], Lower] | None = None
    gpus: Indexes | None = None
    tp: Count | None = None
    dtype: Annotated[Literal["bfloat16", "float16", "float32"], BeforeValidator(_dtype)] | None = None
    quantization: Word | None = None
    kv_dtype: Word | None = None
    gguf: Name | None = None
    max_sequences: Count | None = None
    memory_share: Share | None = None
    prefix_caching: bool | None = None
    speculation: Annotated[Speculation, BeforeValidator(_method_only)] | None = None
    kv_offload_gb: Amount | None = None
    kv_offload_backend: Annotated[Literal["native", "lmcache"], Lower] | None = None


class Shared(Launch):
    """Every key that both a study and an arm may hold."""

    model: Name | None = None
    context: Count | None = None
    api: Annotated[Word, AfterValidator(known_api)] | None = None
    api_key_env: Name | None = None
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


class Arm(Shared):
    engine: Word | None = None
    url: Name | None = None
    image: Name | None = None
    executable: Words = []
    args: Words = []
    without_flags: Words = []  # of ours, for a fork or a release that lacks them
    env: dict[Name, Text] = {}

    @field_validator("engine")
    @classmethod
    def _spelling(cls, engine: str | None) -> str | None:
        return engine and _ENGINE_SPELLINGS.get(engine, engine)

    @field_validator("url")
    @classmethod
    def _valid_url(cls, url: str | None) -> str | None:
        if url:
            split_url(url)
        return url

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.engine and not self.url:
            raise ValueError("an arm needs an `engine` to launch, or the `url` of a running server")
        launch_keys = [*Launch.model_fields, "image", "executable", "args", "without_flags", "env"]
        if self.url and (key := next((key for key in launch_keys if key in self.given()), None)):
            raise ValueError(f"`{key}` cannot be applied to a server that is already running")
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


def is_secret(name: str) -> bool:
    return bool(_SECRET.search(name))
