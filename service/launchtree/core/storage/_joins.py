"""The Python joiner's part of a stored source. `service/native/src/storage` writes and reads the same."""

from typing import Any

import msgspec

from launchtree.core._joiner import PythonJoiner
from launchtree.core.join._records import Ambiguity, Claimed, Key, OpenTree, Queued
from launchtree.core.join._threads import ThreadCache
from launchtree.core.storage import _source_format as stored
from launchtree.core.storage._measures import load_summariser
from launchtree.wire._events import Execution, Task
from launchtree.wire._trees import Tree


def save_join(joiner: PythonJoiner) -> dict[str, Any]:
    join, tables = joiner.join, _Tables(joiner.summariser.step_starts)
    pairing, graphs = join.pairing, join.graphs
    return {
        "age_ns": join.age_ns,
        "clock_ns": join.clock_ns,
        "has_operators": join.results.has_operators,
        "waiting_trees": join.waiting_trees,
        "threads": {number: tables.thread(cache) for number, cache in join.threads.items()},
        "queued": tables.tasks(list(pairing.queued.values())),
        "early": list(pairing.early.values()),
        "contests": {key: (tables.tasks(a.tasks), a.executions, a.overtaken) for key, a in pairing.ambiguous.items()},
        "latest": [(q.task, q.execution.end_ns) for q in pairing.latest.values() if q.execution],
        "captured": tables.tasks(list(graphs.tasks.values())),
        "unfinished": {tables.tree(tree): since_ns for tree, since_ns in graphs.unfinished.items()},
        "unreported": [tables.tree(tree) for tree in join.unreported],
        "held": {tables.tree(tree): (msgspec.json.encode(out), ns) for tree, (out, ns) in join.results.held.items()},
        "tasks": tables.all_tasks(),
        "trees": tables.trees,
    }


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
        return stored.Thread(tasks, claimed, c.infos, unnamed, c.trees, c.trimmed_ns, c.trim_at)

    def all_tasks(self) -> list[stored.Queued]:
        """Last of all. It adds the trees that only a task knows of."""
        done = 0
        while new := list(self._task_at)[done:]:
            done += len(new)
            for queued in new:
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


def load_join(state: stored.Source, joiner: PythonJoiner) -> None:
    join = joiner.join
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
    joiner.summariser = load_summariser(state.summariser)
    joiner.summariser.step_starts = {
        tree for tree, t in zip(trees, state.trees, strict=True) if t.starts_step and t.missing and not t.captured
    }


def _key(event: Task | Execution) -> Key:
    return event.device, event.stream, event.batch, event.task
