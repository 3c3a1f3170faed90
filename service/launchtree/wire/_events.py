"""The event kinds. Each is defined once, here; both encodings and the JSON Schemas derive from these structs.

The compact encoding is positional, so a released field never moves: a new one goes last and has a default.
"""

from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

from launchtree.wire._limits import MAX_INTEGER, MAX_RANK, MAX_TEXT

Natural = Annotated[int, Meta(ge=0, le=MAX_INTEGER)]
Rank = Annotated[int, Meta(ge=0, le=MAX_RANK)]
GroupSize = Annotated[int, Meta(ge=1, le=MAX_RANK + 1)]
String = Annotated[str, Meta(max_length=MAX_TEXT)]

if TYPE_CHECKING:
    Text = str
else:
    # On the compact wire a text may be an index into the frame's strings. Decoding resolves it.
    Text = String | Natural


class _Event(Struct, array_like=True, gc=False, forbid_unknown_fields=True):
    pass


class Task(_Event, tag=1):
    """The host queued a device task. One that does not age belongs to a captured graph."""

    thread: Natural
    time_ns: Natural
    device: Natural
    stream: Natural
    task: Natural
    name: Text | None = None
    aging: bool = True
    batch: Natural = 0
    master: bool = True


class Communication(_Event, tag=2):
    """A span in the collective library. A synthetic span was invented and its times mean nothing."""

    thread: Natural
    begin_ns: Natural
    end_ns: Natural
    name: Text | None = None
    synthetic: bool = False


class Launch(_Event, tag=3):
    """A node launch. A synthetic span was invented and its times mean nothing."""

    thread: Natural
    begin_ns: Natural
    end_ns: Natural
    name: Text
    correlation: Natural | None = None
    synthetic: bool = False


class Execution(_Event, tag=4):
    """The device ran a task. `run` counts a captured graph's replays from 1."""

    device: Natural
    stream: Natural
    task: Natural
    begin_ns: Natural
    end_ns: Natural
    batch: Natural = 0
    run: Natural | None = None


class OpInfo(_Event, tag=5):
    """Describes the launch around it. `guessed` says that `seq` was counted by an importer."""

    thread: Natural
    time_ns: Natural
    op: Text | None
    group: Text | None = None
    group_size: GroupSize | None = None
    seq: Natural | None = None
    bytes: Natural | None = None
    dtype: Text | None = None
    uneven: bool = False
    peer: Rank | None = None
    algorithm: Text | None = None
    guessed: bool = False


class StepTag(_Event, tag=6):
    """A step-trace tag was reached."""

    model: Natural
    iteration: Natural
    tag: Natural
    stream: Natural
    time_ns: Natural


class Membership(_Event, tag=7):
    """The ranks of a group, in the group's own order, as runs of (first rank, count, stride)."""

    group: Text
    size: GroupSize
    members: Annotated[tuple[tuple[Rank, GroupSize, GroupSize], ...], Meta(max_length=4096)] = ()
    role: Text | None = None


class Operator(_Event, tag=8):
    """One phase of an operator. `sequence` links an operator's plan and execute phases across threads."""

    thread: Natural
    begin_ns: Natural
    end_ns: Natural
    name: Text
    phase: Text
    sequence: Natural | None = None
    cache_hit: bool | None = None
    parameters: Text | None = None
    inputs: Text | None = None
    outputs: Text | None = None


class Snapshot(_Event, tag=9):
    """The checksum of a watched tensor, before or after one call of an operator.

    `watch` tells a source's watched tensors apart, and `number` counts each one's snapshots: nothing is compared across
    a gap. `declared` says that an operator which declares a write to the tensor has run since its previous snapshot.
    """

    thread: Natural
    time_ns: Natural
    watch: Natural
    tensor: Text
    operator: Text
    call: Natural
    after: bool
    checksum: Natural
    finite: bool | None = None
    declared: bool = False
    number: Natural | None = None


Event = Task | Communication | Launch | Execution | OpInfo | StepTag | Membership | Operator | Snapshot

KINDS: dict[type[Event], str] = {
    Task: "task",
    Communication: "communication",
    Launch: "launch",
    Execution: "execution",
    OpInfo: "op_info",
    StepTag: "step_tag",
    Membership: "membership",
    Operator: "operator",
    Snapshot: "snapshot",
}
"""Each kind's name in the readable encoding and in metrics."""
