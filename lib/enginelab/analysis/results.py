"""A run's cells, and the ways to narrow them or judge them anew."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from enginelab.analysis.arms import ArmRecord
from enginelab.analysis.cell import Cell, LighterLead, by_point
from enginelab.common.errors import InputError
from enginelab.common.strict import Role
from enginelab.common.text import join, unknown
from enginelab.quality.score import QualityScore
from enginelab.store.records import Candidate, Manifest
from enginelab.study.demand import Demand
from enginelab.study.keys import StudyKeys
from enginelab.study.point import COLUMNS, Point
from enginelab.study.schema import Study


@dataclass(frozen=True)
class Query:
    """What `select` and `rejudge` have asked for so far."""

    cells: frozenset[str] | None = None  # None for all of them
    keys: Mapping[str, Any] = field(default_factory=dict)  # that replace the study's own


@dataclass(frozen=True)
class CandidateResult:
    """One set of settings that the tuner tried, and what it showed."""

    candidate: Candidate
    parent: Candidate | None
    cell: Cell | None  # None if it has no trial
    over_parent: float  # how many times better it was; NaN if unknown
    is_chosen: bool

    @property
    def launches(self) -> int:
        """A crash counts as one."""
        return len(self.cell.repeats) if self.cell else int(bool(self.candidate.error))


@dataclass(frozen=True)
class Comparison:
    """The runs that were combined into one, each by its label."""

    runs: Mapping[str, "Results"]
    differences: Mapping[str, Mapping[str, str]]  # each condition that differs, with every run's value
    unrecorded: Mapping[str, Sequence[str]]  # the essential conditions that a run does not record
    slo_owner: str  # the run whose SLO judges them all


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Results:
    path: Path
    manifest: Manifest
    study: Study  # with the keys that `rejudge` replaced
    stored_arms: Mapping[str, ArmRecord]  # whether selected or not
    cells: Sequence[Cell]
    unlike_points: frozenset[Point]  # where a cell's findings depend on which other arms are selected
    quality: Sequence[QualityScore] = ()  # for each arm and metric of the quality checks
    candidates: Sequence[CandidateResult] = ()
    comparison: Comparison | None = None
    left_out: Sequence[str] = ()  # the store's sentence about each file that does not count
    query: Query
    derive: Callable[[Query], "Results"]  # from the same records, which are read only once

    @cached_property
    def arms(self) -> dict[str, ArmRecord]:
        selected = {cell.arm for cell in self.cells} if self.query.cells else self.stored_arms
        return {name: arm for name, arm in self.stored_arms.items() if name in selected}

    @cached_property
    def points(self) -> dict[Point, list[Cell]]:
        return by_point(self.cells)

    @cached_property
    def heaviest_first(self) -> list[Point]:
        """The longest requests come first, and among those the heaviest load."""
        return sorted(self.points, key=lambda point: point.weight, reverse=True)

    @cached_property
    def lighter_leads(self) -> dict[Cell, dict[str, list[LighterLead]]]:
        """A cache for the deciding load's rule, since a report's controls ask thousands of times."""
        return {}

    @property
    def margin(self) -> float:
        return self.study.margin_percent / 100

    @property
    def title(self) -> str:
        return self.manifest.title or self.path.name

    def cells_of(self, arm: str) -> list[Cell]:
        return [cell for cell in self.cells if cell.arm == arm]

    def cell_at(self, point: Point | None, arm: str) -> Cell | None:
        cells = self.points.get(point, []) if point else []
        return next((cell for cell in cells if cell.arm == arm), None)

    def keeping(self, cells: Iterable[Cell]) -> "Results":
        names = frozenset(cell.name for cell in cells)
        return self if len(names) == len(self.cells) else self.derive(replace(self.query, cells=names))

    def with_demand(self, demand: Demand | None) -> "Results":
        """Unlike `rejudge`, it checks nothing and derives no cell anew, since none depends on the demand."""
        return replace(self, study=self.study.model_copy(update={"demand": demand}))

    def select(self, **wanted: Any) -> "Results":
        columns = ["arm", "engine", *(["run"] if self.comparison else []), *COLUMNS]
        kept = self.cells
        for column, given in wanted.items():
            if column not in columns:
                raise InputError(f"select: {unknown('column', column, columns)}")
            is_many = isinstance(given, Iterable) and not isinstance(given, str)
            values = self._checked_values(column, list(given) if is_many else [given])
            kept = [cell for cell in kept if self._value_of(cell, column) in values]
        if not kept:
            asked = [f"{column}={given!r}" for column, given in wanted.items()]
            raise InputError(f"select: no cell matches {join(asked or ['it'])}")
        return self.keeping(kept)

    def rejudge(self, **keys: Any) -> "Results":
        allowed = Study.keys_with(Role.JUDGES)
        for key in keys.keys() - allowed:
            raise InputError(f"rejudge: {unknown('key', key, allowed)}")
        removed = {"demand": None} if keys.get("demand") == {} else {}
        checked = StudyKeys.parse(keys | removed | {"arms": {}})
        keys = {key: getattr(checked, key) for key, value in keys.items() if value is not None}
        if checked.baseline and checked.baseline not in self.arms:
            raise InputError(unknown("baseline arm", checked.baseline, self.arms))
        if self.study.kind.searches_load and keys.get("slo") == {}:
            raise InputError(f"{self.study.kind.noun} needs an `slo`")
        study = self.study.model_copy(update=keys)
        axes = {point.axis for point in self.points}
        if study.demand and (obstacle := study.demand.why_not_sizable(study.slo, axes)):
            raise InputError(
                obstacle if "demand" in keys else f"{obstacle}; `demand={{}}` removes the demand"
            )
        return self.derive(replace(self.query, keys={**self.query.keys, **keys}))

    def _value_of(self, cell: Cell, column: str) -> object:
        if column == "engine":
            return self.stored_arms[cell.arm].settings.engine
        return getattr(cell.planned if column in COLUMNS else cell, column)

    def _checked_values(self, column: str, values: list[Any]) -> set[Any]:
        present = dict.fromkeys(self._value_of(cell, column) for cell in self.cells)
        present.pop(None, None)
        for value in values:
            if isinstance(value, list | dict | set) or value not in present:
                held = join(map(repr, present)) if present else "none"
                raise InputError(f"select: no cell has the {column} {value!r}; this run has {held}")
        return set(values)
