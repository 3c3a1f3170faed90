"""The step ledger's state: for a job's recent steps, a table of parts by ranks. It is plain data.

Each rank has a column of its own, in the order in which they were first heard. A rank that could not be compared in a
step has NaN there.
"""

from array import array
from collections.abc import Collection, Mapping

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from launchtree.wire._endings import Stack
from launchtree.wire._history import Stretch
from launchtree.wire._summaries import Call

Times = NDArray[np.floating]
Indices = NDArray[np.intp]

INPUT, GC, WORK, EXPOSED, COMPUTE, COLLECTIVES = range(6)
"""A table's rows. The first four add up to the step, and the first three are the rank's own time."""
ROWS = 6
OWN_PARTS = ("input", "gc", "work")
PARTS = (*OWN_PARTS, "transfer", "wait")
"""Of exposed communication, the least that any rank has in collectives is the transfer, and the rest is waiting."""
WINDOW = 32
MAX_LATE = 64
"""Of the ranks that are late in a step, only so many are kept."""
_MAX_ARRIVAL_STEPS = 256


class Step(Struct, gc=False):
    number: int
    """The steps that had been completed before it."""
    length_ns: float
    table: Times
    microbatches: int = 0
    """0 unless it is a pipeline that fills and drains in each step."""


class OpenStep(Struct, gc=False):
    """One that waits for further ranks."""

    heard_ns: int
    rows: "array[float]" = field(default_factory=lambda: array("d"))
    """One after another, as `ledger/_entries.py` packs them."""
    ranks: int = 0


class Arrival(Struct, gc=False):
    """In a step, the collective to which a rank came last by the widest margin."""

    late_ns: int
    size: int
    calls: Mapping[int, Call]


class Profile(Struct, gc=False):
    """Where the ranks' training threads spend their time."""

    rows: dict[Stack, int] = field(default_factory=lambda: {(): 0})
    """The empty stack stands for all that have none."""
    recent_ns: Times = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    """By stack and rank. Older samples count for less."""
    total_ns: list[float] = field(default_factory=lambda: [0.0])
    """By stack, over all ranks and all time."""


class Account(Struct, gc=False):
    """An attempt's steps so far, each as the mean over its ranks."""

    parts_ns: list[float] = field(default_factory=lambda: [0.0] * len(PARTS))
    steps: int = 0
    """Those that are in `parts_ns`."""
    unsplit_ns: float = 0
    """The length of steps that lost frames kept from being split."""
    paused_ns: float = 0
    paused_steps: int = 0
    hung_ns: float = 0
    hung_steps: int = 0
    first_ns: float = 0
    """A live job's first step, most of which is setup."""


class Series(Struct, gc=False):
    """An attempt's steps so far, in stretches of `stride` steps."""

    stride: int = 1
    stretches: list[Stretch] = []
    phases_ns: dict[str, int] = {}
    """The attempt's time in phases, as it was at the last step that had one."""
    recent_ns: list[list[float]] = []
    """The parts of the latest ordinary steps."""


class Ledger(Struct, gc=False):
    columns: dict[int, int] = {}
    """By rank."""
    firsts: list[int | None] = []
    lasts: list[int] = []
    """By column, the numbers of the first and the last step that its rank has reported, if it has any."""
    open: dict[int, OpenStep] = {}
    open_rows: int = 0
    closed: int = -1
    arrivals: dict[int, dict[int, Arrival]] = {}
    """By step and rank."""
    window: list[Step] = []
    """The latest steps in which the ranks could be compared."""
    compared: int = 0
    """How many there have been."""
    unjudged: int = 0
    """Short ones at the window's end, which wait to be taken together."""
    blind: int = 0
    """Above 0 if recent steps showed nothing of who waits for whom."""
    lengths_ns: list[float] = []
    calls: Times = field(default_factory=lambda: np.zeros(0, np.float32))
    """Each rank's in the last step."""
    stages: Indices = field(default_factory=lambda: np.zeros(0, np.intp))
    """Each rank's pipeline stage."""
    caused_ns: dict[int, int] = {}
    profile: Profile = field(default_factory=Profile)

    def column_of(self, rank: int) -> int:
        if (column := self.columns.setdefault(rank, len(self.columns))) == len(self.firsts):
            self.firsts.append(None)
            self.lasts.append(0)
        return column

    def covers(self, ranks: Collection[int]) -> bool:
        """Whether it compares these ranks: they all mark steps, and number them alike."""
        columns = self.columns
        if self.blind > 2 or not ranks or not all(map(columns.__contains__, ranks)):
            return False
        return self._are_alike([self.firsts[columns[r]] for r in ranks], [self.lasts[columns[r]] for r in ranks])

    def covers_all(self, members: int) -> bool:
        """The same for all of a job's members, given their number."""
        return self.blind <= 2 and len(self.columns) == members > 0 and self._are_alike(self.firsts, self.lasts)

    @staticmethod
    def _are_alike(firsts: list[int | None], lasts: list[int]) -> bool:
        distinct = set(firsts)
        return None not in distinct and max(first or 0 for first in distinct) <= min(lasts) + 1

    def add_arrival(self, step: int, rank: int, arrival: Arrival) -> None:
        if step not in self.arrivals and len(self.arrivals) >= _MAX_ARRIVAL_STEPS:
            del self.arrivals[next(iter(self.arrivals))]
        known = self.arrivals.setdefault(step, {})
        if rank not in known or known[rank].late_ns < arrival.late_ns:
            known[rank] = arrival
        if len(known) > 2 * MAX_LATE:
            self.arrivals[step] = dict(sorted(known.items(), key=lambda item: -item[1].late_ns)[:MAX_LATE])

    def take_arrivals(self, step: int) -> dict[int, Arrival]:
        """Each rank's latest one, in the steps up to this."""
        due = [self.arrivals.pop(number) for number in sorted(self.arrivals) if number <= step]
        by_lateness = sorted((pair for each in due for pair in each.items()), key=lambda pair: pair[1].late_ns)
        return dict(by_lateness[-2 * MAX_LATE :])

    def ranks_at(self, columns: Indices) -> list[int]:
        ranks = list(self.columns)
        return [ranks[column] for column in columns.tolist()]
