"""A source's state as bytes, and back. Restored, it goes on exactly as it would have."""

import msgspec
from msgspec.structs import asdict

from launchtree.core._seen import Seen
from launchtree.core._source import Memory, Source
from launchtree.core.join._records import Ambiguity, Claimed, Key, OpenTree, Queued
from launchtree.core.join._rules import Join
from launchtree.core.join._shelves import Shelf
from launchtree.core.join._threads import ThreadCache
from launchtree.core.measure._tallies import Tallies
from launchtree.core.storage import _measures as measures
from launchtree.core.storage import _source_format as stored
from launchtree.wire._events import Execution, Task
from launchtree.wire._frames import Frame
from launchtree.wire._trees import Tree
from launchtree.wire._unreached import short_rows

_decode = msgspec.msgpack.Decoder(stored.Source).decode


def save_ended(ended: dict[tuple[str, str, str], Memory]) -> bytes:
    return msgspec.msgpack.encode({identity: _save_memory(m, m.first_number) for identity, m in ended.items()})


def load_ended(data: bytes) -> dict[tuple[str, str, str], Memory]:
    return {identity: _load_memory(m) for identity, m in msgspec.msgpack.decode(data, type=stored.Ended).items()}


def save_source(source: Source) -> bytes:
    join, measurer = source.join, source.measurer
    pairing, graphs, tables = join.pairing, join.graphs, _Tables(measurer.summariser.step_starts)
    header = {name: getattr(source.header, name) for name in stored.Frame.__struct_fields__}
    header["progress"] = short_rows(source.header.progress)
    state = stored.Source(
        header=stored.Frame(**header),
        memory=_save_memory(source.memory, join.first_number),
        age_ns=join.age_ns,
        clock_ns=join.clock_ns,
        has_operators=join.results.has_operators,
        waiting_trees=join.waiting_trees,
        threads={number: tables.thread(cache) for number, cache in join.threads.items()},
        queued=tables.tasks(list(pairing.queued.values())),
        early=list(pairing.early.values()),
        contests={key: (tables.tasks(a.tasks), a.executions, a.overtaken) for key, a in pairing.ambiguous.items()},
        latest=[(queued.task, queued.execution.end_ns) for queued in pairing.latest.values() if queued.execution],
        captured=tables.tasks(list(graphs.tasks.values())),
        unfinished={tables.tree(tree): since_ns for tree, since_ns in graphs.unfinished.items()},
        unreported=[tables.tree(tree) for tree in join.unreported],
        held={tables.tree(tree): (msgspec.json.encode(out), ns) for tree, (out, ns) in join.results.held.items()},
        summariser=measures.save_summariser(measurer.summariser),
        steps=measures.save_steps(measurer.steps),
        tensors=measures.save_tensors(measurer.tensors),
        tasks=tables.all_tasks(),
        trees=tables.trees,
        beside_live=measurer.beside_live,
    )
    return msgspec.msgpack.encode(state)


def load_source(data: bytes, tallies: Tallies, *, publishes: bool) -> Source:
    """Raises ValueError or LookupError for bytes that are no such state."""
    state = _decode(data)
    header = Frame(**asdict(state.header))
    source = Source(header, _load_memory(state.memory), tallies.job(header.job), publishes=publishes)
    trees, measurer = _load_join(state, source.join), source.measurer
    measurer.summariser = measures.load_summariser(state.summariser)
    measurer.summariser.step_starts = {
        tree for tree, saved in zip(trees, state.trees, strict=True) if saved.starts_step and tree.missing
    }
    measurer.beside_live = state.beside_live
    measurer.steps, measurer.tensors = measures.load_steps(state.steps), measures.load_tensors(state.tensors)
    return source


def _save_memory(live: Memory, first_number: int) -> stored.Memory:
    seen = stored.Seen(live.seen.ranges, live.seen.last)
    return stored.Memory(seen, live.heard_ns, live.reported_drops, live.counters, first_number, live.first_seq)


def _load_memory(saved: stored.Memory) -> Memory:
    seen = Seen(saved.seen.ranges, saved.seen.last)
    return Memory(seen, saved.heard_ns, saved.reported_drops, saved.counters, saved.first_number, saved.first_seq)


