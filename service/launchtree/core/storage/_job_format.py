"""Stage 2's pieces of a checkpoint, in MessagePack: one for each attempt of a job, and one for the watermarks.

This is what users have on their topics. A struct is stored by its fields' names or, with `array_like`, by their
positions. So a field is never renamed, moved or removed: a new one goes last and has a default. Some names are not
those that the code has for the same things, and the state of the first five detectors lies among the job's own.
"""

from msgspec import Struct

from launchtree.core.storage._ledger_format import Account, Arrival, Ledger, Series
from launchtree.core.storage._source_format import Seen as Seen
from launchtree.wire._endings import Ending, Stack
from launchtree.wire._events import Membership
from launchtree.wire._findings import Finding
from launchtree.wire._frames import Progress
from launchtree.wire._summaries import Call, CallKind, Totals

CLOCK_PIECE = "watermarks"

Clock = tuple[dict[int, int], int, int]
"""The watermarks by partition, the lowest of them, and when the jobs were last looked at."""
Number = tuple[int, int]
Signature = tuple[str | None, int | None]


class Member(Struct, gc=False, kw_only=True):
    source: str
    partition: int
    heard_ns: int
    node: str | None
    device: str | None
    capabilities: tuple[str, ...]
    phase: str | None
    ended: str | None
    progress: list[Progress]
    sent_at: int | None
    moved_at: int
    worked_at: int
    stalled_ns: int | None
    """It means nothing unless the rank is in `Job.stalled`."""
    read_at: int
    described: bool
    waited_at: int
    caused_ns: int
    held_in: str | None = None
    first_line: int = 0
    last_line: int = 0
    waited_from_at: int = 0
    pod: str | None = None
    pid: int | None = None
    local_rank: int | None = None
    step: int | None = None
    phase_at: int | None = None
    stack: int | None = None
    """Its place in `Job.stacks`."""
    note: str | None = None
    alive_ns: int = 0
    ending: Ending | None = None
    ending_ns: int = 0
    gone_ns: int | None = None
    unreached: dict[int, int] = {}
    awaited_until_ns: int = 0


class Match(Struct, gc=False):
    calls: dict[int, Call]
    finished: int
    disputed_ns: int | None


class Lateness(Struct, array_like=True, gc=False):
    until_at: int
    union_ns: int
    blocking_ns: int
    most_ns: int
    queue_excess_ns: int | None
    last: int
    step_ns: int = 0
    earlier_ns: int = 0


class PackedCalls(Struct, array_like=True, gc=False):
    """One collective's, in a large job. The rows are as in `wire/_packing.py`, one for each rank."""

    ranks: list[int]
    rows: bytes
    kinds: dict[int, CallKind]


class GroupStep(Struct, gc=False, kw_only=True):
    first: Number
    began_at: dict[int, int]
    matches: int
    ops: dict[str | None, int]
    signatures: set[Signature]
    bytes: int
    late: dict[int, Lateness]
    transfers: dict[Signature, tuple[int, int]]
    worst: dict[int, Call]
    worst_ns: int
    latest: dict[int, Call]
    number: int | None = None
    packed_worst: PackedCalls | None = None
    packed_latest: PackedCalls | None = None
    packed_marks: PackedCalls | None = None
    """The calls whose ends are its group's `marks`. Each of the three leaves the field that it stands for empty."""


class LostTime(Struct, array_like=True, gc=False):
    """Of one step, or summed over an episode's."""

    lost_ns: int = 0
    span_ns: int = 0
    last: int = 0
    calls: int = 0
    rounds: int = 0
    """Late or slow steps."""
    input_ns: int = 0
    peer_input_ns: int = 0
    compute_ns: int = 0
    peer_compute_ns: int = 0
    queue_excess_ns: int = 0
    launches_seen: int = 0
    gc_ns: int = 0
    peer_gc_ns: int = 0
    skew_ns: int = 0


