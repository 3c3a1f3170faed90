"""What the comparison of a job's ranks yields. While one is being read, the job stands as it did when it was made."""

from collections.abc import Callable, Collection, Iterator

from msgspec import Struct

from launchtree.core.compare._job import Group, GroupStep, Number
from launchtree.core.compare._table import Arrival, Step
from launchtree.wire._summaries import Call, Summary

LEAST_LOSS_OVER_SKEW = 2
Span = tuple[int, Collection[int]]


class LostTime(Struct, gc=False):
    """What one rank cost its peers in a step, and where it spent more time than they did."""

    lost_ns: int
    last: int
    """Collectives that it reached last or, in the ledger, steps."""
    input_ns: int
    peer_input_ns: int
    compute_ns: int
    peer_compute_ns: int
    queue_excess_ns: int
    launches_seen: bool
    gc_ns: int = 0
    peer_gc_ns: int = 0
    skew_ns: int = 0
    """Where numbers may be guessed: by how much its step's length differs from its peers'. Ranks that finish their
    collectives together take equally long, so a loss that is not well above this may be another step's."""


class Reported(Struct, gc=False):
    """A rank's summary has been applied to its member.

    If all detectors that read this also read `Heard`, most of a large job's summaries come as that.
    """

    summary: Summary


class Heard(Struct, gc=False):
    """Plain heartbeats of a large job have been applied to their members. None has a loss, a change or an ending."""

    ranks: list[int]
    arrived_ns: list[int]
    idle_ns: list[int]
    """For how long each had then stood still. 0 if it reports no progress."""


class Agreed(Struct, gc=False):
    """A collective has closed, and its ranks described it alike."""

    group: Group


class Disagreed(Struct, gc=False):
    """Ranks describe a collective differently, and no further rank is awaited."""

    group: Group
    number: Number
    calls: dict[int, Call]
    field: str
    sides: list[list[int]]
    """The ranks that state each value of that field."""


class StepEnded(Struct, gc=False):
    group: Group
    step: GroupStep
    final: bool
    """No step of the group will follow."""
    span: Span | Callable[[], Span] = (0, ())
    """In a large job it is seldom asked for, and is only worked out then."""
    lost: dict[int, LostTime] | None = None
    """By rank, for those that cost any. None if the ranks could not be compared."""

    @property
    def span_ns(self) -> int:
        """Its length, or 0 if that is unknown."""
        return self._span()[0]

    @property
    def ranks(self) -> Collection[int]:
        """Those whose step no lost frame and no declared phase disturbed."""
        return self._span()[1]

    def _span(self) -> Span:
        if callable(self.span):
            self.span = self.span()
        return self.span


class StepAccounted(Struct, gc=False):
    """A step of the whole job is in the ledger, as the last of its window."""

    step: Step
    arrivals: dict[int, Arrival]
    judged: Step | None
    """In a live job, short steps are taken together. This is their sum, once that is long enough."""
    steps: int
    """How many are in it."""
    lost: dict[int, LostTime]
    """In it, by rank, for those that cost most."""


class GroupEnded(Struct, gc=False):
    """The job has forgotten a group, whose numbers start again or which has made way for others."""

    group: Group


class TimePassed(Struct, gc=False):
    """The watermarks have advanced. A file has none."""


class JobEnded(Struct, gc=False):
    """All its collectives are closed. It can still go on, if a rank that was given up returns."""


Observation = Reported | Heard | Agreed | Disagreed | StepEnded | StepAccounted | GroupEnded | TimePassed | JobEnded
Observations = Iterator[Observation]
