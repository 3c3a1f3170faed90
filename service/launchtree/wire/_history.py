"""The records of the history topic, as JSON. Each replaces the one with the same key.

They are a stored format: a field may be added with a default, and none may be renamed or removed.
"""

from msgspec import Struct

from launchtree.wire._findings import Finding

Key = tuple[str, str, str]
"""The record's tag, its job, and what tells it from that job's others with the same tag."""


class Stretch(Struct, gc=False):
    """Steps of an attempt that follow one another. Times are sums over them, of the mean over ranks."""

    first: int
    steps: int
    at_ns: int
    """When the last of them was entered, on the clock of findings."""
    ordinary: int
    """Those without a phase, a hang or a lost frame."""
    parts_ns: list[int]
    """Of the ordinary ones: input, gc, work, transfer and wait."""
    pauses_ns: dict[str, int] = {}
    """What the others took beyond a usual step, by phase or as `hang`."""

    def joined(self, later: "Stretch") -> "Stretch":
        parts_ns = [a + b for a, b in zip(self.parts_ns, later.parts_ns, strict=True)]
        pauses_ns = self.pauses_ns | {cause: ns + self.pauses_ns.get(cause, 0) for cause, ns in later.pauses_ns.items()}
        steps, ordinary = self.steps + later.steps, self.ordinary + later.ordinary
        return Stretch(self.first, steps, later.at_ns, ordinary, parts_ns, pauses_ns)


class Entry(Struct, gc=False, kw_only=True, tag_field="record"):
    job: str
    clock_ns: int
    """Of two records with one key, that with the later clock is the newer."""


class OfAttempt(Entry, kw_only=True):
    attempt: str
    created_ns: int
    """When it was first heard of. That orders a job's attempts, and tells apart two that have one name."""

    @property
    def handle(self) -> str:
        return handle_of(self.attempt, self.created_ns)


class Attempt(OfAttempt, kw_only=True, tag="attempt"):
    state: str
    started_ns: int
    ended_ns: int | None
    restart_ns: int | None
    world_size: int
    steps: int
    phase: str | None
    time_ns: dict[str, int]
    goodput: float | None
    reporting: int | None
    """Ranks that report, while it runs."""
    step_ns: int | None
    """The mean of its latest ordinary steps."""
    step_change: float | None
    """How much longer those are than in the better quarter of its life, as a share."""
    nodes: list[str]
    has_compared: bool


class Course(OfAttempt, kw_only=True, tag="course"):
    """What only the view of one job needs of an attempt."""

    stretches: list[Stretch]
    ranks: list[tuple[int, int]]
    """Those that have reported, as the first and the last of each run."""
    notes: list[str]


class HeatRow(Struct, gc=False):
    """A band of ranks: the most that one of them cost the others, and the least that one waited."""

    first: int
    last: int
    marked: bool
    """A finding names it."""
    caused: float
    waited: float
    """Both are shares of all the time shown."""
    causing: list[int]
    waiting: list[int]
    """Both are percent of each column's time."""


class HeatGrid(OfAttempt, kw_only=True, tag="heat"):
    since_ns: int
    """From the first collective that the replica saw."""
    span_ns: int
    rows: list[HeatRow]


class StepSums(Struct, gc=False):
    model: str
    part: str
    count: int
    total_ns: int


class BandwidthSums(Struct, gc=False):
    op: str
    size_class: str
    count: int
    total: int


class OperatorSums(Struct, gc=False):
    name: str
    phase: str
    count: int
    total_ns: int
    device_ns: int


class Share(Entry, kw_only=True, tag="share"):
    """What one process has counted of a job. The shares of all replicas add up."""

    replica: str
    frames: int
    lost_frames: int
    events: int
    trees: int
    dropped: dict[str, int]
    steps: list[StepSums]
    bandwidths: list[BandwidthSums]
    operators: list[OperatorSums]
    coverage: dict[str, int]
    """What was compared, and the calls that were not, by reason."""


class Resolved(Entry, kw_only=True, tag="finding"):
    finding: Finding


Record = Attempt | Course | HeatGrid | Share | Resolved
_TAGS = {kind: str(kind.__struct_config__.tag) for kind in (Attempt, Course, HeatGrid, Share, Resolved)}


def handle_of(attempt: str, created_ns: int) -> str:
    return f"{attempt}@{created_ns}"


def key_for(kind: type[Record], job: str, name: str) -> Key:
    return _TAGS[kind], job, name


def key_of(record: Record) -> Key:
    if isinstance(record, Share):
        return key_for(Share, record.job, record.replica)
    return key_for(type(record), record.job, record.finding.id if isinstance(record, Resolved) else record.handle)