class _Tables:
    """Gives each task and tree its position when it is first met."""

    def __init__(self, step_starts: set[OpenTree]) -> None:
        self.trees: list[stored.OpenTree] = []
        self._step_starts = step_starts
        self._task_at: dict[Queued, int] = {}
        self._tree_at: dict[OpenTree, int] = {}

    def tasks(self, tasks: list[Queued]) -> list[int]:
        task_at = self._task_at
        return [task_at.setdefault(queued, len(task_at)) for queued in tasks]

    def tree(self, t: OpenTree) -> int:
        if t not in self._tree_at:
            self._tree_at[t] = len(self.trees)
            claimed, starts_step = self._claims(t.communications), t in self._step_starts
            self.trees.append(
                stored.OpenTree(
                    t.launch, t.number, t.info, claimed, t.operator, t.captured, starts_step, t.missing, t.run, t.gap_ns
                )
            )
        return self._tree_at[t]

    def thread(self, c: ThreadCache) -> stored.Thread:
        unnamed = [self.tree(tree) for tree in c.unnamed]
        tasks, claimed = self.tasks(c.tasks), self._claims(c.communications)
        shelves = [
            stored.Shelf(s.thread, s.count, s.numbers, s.texts, s.since_ns, s.until_ns, s.nameless_ns, s.stamp_ns)
            for s in c.shelves
        ]
        return stored.Thread(tasks, claimed, c.infos, unnamed, c.trees, c.trimmed_ns, c.trim_at, shelves)

    def all_tasks(self) -> list[stored.Queued]:
        """Last of all. It adds the trees that only a task knows of."""
        for queued in list(self._task_at):
            if queued.tree is not None:
                self.tree(queued.tree)
        return [
            stored.Queued(
                q.task,
                q.stamp_ns,
                q.execution,
                q.settled,
                q.compute,
                q.kernel,
                q.operator,
                None if q.tree is None else self._tree_at[q.tree],
                q.replays,
            )
            for q in self._task_at
        ]

    def _claims(self, communications: list[Claimed]) -> list[stored.Claimed]:
        return [(claimed.span, self.tasks(claimed.tasks), claimed.stamp_ns) for claimed in communications]


def _load_join(state: stored.Source, join: Join) -> list[OpenTree]:
    """Returns the trees, by their positions."""
    tasks = [
        Queued(t.task, t.stamp_ns, t.execution, t.settled, t.compute, t.kernel, t.operator, None, t.replays)
        for t in state.tasks
    ]

    def tasks_at(positions: list[int]) -> list[Queued]:
        return [tasks[at] for at in positions]

    def claims(saved: list[stored.Claimed]) -> list[Claimed]:
        return [Claimed(span, tasks_at(positions), stamp_ns) for span, positions, stamp_ns in saved]

    trees = []
    for t in state.trees:
        claimed = claims(t.communications)
        inside = [queued for each in claimed for queued in each.tasks]
        trees.append(
            OpenTree(t.launch, t.number, t.info, claimed, inside, t.operator, t.captured, t.missing, t.run, t.gap_ns)
        )
    for queued, saved in zip(tasks, state.tasks, strict=True):
        queued.tree = None if saved.tree is None else trees[saved.tree]

    join.age_ns, join.clock_ns, join.waiting_trees = state.age_ns, state.clock_ns, state.waiting_trees
    for number, thread in state.threads.items():
        cache = join.threads[number] = ThreadCache(thread.trees)
        cache.tasks, cache.communications = tasks_at(thread.tasks), claims(thread.communications)
        cache.infos, cache.unnamed = thread.infos, [trees[at] for at in thread.unnamed]
        cache.trimmed_ns, cache.trim_at = thread.trimmed_ns, thread.trim_at
        cache.shelves = [
            Shelf(s.thread, s.count, s.numbers, s.texts, s.since_ns, s.until_ns, s.nameless_ns, s.stamp_ns)
            for s in thread.shelves
        ]
        cache.find_latest()
    pairing, graphs, results = join.pairing, join.graphs, join.results
    pairing.queued = {_key(queued.task): queued for queued in tasks_at(state.queued)}
    pairing.early = {_key(entry[0]): entry for entry in state.early}
    pairing.ambiguous = {
        key: Ambiguity(tasks_at(at), ran, overtaken) for key, (at, ran, overtaken) in state.contests.items()
    }
    pairing.ambiguous_records = sum(len(each.tasks) + len(each.executions) for each in pairing.ambiguous.values())
    pairing.latest = {
        task.stream: Queued(task, 0, Execution(task.device, task.stream, task.task, end_ns, end_ns))
        for task, end_ns in state.latest
    }
    graphs.tasks = {_key(queued.task): queued for queued in tasks_at(state.captured)}
    graphs.unfinished = {trees[at]: since_ns for at, since_ns in state.unfinished.items()}
    join.unreported = dict.fromkeys(trees[at] for at in state.unreported)
    results.has_operators = state.has_operators
    if results.publishes:
        results.held = {
            trees[at]: (msgspec.json.decode(held, type=Tree), since_ns) for at, (held, since_ns) in state.held.items()
        }
    return trees


def _key(event: Task | Execution) -> Key:
    return event.device, event.stream, event.batch, event.task
