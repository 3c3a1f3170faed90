"""A source's state as bytes, and back. Restored, it goes on exactly as it would have.

In memory one task is shared by its thread, its pairing and its tree. Here tasks and trees are written once, in tables,
and referred to by position. This is a stored format: a field is only ever added, at the end and with a default.
"""

import msgspec
from msgspec import Struct

from launchtree.core._records import Claimed, Contest, Key, Memory, OpenTree, Queued
from launchtree.core._shelves import Shelf
from launchtree.core._source import Source
from launchtree.core._steps import Steps
from launchtree.core._summarising import Summariser
from launchtree.core._tallies import Tallies
from launchtree.core._tensors import Tensors
from launchtree.core._threads import ThreadCache
from launchtree.wire._events import Communication, Execution, Launch, OpInfo, Task
from launchtree.wire._frames import Frame
from launchtree.wire._trees import Tree

_Claimed = tuple[Communication, list[int], int]


class _Task(Struct, array_like=True, gc=False):
    task: Task
    stamp_ns: int
    execution: Execution | None
    settled: bool
    compute: bool
    kernel: str
    operator: str | None
    tree: int | None
    replays: list[Execution] | None


class _Tree(Struct, array_like=True, gc=False):
    launch: Launch
    number: int
    info: OpInfo | None
    communications: list[_Claimed]
    operator: str | None
    captured: bool
    starts_step: bool
    missing: int
    run: int
    gap_ns: int


class _Thread(Struct, array_like=True, gc=False):
    tasks: list[int]
    communications: list[_Claimed]
    infos: list[tuple[OpInfo, int]]
    unnamed: list[int]
    trees: int
    trimmed_ns: int
    trim_at: int
    shelves: list[Shelf] = []


class _Source(Struct, gc=False, kw_only=True):
    header: Frame
    memory: Memory
    age_ns: int
    clock_ns: int | None
    has_operators: bool
    waiting_trees: int
    threads: dict[int, _Thread]
    queued: list[int]
    early: list[tuple[Execution, int]]
    contests: dict[Key, tuple[list[int], list[tuple[Execution, int]], bool]]
    latest: list[tuple[Task, int]]
    captured: list[int]
    unfinished: dict[int, int]
    unreported: list[int]
    held: dict[int, tuple[bytes, int]]
    """As JSON, since a launch id can exceed MessagePack's integers."""
    summariser: Summariser
    steps: Steps
    tensors: Tensors
    tasks: list[_Task]
    trees: list[_Tree]


_decode = msgspec.msgpack.Decoder(_Source).decode


def save_source(source: Source) -> bytes:
    task_at: dict[Queued, int] = {}
    tree_at: dict[OpenTree, int] = {}
    trees: list[_Tree] = []

    def tasks_at(tasks: list[Queued]) -> list[int]:
        return [task_at.setdefault(queued, len(task_at)) for queued in tasks]

    def claims(communications: list[Claimed]) -> list[_Claimed]:
        return [(claimed.span, tasks_at(claimed.tasks), claimed.stamp_ns) for claimed in communications]

    def tree(t: OpenTree) -> int:
        if t not in tree_at:
            tree_at[t] = len(trees)
            claimed = claims(t.communications)
            trees.append(
                _Tree(
                    t.launch,
                    t.number,
                    t.info,
                    claimed,
                    t.operator,
                    t.captured,
                    t.starts_step,
                    t.missing,
                    t.run,
                    t.gap_ns,
                )
            )
        return tree_at[t]

    def thread(c: ThreadCache) -> _Thread:
        unnamed = [tree(each) for each in c.unnamed]
        return _Thread(
            tasks_at(c.tasks), claims(c.communications), c.infos, unnamed, c.trees, c.trimmed_ns, c.trim_at, c.shelves
        )

    pairing, graphs = source.pairing, source.graphs
    state = _Source(
        header=source.header,
        memory=source.memory,
        age_ns=source.age_ns,
        clock_ns=source.clock_ns,
        has_operators=source.has_operators,
        waiting_trees=source.waiting_trees,
        threads={number: thread(cache) for number, cache in source.threads.items()},
        queued=tasks_at(list(pairing.queued.values())),
        early=list(pairing.early.values()),
        contests={key: (tasks_at(c.tasks), c.executions, c.overtaken) for key, c in pairing.contests.items()},
        latest=[(queued.task, queued.execution.end_ns) for queued in pairing.latest.values() if queued.execution],
        captured=tasks_at(list(graphs.tasks.values())),
        unfinished={tree(each): since_ns for each, since_ns in graphs.unfinished.items()},
        unreported=[tree(each) for each in source.unreported],
        held={tree(each): (msgspec.json.encode(held), since_ns) for each, (held, since_ns) in source.held.items()},
        summariser=source.summariser,
        steps=source.steps,
        tensors=source.tensors,
        tasks=[],
        trees=trees,
    )
    for queued in list(task_at):
        if queued.tree is not None:
            tree(queued.tree)
    state.tasks = [
        _Task(
            q.task,
            q.stamp_ns,
            q.execution,
            q.settled,
            q.compute,
            q.kernel,
            q.operator,
            None if q.tree is None else tree_at[q.tree],
            q.replays,
        )
        for q in task_at
    ]
    return msgspec.msgpack.encode(state)


