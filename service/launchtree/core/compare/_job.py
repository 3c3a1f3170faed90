"""What stage 2 knows of one attempt of one job. It is plain data, and holds no judgement."""

from collections.abc import Mapping

from msgspec import Struct, field

from launchtree.core._seen import Seen
from launchtree.core.compare._alignment import Alignment
from launchtree.core.compare._latest_waits import LatestWaits
from launchtree.core.compare._rows import Unmatched
from launchtree.core.compare._table import Account, Ledger, Series
from launchtree.wire._endings import Ending, Stack
from launchtree.wire._events import Membership
from launchtree.wire._frames import UNCOVERED, WITNESSED, Progress
from launchtree.wire._heartbeats import progress_from
from launchtree.wire._summaries import Call, Totals

Number = tuple[int, int]
"""A collective's run and sequence number."""
Signature = tuple[str | None, int | None]
"""Operation and size."""
GroupKey = tuple[str, bool]
"""A group's name, and whether its captured collectives are meant."""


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
    entries: list[Progress] | None = []
    """Its progress, or None until `packed_entries` has been read."""
    packed_entries: bytes | None = None
    """The same as it came in a column, if it did."""
    busiest: int = 0
    """Of `packed_entries`."""
    packed_process: bytes | None = None
    """How a column says who it is, once that has been found to agree, and until the general rules next apply."""
    seen: Seen | None = None
    """Its source's, while it has a `packed_process`."""
    sent_at: int | None = None
    moved_at: int = 0
    """When its progress or phase last changed."""
    worked_at: int = 0
    """When it last did that or reported any event."""
    held_in: str | None = None
    """Its busiest group, while it sits in one call of that."""
    described: bool = False
    """Its unfinished calls have been compared with its peers'."""
    caused_ns: int = 0
    first_line: int = 0
    last_line: int = 0
    read_at: int = 0
    """In a file, how far `Job.read_ns` had come at its last line."""
    pod: str | None = None
    pid: int | None = None
    local_rank: int | None = None
    step: int | None = None
    """The steps that it has completed, if it marks steps."""
    phase_at: int | None = None
    """When it was last in a phase."""
    stack: Stack = ()
    """Where it stands still."""
    note: str | None = None
    """What its witness says of it, such as why there is no stack."""
    alive_ns: int = 0
    """When its witness last said that it lives, although it sends nothing."""
    ending: Ending | None = None
    ending_ns: int = 0
    """When that happened, on the job's clock."""
    gone_ns: int | None = None
    """When its witness said that it has gone."""
    awaited_until_ns: int = 0
    """If it is not back from an outage."""

    @property
    def progress(self) -> list[Progress]:
        if self.entries is None:
            self.entries = progress_from(self.packed_entries or b"")
        return self.entries

    @property
    def is_mute(self) -> bool:
        return self.alive_ns > self.heard_ns

    @property
    def awaits_witness(self) -> bool:
        return self.gone_ns is None and WITNESSED in self.capabilities

    @property
    def uncovered(self) -> bool:
        """Its producer runs, but could not hook the job."""
        return UNCOVERED in self.capabilities

    @property
    def idle_ns(self) -> int:
        return 0 if self.sent_at is None else self.sent_at - self.moved_at


class Match(Struct, gc=False):
    """One collective across ranks."""

    calls: dict[int, Call] = {}
    finished: int = 0
    disputed_ns: int | None = None
    """Since when its ranks are known to disagree."""


class Lateness(Struct, gc=False):
    """How late a rank came to a step's collectives, against the middle of its peers."""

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
    """Where short steps are taken together: its latest arrival in the current one, and the sum of those before."""


class GroupStep(Struct, gc=False):
    """A group's collectives of one step. In a live job, short steps are taken several together."""

    first: Number = (0, 0)
    began_at: Mapping[int, int] = {}
    matches: int = 0
    ops: dict[str | None, int] = {}
    """Its collectives that need every rank."""
    signatures: set[Signature] = set()
    bytes: int = 0
    late: dict[int, Lateness] = {}
    transfers: dict[Signature, tuple[int, int]] = {}
    """Count and summed time."""
    worst: Mapping[int, Call] = {}
    worst_ns: int = -1
    latest: Mapping[int, Call] = {}
    number: int | None = None
    """The job's step in which it began."""


