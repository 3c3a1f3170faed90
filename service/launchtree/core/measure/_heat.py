"""How long each rank waited, and made others wait, over time: the data of the heat map.

Time is each rank's own clock since its first matched collective. A rank takes its origin from a peer in that
collective, since both end together, so no two clocks are compared. Columns double in width as the job goes on. In a
live job they stop at about ten seconds, and the oldest ones then make way.
"""

from array import array
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from launchtree.core.measure._slots import Slots
from launchtree.wire._summaries import Call

MAX_COLUMNS = 120
_FIRST_WIDTH_NS = 10**7
_LAST_LIVE_WIDTH_NS = _FIRST_WIDTH_NS * 2**10
Moment = tuple[int, int]
"""A rank, and a time on its clock."""


class Heat:
    def __init__(self) -> None:
        self.width_ns = _FIRST_WIDTH_NS
        self.first = 0
        """How many columns have made way."""
        self.columns: list[array[float]] = []
        """Nanoseconds of waiting, by slot. Floats cannot overflow, and four bytes are plenty for a colour."""
        self.caused: list[array[float]] = []
        """Likewise, what each rank cost the others."""
        self.slots = Slots()
        self._origins: dict[int, int] = {}
        """By rank."""
        self._origin_column = np.zeros(0)
        """The same by slot, unless it is too short."""
        self._latest_ns = 0

    def place(self, calls: Mapping[int, Call], transfer_ns: int, live: bool) -> tuple["array[float]", int, int]:
        """Where a collective's waiting ended: the column, how far into that, and the time."""
        if not calls.keys() <= self._origins.keys():
            self._admit(calls, live)
        rank, call = next(iter(calls.items()))
        time_ns = call.begin_ns + call.duration_ns - transfer_ns - self._origins[rank]
        if live and time_ns < (self.first - 1) * self.width_ns:  # a clock was set back, or had jumped ahead
            time_ns = self._latest_ns
            self._origins.update({r: c.begin_ns + c.duration_ns - transfer_ns - time_ns for r, c in calls.items()})
            self._origin_column = np.zeros(0)
        time_ns = max(time_ns, self.first * self.width_ns)
        if time_ns >= self._latest_ns:
            self._reach(time_ns, live)
        index, into_ns = divmod(time_ns, self.width_ns)
        return self.columns[index - self.first], into_ns, time_ns

    def spread(self, rank: int, until_ns: int, wait_ns: int) -> None:
        """Add a wait that began in an earlier column than it ended in."""
        slot, width_ns = self.slots.by_rank[rank], self.width_ns
        index, part_ns = divmod(until_ns, width_ns)
        index -= self.first
        while index >= 0 and wait_ns > 0:
            self.columns[index][slot] += part_ns if part_ns < wait_ns else wait_ns
            index, wait_ns, part_ns = index - 1, wait_ns - part_ns, width_ns

    def times_of(self, slots: NDArray[np.int64], times_at: NDArray[np.int64]) -> NDArray[np.float64]:
        """As floats, since nonsense times pass 64 bits. They are right to a microsecond."""
        if len(self._origin_column) < len(self._origins):
            self._origin_column = np.fromiter(self._origins.values(), np.float64)
        return times_at - self._origin_column[slots]

    def is_past(self, times_ns: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Only `place` can tell where these belong."""
        return times_ns < float((self.first - 1) * self.width_ns)

    def spread_all(
        self, slots: NDArray[np.int64], until_ns: NDArray[np.float64], waits_ns: NDArray[np.int64], live: bool
    ) -> None:
        """What `place` and `spread` do, for many waits."""
        if (latest_ns := int(until_ns.max())) >= self._latest_ns:
            self._reach(latest_ns, live)
        width_ns, count = self.width_ns, len(self.slots)
        shown_ns = np.clip(until_ns - float(self.first * width_ns), 0, len(self.columns) * width_ns - 1)
        indices, parts_ns = np.divmod(shown_ns.astype(np.int64), width_ns)
        while len(slots):
            low, high = int(indices.min()), int(indices.max()) + 1
            added = np.bincount((indices - low) * count + slots, np.minimum(parts_ns, waits_ns), (high - low) * count)
            for column, each in zip(self.columns[low:high], added.reshape(-1, count), strict=True):
                np.frombuffer(column, np.float32)[:] += each
            goes_on = np.flatnonzero((waits_ns > parts_ns) & (indices > 0))
            slots, indices, waits_ns = slots[goes_on], indices[goes_on] - 1, waits_ns[goes_on] - parts_ns[goes_on]
            parts_ns = np.full(len(slots), width_ns)

    def blame(self, lost_ns: dict[int, int], span_ns: int, end: Moment | None) -> None:
        """Spread what ranks cost evenly over a step, which is the latest unless its end is given."""
        width_ns, since_ns = self.width_ns, self.first * self.width_ns
        until_ns = end[1] - self._origins[end[0]] if end and end[0] in self._origins else self._latest_ns
        until_ns = max(since_ns + 1, min(until_ns, since_ns + len(self.caused) * width_ns))
        from_ns = max(since_ns, until_ns - max(span_ns, 1))
        known = self.slots.by_rank
        slots = [(known[rank], time_ns) for rank, time_ns in lost_ns.items() if rank in known]
        for index in range(from_ns // width_ns, -(-until_ns // width_ns)):
            share = (min(until_ns, (index + 1) * width_ns) - max(from_ns, index * width_ns)) / max(span_ns, 1)
            for slot, time_ns in slots:
                self.caused[index - self.first][slot] += share * time_ns

    def _admit(self, calls: Mapping[int, Call], live: bool) -> None:
        ends = {rank: call.begin_ns + call.duration_ns for rank, call in calls.items()}
        known = next((rank for rank in calls if rank in self._origins), None)
        if known is None:
            end_ns = (self._latest_ns if live and self.first else 0) + max(c.duration_ns for c in calls.values())
        else:
            end_ns = ends[known] - self._origins[known]
        newcomers = [rank for rank in calls if rank not in self._origins]
        for rank in newcomers:
            self._origins[rank] = ends[rank] - end_ns
            self.slots.add(rank)
        for column in (*self.columns, *self.caused):
            column.extend(_zeros(len(newcomers)))

    def _reach(self, time_ns: int, live: bool) -> None:
        self._latest_ns = time_ns
        while time_ns >= MAX_COLUMNS * self.width_ns and not self.first:
            if live and self.width_ns >= _LAST_LIVE_WIDTH_NS:
                break
            self.width_ns *= 2
            self.columns, self.caused = _halved(self.columns), _halved(self.caused)
        count = time_ns // self.width_ns + 1
        if (surplus := count - self.first - MAX_COLUMNS) > 0:
            del self.columns[:surplus], self.caused[:surplus]
            self.first += surplus
        while self.first + len(self.columns) < count:
            self.columns.append(_zeros(len(self.slots)))
            self.caused.append(_zeros(len(self.slots)))


def _halved(columns: list["array[float]"]) -> list["array[float]"]:
    evens, odds = columns[::2], columns[1::2]
    for even, odd in zip(evens, odds, strict=False):
        np.frombuffer(even, np.float32)[:] += np.frombuffer(odd, np.float32)
    return evens


def _zeros(count: int) -> "array[float]":
    return array("f", [0.0]) * count