def load_source(data: bytes, tallies: Tallies, *, publishes: bool) -> Source:
    """Raises ValueError or LookupError for bytes that are no such state."""
    state = _decode(data)
    tasks = [
        Queued(t.task, t.stamp_ns, t.execution, t.settled, t.compute, t.kernel, t.operator, None, t.replays)
        for t in state.tasks
    ]

    def tasks_at(positions: list[int]) -> list[Queued]:
        return [tasks[at] for at in positions]

    def claims(saved: list[_Claimed]) -> list[Claimed]:
        return [Claimed(span, tasks_at(positions), stamp_ns) for span, positions, stamp_ns in saved]

    trees = []
    for t in state.trees:
        claimed = claims(t.communications)
        inside = [queued for each in claimed for queued in each.tasks]
        trees.append(
            OpenTree(
                t.launch,
                t.number,
                t.info,
                claimed,
                inside,
                t.operator,
                t.captured,
                t.starts_step,
                t.missing,
                t.run,
                t.gap_ns,
            )
        )
    for queued, saved in zip(tasks, state.tasks, strict=True):
        queued.tree = None if saved.tree is None else trees[saved.tree]

    source = Source(state.header, state.memory, tallies.job(state.header.job), publishes=publishes)
    source.age_ns, source.clock_ns = state.age_ns, state.clock_ns
    source.has_operators, source.waiting_trees = state.has_operators, state.waiting_trees
    source.summariser, source.steps, source.tensors = state.summariser, state.steps, state.tensors
    for number, thread in state.threads.items():
        cache = source.threads[number] = ThreadCache(thread.trees)
        cache.tasks, cache.communications, cache.infos = (
            tasks_at(thread.tasks),
            claims(thread.communications),
            thread.infos,
        )
        cache.unnamed, cache.trimmed_ns, cache.trim_at = (
            [trees[at] for at in thread.unnamed],
            thread.trimmed_ns,
            thread.trim_at,
        )
        cache.shelves = thread.shelves
        cache.find_latest()
    pairing, graphs = source.pairing, source.graphs
    pairing.queued = {_key(queued.task): queued for queued in tasks_at(state.queued)}
    pairing.early = {_key(entry[0]): entry for entry in state.early}
    pairing.contests = {
        key: Contest(tasks_at(at), ran, overtaken) for key, (at, ran, overtaken) in state.contests.items()
    }
    pairing.contested = sum(len(contest.tasks) + len(contest.executions) for contest in pairing.contests.values())
    pairing.latest = {
        task.stream: Queued(task, 0, Execution(task.device, task.stream, task.task, end_ns, end_ns))
        for task, end_ns in state.latest
    }
    graphs.tasks = {_key(queued.task): queued for queued in tasks_at(state.captured)}
    graphs.unfinished = {trees[at]: since_ns for at, since_ns in state.unfinished.items()}
    source.unreported = dict.fromkeys(trees[at] for at in state.unreported)
    if publishes:
        source.held = {
            trees[at]: (msgspec.json.decode(held, type=Tree), since_ns) for at, (held, since_ns) in state.held.items()
        }
    return source


def _key(event: Task | Execution) -> Key:
    return event.device, event.stream, event.batch, event.task
