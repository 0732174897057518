"""Give each arm's search the same number of launches, in turns, and record what each showed."""

from collections.abc import Iterator
from itertools import count

from enginelab.common.text import join
from enginelab.engines.knobs import changes_answers
from enginelab.quality.judgement import PASSES
from enginelab.runner.runner import Runner
from enginelab.runner.task import Task
from enginelab.runner.tuner import choice, space
from enginelab.runner.tuner.choice import Attempt
from enginelab.serving.setup import set_up
from enginelab.store.records import Candidate, TrialMetadata, TuningLog
from enginelab.study.vary import Changes, in_words

_MAX_FAILED_SHARE = 0.01  # as for a cell that is ranked


class ArmTuner:
    def __init__(self, runner: Runner, log: TuningLog, arm: str) -> None:
        self._runner, self._state, self._log, self.arm = runner, runner.state, log, arm
        self._study, self._margin = runner.state.asked, runner.study.margin_percent / 100
        self.knobs = space.knobs_of(self._study, arm, set_up(self._study, arm))

    @property
    def launches(self) -> int:
        """A launch that was interrupted before its trial ended does not count."""
        return sum(len(each.glances) + bool(each.candidate.error) for each in self._attempts())

    def launch_once(self) -> None:
        while proposal := choice.propose(attempts := self._attempts(), self.knobs, self._margin):
            earlier = [each.candidate for each in attempts]
            candidate = next((each for each in earlier if each.changes == proposal.changes), None)
            if not (candidate := candidate or self._add(proposal, earlier)).ruled_out:
                self._measure(candidate, with_trial=True)
                return

    def choose(self) -> None:
        while (best := self._best()) and self._needs_check(best):
            self._measure(best, with_trial=False)
        self._log.chosen[self.arm] = best.changes if best else {}
        self._runner.add_variants()
        self._runner.progress.say(f"{self.arm}: the search chose {_words(self._log.chosen[self.arm])}")

    def _attempts(self) -> list[Attempt]:
        attempts = []
        for candidate in (each for each in self._log.candidates if each.arm == self.arm):
            metas = (meta for meta in self._state.trials.values() if meta.arm == candidate.name)
            attempts.append(
                Attempt(candidate, [meta.glance for meta in metas if meta.glance and not _failure(meta)])
            )
        return attempts

    def _best(self) -> Candidate | None:
        return next((each.candidate for each in choice.ranked(self._attempts(), self._margin)), None)

    def _add(self, proposal: choice.Proposal, earlier: list[Candidate]) -> Candidate:
        candidate = Candidate(name=f"{self.arm}#{len(earlier) + 1}", arm=self.arm, **vars(proposal))
        launched = [each.changes for each in earlier if not each.ruled_out]
        candidate.ruled_out = space.why_ruled_out(self._study, self.arm, candidate.changes, launched)
        if any(each.worse_answers and _of_answers(each) == _of_answers(candidate) for each in earlier):
            candidate.ruled_out = "the same format has already failed the quality checks"
        self._log.candidates.append(candidate)
        self._runner.add_variants()
        outcome = f", which is ruled out: {candidate.ruled_out}" if candidate.ruled_out else ""
        self._runner.progress.say(f"{candidate.name} is {_words(candidate.changes)}{outcome}")
        return candidate

    def _measure(self, candidate: Candidate, *, with_trial: bool) -> None:
        runner, name = self._runner, candidate.name

        def tasks() -> Iterator[Task]:
            if with_trial:
                every = (Task(name, self._study.points[0], repeat) for repeat in count())
                self._state.plan([task := next(filter(self._state.is_pending, every))])
                yield task
                candidate.error = _failure(self._state.trials[task.cell, task.repeat])
            # The checks take minutes, so only a candidate that leads gets them.
            if candidate is self._best() and self._needs_check(candidate):
                runner.checked_candidates.add(name)

        runner.prepare([name])
        runner.measure(name, tasks())
        runner.prepared.pop(name, None)
        candidate.error = candidate.error or runner.skipped.get(name)
        if name in runner.checked_candidates and not candidate.error:
            candidate.worse_answers = self._why_not_passed(candidate)
        runner.checked_candidates.discard(name)
        self._state.save()

    def _needs_check(self, candidate: Candidate) -> bool:
        alike = (
            each
            for each in self._log.candidates
            if each.arm == self.arm and _of_answers(each) == _of_answers(candidate)
        )
        return bool(_of_answers(candidate)) and all(map(self._why_not_passed, alike))

    def _why_not_passed(self, candidate: Candidate) -> str | None:
        """A setting that changes answers must pass, so checks that are all unknown are not enough."""
        quality = self._runner.quality
        assert quality is not None
        if why := quality.why_it_fails(candidate.name):
            return f"it {why}"
        has_passed = any(each.outcome == PASSES for each in quality.findings(candidate.name))
        return None if has_passed else "no quality check could judge it"


def _failure(meta: TrialMetadata) -> str | None:
    if meta.failed > _MAX_FAILED_SHARE * (meta.failed + meta.succeeded):
        return meta.halted or f"{meta.failed:,} of its requests failed"
    return meta.halted or (None if meta.glance else "the server gave no token counts")


def _of_answers(candidate: Candidate) -> Changes:
    return {key: value for key, value in candidate.changes.items() if changes_answers(key)}


def _words(changes: Changes) -> str:
    return join(in_words(changes)) if changes else "the arm as it is"
