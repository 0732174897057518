"""Which settings an arm's search may try, and which need no launch to be ruled out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from enginelab import sizing
from enginelab.common.errors import InputError
from enginelab.engines.knobs import Knob, Workplace, changes_answers
from enginelab.serving import command
from enginelab.serving.fitting import deployment_of
from enginelab.serving.model_files import expected_files, model_type_of
from enginelab.serving.runtimes import machine
from enginelab.serving.setup import Setup, set_up
from enginelab.store.records import fingerprint
from enginelab.study.schema import Study
from enginelab.study.vary import Changes, in_words

# The settings that tell launches apart without showing in a flag.
_BESIDE_FLAGS = {
    *("model", "revision", "gguf", "dtype", "quantization", "image", "executable", "api"),
    *("extra_body", "speculation", "replicas", "router"),
}


class TuningSpace:
    def __init__(self, study: Study, setups: Mapping[str, Setup | None]) -> None:
        self._study = study
        self._setups = setups
        self._knobs: dict[str, list[Knob]] = {}
        self._signatures: set[tuple[str, str | None]] = set()  # of the earlier launches, with their arms
        self._launches_read: Counter[str] = Counter()

    def knobs(self, arm: str) -> Sequence[Knob]:
        """The arm's `vary`, or else its engine's own. Those that change answers need `quality`."""
        if arm not in self._knobs:
            self._knobs[arm] = self._find_knobs(arm)
        return self._knobs[arm]

    def why_ruled_out(self, arm: str, changes: Changes, launched: Sequence[Changes]) -> str | None:
        """`launched` only grows from call to call, so each of its items is read once."""
        try:
            variant = self._study.with_variants({arm: (arm, changes)})
            setup = set_up(variant, arm)
        except InputError:
            return "the engine cannot combine these settings"
        if not setup:
            return None
        if why := _why_not_fit(variant, setup):
            return f"by arithmetic it cannot start: {why}"
        plan = _launch_plan(variant, setup)
        if plan.command.conflict:
            return f"it cannot start: {plan.command.conflict}"
        for earlier in launched[self._launches_read[arm] :]:
            self._signatures.add((arm, self._signature(arm, earlier)))
        self._launches_read[arm] = len(launched)
        if (arm, _launch_signature(setup, plan)) in self._signatures:
            return "it makes the same launch as an earlier one"
        return None

    def _find_knobs(self, arm: str) -> list[Knob]:
        study = self._study
        declared: Sequence[Knob] = []
        if setup := self._setups[arm]:
            declared = setup.engine.knobs(_workplace(study, setup))
        if vary := study.resolved_arms[arm].vary:
            known = {knob.key: knob for knob in declared}
            return [replace(known.get(key, Knob(key, ())), values=values) for key, values in vary.items()]
        return [knob for knob in declared if knob.values and (study.quality or not changes_answers(knob.key))]

    def _signature(self, arm: str, changes: Changes) -> str | None:
        variant = self._study.with_variants({arm: (arm, changes)})
        setup = set_up(variant, arm)
        return _launch_signature(setup, _launch_plan(variant, setup)) if setup else None


def check_vary(study: Study, arm: str) -> None:
    """Refuse a value of the user's before the first launch, and not when its turn comes."""
    secrets = study.secrets
    for key, values in study.arms[arm].vary.items():
        if changes_answers(key) and not study.quality:
            raise InputError(f"arms.{arm}.vary: `{key}` changes the answers, so tuning it needs `quality`")
        for value in values:
            if secrets.blank(str(value)) != str(value):
                raise InputError(
                    f"arms.{arm}.vary: a value of `{key}` looks like a secret, and would be stored"
                )
            name = f"{arm} with {in_words({key: value})[0]}"
            variant = study.with_variants({name: (arm, {key: value})})
            command.refuse_address_flags(name, variant.arms[name])


def _why_not_fit(study: Study, setup: Setup) -> str | None:
    deployment = deployment_of(study, setup)
    if not deployment:
        return None
    if setup.engine.has_slots and study.longest_tokens:  # it reserves them all as it starts
        return sizing.why_not_fit(deployment, study.longest_tokens, setup.arm.max_sequences or 1)
    return sizing.why_not_fit(deployment, setup.arm.context or study.longest_tokens or 1, 1)


def _workplace(study: Study, setup: Setup) -> Workplace:
    return Workplace(
        users=study.points[0].users,
        on_gpu=bool(setup.gpus),
        cores=len(setup.own_cores) or machine.cores(),
        model_type=model_type_of(setup.arm, expected_files(setup).config),
        speculates=bool(setup.arm.speculation),
    )


def _launch_plan(study: Study, setup: Setup) -> command.LaunchPlan:
    return command.build(
        setup, study, expected_files(setup), command.LargestRequest(study.longest_tokens or 1), 0
    )


def _launch_signature(setup: Setup, plan: command.LaunchPlan) -> str:
    """All that tells one launch from another, in any order of its flags."""
    flags = sorted(
        (word, "" if following.startswith("-") else following)
        for word, following in pairwise([*plan.host.argv, ""])
        if word.startswith("-")
    )
    arm = setup.arm
    return fingerprint([flags, plan.host.env, arm.model_dump(mode="json", include=_BESIDE_FLAGS)])
