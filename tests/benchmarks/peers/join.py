"""The tree join as the Python peers do it. It shares no code with launchtree, and needs only msgspec.

It does what the benchmark's frames need and no more: it checks no field, bounds no cache, forgets a compute task at its
launch, and counts nothing that it drops. All of that is in the peers' favour. `TreeJoin.java` is its twin.
"""

from msgspec import Struct

Key = tuple[int, int, int, int]
Text = str | int | None


class Row(Struct, array_like=True, gc=False):
    """Fields past the last that a row names are skipped."""


class Task(Row, tag=1):
    thread: int
    time_ns: int
    device: int
    stream: int
    task: int
    name: Text = None
    aging: bool = True
    batch: int = 0
    master: bool = True


class Communication(Row, tag=2):
    thread: int
    begin_ns: int
    end_ns: int
    name: Text = None


class Launch(Row, tag=3):
    thread: int
    begin_ns: int
    end_ns: int
    name: Text


class Execution(Row, tag=4):
    device: int
    stream: int
    task: int
    begin_ns: int
    end_ns: int
    batch: int = 0


class OpInfo(Row, tag=5):
    thread: int
    time_ns: int
    op: Text = None
    group: Text = None
    group_size: int | None = None
    seq: int | None = None
    bytes: int | None = None
    dtype: Text = None
    uneven: bool = False
    peer: int | None = None
    algorithm: Text = None


class StepTag(Row, tag=6): ...


class Membership(Row, tag=7): ...


class Operator(Row, tag=8): ...


class Snapshot(Row, tag=9): ...


Event = Task | Communication | Launch | Execution | OpInfo | StepTag | Membership | Operator | Snapshot


class Frame(Row):
    version: int
    job: str
    rank: int
    source: str
    seq: int
    events: list[Event] = []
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
    progress: list[Row] = []
    ended: str | None = None


class Thread(Row):
    tasks: list[Task] = []
    communications: list[tuple[Communication, list[Task]]] = []
    infos: list[OpInfo] = []
    trees: int = 0


class OpenTree(Row):
    launch: Launch
    number: int
    info: OpInfo
    communications: list[tuple[Communication, list[Task]]]
    size: int
    captured: bool
    run: int = 1
    ran: dict[Key, Execution] = {}


class State(Row):
    """All that is known of one source."""

    seq: int = -1
    threads: dict[int, Thread] = {}
    waiting: dict[tuple[int, int], OpenTree] = {}
    owners: dict[Key, tuple[int, int]] = {}
    early: dict[Key, Execution] = {}
    compute: set[Key] = set()


def join(state, events, strings, finish):
    """Add events to a source's state, and call `finish` with each tree that is whole."""
    threads, compute = state.threads, state.compute
    for event in events:
        kind = type(event)
        if kind is Execution:
            key = (event.device, event.stream, event.batch, event.task)
            if key in compute:
                compute.remove(key)
            elif key in state.owners:
                _ran(state, key, event, finish)
            else:
                state.early[key] = event
        elif kind is Task or kind is Launch or kind is Communication or kind is OpInfo:
            thread = threads.get(event.thread) or threads.setdefault(event.thread, Thread())
            if kind is OpInfo:
                for field in ("op", "group", "dtype", "algorithm"):
                    if type(index := getattr(event, field)) is int:
                        setattr(event, field, strings[index])
                thread.infos.append(event)
                continue
            if type(event.name) is int:
                event.name = strings[event.name]
            if kind is Task:
                thread.tasks.append(event)
            elif kind is Communication:
                if tasks := _take(thread.tasks, event):
                    thread.communications.append((event, tasks))
            elif not (thread.communications and _open(state, thread, event, finish)):
                for task in _take(thread.tasks, event):
                    key = (task.device, task.stream, task.batch, task.task)
                    if state.early.pop(key, None) is None:
                        compute.add(key)


def close(state, finish):
    for tree in state.waiting.values():
        if not tree.captured:
            finish(tree)


