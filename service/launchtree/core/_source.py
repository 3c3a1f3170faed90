"""One source's events, taken through its thread caches, its pairing and its graphs."""

from msgspec.structs import replace

from launchtree.core._finishing import device_span, measure, published
from launchtree.core._graphs import Graphs
from launchtree.core._limits import MAX_AGE_NS, MAX_CLOCK_STEP_NS, MAX_GRAPH_IDLE_NS, MAX_THREADS, SECOND_NS
from launchtree.core._operators import claim_tasks, name_trees
from launchtree.core._pairing import Pairing
from launchtree.core._records import Finished, Key, Memory, OpenTree, Queued
from launchtree.core._shortcuts import route
from launchtree.core._steps import Steps
from launchtree.core._summarising import Summariser
from launchtree.core._tallies import JobTally
from launchtree.core._tensors import Tensors
from launchtree.core._threads import ThreadCache
from launchtree.wire._events import Event, Execution, Launch, Membership, Operator, Snapshot, StepTag, Task
from launchtree.wire._frames import Frame
from launchtree.wire._trees import Tree

_THREAD_SWEEP_NS = 30 * SECOND_NS
_MAX_UNNAMED = 32
_MAX_HELD = 1024
_MAX_FINISHED = 1024
"""One event can end thousands of replays of a large graph."""


