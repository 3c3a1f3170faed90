"""What stage 1 holds between an event and its tree. `stamp_ns` is the source's age when a record arrived."""

from __future__ import annotations

from msgspec import Struct, field

from launchtree.core._seen import Seen
from launchtree.wire._events import Communication, Execution, Launch, OpInfo, Task

Key = tuple[int, int, int, int]
"""Device, stream, batch and task."""


class Queued(Struct, gc=False, eq=False):
    """A task, and what has become of it."""

    task: Task
    stamp_ns: int
    execution: Execution | None = None
    settled: bool = False
    """It has run, or its execution has been given up."""
    compute: bool = False
    kernel: str = ""
    """The name of its compute launch."""
    operator: str | None = None
    tree: OpenTree | None = None
    """The tree that waits for it. These structs are not garbage collected, so the link is cut when the wait ends."""
    replays: list[Execution] | None = None
    """For a captured task, the executions that belong to no finished replay yet."""


class Claimed(Struct, gc=False, eq=False):
    """A communication and the tasks that it claimed."""

    span: Communication
    tasks: list[Queued]
    stamp_ns: int


class OpenTree(Struct, gc=False, eq=False):
    """A launch and what it claimed. A captured one stays open, and comes out once per replay."""

    launch: Launch
    number: int
    """Its place among its thread's trees."""
    info: OpInfo | None
    communications: list[Claimed]
    tasks: list[Queued]
    operator: str | None = None
    captured: bool = False
    starts_step: bool = False
    """It is its group's first launch in a step."""
    missing: int = 0
    """Aging tasks that have not settled."""
    run: int = 0
    """The last replay that came out."""
    gap_ns: int = 0
    """In the last whole replay, the longest time from one task's end to the last task's begin."""


class Finished(Struct, gc=False):
    """One run of a tree, between its last execution and its coming out."""

    tree: OpenTree
    run: int
    executions: list[Execution | None]
    """One for each task."""
    span: Execution | None
    """Its time on the device; None unless every task has run."""
    delay_ns: int | None = None
    """From queueing the first task to the device's start, which a replay does not have."""


class Contest(Struct, gc=False):
    tasks: list[Queued]
    executions: list[tuple[Execution, int]]
    """Each with the source's age when it arrived."""
    overtaken: bool = False
    """A record has probably been lost, so equal numbers prove nothing."""


class Memory(Struct, gc=False):
    """What outlives a source's end, in case its frames are repeated or it was only paused."""

    seen: Seen = field(default_factory=Seen)
    heard_ns: int = 0
    """When its last record reached the log."""
    reported_drops: dict[str, int] = {}
    counters: dict[int, int] = {}
    """Trees so far, by thread, as they stood at its end."""
    first_number: int = 0
    """Where a new thread's tree counter starts: above every evicted thread's, so that no id repeats."""
