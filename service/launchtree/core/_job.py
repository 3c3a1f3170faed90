"""What stage 2 knows of one attempt of one job. It is plain data; the modules that judge it are functions over it.

A checkpoint holds these structs as they are, so a field is only ever added, at the end and with a default.
"""

from dataclasses import dataclass

from msgspec import Struct, field

from launchtree.core._seen import Seen
from launchtree.core._tallies import JobTally
from launchtree.core._thresholds import Thresholds
from launchtree.wire._events import Membership
from launchtree.wire._findings import Finding
from launchtree.wire._frames import Progress
from launchtree.wire._summaries import Call, Totals

Number = tuple[int, int]
"""A collective's run and sequence number."""
Signature = tuple[str | None, int | None]
"""Operation and size."""


class Member(Struct, gc=False):
    """A rank, as its current source last described it. Times that end in `_at` are on the rank's own clock."""

    source: str
    partition: int
    heard_ns: int = 0
    node: str | None = None
    device: str | None = None
    capabilities: tuple[str, ...] = ()
    phase: str | None = None
    ended: str | None = None
    progress: list[Progress] = []
    sent_at: int | None = None
    moved_at: int = 0
    """When its progress or phase last changed."""
    worked_at: int = 0
    """When it last did that or reported any event."""
    stalled_ns: int | None = None
    """When the summary arrived that first showed it past the hang threshold."""
    read_at: int = 0
    """In a file, how far `Job.read_ns` had come at its last line."""
    described: bool = False
    """Its unfinished calls have been compared with its peers'."""
    waited_at: int = 0
    caused_ns: int = 0
    held_in: str | None = None
    first_line: int = 0
    last_line: int = 0
    waited_from_at: int = 0
    """With `waited_at`, its latest stretch of waiting."""

    @property
    def uncovered(self) -> bool:
        """Its producer runs, but could not hook the job."""
        return "uncovered" in self.capabilities

    @property
    def idle_ns(self) -> int:
        return 0 if self.sent_at is None else self.sent_at - self.moved_at


class Match(Struct, gc=False):
    """One collective across ranks."""

    calls: dict[int, Call] = {}
    finished: int = 0
    disputed_ns: int | None = None
    """Since when its ranks are known to disagree."""


class Lateness(Struct, array_like=True, gc=False):
    """How late a rank came to a round's collectives, against the middle of its peers."""

    until_at: int = 0
    union_ns: int = 0
    blocking_ns: int = 0
    most_ns: int = 0
    queue_excess_ns: int | None = None
    """At its latest arrival, how much longer its task had been queued than a peer's."""
    last: int = 0
    """Collectives that it reached last."""
    step_ns: int = 0
    earlier_ns: int = 0
    """Its latest arrival in the round's current step, and the sum of those of the steps before."""


class Round(Struct, gc=False):
    """A group's collectives of one step."""

    first: Number = (0, 0)
    began_at: dict[int, int] = {}
    matches: int = 0
    ops: dict[str | None, int] = {}
    """Its collectives that need every rank."""
    signatures: set[Signature] = set()
    bytes: int = 0
    late: dict[int, Lateness] = {}
    transfers: dict[Signature, tuple[int, int]] = {}
    """Count and summed time."""
    worst: dict[int, Call] = {}
    worst_ns: int = -1
    latest: dict[int, Call] = {}


class Hit(Struct, array_like=True, gc=False):
    """What a rank cost its peers in one or more rounds, and what it spent more time on than they did."""

    lost_ns: int = 0
    span_ns: int = 0
    last: int = 0
    calls: int = 0
    rounds: int = 0
    input_ns: int = 0
    peer_input_ns: int = 0
    compute_ns: int = 0
    peer_compute_ns: int = 0
    queue_excess_ns: int = 0
    launches_seen: int = 0


class Verdict(Struct, array_like=True, gc=False):
    """A finished round."""

    first: Number
    span_ns: int
    calls: int
    ranks: int
    hits: dict[int, Hit]


class Episode(Struct, gc=False):
    """A fault that is going on in one group."""

    total: Hit = field(default_factory=Hit)
    length: int = 0
    quiet: int = 0
    """Rounds since it last showed."""


class Lane(Struct, gc=False):
    """A group's eager collectives, or its captured ones: each kind has an order of its own."""

    group: str
    created_ns: int
    size: int | None = None
    open: dict[Number, Match] = {}
    order: list[Number] = []
    """The keys of `open`, as a heap."""
    closed: Number = (-1, -1)
    reached: dict[int, Number] = {}
    """Each rank's latest finished call."""
    disputed: set[Number] = set()
    agreed: int = 0
    """Collectives since the last mismatch."""
    counts: dict[Signature, int] = {}
    dtypes: set[str | None] = set()
    has_steps: bool = False
    round: Round = field(default_factory=Round)
    marks: dict[int, tuple[int, Totals]] = {}
    """Each rank's clock and sums at the end of the last round."""
    verdicts: list[Verdict] = []
    caused_ns: dict[int, int] = {}
    stragglers: dict[int, Episode] = {}
    transfers: dict[Signature, list[int]] = {}
    slow: Episode = field(default_factory=Episode)
    slow_since: Number = (0, 0)


class Job(Struct, gc=False):
    name: str
    attempt: str
    created_ns: int
    heard_ns: int = 0
    clock_ns: int = 0
    """The time that findings get: the log's, or for files the ranks' own."""
    read_ns: int = 0
    """In a file, which has no log times: the time that the lines so far span, by their senders' own clocks."""
    live: bool = False
    ended: bool = False
    world_size: int = 0
    lost_frames: int = 0
    seen: dict[str, Seen] = {}
    replaced: set[str] = set()
    """Sources whose rank a later source has taken over."""
    members: dict[int, Member] = {}
    running: int = 0
    groups: dict[str, Membership] = {}
    lanes: dict[tuple[str, bool], Lane] = {}
    open_calls: int = 0
    pipelines: dict[int, int] = {}
    """Ranks that send or receive, as a union-find forest."""
    unknown_peers: bool = False
    stalled: set[int] = set()
    unchecked: int = 0
    """Summaries since the last look for a hang."""
    phase_heard_ns: int = 0
    hang_witnesses: list[int] = []
    pauses_ns: list[int] = []
    """The lengths of the last stalls of all ranks that ended by themselves."""
    findings: dict[str, Finding] = {}
    """The open ones, by what they are about."""
    published_ns: int = 0
    tensors_changed_ns: dict[str, int] = {}
    lines: int = 0
    """Live frames read from files."""
    suspects: list[int] = []
    """At its end, the ranks that were late in every step of a short job and were not accused."""

    def size_of(self, lane: Lane) -> int:
        return lane.size or self.world_size


@dataclass
class Context:
    """What judging a job needs besides the job."""

    thresholds: Thresholds
    watermarks: dict[int, int]
    settled_ns: int
    """The lowest watermark: every summary from before it is here."""
    tally: JobTally
    changed: list[Finding]

    def unheard_ns(self, member: Member) -> int:
        """For how long a rank is known to have sent nothing. Lag in its partition adds nothing to this."""
        return self.watermarks.get(member.partition, 0) - member.heard_ns

    def is_silent(self, member: Member) -> bool:
        return member.sent_at is not None and self.unheard_ns(member) >= self.thresholds.silence_ns
