"""Compute tasks that have run, packed away in a fifth of the room.

A thread has to keep its latest ones, since a span around them may still come. That is rare, and as objects they would
be most of the service's memory. A checkpoint holds shelves as they are, so their layout stays.
"""

import msgspec
from msgspec import Struct

from launchtree.core._records import Queued
from launchtree.wire._events import Execution, Task

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[tuple[int, int, int, int, int, bool, int, int, int]]).decode


class Shelf(Struct, array_like=True, gc=False):
    thread: int
    numbers: bytes
    names: list[str | None]
    kernels: list[str]
    operators: list[str | None]
    """Texts are not packed, so that equal ones stay shared."""
    since_ns: int
    until_ns: int
    """When its first and its last task were queued."""
    nameless_ns: int
    """When its last task without an operator was, or -1."""
    stamp_ns: int


def pack(tasks: list[Queued]) -> Shelf:
    """Takes tasks in the order of their times. Raises OverflowError for a number that no frame can hold."""
    rows = [
        (t.time_ns, t.device, t.stream, t.task, t.batch, t.master, queued.stamp_ns, ran.begin_ns, ran.end_ns)
        for queued in tasks
        if (t := queued.task) and (ran := queued.execution)
    ]
    names = [queued.task.name for queued in tasks]
    kernels, operators = [queued.kernel for queued in tasks], [queued.operator for queued in tasks]
    nameless_ns = tasks[-1 - operators[::-1].index(None)].task.time_ns if None in operators else -1
    first, last = tasks[0].task, tasks[-1].task
    return Shelf(
        last.thread,
        _encode(rows),
        names,
        kernels,
        operators,
        first.time_ns,
        last.time_ns,
        nameless_ns,
        tasks[-1].stamp_ns,
    )


def unpack(shelf: Shelf) -> list[Queued]:
    tasks = []
    rows = _decode(shelf.numbers)
    for row, name, kernel, operator in zip(rows, shelf.names, shelf.kernels, shelf.operators, strict=True):
        time_ns, device, stream, number, batch, master, stamp_ns, begin_ns, end_ns = row
        task = Task(shelf.thread, time_ns, device, stream, number, name, True, batch, master)
        ran = Execution(device, stream, number, begin_ns, end_ns, batch)
        tasks.append(Queued(task, stamp_ns, ran, settled=True, compute=True, kernel=kernel, operator=operator))
    return tasks
