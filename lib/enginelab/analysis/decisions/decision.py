"""What a run decides. These values hold no prose; `report/text/` makes every sentence from them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import Generic, Self, TypeVar

from enginelab.analysis.cell import Cell
from enginelab.analysis.decisions.fleet_size import Fleet
from enginelab.analysis.finding import Finding, Severity
from enginelab.stats.intervals import Estimate
from enginelab.study.point import Point


class Status(StrEnum):
    """The `status` column of the `decision` table. docs/verdicts.md defines each value."""

    RECOMMENDED = auto()
    TIED = auto()
    SLOWER = auto()
    MISSES_SLO = auto()
    EXCLUDED = auto()
    UNKNOWN = auto()


class Ground(Enum):
    """Why an arm has its status."""

    COMPARED = auto()  # its figures placed it
    FLAGGED = auto()  # its findings keep it out of the ranking
    INCOMPLETE = auto()  # it is ranked, but lacks evidence that a recommendation needs
    UNFINISHED = auto()  # its search has not ended
    WAITING = auto()  # it leads so far, but another arm's evidence is incomplete
    NOT_MEASURED = auto()  # at the load that decides
    SLO_UNKNOWN = auto()  # its records do not show whether it meets the SLO
    NOT_RANKABLE = auto()  # its speed is unknown, or it or its rivals have one repeat
    SET_ASIDE = auto()  # a twin stands for it: tuned or untuned, or with other replicas
    UNDECIDED = auto()  # the run places no arm


@dataclass(frozen=True)
class Standing:
    status: Status
    ground: Ground = Ground.COMPARED
    cell: Cell | None = None  # that it is judged by
    findings: Sequence[Finding] = ()  # that keep it from being placed

    @classmethod
    def flagged(cls, findings: Sequence[Finding], cell: Cell | None = None) -> Self:
        has_failed = any(finding.severity is Severity.FAILS for finding in findings)
        return cls(Status.EXCLUDED if has_failed else Status.UNKNOWN, Ground.FLAGGED, cell, findings)

    @classmethod
    def with_gaps(cls, cell: Cell, *, is_ranked: bool) -> Self:
        """For an arm whose evidence in this cell is missing or spoiled."""
        return cls(Status.UNKNOWN, Ground.INCOMPLETE if is_ranked else Ground.FLAGGED, cell, cell.gaps)

    @classmethod
    def undecided(cls, cells: Iterable[Cell]) -> Self:
        """For an arm of a run that has no deciding load."""
        cells = list(cells)
        if cells and not any(cell.is_valid for cell in cells):
            return cls.flagged(cells[-1].disqualifiers, cells[-1])
        return cls(Status.UNKNOWN, Ground.UNDECIDED)


@dataclass(frozen=True, kw_only=True)
class Recommendation:
    """The part of a decision that the headline states, and that a report's controls can change."""

    leaders: Sequence[Cell] = ()  # at the deciding load, the best first; there are several in a tie
    point: Point | None = None  # the deciding load
    meets_slo: bool = True  # whether the leaders do at that load, if there is an SLO
    meets_demand: bool = True  # whether that load is as much as the study wants
    looping: Sequence[str] = ()  # the leaders whose replies loop, if another arm's do not
    # The arms whose missing evidence could change this.
    doubts: Mapping[str, Standing] = field(default_factory=dict)

    @property
    def leading_arms(self) -> list[str]:
        return [cell.arm for cell in self.leaders]

    @property
    def arms(self) -> list[str]:
        """The arms to run. There are none if even the leaders fall short, or while the answer is in doubt."""
        return self.leading_arms if self.meets_slo and self.meets_demand and not self.doubts else []

    def standing_in_doubt(self, arm: str) -> Standing | None:
        """Of an arm that cannot be placed until the doubts are settled."""
        if arm in self.doubts or not self.doubts:
            return self.doubts.get(arm)
        leader = next((cell for cell in self.leaders if cell.arm == arm), None)
        return Standing(Status.UNKNOWN, Ground.WAITING, leader) if leader else None

    @property
    def status(self) -> Status:
        """Of each of `arms`."""
        return Status.RECOMMENDED if len(self.leaders) == 1 else Status.TIED


AnyRecommendation = TypeVar("AnyRecommendation", bound=Recommendation, covariant=True)


@dataclass(frozen=True)
class Decision(Generic[AnyRecommendation]):
    recommendation: AnyRecommendation
    standings: Mapping[str, Standing]  # of every arm
    speeds: Mapping[str, Estimate]  # by which the arms are ordered, for those whose speed is valid
    caveats: Sequence[Finding] = ()  # whatever could reverse the decision, the biggest first
    limitations: Sequence[Finding] = ()  # what makes its intervals less sure than they look
    # For the study's `demand`, of each arm that carried a load. It is empty without a demand.
    fleets: Mapping[str, Fleet] = field(default_factory=dict)

    @property
    def point(self) -> Point | None:
        return self.recommendation.point


class LeftOut(Finding):
    """Arms that had no chance to win, for a reason other than missing the SLO."""

    standings: Mapping[str, Standing]
    point: Point | None
