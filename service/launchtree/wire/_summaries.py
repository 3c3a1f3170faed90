"""What stage 1 tells stage 2, over the internal topic. Like events, these structs only ever grow at their end."""

from msgspec import Struct

from launchtree.wire._endings import Ending, Stack
from launchtree.wire._events import Membership, Natural
from launchtree.wire._frames import Progress
from launchtree.wire._samples import Samples

ONE_WAY = -1
STRAY_WRITE = "stray_write"
BETWEEN_OPERATORS = "between_operators"
NON_FINITE = "non_finite"


class TensorChange(Struct, array_like=True, gc=False):
    """`text` is the finding's sentence, without the rank. Between two operators, `operator` is the later one."""

    tensor: str
    operator: str
    call: int
    cause: str
    text: str


class Totals(Struct, array_like=True, gc=False):
    """A rank's running sums when a collective finished. Only differences between two of them mean anything."""

    exposed_ns: int = 0
    """Time in any communication while the device had no compute to run."""
    elsewhere_ns: int = 0
    """Time in the communication of other groups, and in sends and receives."""
    compute_ns: int = 0
    input_ns: int = 0
    disturbances: int = 0
    """Frames that were lost or sent in a declared phase. Across one, the sums prove nothing."""


class HostSide(Struct, array_like=True, gc=False):
    """The host's part of a tree, in ns before the device began. Null where a span was invented."""

    name: str
    tasks: int
    launch_begin: int | None
    launch_end: int | None
    communication_begin: int | None
    communication_end: int | None
    queued: int | None


class Call(Struct, array_like=True, gc=False):
    """One rank's part in one collective. Without `totals` it has been launched and has not finished."""

    group: str
    seq: int
    run: int
    """The replay of a captured graph, or 0."""
    op: str | None
    group_size: int | None
    bytes: int | None
    dtype: str | None
    uneven: bool
    guessed: bool
    starts_step: bool = False
    begin_ns: int = 0
    duration_ns: int = 0
    totals: Totals | None = None
    host: HostSide | None = None
    step: int | None = None
    """The steps that its rank had completed when it was launched, if the rank marks steps."""
    awaited: bool = False
    """Its times are those of its rank's wait for it."""


CallKind = tuple[str, str | None, int | None, str | None, bool, bool, str]
"""What many calls have in common: `group`, `op`, `group_size`, `dtype`, `uneven`, `awaited` and the launch's name."""


class StepTime(Struct, array_like=True, gc=False):
    """One rank's step: from the end of the last call of the step before to the end of its own."""

    number: int
    """What it has in common with the same step of other ranks."""
    step: int
    """The steps that the rank had completed before it."""
    begin_ns: int
    length_ns: int
    input_ns: int
    gc_ns: int
    exposed_ns: int
    """Time in communication that nothing hid."""
    compute_ns: int
    collectives_ns: int
    """Time in collectives, hidden or not, and without sends and receives."""
    calls: int
    microbatches: int
    """By its sends and receives. 0 if it has none, and ONE_WAY if it has only the one or the other."""
    paused: bool
    """It had a phase in it."""
    whole: bool
    """No frame of it was lost."""


class Summary(Struct, array_like=True, gc=False):
    """What one frame brought. `source` and `seq` are the frame's, so a repeat can be told."""

    attempt: str
    rank: int
    source: str
    seq: int
    arrived_ns: int
    sent_ns: int | None
    world_size: int | None
    node: str | None
    device: str | None
    capabilities: tuple[str, ...]
    phase: str | None
    ended: str | None
    progress: list[Progress]
    events: int
    lost_frames: int
    calls: list[Call]
    groups: list[Membership]
    peers: list[int]
    """Ranks that it has newly sent to or received from; -1 stands for an unknown one."""
    changes: list[TensorChange] = []
    step: int | None = None
    """The steps that the rank has completed, if it marks steps."""
    step_ns: int = 0
    """The longest of those that ended in this frame."""
    pod: str | None = None
    pid: int | None = None
    local_rank: int | None = None
    started_ns: int | None = None
    stack: Stack = ()
    ending: Ending | None = None
    note: str | None = None
    step_times: list[StepTime] = []
    samples: Samples = ()
    unreached: dict[int, int] = {}
    """Only in an encoded record: see `_unreached.py`."""
    finite: dict[str, bool] = {}
    """By name, whether the watched tensors were free of NaN and Inf at their last snapshots in this frame."""
    outage_ns: tuple[int, int] | None = None
    """The gap in its partition's log that it follows. `arrived_ns` is then when it was due, and in no order."""
    overdue: bool = False
    """It repeats the last `seq`, and only says that the silence after it may be due to that outage."""
    kinds: list[CallKind] = []
    rows: bytes = b""
    """Further calls, of those kinds: see `_packing.py`."""


class Heartbeats(Struct, gc=False):
    """Plain summaries of a large job, as columns: see `_heartbeats.py`. The columns begin with `process`."""

    attempt: str
    world_size: int
    capabilities: tuple[str, ...]
    phase: str | None
    stacks: list[Stack]
    kinds: list[bytes]
    """Encoded, since stage 2 knows nearly all by their bytes. They and `rows` are of one summary after another."""
    rows: bytes
    process: list[bytes]
    """`source`, `node`, `device`, `pod` and `pid`, encoded for the same reason."""
    progress: list[bytes]
    """Encoded, since stage 2 seldom needs more of it than whether it has changed, and `busiest`."""
    busiest: list[int]
    """Of the group in which the rank has finished most: 31 bits of its name's CRC, then 32 of that number."""
    stack: list[Natural]
    """Its place in `stacks`."""
    samples: list[tuple[tuple[Natural, Natural], ...]]
    """Each one's place in `stacks`, and its time."""
    kind_counts: list[Natural]
    row_counts: list[Natural]
    rank: list[int]
    """This and the rest are the summaries' fields of the same name."""
    seq: list[int]
    arrived_ns: list[int]
    sent_ns: list[int]
    events: list[int]
    step: list[int | None]
    step_ns: list[int]
    step_times: list[list[StepTime]]
    local_rank: list[int | None]
    started_ns: list[int | None]


class Forwarded(Struct, array_like=True, gc=False):
    """One record of the internal topic: one job's summaries from one events partition, or watermarks.

    A partition's watermark is a time, on the brokers' clock, up to which all its summaries have been forwarded.
    """

    version: int
    job: str = ""
    partition: int = 0
    summaries: list[Summary] = []
    watermarks: dict[int, int] = {}
    partitions: int = 0
    """How many the events topic has."""
    parts: list[list[Summary] | Heartbeats] = []
    """If there are any, they hold all its summaries, and `summaries` is only for releases that do not read them."""
