"""Which frames of a source have been seen.

A high-water mark alone would let one absurd `seq` silence a source for good, so the numbers seen are kept as a few
ranges, and only a number inside one is a duplicate.
"""

_MAX_RANGES = 32
ABSURD_GAP = 1_000_000


class Seen:
    __slots__ = ("_ranges", "highest", "last")

    def __init__(self, ranges: list[list[int]] | None = None, last: int = -1) -> None:
        self._ranges = ranges or []
        self.highest = ranges[-1][1] if ranges else None
        """The end of the last range. The usual frame changes no list, which in a large job would be a cache miss."""
        self.last = last

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Seen) and (self.ranges, self.last) == (other.ranges, other.last)

    def __contains__(self, seq: int) -> bool:
        return any(first <= seq <= last for first, last in self.ranges)

    @property
    def ranges(self) -> list[list[int]]:
        """Inclusive and in order."""
        if self.highest is not None:
            self._ranges[-1][1] = self.highest
        return self._ranges

    def admit(self, seq: int) -> int | None:
        """Note a frame. Returns how many frames are missing just before it, or None for a duplicate."""
        if seq - 1 == self.highest:
            self.highest = self.last = seq
            return 0
        ranges = self.ranges
        at = len(ranges)
        while at and ranges[at - 1][0] > seq:
            at -= 1
        missing = 0
        if at:
            missing = seq - ranges[at - 1][1] - 1
            if missing < 0:
                return None
        if at and not missing:
            ranges[at - 1][1] = seq
        else:
            ranges.insert(at, [seq, seq])
            if len(ranges) > _MAX_RANGES:
                # The oldest gap is given up; a range above this frame was a wild jump and goes first.
                if at < _MAX_RANGES:
                    ranges.pop()
                else:
                    ranges[0][1] = ranges.pop(1)[1]
        forward, self.last, self.highest = seq > self.last, seq, ranges[-1][1]
        return missing if forward else 0
