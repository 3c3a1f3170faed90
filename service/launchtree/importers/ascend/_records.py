"""What an Ascend capture holds, whichever format it came in."""

from collections import Counter
from dataclasses import dataclass, field

from msgspec import Struct


class Span(Struct, gc=False):
    """A host span. CANN's have a level: `acl`, `node`, `communication` or `runtime`."""

    thread: int
    begin_ns: int
    end_ns: int
    name: str
    level: str = ""
    mode: str = ""
    connection: int | None = None


class Slice(Struct, gc=False):
    """One run of a device task, or of one of its FFTS+ subtasks."""

    device: int
    stream: int
    batch: int
    task: int
    subtask: int | None
    begin_ns: int
    end_ns: int
    name: str
    type: str
    connection: int | None
    in_graph: bool


class Op(Struct, gc=False):
    """One run of a collective, with the device times of its master stream. A group's ops share a row."""

    device: int
    row: int
    row_name: str
    begin_ns: int
    end_ns: int
    name: str
    connection: int | None
    in_graph: bool
    count: int | None
    dtype: str
    algorithm: str
    group_size: int | None


class Transfer(Struct, gc=False):
    """A step of an op that involves a peer. Both ranks count within the op's group."""

    device: int
    row: int
    end_ns: int
    rank: int
    peer: int
    remote: bool


@dataclass
class Timeline:
    framework: list[Span] = field(default_factory=list)
    host: list[Span] = field(default_factory=list)
    slices: list[Slice] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    transfers: list[Transfer] = field(default_factory=list)
    pid: int | None = None
    warnings: list[str] = field(default_factory=list)
    merged: bool = False
    """Whether it was in several files."""
    dropped: Counter[str] = field(default_factory=Counter)