class Source:
    def __init__(self, first: Frame, memory: Memory, tally: JobTally, *, publishes: bool) -> None:
        self.pairing = Pairing()
        self.graphs = Graphs()
        self.header = replace(first, events=[], progress=[], ended=None)
        self.memory = memory
        self.count_into(tally)
        self.threads = {thread: ThreadCache(count) for thread, count in memory.counters.items()}
        memory.counters = {}
        self.summariser = Summariser()
        self.steps = Steps()
        self.tensors = Tensors()
        self.has_operators = False
        self.finished: list[Finished] = []
        """Empty between frames."""
        self.trees: list[Tree] = []
        """What has come out, until it is taken."""
        self.held: dict[OpenTree, tuple[Tree, int]] = {}
        """Trees that finished before the operator span around them was reported, and the source's age then."""
        self.waiting_trees = 0
        self.unreported: dict[OpenTree, None] = {}
        """Waiting trees that stage 2 has not heard of. Most finish within a second, and it hears of them only then."""
        self.age_ns = 0
        """How far its own clock has advanced, without the jumps."""
        self.clock_ns: int | None = None
        self._publishes = publishes
        self._used: dict[int, ThreadCache] = {}
        """The threads of its last frame."""

    def __del__(self) -> None:
        # A source that is dropped unclosed, as at a rebalance, leaves cycles that the collector cannot see.
        contested = [queued for contest in self.pairing.contests.values() for queued in contest.tasks]
        for queued in (*self.pairing.queued.values(), *contested, *self.graphs.tasks.values()):
            queued.tree = None

    def count_into(self, tally: JobTally) -> None:
        self.tally = tally
        self.operators = tally.operators_of(self.header.rank)

    def consume(self, frame: Frame) -> None:
        before_ns = self.age_ns
        self.has_operators |= "operators" in frame.capabilities
        self._advance(frame)
        self._used.clear()
        if frame.events:
            route(self, frame.events)
            self._bring_out()
        if self.age_ns // SECOND_NS > before_ns // SECOND_NS or self.pairing.overfull():
            self._expire(threads=self.age_ns // _THREAD_SWEEP_NS > before_ns // _THREAD_SWEEP_NS)

    def shelve(self) -> None:
        """Save memory, at a little cost in time."""
        for cache in self._used.values():
            cache.shelve()

    def close(self) -> None:
        """Bring out or count everything that is held."""
        self.age_ns += MAX_GRAPH_IDLE_NS + 1  # past the longest that anything is kept
        self._expire(threads=True)
        self._release(list(self.held))
        self.memory.counters = {thread: cache.trees for thread, cache in self.threads.items() if cache.trees}
        for step in self.steps.close(self.tally):
            self.tally.add_step(self.header.rank, step)

    def thread(self, thread: int) -> ThreadCache:
        cache = self.threads.get(thread)
        if cache is None:
            if len(self.threads) >= MAX_THREADS:
                self._evict_threads()
            cache = self.threads[thread] = ThreadCache(self.memory.first_number)
        self._used[thread] = cache
        return cache

    def add_task(self, key: Key, queued: Queued, cache: ThreadCache) -> None:
        if queued.task.aging:
            self.pairing.add_task(key, queued, self.settle)
        else:
            queued = self.graphs.describe(key, queued, self.pairing.take_executions(key), self._finish, self.tally)
            cache.withdraw(queued)
        cache.add_task(queued, self.tally)

    def add_execution(self, key: Key, execution: Execution) -> None:
        if execution.end_ns < execution.begin_ns:
            self.tally.drop("end_before_begin")
            return
        captured = self.graphs.tasks
        if captured and key in captured and not self.pairing.awaits(key):
            if captured[key].compute:
                self.count_compute(captured[key], execution)
            self.graphs.add_execution(captured[key], execution, self.age_ns, self._finish, self.tally)
        else:
            self.pairing.add_execution(key, execution, self.age_ns, self.settle)

    def add_launch(self, launch: Launch, cache: ThreadCache) -> None:
        if launch.end_ns < launch.begin_ns:
            self.tally.drop("end_before_begin")
            return
        if not launch.synthetic:
            figures = self.operators["launch"][launch.name]
            figures.count += 1
            figures.total_ns += launch.end_ns - launch.begin_ns
        tree = cache.claim(launch, self.tally) if cache.communications else None
        if tree is None:
            for queued in cache.tasks[cache.tasks_inside(launch.begin_ns, launch.end_ns)]:
                if not queued.compute:
                    queued.compute, queued.kernel = True, launch.name
                    if queued.execution is not None:
                        self.count_compute(queued, queued.execution)
        elif self.graphs.tasks and (known := next((queued.tree for queued in tree.tasks if queued.tree), None)):
            self._bring_out()  # Its finished runs are of the tasks that it has now.
            self.graphs.amend(known, tree)
        else:
            for queued in tree.tasks:
                queued.compute = False
                if not queued.task.aging:
                    tree.captured, queued.tree = True, tree
                elif not queued.settled:
                    tree.missing, queued.tree = tree.missing + 1, tree
            self.open(tree, cache)

    def add_operator(self, span: Operator, cache: ThreadCache) -> None:
        self.has_operators = True
        names = self.operators.get(span.phase)
        if names is None or span.end_ns < span.begin_ns:
            self.tally.drop("unknown_phase" if names is None else "end_before_begin")
            return
        figures = names.get(span.name) or names[span.name]
        figures.count += 1
        figures.total_ns += span.end_ns - span.begin_ns
        if span.cache_hit is not None:
            figures.cache_lookups += 1
            figures.cache_hits += span.cache_hit
        if span.phase == "execute":
            claim_tasks(span, cache, figures)
            if cache.unnamed and cache.unnamed[-1].launch.begin_ns >= span.begin_ns:
                self._release(name_trees(span, cache))

    def add_other(self, event: Event) -> None:
        if type(event) is StepTag:
            self._bring_out()  # A call carries the sums as they stood before this tag.
            self.summariser.add_tag(event)
            for step in self.steps.add(event, self.tally):
                self.tally.add_step(self.header.rank, step)
        elif type(event) is Snapshot:
            for change in self.tensors.add(event, self.tally):
                self.tally.tensor_changes[change.cause] += 1
                self.summariser.changes.append(change)
        elif type(event) is Membership:
            self.summariser.memberships.append(event)

    def count_compute(self, queued: Queued, execution: Execution) -> None:
        self.summariser.computed.append(execution)
        device_ns = execution.end_ns - execution.begin_ns
        self.operators["launch"][queued.kernel].device_ns += device_ns
        if queued.operator is not None:
            self.operators["execute"][queued.operator].device_ns += device_ns

    def open(self, tree: OpenTree, cache: ThreadCache) -> None:
        """Take in a new tree, whose tasks know of it."""
        cache.trees += 1
        cache.unnamed = [*cache.unnamed[1 - _MAX_UNNAMED :], tree] if self.has_operators else [tree]
        if not tree.captured:
            self.summariser.note_launch(tree)
        if tree.missing:
            self.waiting_trees += 1
            self.unreported[tree] = None
        else:
            self._complete(tree)

    def settle(self, queued: Queued, execution: Execution | None) -> None:
        queued.settled, queued.execution = True, execution
        if execution is None:
            self.tally.drop("task_without_execution")
        elif queued.compute:
            self.count_compute(queued, execution)
        tree = queued.tree
        if tree is not None:
            queued.tree = None
            tree.missing -= 1
            if not tree.missing:
                self.waiting_trees -= 1
                self.unreported.pop(tree, None)
                self._complete(tree)

    def _complete(self, tree: OpenTree) -> None:
        if tree.captured:
            self.graphs.advance(tree, self.age_ns, self._finish)
        else:
            self._finish(tree, 1, [queued.execution for queued in tree.tasks])

    def _finish(self, tree: OpenTree, run: int, executions: list[Execution | None]) -> None:
        span = device_span(tree, run, executions)
        if tree.captured and span is not None:
            if tree.starts_step:
                self._bring_out()  # That was said of its last replay.
            self.summariser.note_launch(tree)
        self.finished.append(Finished(tree, run, executions, span))
        if len(self.finished) >= _MAX_FINISHED:
            self._bring_out()

    def _bring_out(self) -> None:
        runs = self.finished
        if not runs:
            return
        self.finished = []
        measure(runs, self.tally)
        self.summariser.note_finished(runs)
        if not self._publishes:
            return
        trees = published(self.header, runs)
        if not self.has_operators:
            self.trees += trees
            return
        for run, output in zip(runs, trees, strict=True):
            tree = run.tree
            if tree.operator is None and not (tree.captured or tree.launch.synthetic) and len(self.held) < _MAX_HELD:
                self.held[tree] = (output, self.age_ns)
            else:
                self.trees.append(output)

    def _release(self, trees: list[OpenTree]) -> None:
        for tree in trees:
            if tree in self.held:
                output = self.held.pop(tree)[0]
                output.operator = tree.operator
                self.trees.append(output)

    def _evict_threads(self) -> None:
        def last_use(thread: int) -> tuple[int, int]:
            cache = self.threads[thread]
            return cache.trees, cache.tasks[-1].stamp_ns if cache.tasks else 0

        for thread in sorted(self.threads, key=last_use)[: MAX_THREADS // 4]:
            cache = self.threads.pop(thread)
            cache.expire(self.age_ns + 1, self.tally)
            self._used.pop(thread, None)
            self.memory.first_number = max(self.memory.first_number, cache.trees)
            self.tally.drop("thread_evicted")

    def _advance(self, frame: Frame) -> None:
        clock_ns = frame.sent_ns
        if clock_ns is None:
            clock_ns = next((event.time_ns for event in reversed(frame.events) if type(event) is Task), None)
        if clock_ns is not None:
            step_ns = 0 if self.clock_ns is None else clock_ns - self.clock_ns
            # Threads report a little out of order; only a large step back is a clock that was set.
            if step_ns >= 0 or step_ns < -MAX_CLOCK_STEP_NS:
                self.clock_ns = clock_ns
                self.age_ns += min(max(step_ns, 0), MAX_CLOCK_STEP_NS)

    def _expire(self, *, threads: bool) -> None:
        self.pairing.expire(self.age_ns, self.settle, self.tally)
        self.graphs.expire(self.age_ns, self._finish)
        self._bring_out()
        overdue_ns = self.age_ns - SECOND_NS
        for tree in [tree for tree in self.unreported if tree.communications[0].stamp_ns <= overdue_ns]:
            del self.unreported[tree]
            self.summariser.note_unfinished(tree, 1)
        self._release([tree for tree, (_, since_ns) in self.held.items() if since_ns <= overdue_ns])
        if threads:
            for cache in self.threads.values():
                cache.expire(self.age_ns - MAX_AGE_NS, self.tally)
            self.graphs.retire_idle(self.age_ns, self._finish, self.tally)
            self._bring_out()
