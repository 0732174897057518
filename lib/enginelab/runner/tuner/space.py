"""Which settings an arm's search may try, and which need no launch to be ruled out."""

from dataclasses import replace

from enginelab import sizing
from enginelab.common.errors import InputError
from enginelab.engines.knobs import Knob, Workplace, changes_answers
from enginelab.serving import command
from enginelab.serving.fitting import deployment_of
from enginelab.serving.model_files import expected_files
from enginelab.serving.runtimes import machine
from enginelab.serving.setup import Setup, set_up
from enginelab.study.schema import Study
from enginelab.study.vary import Changes, in_words


def knobs_of(study: Study, name: str, setup: Setup | None) -> list[Knob]:
    """The arm's `vary`, or else its engine's own. Those that change answers need `quality`."""
    arm, declared = study.resolved_arms[name], []
    if setup:
        declared = setup.engine.knobs(Workplace(study.points[0].users, bool(setup.gpus), machine.cores()))
    if arm.vary:
        known = {knob.key: knob for knob in declared}
        return [replace(known.get(key, Knob(key, ())), values=values) for key, values in arm.vary.items()]
    return [knob for knob in declared if knob.values and (study.quality or not changes_answers(knob.key))]


def check_vary(study: Study, name: str) -> None:
    """Refuse a value of the user's before the first launch, and not when its turn comes."""
    for key, values in study.arms[name].vary.items():
        if changes_answers(key) and not study.quality:
            raise InputError(f"arms.{name}.vary: `{key}` changes the answers, so tuning it needs `quality`")
        for value in values:
            if study.secrets.blank(str(value)) != str(value):
                raise InputError(
                    f"arms.{name}.vary: a value of `{key}` looks like a secret, and would be stored"
                )
            trying = f"{name} with {in_words({key: value})[0]}"
            command.refuse_address_flags(
                trying, study.with_variants({trying: (name, {key: value})}).arms[trying]
            )


def why_ruled_out(study: Study, name: str, changes: Changes, tried: list[Changes]) -> str | None:
    try:
        variant, setup = _variant(study, name, changes)
    except InputError:
        return "the engine cannot combine these settings"
    if not setup:
        return None
    if deployment := deployment_of(variant, setup):
        tokens, slots = setup.arm.context or study.longest_tokens or 1, 1
        if setup.engine.has_slots and study.longest_tokens:  # it reserves them all as it starts
            tokens, slots = study.longest_tokens, setup.arm.max_sequences or 1
        if why := sizing.why_not_fit(deployment, tokens, slots):
            return f"by arithmetic it cannot start: {why}"
    if any(_launch(variant, setup) == _launch(*_variant(study, name, each)) for each in tried):
        return "it makes the same launch as an earlier one"
    return None


def _variant(study: Study, name: str, changes: Changes) -> tuple[Study, Setup | None]:
    variant = study.with_variants({name: (name, changes)})
    return variant, set_up(variant, name)


def _launch(study: Study, setup: Setup | None) -> object:
    """All that tells one launch from another, in any order of its flags."""
    if not setup:
        return None
    plan = command.build(setup, study, expected_files(setup), command.Demand(study.longest_tokens or 1), 0)
    words = plan.host.argv
    pairs = sorted(
        (word, after) for word, after in zip(words, [*words[1:], "-"], strict=True) if word[:1] == "-"
    )
    flags = [(flag, "" if after[:1] == "-" else after) for flag, after in pairs]
    rest = setup.arm.model_dump(
        include={"model", "revision", "gguf", "dtype", "quantization", "image", "executable", "api"}
    )
    return flags, plan.host.env, setup.arm.extra_body, rest, setup.arm.speculation
