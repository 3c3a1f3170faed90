"""Packed calls as stage 2 keeps them: those that wait to be matched, and those of one collective. It is plain data."""

import struct
from array import array
from collections.abc import Iterator, Mapping
from typing import TypeVar

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from launchtree.core.compare._kinds import CallKinds
from launchtree.wire._packing import BEGIN, DISTURBANCES, DURATION, ROW, WIDTH, Kinds, call_of
from launchtree.wire._summaries import Call, Totals

_T = TypeVar("_T")
_TIMES = struct.Struct(f"<{8 * BEGIN}x3q{8 * (WIDTH - DISTURBANCES - 1)}x")
assert (DURATION, DISTURBANCES) == (BEGIN + 1, BEGIN + 2)


class Unmatched(Struct, gc=False):
    """Rows in the order in which they came. Their summaries each add one entry to the three arrays."""

    rows: list[bytes] = []
    """In the pieces in which they came, since one buffer that grows gets its memory anew for each batch."""
    size: int = 0
    counts: "array[int]" = field(default_factory=lambda: array("q"))
    ranks: "array[int]" = field(default_factory=lambda: array("q"))
    kind_counts: "array[int]" = field(default_factory=lambda: array("q"))
    own_kinds: "array[int]" = field(default_factory=lambda: array("q"))
    """For each kind of each summary, its place in `kinds`."""
    left_ranks: "array[int]" = field(default_factory=lambda: array("q"))
    left_ns: "array[int]" = field(default_factory=lambda: array("q"))
    """Of each of the first rows, which the last batch left and whose kinds are the job's: its rank and that time."""
    kinds: CallKinds = field(default_factory=CallKinds)
    matched_ns: int = 0
    """When the last batch was matched."""

    def __len__(self) -> int:
        return self.size

    def add(self, rows: bytes) -> None:
        if rows:
            self.rows.append(rows)
            self.size += len(rows) // ROW.size


class PackedCalls(Mapping[int, Call]):
    """One collective's, by rank."""

    __slots__ = ("_ranks", "kinds", "places", "rows")

    def __init__(self, rows: bytes, ranks: bytes, kinds: Kinds, before: object = None) -> None:
        """It shares `places` with the calls `before` it, if those are packed and of the same ranks."""
        self.rows, self.kinds = rows, kinds
        self._ranks: bytes
        self.places: dict[int, int]
        if type(before) is PackedCalls and before._ranks == ranks:
            self._ranks, self.places = before._ranks, before.places
        else:
            self._ranks, self.places = ranks, {rank: at for at, rank in enumerate(memoryview(ranks).cast("q"))}

    def __getitem__(self, rank: int) -> Call:
        return call_of(ROW.unpack_from(self.rows, self.places[rank] * ROW.size), self.kinds)

    def __contains__(self, rank: object) -> bool:
        return rank in self.places

    def __iter__(self) -> Iterator[int]:
        return iter(self.places)

    def __len__(self) -> int:
        return len(self.places)

    def times(self) -> Iterator[tuple[int, int, int]]:
        """Each call's begin, duration and disturbances."""
        return _TIMES.iter_unpack(self.rows)

    def table(self) -> NDArray[np.int64]:
        return np.frombuffer(self.rows, "<i8").reshape(-1, WIDTH)

    def begin_of(self, rank: int) -> int:
        return int(_TIMES.unpack_from(self.rows, self.places[rank] * ROW.size)[0])

    def end_of(self, rank: int) -> int:
        begin_ns, duration_ns, _ = _TIMES.unpack_from(self.rows, self.places[rank] * ROW.size)
        return int(begin_ns + duration_ns)


class _ByRank(Mapping[int, _T]):
    """Something of each of these calls, which is worked out only for the ranks that are asked for."""

    __slots__ = ("calls",)

    def __init__(self, calls: PackedCalls) -> None:
        self.calls = calls

    def __contains__(self, rank: object) -> bool:
        return rank in self.calls.places

    def __iter__(self) -> Iterator[int]:
        return iter(self.calls.places)

    def __len__(self) -> int:
        return len(self.calls.places)


class PackedBegins(_ByRank[int]):
    __slots__ = ()

    def __getitem__(self, rank: int) -> int:
        return self.calls.begin_of(rank)


class PackedMarks(_ByRank[tuple[int, Totals]]):
    """Each rank's clock and sums at the end of its call."""

    __slots__ = ()

    def __getitem__(self, rank: int) -> tuple[int, Totals]:
        call = self.calls[rank]
        assert call.totals is not None
        return call.begin_ns + call.duration_ns, call.totals
