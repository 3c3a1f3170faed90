"""Short ways to write events and frames."""

from launchtree.wire._events import Communication, Execution, Launch, OpInfo, Task
from launchtree.wire._frames import Frame

SECOND = 10**9


def frame(seq, events=(), *, rank=0, job="job", **header):
    return Frame(1, job, rank, header.pop("source", f"node/{rank}"), seq, list(events), **header)


def collective(at, *tasks, thread=7, aging=True, info=None):
    """The host's side of one collective. A task is an id on stream 3, or (stream, id)."""
    keys = [task if isinstance(task, tuple) else (3, task) for task in tasks]
    return [
        *(Task(thread, at + 2, 0, stream, task, aging=aging) for stream, task in keys),
        Communication(thread, at + 1, at + 3),
        *([OpInfo(thread, at + 1, **info)] if info else []),
        Launch(thread, at, at + 4, "launch"),
    ]


def ran(task, begin, end, *, stream=3, run=None):
    return Execution(0, stream, task, begin, end, run=run)


def spans(trees):
    return [(tree.device_begin_ns, tree.device_end_ns) for tree in sorted(trees, key=lambda t: (t.launch_id, t.run))]