def _take(records, span):
    if len(records) == 1 and span.begin_ns <= records[0].time_ns <= span.end_ns:
        return [records.pop()]
    inside = [record for record in records if span.begin_ns <= record.time_ns <= span.end_ns]
    if inside:
        records[:] = [record for record in records if not span.begin_ns <= record.time_ns <= span.end_ns]
    return inside


def _open(state, thread, launch, finish):
    inside, outside = [], []
    for claimed in thread.communications:
        within = launch.begin_ns <= claimed[0].begin_ns and claimed[0].end_ns <= launch.end_ns
        (inside if within else outside).append(claimed)
    if not inside:
        return False
    thread.communications = outside
    infos, tasks = _take(thread.infos, launch), [task for _, tasks in inside for task in tasks]
    name = (launch.thread, thread.trees)
    info = infos[0] if infos else OpInfo(0, 0)
    state.waiting[name] = OpenTree(launch, thread.trees, info, inside, len(tasks), not tasks[0].aging)
    thread.trees += 1
    for task in tasks:
        key = (task.device, task.stream, task.batch, task.task)
        state.owners[key] = name
        if key in state.early:
            _ran(state, key, state.early.pop(key), finish)
    return True


def _ran(state, key, execution, finish):
    name = state.owners[key]
    tree = state.waiting[name]
    tree.ran[key] = execution
    if not tree.captured:
        del state.owners[key]
    if len(tree.ran) == tree.size:
        finish(tree)
        if tree.captured:
            tree.run, tree.ran = tree.run + 1, {}
        else:
            del state.waiting[name]


def device_span(tree):
    if len(tree.ran) < tree.size:
        return None, None
    if tree.size == 1:
        [only] = tree.ran.values()
        return only.begin_ns, only.end_ns
    tasks = [task for _, tasks in tree.communications for task in tasks]
    ran = [tree.ran[t.device, t.stream, t.batch, t.task] for t in tasks if t.master] or tree.ran.values()
    return min(each.begin_ns for each in ran), max(each.end_ns for each in ran)


def published(frame, tree):
    """The tree as launchtree's trees topic has it."""
    launch, info, communications = tree.launch, tree.info, []
    for span, tasks in tree.communications:
        rows = []
        for task in tasks:
            ran = tree.ran.get((task.device, task.stream, task.batch, task.task))
            rows.append(
                {
                    "device": task.device,
                    "stream": task.stream,
                    "task": task.task,
                    "name": task.name,
                    "master": task.master,
                    "time_ns": task.time_ns,
                    "begin_ns": ran and ran.begin_ns,
                    "end_ns": ran and ran.end_ns,
                }
            )
        communications.append({"name": span.name, "begin_ns": span.begin_ns, "end_ns": span.end_ns, "tasks": rows})
    launch_id, (begin_ns, end_ns) = (launch.thread << 32) + tree.number, device_span(tree)
    return {
        "id": f"{frame.source}:{launch_id}:{tree.run}",
        "job": frame.job,
        "attempt": frame.attempt,
        "rank": frame.rank,
        "thread": launch.thread,
        "launch_id": launch_id,
        "run": tree.run,
        "name": launch.name,
        "op": info.op,
        "group": info.group,
        "group_size": info.group_size,
        "seq": info.seq,
        "bytes": info.bytes,
        "dtype": info.dtype,
        "peer": info.peer,
        "algorithm": info.algorithm,
        "begin_ns": launch.begin_ns,
        "end_ns": launch.end_ns,
        "device_begin_ns": begin_ns,
        "device_end_ns": end_ns,
        "communications": communications,
        "operator": None,
    }


def join_frame(state, frame):
    """The published trees that a frame finishes. A repeated frame finishes none."""
    trees = []

    def finish(tree):
        trees.append(published(frame, tree))

    if frame.seq > state.seq:
        state.seq = frame.seq
        join(state, frame.events, frame.strings, finish)
        if frame.ended is not None:
            close(state, finish)
    return trees
