"""`repeats: auto` measures every cell once, and then only the cells that could change the decision."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from enginelab.common.groups import group_by
from enginelab.runner.strategies.steps import RunChecks, Stage, Step, Visit, Work
from enginelab.runner.strategies.sweep import SweepStrategy
from enginelab.runner.strategies.wording import Forecast
from enginelab.runner.task import Task
from enginelab.stats.race import Entrant, Race, cells_that_size_a_fleet
from enginelab.stats.race_ranking import MOST_REPEATS
from enginelab.stats.trial import Pool, TrialStats

_REMEMBERED_CELLS = 1024  # every round looks at all the cells again


class RaceStrategy(SweepStrategy):
    is_adaptive = True

    def steps(self) -> Iterator[Step]:
        yield from self.within_budget(lambda: [self._first_pass()])
        while stage := self._next_round():
            progress = self._progress()
            yield stage
            if self._progress() == progress:
                break
        yield from self.remaining_checks(self.study.reference_first)

    def describe(self, forecast: Forecast) -> list[str]:
        rule = (
            "Every cell is measured once. The arms that could still change the decision then run again, "
            f"until one wins, the leaders are known to be within {self.study.margin_percent:g}%, "
            f"or they have {MOST_REPEATS} repeats."
        )
        if self.study.demand:
            rule = (
                "Every cell is measured once. Each arm's heaviest load within the SLO, and the next one, "
                f"then get {self.study.fixed_repeats} repeats, or up to {MOST_REPEATS} near a limit."
            )
        return [rule, *super().describe(forecast)]

    def _progress(self) -> tuple[int, int]:
        return self.history.trial_count, len(self.history.failures)

    def _first_pass(self) -> Stage:
        """Each cell's first trial, and any later one that a resumed run has lost."""
        latest = self._latest_round()
        round_number = latest + 1 if latest else 0
        visits = []
        for arm in self.study.reference_first:
            repeats = group_by(self.history.trials_of(arm), lambda trial: trial.point)
            tasks = []
            for point in self.study.points:
                last_repeat = max((trial.meta.repeat for trial in repeats.get(point, ())), default=0)
                tasks += [Task(arm, point, repeat, round_number) for repeat in range(last_repeat + 1)]
            if pending := list(filter(self.history.is_pending, tasks)):
                visits.append(Visit(arm, [*pending, RunChecks(relaunches=True)]))
        return _reported(visits)

    def _next_round(self) -> Stage | None:
        """A round that the time budget cannot cover loses its least telling arms."""
        round_number = self._latest_round() + 1
        tasks = [self.history.next_repeat(cell.arm, cell.point, round_number) for cell in self._open_cells()]
        by_arm = group_by(tasks, lambda task: task.arm)
        arms = list(by_arm)
        fewest_arms = min(2, len(arms))  # a repeat of the leader alone would settle no comparison
        while arms and len(arms) >= fewest_arms:
            order = self._in_turn(arms, round_number)
            planned = Stage([Visit(arm, [*by_arm.get(arm, ()), RunChecks()]) for arm in order])
            if self.history.has_time_for(planned):
                return _reported([Visit(arm, self._work(arm, by_arm.get(arm, ()))) for arm in order])
            arms.pop()
        return None

    def _open_cells(self) -> list[Entrant]:
        if self.study.demand:
            return cells_that_size_a_fleet(self._entrants(), self.study.slo, self.study.fixed_repeats)
        race = Race(self._entrants(), self.study.slo, self.study.margin_percent / 100)
        # An arm whose last launch failed is not recommended until it has started again.
        unproven = [cell for cell in race.contenders if cell.arm in self.history.review.failed_to_relaunch]
        return list(dict.fromkeys([*race.next_round(), *(cell for cell in unproven if cell.may_repeat)]))

    def _entrants(self) -> Iterator[Entrant]:
        history = self.history
        for arm in self.study.arms:
            if arm in history.failures or history.quality_of(arm).why_it_fails:
                continue
            by_point = group_by(history.trials_of(arm), lambda trial: trial.point)
            for point in self.study.points:
                if point in by_point and point.cell_of(arm) not in history.review.disqualified:
                    yield _entrant(arm, tuple(by_point[point]))

    def _in_turn(self, arms: Sequence[str], round_number: int) -> list[str]:
        """Every other round runs backwards, so that drift within the rounds cancels out.

        A reference that has yet to measure its own noise goes first, since the others' checks wait for that.
        """
        order = [arm for arm in self.study.reference_first if arm in arms]
        if round_number % 2:
            order.reverse()
        reference = self.study.reference_arm
        if reference in self.study.arms and self.history.quality_of(reference).is_pending:
            return [reference, *(arm for arm in order if arm != reference)]
        return order

    def _work(self, arm: str, tasks: Sequence[Task]) -> Iterator[Work]:
        if not self.history.quality_of(arm).why_it_fails:
            yield from tasks
            yield RunChecks()

    def _latest_round(self) -> int:
        trials = (trial for arm in self.study.arms for trial in self.history.trials_of(arm))
        return max((trial.meta.round_number for trial in trials), default=0)


def _reported(visits: Sequence[Visit]) -> Stage:
    """A stage whose end is worth an interim report."""
    return Stage([*visits[:-1], *(replace(last, then_report=True) for last in visits[-1:])])


@lru_cache(maxsize=_REMEMBERED_CELLS)
def _entrant(arm: str, trials: tuple[TrialStats, ...]) -> Entrant:
    return Entrant(arm, Pool(trials))


STRATEGY = RaceStrategy
