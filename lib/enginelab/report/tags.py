"""What a piece of a report is about, so that the page can hide it when the controls leave it behind."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Self

from enginelab.analysis.cell import Cell


class Control(StrEnum):
    ARMS = auto()
    LIMITS = auto()
    LENGTHS = auto()
    PRICE = auto()
    DEMAND = auto()


@dataclass(frozen=True)
class Tag:
    arm: str | None = None  # it is shown while this arm is ticked
    lengths: str | None = None  # and while these lengths, or all, are chosen
    needs: tuple[Control, ...] = ()  # and while these controls are as the study has them
    cell: str | None = None  # of a table's row, whose SLO column then follows the limits
    if_missed: str | None = None  # it is shown while the cell of this name misses the limits
    is_muted: bool = False  # it is drawn grey, and the page darkens it if its arm comes to lead

    @classmethod
    def of(cls, cell: Cell) -> Self:
        return cls(cell.arm, cell.point.lengths, cell=cell.name)

    @property
    def attributes(self) -> dict[str, str]:
        """As `templates/page.js` reads them."""
        values = {
            "data-arm": self.arm,
            "data-lengths": self.lengths,
            "data-needs": " ".join(self.needs),
            "data-if-missed": self.if_missed,
            "data-muted": "true" if self.is_muted else None,
        }
        return {name: value for name, value in values.items() if value}


UNTAGGED = Tag()
OWN_ARMS = Tag(needs=(Control.ARMS,))
OWN_LIMITS = Tag(needs=(Control.LIMITS,))
OWN_PRICE = Tag(needs=(Control.PRICE,))
OWN_QUESTION = Tag(needs=(Control.ARMS, Control.LIMITS, Control.LENGTHS, Control.DEMAND))
