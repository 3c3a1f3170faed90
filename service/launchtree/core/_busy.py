"""The length of a union of intervals that arrive in the order of their ends."""

from bisect import bisect_right

from msgspec import Struct

_MAX_MARKS = 128


class Busy(Struct, gc=False):
    ends: list[int] = []
    totals: list[int] = []
    """The union's length up to each of `ends`. Old marks are thinned, which blurs only very long intervals."""
    total_ns: int = 0

    def add(self, begin_ns: int, end_ns: int) -> None:
        ends, totals = self.ends, self.totals
        if ends and begin_ns < ends[-1]:
            if end_ns < ends[-1]:
                return
            at = bisect_right(ends, begin_ns)
            self.total_ns = max(totals[at] - (ends[at] - begin_ns), totals[at - 1] if at else 0)
            del ends[at:], totals[at:]
        elif len(ends) >= _MAX_MARKS:
            del ends[1 : _MAX_MARKS // 2 : 2], totals[1 : _MAX_MARKS // 2 : 2]
        self.total_ns += end_ns - begin_ns
        ends.append(end_ns)
        totals.append(self.total_ns)