class PastStep(Struct, array_like=True, gc=False):
    first: Number
    span_ns: int
    calls: int
    ranks: int
    hits: dict[int, LostTime]
    number: int | None = None


class Episode(Struct, gc=False):
    total: LostTime
    length: int
    quiet: int
    gain_ns: int = 0


class LateSteps(Struct, gc=False):
    """What the straggler detector remembers of the ledger's steps."""

    steps: list[PastStep]
    episodes: dict[int, Episode]
    arrivals: dict[int, Arrival]


class Group(Struct, gc=False, kw_only=True):
    group: str
    created_ns: int
    size: int | None
    open: dict[Number, Match]
    order: list[Number]
    closed: Number
    reached: dict[int, Number]
    disputed: set[Number]
    agreed: int
    counts: dict[Signature, int]
    dtypes: set[str | None]
    has_steps: bool
    round: GroupStep
    marks: dict[int, tuple[int, Totals]]
    verdicts: list[PastStep]
    caused_ns: dict[int, int]
    stragglers: dict[int, Episode]
    transfers: dict[Signature, list[int]]
    slow: Episode
    slow_since: Number
    unseen_steps: int = 0
    slow_since_step: int | None = None
    usual_transfer_ns: float | None = None


class Pace(Struct, gc=False):
    steps: int
    recent_ns: list[int]
    other_ns: int
    had_phase: bool
    pause_ns: int
    pause_until_ns: int


class Outcome(Struct, gc=False):
    state: str
    ended_ns: int
    cause: str | None
    culprits: list[int]
    victims: list[int]


class Life(Struct, gc=False, kw_only=True):
    started_ns: int
    joining: bool
    trouble_ns: int | None
    unheard_ns: int | None
    outcome: Outcome | None
    phases_ns: dict[str, int]
    restart_ns: int | None
    next_started_ns: int | None
    next_holds: bool
    account: Account | None = None
    stalled_ns: int = 0
    has_run: bool = False
    recorded_ns: tuple[int, int] | None = None
    series: Series | None = None
    has_compared: bool = True
    own_ns: tuple[int, int] | None = None
    gap_ns: tuple[int, int] | None = None
    outage_ns: tuple[int, int] | None = None


class Unmatched(Struct, gc=False):
    """The rows are as in `wire/_packing.py`, and the other bytes are little-endian integers of 64 bits."""

    rows: bytes
    counts: bytes
    ranks: bytes
    kind_counts: bytes
    own_kinds: bytes
    left_ranks: bytes
    left_ns: bytes
    kinds: list[CallKind]
    matched_ns: int


class Job(Struct, gc=False, kw_only=True):
    name: str
    attempt: str
    created_ns: int
    heard_ns: int
    clock_ns: int
    read_ns: int
    live: bool
    ended: bool
    world_size: int
    lost_frames: int
    seen: dict[str, Seen]
    replaced: set[str]
    members: dict[int, Member]
    running: int
    groups: dict[str, Membership]
    lanes: dict[tuple[str, bool], Group]
    open_calls: int
    pipelines: dict[int, int]
    unknown_peers: bool
    stalled: set[int]
    unchecked: int
    phase_heard_ns: int
    hang_witnesses: list[int]
    pauses_ns: list[int]
    findings: dict[str, Finding]
    """By kind, a colon and the subject."""
    published_ns: int
    tensors_changed_ns: dict[str, int]
    """By the same keys."""
    lines: int = 0
    suspects: list[int] = []
    hang_why: str = ""
    detectors: dict[str, bytes] | None = None
    """By kind, what a detector saved itself. None if c8da8e3 wrote the piece."""
    beside_live: bool = False
    pace: Pace | None = None
    life: Life | None = None
    phases: dict[str, int] = {}
    stacks: list[Stack] = []
    ledger: Ledger | None = None
    late_steps: LateSteps | None = None
    unmatched: Unmatched | None = None
