"""The engines, one module of facts each."""

from enginelab.common.errors import InputError
from enginelab.common.text import join, unknown
from enginelab.engines import llamacpp, lmdeploy, ollama, sglang, tensorrt_llm, tgi, transformers, vllm
from enginelab.engines.base import Engine
from enginelab.study.arm import Arm

_MODULES = (vllm, sglang, tgi, tensorrt_llm, lmdeploy, llamacpp, ollama, transformers)
ENGINES: dict[str, Engine] = {module.ENGINE.name: module.ENGINE for module in _MODULES}
_TRANSLATED = sorted({setting for engine in ENGINES.values() for setting in engine.settings})


def engine_of(name: str, arm: Arm) -> Engine | None:
    """None for a server of an unnamed kind. Refuses whatever the engine cannot honour."""
    if arm.engine is None:
        return None
    if arm.engine not in ENGINES:
        raise InputError(f"arms.{name}: {unknown('engine', arm.engine, ENGINES)}")
    engine = ENGINES[arm.engine]
    for setting in _TRANSLATED:
        value = (
            arm.speculation.method if setting == "speculation" and arm.speculation else getattr(arm, setting)
        )
        if value is None or (setting, value) in (("tp", 1), ("kv_dtype", "auto")):
            continue
        way_out = f"remove it, or write `{setting}: null` on this arm"
        if setting not in engine.settings:
            raise InputError(f"arms.{name}: {engine.name} has no `{setting}` setting; {way_out}")
        if (values := engine.settings[setting]) is not None and value not in values:
            taken = join(str(each).lower() for each in values)
            raise InputError(
                f"arms.{name}: {engine.name} cannot do `{setting}: "
                f"{str(value).lower()}`, only {taken}; {way_out}"
            )
    if arm.kv_offload_backend and not arm.kv_offload_gb:
        raise InputError(f"arms.{name}: `kv_offload_backend` needs `kv_offload_gb`")
    if arm.kv_offload_gb and arm.prefix_caching is False:
        raise InputError(f"arms.{name}: `kv_offload_gb` extends the prefix cache, which this arm turns off")
    if arm.api_key_env and not arm.url and not engine.api_key_variable:
        raise InputError(
            f"arms.{name}: {engine.name} reads no key from its environment; remove `api_key_env`"
        )
    return engine