class Group(Struct, gc=False):
    """A group's eager collectives, or its captured ones. Each kind has an order of its own, so they are kept apart."""

    name: str
    captured: bool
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
    """Collectives since its ranks last disagreed."""
    counts: dict[Signature, int] = {}
    dtypes: set[str | None] = set()
    has_steps: bool = False
    step: GroupStep = field(default_factory=GroupStep)
    marks: Mapping[int, tuple[int, Totals]] = {}
    """Each rank's clock and sums at the end of the last step."""
    caused_ns: dict[int, int] = {}
    alignment: Alignment | None = None
    latest_ns: float = 0
    """The most that a rank has come late of late. Like `alignment`, it is for guessed numbers, and is not stored."""

    @property
    def key(self) -> GroupKey:
        return self.name, self.captured


class Pace(Struct, gc=False):
    """How long the job's steps take."""

    steps: int = 0
    recent_ns: list[int] = []
    other_ns: int = 0
    """The latest that is not among those, since it was the first or had a phase in it."""
    had_phase: bool = False
    """Since the last step."""
    pause_ns: int = 0
    pause_until_ns: int = 0
    """In a job that marks no steps: its longest recent time between two calls, and until when that counts."""


class Outcome(Struct, gc=False):
    """How an attempt ended."""

    state: str
    ended_ns: int
    cause: str | None = None
    """Of a failure, if anything can be said of one."""
    culprits: list[int] = []
    victims: list[int] = []
    """Ranks whose calls failed, earliest first, where the culprits did not fail by themselves."""


class Life(Struct, gc=False):
    """All that is kept of an attempt after its end."""

    started_ns: int = 0
    joining: bool = False
    """Its ranks have no process group, and report under a provisional attempt."""
    trouble_ns: int | None = None
    """When a rank was first known to have ended badly."""
    unheard_ns: int | None = None
    """The watermark at which all ranks were first seen to be silent."""
    outcome: Outcome | None = None
    phases_ns: dict[str, int] = {}
    """Summed over ranks."""
    restart_ns: int | None = None
    """The time from the attempt before it, unless that finished."""
    next_started_ns: int | None = None
    next_holds: bool = False
    """A later attempt has run for a while."""
    account: Account = field(default_factory=Account)
    stalled_ns: int = 0
    """For how long its ranks have stood still in a step that has not ended, if that is a hang."""
    has_run: bool = False
    own_ns: tuple[int, int] | None = None
    """When it began and was last heard, on its first rank's clock."""
    recorded_ns: tuple[int, int] | None = None
    """The same, once it is known to be a recording or a replay, for which that is the only clock."""
    has_compared: bool = False
    """Any two of its ranks have been compared."""
    series: Series = field(default_factory=Series)
    gap_ns: tuple[int, int] | None = None
    """The log times between which the last rank to come back from a silence was unheard."""
    outage_ns: tuple[int, int] | None = None
    """Those between which its frames were last held up."""


class Job(Struct, gc=False):
    name: str
    attempt: str
    created_ns: int
    heard_ns: int = 0
    clock_ns: int = 0
    """The time that findings get: the log's, or for files the ranks' own."""
    phase_heard_ns: int = 0
    """When a rank last declared a phase."""
    lines: int = 0
    """Live frames read from files."""
    read_ns: int = 0
    """In a file, which has no log times: the time that the lines so far span, by their senders' own clocks."""
    live: bool = False
    beside_live: bool = False
    """It is a profiler window of calls that another attempt reports live. It is judged, and not counted."""
    ended: bool = False
    world_size: int = 0
    lost_frames: int = 0
    seen: dict[str, Seen] = {}
    replaced: set[str] = set()
    """Sources whose rank a later source has taken over."""
    members: dict[int, Member] = {}
    latest_waits: LatestWaits = field(default_factory=LatestWaits)
    running: int = 0
    memberships: dict[str, Membership] = {}
    groups: dict[GroupKey, Group] = {}
    open_calls: int = 0
    unmatched: Unmatched | None = None
    """A large job's finished calls, once it takes steps."""
    pipelines: dict[int, int] = {}
    """Ranks that send or receive, as a union-find forest."""
    unknown_peers: bool = False
    phases: dict[str, int] = {}
    """How many ranks are in each."""
    stacks: dict[Stack, Stack] = {}
    """One copy of each, since most ranks stand at the same place."""
    pace: Pace = field(default_factory=Pace)
    life: Life = field(default_factory=Life)
    ledger: Ledger = field(default_factory=Ledger)

    def size_of(self, group: Group) -> int:
        return group.size or self.world_size

    def role_of(self, group: Group) -> str | None:
        return self.memberships[group.name].role if group.name in self.memberships else None
