"""Complete and agreed collectives, as columns."""

import numpy as np

from launchtree.core.compare._rows import PackedCalls
from launchtree.core.compare.columns._sorting import Column, order_of
from launchtree.wire._packing import DURATION, ROW
from launchtree.wire._summaries import CallKind


class Matches:
    """Each one's rows lie together, by rank."""

    def __init__(self, rows: Column, ranks: Column, sizes: Column, kinds: list[CallKind]) -> None:
        self.rows, self.ranks, self.sizes, self.kinds = rows, ranks, sizes, kinds
        self.starts = starts = np.cumsum(sizes) - sizes
        self.durations_ns = rows[:, DURATION].copy()
        of_match = np.repeat(np.arange(len(sizes)), sizes)
        by_duration = order_of(of_match, self.durations_ns, np.arange(len(rows)) - starts[of_match])
        self.of_last, self.last_ranks = rows[by_duration[starts], : DURATION + 1], ranks[by_duration[starts]]
        """The row of the rank that came last, up to its duration, which is the transfer."""
        self.middle_ns = self.durations_ns[by_duration[starts + sizes // 2]]
        self.longest_ns = self.durations_ns[by_duration[starts + sizes - 1]]
        self._rows, self._ranks = rows.data.cast("B"), ranks.tobytes()
        self._edges: list[int] = [*starts.tolist(), len(rows)]

    def calls_of(self, at: int, before: object = None) -> PackedCalls:
        start, stop = self._edges[at], self._edges[at + 1]
        rows = self._rows[start * ROW.size : stop * ROW.size].tobytes()
        return PackedCalls(rows, self._ranks[8 * start : 8 * stop], self.kinds, before)
