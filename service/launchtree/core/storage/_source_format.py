"""Stage 1's pieces of a checkpoint, in MessagePack: one for each open source, and one for all that have ended.

This is what users have on their topics. A struct is stored by its fields' names or, with `array_like`, by their
positions. So a field is never renamed, moved or removed: a new one goes last and has a default. In memory one task is
shared by its thread, its pairing and its tree. Here tasks and trees are written once, and referred to by position.
"""

from msgspec import Struct

from launchtree.wire._events import Communication, Execution, Launch, Membership, OpInfo, StepTag, Task
from launchtree.wire._frames import Progress
from launchtree.wire._summaries import Call, TensorChange

ENDED_PIECE = "ended sources"

Claimed = tuple[Communication, list[int], int]
"""The span, its tasks and its stamp."""


class Seen(Struct, gc=False):
    ranges: list[list[int]]
    last: int


class Memory(Struct, gc=False):
    seen: Seen
    heard_ns: int
    reported_drops: dict[str, int]
    counters: dict[int, int]
    first_number: int
    first_seq: int = 0


class Queued(Struct, array_like=True, gc=False):
    task: Task
    stamp_ns: int
    execution: Execution | None
    settled: bool
    compute: bool
    kernel: str
    operator: str | None
    tree: int | None
    replays: list[Execution] | None


class OpenTree(Struct, array_like=True, gc=False):
    launch: Launch
    number: int
    info: OpInfo | None
    communications: list[Claimed]
    operator: str | None
    captured: bool
    starts_step: bool
    """It means nothing unless the tree is eager and still waits."""
    missing: int
    run: int
    gap_ns: int


class Shelf(Struct, array_like=True, gc=False):
    """More of a thread's compute tasks that have run. It is only read."""

    thread: int
    count: int
    numbers: bytes
    """In MessagePack, a row for each task: device, stream, task, batch, master, and when it was queued, began and
    ended. Each time is counted from the one before, and the first from `since_ns`."""
    texts: tuple[str | None, ...]
    """Three for each task: its name, its kernel and its operator."""
    since_ns: int
    until_ns: int
    nameless_ns: int
    stamp_ns: int


class Thread(Struct, array_like=True, gc=False):
    tasks: list[int]
    communications: list[Claimed]
    infos: list[tuple[OpInfo, int]]
    unnamed: list[int]
    trees: int
    trimmed_ns: int
    trim_at: int
    shelves: list[Shelf] = []


class GroupTime(Struct, gc=False):
    step: int
    busy_ns: int
    busy_until_ns: int


class Busy(Struct, gc=False):
    ends: list[int]
    totals: list[int]
    total_ns: int


class Sums(Struct, array_like=True, gc=False):
    until_ns: int
    uncovered_ns: int
    blocked_ns: int
    compute_ns: int
    collectives_ns: int
    calls: int
    transfers: int
    pauses: int
    balance: int


class StepTimes(Struct, array_like=True, gc=False):
    now: Sums
    mark: Sums | None
    ends: list[tuple[int, int, int]]
    begun_ns: int
    step: int
    offset: int | None
    fetches: list[tuple[int, int, int]]
    collections: list[tuple[int, int, int]]
    blocked_until_ns: int
    longest_ns: int
    pauses: int
    broken: int
    peers: int


class Summariser(Struct, gc=False, kw_only=True):
    """Its first five fields are empty in every release, since each frame's summary takes them."""

    calls: list[Call]
    memberships: list[Membership]
    new_peers: list[int]
    changes: list[TensorChange]
    computed: list[Execution]
    groups: dict[str | None, GroupTime]
    peers: set[int]
    busy: Busy
    compute: Busy
    communication_ns: int
    input_ns: int
    fetch_since_ns: int | None
    disturbances: int
    steps: int
    has_step_edges: bool
    completed_steps: int | None = None
    step_since_ns: int = 0
    last_step_end: StepTag | None = None
    times: StepTimes | None = None
    is_live: bool = False
    graph_launches: list[int] = []


class Mark(Struct, array_like=True, gc=False):
    tag: int
    number: int
    begin_ns: int
    end_ns: int


class ModelSteps(Struct, gc=False, kw_only=True):
    model: int
    marks: list[Mark]
    running: dict[int, StepTag]
    edges: list[StepTag]
    step_edges: bool | None
    edge: StepTag | None
    latest_ns: int
    awaited: StepTag | None
    missing: int
    lap: set[int]
    laps: int
    expected: int | None
    number: int | None
    counted: bool
    iteration: int
    end_ns: int | None
    spare_forward_ns: int | None


class Steps(Struct, gc=False):
    models: dict[int, ModelSteps]


class OperatorCall(Struct, array_like=True, gc=False):
    thread: int
    operator: str
    number: int


class Watch(Struct, array_like=True, gc=False):
    checksum: int
    finite: bool | None
    number: int | None
    call: OperatorCall
    open: list[OperatorCall]
    was_non_finite: bool


class Tensors(Struct, gc=False):
    watches: dict[int, Watch]


class Frame(Struct, array_like=True, gc=False):
    """A source's header. It has no more positions than c8da8e3's frame, since that release refuses any further one."""

    version: int
    job: str
    rank: int
    source: str
    seq: int
    events: list[int] = []
    strings: list[str] = []
    attempt: str = ""
    world_size: int | None = None
    node: str | None = None
    pod: str | None = None
    pid: int | None = None
    device: str | None = None
    producer: str | None = None
    capabilities: tuple[str, ...] = ()
    sent_ns: int | None = None
    dropped: dict[str, int] = {}
    phase: str | None = None
    progress: list[Progress] = []
    ended: str | None = None


class Source(Struct, gc=False, kw_only=True):
    header: Frame
    memory: Memory
    age_ns: int
    clock_ns: int | None
    has_operators: bool
    waiting_trees: int
    threads: dict[int, Thread]
    queued: list[int]
    early: list[tuple[Execution, int]]
    contests: dict[tuple[int, int, int, int], tuple[list[int], list[tuple[Execution, int]], bool]]
    """The ambiguous keys."""
    latest: list[tuple[Task, int]]
    captured: list[int]
    unfinished: dict[int, int]
    unreported: list[int]
    held: dict[int, tuple[bytes, int]]
    """As JSON, since a launch id can exceed MessagePack's integers."""
    summariser: Summariser
    steps: Steps
    tensors: Tensors
    tasks: list[Queued]
    trees: list[OpenTree]
    beside_live: bool = False


Ended = dict[tuple[str, str, str], Memory]
"""By job, attempt and source."""
