"""A launch → communication → task tree, as it is printed and published."""

from msgspec import Struct


class TreeTask(Struct, gc=False):
    """A device task. `time_ns` is when the host queued it; `begin_ns` and `end_ns` are when it ran."""

    device: int
    stream: int
    task: int
    name: str | None
    master: bool
    time_ns: int | None
    begin_ns: int | None
    end_ns: int | None


class TreeCommunication(Struct, gc=False):
    """A span in the collective library, and the tasks that it queued."""

    name: str | None
    begin_ns: int | None
    end_ns: int | None
    tasks: list[TreeTask]


class Tree(Struct, gc=False):
    """One run of one collective on one rank. What is unknown or was invented is null."""

    id: str
    job: str
    attempt: str
    rank: int
    thread: int
    launch_id: int
    run: int
    name: str
    op: str | None
    group: str | None
    group_size: int | None
    seq: int | None
    bytes: int | None
    dtype: str | None
    peer: int | None
    algorithm: str | None
    begin_ns: int | None
    end_ns: int | None
    device_begin_ns: int | None
    device_end_ns: int | None
    communications: list[TreeCommunication]
    operator: str | None = None


class TreeBatch(Struct, gc=False):
    """One record of the trees topic: trees of one source."""

    version: int
    trees: list[Tree]
