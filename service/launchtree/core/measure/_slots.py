"""Each rank's place in arrays that have one for every rank, in the order in which they came."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray


class Slots(Struct, dict=True):
    by_rank: dict[int, int] = {}

    def __post_init__(self) -> None:
        self._sorted = np.zeros((2, 0), np.int64)
        """Ranks, and their slots."""

    def __len__(self) -> int:
        return len(self.by_rank)

    def add(self, rank: int) -> int:
        return self.by_rank.setdefault(rank, len(self.by_rank))

    def of(self, ranks: NDArray[np.int64]) -> NDArray[np.int64]:
        """-1 for a rank that has none."""
        if not self.by_rank:
            return np.full(len(ranks), -1)
        if self._sorted.shape[1] != len(self.by_rank):
            known = np.fromiter(self.by_rank, np.int64)
            order = np.argsort(known)
            self._sorted = np.vstack((known[order], order))
        known, slots = self._sorted
        places = np.minimum(np.searchsorted(known, ranks), len(known) - 1)
        return np.where(known[places] == ranks, slots[places], -1)
