"""Packed calls as stage 2 keeps them: those that wait to be matched, and those of one collective. It is plain data."""

import struct
from array import array
from collections.abc import Iterator, Mapping

from msgspec import Struct, field

from launchtree.wire._packing import BEGIN, DISTURBANCES, DURATION, ROW, WIDTH, call_of
from launchtree.wire._summaries import Call, CallKind, Totals

_TIMES = struct.Struct(f"<{8 * BEGIN}x3q{8 * (WIDTH - DISTURBANCES - 1)}x")
assert (DURATION, DISTURBANCES) == (BEGIN + 1, BEGIN + 2)


class Unmatched(Struct, gc=False):
    """Rows in the order in which they came. Their summaries each add one entry to the three arrays."""

    rows: bytearray = field(default_factory=bytearray)
    counts: "array[int]" = field(default_factory=lambda: array("q"))
    ranks: "array[int]" = field(default_factory=lambda: array("q"))
    kind_counts: "array[int]" = field(default_factory=lambda: array("q"))
    own_kinds: "array[int]" = field(default_factory=lambda: array("q"))
    """For each kind of each summary, its place in `kinds`."""
    left_ranks: "array[int]" = field(default_factory=lambda: array("q"))
    left_ns: "array[int]" = field(default_factory=lambda: array("q"))
    """Of each of the first rows, which the last batch left and whose kinds are the job's: its rank and that time."""
    kinds: list[CallKind] = []
    numbers: dict[CallKind, int] = {}
    matched_ns: int = 0
    """When the last batch was matched."""

    def __len__(self) -> int:
        return len(self.rows) // ROW.size


class PackedCalls(Mapping[int, Call]):
    """One collective's, by rank."""

    __slots__ = ("_kinds", "_rows", "places")

    def __init__(self, rows: bytes, places: dict[int, int], kinds: list[CallKind]) -> None:
        self._rows, self.places, self._kinds = rows, places, kinds

    def __getitem__(self, rank: int) -> Call:
        return call_of(ROW.unpack_from(self._rows, self.places[rank] * ROW.size), self._kinds)

    def __contains__(self, rank: object) -> bool:
        return rank in self.places

    def __iter__(self) -> Iterator[int]:
        return iter(self.places)

    def __len__(self) -> int:
        return len(self.places)

    def times(self) -> Iterator[tuple[int, int, int]]:
        """Each call's begin, duration and disturbances."""
        return _TIMES.iter_unpack(self._rows)

    def end_of(self, rank: int) -> int:
        begin_ns, duration_ns, _ = _TIMES.unpack_from(self._rows, self.places[rank] * ROW.size)
        return int(begin_ns + duration_ns)


class PackedMarks(Mapping[int, tuple[int, Totals]]):
    """Each rank's clock and sums at the end of these calls."""

    __slots__ = ("calls",)

    def __init__(self, calls: PackedCalls) -> None:
        self.calls = calls

    def __getitem__(self, rank: int) -> tuple[int, Totals]:
        call = self.calls[rank]
        assert call.totals is not None
        return call.begin_ns + call.duration_ns, call.totals

    def __contains__(self, rank: object) -> bool:
        return rank in self.calls.places

    def __iter__(self) -> Iterator[int]:
        return iter(self.calls.places)

    def __len__(self) -> int:
        return len(self.calls.places)
