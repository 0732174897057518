"""Which visit goes to which GPUs. Two never share one, and an arm's repeats move from GPU to GPU."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Seat:
    """One GPU of a worker, or the whole of a worker that has none."""

    worker: str
    host: str
    gpu: int | None
    kind: str

    @property
    def place(self) -> tuple[str, int | str]:
        """Two workers on one host may see the same GPU."""
        return self.host, self.worker if self.gpu is None else self.gpu


def of_one_kind(seats: Sequence[Seat], preferred: str | None) -> list[Seat]:
    """Rotating over unlike hardware would mix it into every arm."""
    has_gpu = {seat.kind for seat in seats if seat.gpu is not None}
    kinds = Counter(kind for kind, _ in dict.fromkeys((seat.kind, seat.place) for seat in seats))
    kind = preferred or max(kinds, key=lambda kind: (kind in has_gpu, kinds[kind]), default=None)
    return [seat for seat in seats if seat.kind == kind]


class Placement:
    def __init__(self) -> None:
        self._busy: set[tuple[str, int | str]] = set()
        self._uses: Counter[tuple[str, tuple[str, int | str]]] = Counter()

    def could_ever_take(self, seats: Sequence[Seat], gpus: int) -> bool:
        return any(len(group) >= gpus for group in _by_worker(seats))

    def take(self, arm: str, gpus: int, seats: Sequence[Seat]) -> list[Seat] | None:
        """None to wait: nothing is free, or only seats that the arm has had while others are new to it."""

        def uses(group: Sequence[Seat]) -> int:
            return sum(self._uses[arm, seat.place] for seat in group)

        # Neighbouring GPUs, since those are the ones that share the fastest links.
        groups = [
            each[start : start + gpus]
            for each in _by_worker(seats)
            for start in range(0, len(each) - gpus + 1, gpus)
        ]
        fewest = min(map(uses, groups), default=0)
        free = (
            group
            for group in groups
            if uses(group) == fewest and not any(seat.place in self._busy for seat in group)
        )
        if chosen := next(free, None):
            self._busy.update(seat.place for seat in chosen)
            self._uses.update((arm, seat.place) for seat in chosen)
        return chosen

    def release(self, seats: Sequence[Seat]) -> None:
        self._busy.difference_update(seat.place for seat in seats)


def _by_worker(seats: Sequence[Seat]) -> list[list[Seat]]:
    return [
        [seat for seat in seats if seat.worker == worker]
        for worker in sorted({seat.worker for seat in seats})
    ]
