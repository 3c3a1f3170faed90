"""Histograms, and their buckets."""

from bisect import bisect_left
from operator import add

import numpy as np
from numpy.typing import NDArray

DURATION_BOUNDS_NS = (*(step * 10**power for power in range(4, 11) for step in (1, 3)), 10**11)
BANDWIDTH_BOUNDS = (10**6, 10**7, 10**8, *(step * 10**power for power in (9, 10, 11) for step in (1, 2, 5)), 10**12)
STEP_BOUNDS_NS = (10**5, *(step * 10**power for power in range(6, 11) for step in (1, 2, 5)), 10**11)
TASK_BOUNDS = (1, 2, 4, 16, 64, 256, 1024)
SIZE_BOUNDS = (2**12, 2**16, 2**20, 2**24, 2**28)
SIZE_CLASSES = ("4KiB", "64KiB", "1MiB", "16MiB", "256MiB", "larger", "unknown")


def size_class(size: int | None) -> str:
    return SIZE_CLASSES[-1 if size is None else bisect_left(SIZE_BOUNDS, size)]


class Histogram:
    __slots__ = ("bounds", "counts", "total")

    def __init__(self, bounds: tuple[int, ...] = DURATION_BOUNDS_NS) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0

    def add(self, value: int) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value

    def add_all(self, values: NDArray[np.number]) -> None:
        added = np.bincount(np.searchsorted(self.bounds, values), minlength=len(self.counts))
        self.counts[:] = map(add, self.counts, added.tolist())
        self.total += int(values.sum(dtype=np.float64))


class CollectiveTally:
    """One job's trees of one operation and size class."""

    __slots__ = (
        "algorithm_bandwidth",
        "bus_bandwidth",
        "bytes",
        "count",
        "device",
        "launch",
        "queue",
        "tasks",
        "transfer",
    )

    def __init__(self) -> None:
        self.count = 0
        self.bytes = 0
        self.launch = Histogram()
        self.queue = Histogram()
        self.device = Histogram()
        self.tasks = Histogram(TASK_BOUNDS)
        self.transfer = Histogram()
        self.algorithm_bandwidth = Histogram(BANDWIDTH_BOUNDS)
        self.bus_bandwidth = Histogram(BANDWIDTH_BOUNDS)
