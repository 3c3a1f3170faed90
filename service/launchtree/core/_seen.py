"""Which frames of a source have been seen.

A high-water mark alone would let one absurd `seq` silence a source for good, so the numbers seen are kept as a few
ranges, and only a number inside one is a duplicate.
"""

from msgspec import Struct

_MAX_RANGES = 32
ABSURD_GAP = 1_000_000


class Seen(Struct, gc=False):
    ranges: list[list[int]] = []
    """Inclusive and in order."""
    last: int = -1

    def admit(self, seq: int) -> int | None:
        """Note a frame. Returns how many frames are missing just before it, or None for a duplicate."""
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
        forward, self.last = seq > self.last, seq
        return missing if forward else 0
