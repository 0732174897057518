"""Run visits on this machine, one at a time."""

from collections.abc import Callable, Iterable

from enginelab.common.errors import LaunchError
from enginelab.runner.executors.calls import VisitScript
from enginelab.runner.preflight.readiness import make_ready
from enginelab.runner.recorder import Recorder
from enginelab.runner.trial.session import ArmSession
from enginelab.serving.prepare import Prepared


class LocalExecutor:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._prepared: dict[str, Prepared | None] = {}

    def prepare(self, arms: Iterable[str]) -> None:
        """Check these arms and fetch what they need, so that a fault shows before any time is spent."""
        self._make_ready(arms, self._recorder.add_failure)

    def run(self, script: VisitScript) -> None:
        if not script.begin():
            return
        if cause := self._make_ready([script.arm]).get(script.arm):
            script.fail(cause)
            return
        with self.session(script.arm, thorough=self._recorder.needs_thorough_probe(script.arm)) as session:
            while script.call:
                try:
                    with self._recorder.deadline.enforced():
                        result = script.call.on(session)
                except LaunchError as fault:
                    script.fail(str(fault))
                else:
                    script.answer(result)

    def session(self, arm: str, *, thorough: bool) -> ArmSession:
        recorder = self._recorder
        return ArmSession(
            recorder.state.study,
            arm,
            recorder.workload,
            self._prepared[arm],
            recorder,
            recorder.progress.say,
            thorough=thorough,
            facts=recorder.state.facts[arm],
        )

    def _make_ready(
        self, arms: Iterable[str], on_failure: Callable[[str, str], None] | None = None
    ) -> dict[str, str]:
        """Returns the cause for each arm that cannot be made ready."""
        new_arms = [arm for arm in arms if arm not in self._prepared]
        if not new_arms:
            return {}
        state = self._recorder.state
        workload = self._recorder.workload
        say = self._recorder.progress.say
        with self._recorder.deadline.enforced():
            ready = make_ready(
                state.study, new_arms, workload, state.manifest.revisions, state.earlier, say, on_failure
            )
        state.save()
        self._prepared |= ready.prepared
        return ready.failures
