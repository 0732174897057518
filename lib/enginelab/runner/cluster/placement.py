"""Which session goes to which GPUs. Two never share one, and an arm's repeats move from GPU to GPU."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class GpuSlot:
    """One GPU of a worker, or the whole of a worker that has none."""

    worker: str
    host: str
    gpu: int | None
    kind: str

    @property
    def place(self) -> tuple[str, int | str]:
        """Identifies the GPU itself, since two workers on one host may see the same one."""
        return self.host, self.worker if self.gpu is None else self.gpu


def of_one_kind(slots: Sequence[GpuSlot], preferred: str | None) -> list[GpuSlot]:
    """Keep the slots of one kind of hardware, since rotating arms over unlike hardware would mix it."""
    has_gpu = {slot.kind for slot in slots if slot.gpu is not None}
    kinds = Counter(kind for kind, _ in dict.fromkeys((slot.kind, slot.place) for slot in slots))
    kind = preferred or max(kinds, key=lambda kind: (kind in has_gpu, kinds[kind]), default=None)
    return [slot for slot in slots if slot.kind == kind]


class Placement:
    def __init__(self) -> None:
        self._busy: set[tuple[str, int | str]] = set()
        self._uses: Counter[tuple[str, tuple[str, int | str]]] = Counter()

    def could_ever_take(self, slots: Sequence[GpuSlot], gpus: int) -> bool:
        return any(len(group) >= gpus for group in _by_worker(slots))

    def take(self, arm: str, gpus: int, slots: Sequence[GpuSlot]) -> list[GpuSlot] | None:
        """Reserve GPUs that the arm has used least, or return None if it must wait for them."""

        def uses(group: Sequence[GpuSlot]) -> int:
            return sum(self._uses[arm, slot.place] for slot in group)

        # Neighbouring GPUs, since those are the ones that share the fastest links.
        groups = [
            each[start : start + gpus]
            for each in _by_worker(slots)
            for start in range(0, len(each) - gpus + 1, gpus)
        ]
        fewest = min(map(uses, groups), default=0)
        free = (
            group
            for group in groups
            if uses(group) == fewest and not any(slot.place in self._busy for slot in group)
        )
        if chosen := next(free, None):
            self._busy.update(slot.place for slot in chosen)
            self._uses.update((arm, slot.place) for slot in chosen)
        return chosen

    def release(self, slots: Sequence[GpuSlot]) -> None:
        self._busy.difference_update(slot.place for slot in slots)


def _by_worker(slots: Sequence[GpuSlot]) -> list[list[GpuSlot]]:
    return [
        [slot for slot in slots if slot.worker == worker]
        for worker in sorted({slot.worker for slot in slots})
    ]
