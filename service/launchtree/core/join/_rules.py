"""The tree rules for one source: a method for each kind of event. schemas/README.md states them in words."""

from collections import Counter

from launchtree.core._counts import Counts, Operators
from launchtree.core._limits import MAX_AGE_NS, MAX_CLOCK_STEP_NS, MAX_GRAPH_IDLE_NS, MAX_THREADS, SECOND_NS
from launchtree.core.join._graphs import Graphs
from launchtree.core.join._operators import claim_tasks, name_trees
from launchtree.core.join._pairing import Pairing
from launchtree.core.join._records import OpenTree, Queued
from launchtree.core.join._results import Results
from launchtree.core.join._threads import ThreadCache
from launchtree.wire._collectives import GRAPH_LAUNCHES
from launchtree.wire._events import KINDS, Communication, Execution, Launch, Operator, OpInfo, StepTag, Task
from launchtree.wire._frames import Frame

_THREAD_SWEEP_NS = 30 * SECOND_NS
_MAX_UNNAMED = 32


class Join:
    """What comes of the frames is in `results`."""

    def __init__(self, results: Results, counts: Counts, operators: Operators) -> None:
        self.pairing = Pairing()
        self.graphs = Graphs()
        self.results = results
        self.counts = counts
        self.timed = True
        """False for a dump, whose tasks never have executions."""
        self.operators = operators
        self.threads: dict[int, ThreadCache] = {}
        self.first_number = 0
        """Where a new thread's tree counter starts: above every evicted thread's, so that no id repeats."""
        self.waiting_trees = 0
        self.unreported: dict[OpenTree, None] = {}
        """Waiting trees that have not been called overdue. Most finish within a second, and never are."""
        self.age_ns = 0
        """How far the source's own clock has advanced, without the jumps."""
        self.clock_ns: int | None = None

    def __del__(self) -> None:
        # A source that is dropped unclosed, as at a rebalance, leaves cycles that the collector cannot see.
        ambiguous = [queued for ambiguity in self.pairing.ambiguous.values() for queued in ambiguity.tasks]
        for queued in (*self.pairing.queued.values(), *ambiguous, *self.graphs.tasks.values()):
            queued.tree = None

    def consume(self, frame: Frame) -> None:
        before_ns = self.age_ns
        self.results.has_operators |= "operators" in frame.capabilities
        self._advance(frame)
        self.results.age_ns = self.age_ns
        for kind, count in Counter(map(type, frame.events)).items():
            self.counts.events[KINDS[kind]] += count
        for event in frame.events:
            if type(event) is Operator:
                self._add_operator(event, self._thread(event.thread))
            elif type(event) is Task:
                self._add_task(event, self._thread(event.thread))
            elif type(event) is Execution:
                self._add_execution(event)
            elif type(event) is Launch:
                self._add_launch(event, self._thread(event.thread))
            elif type(event) is Communication:
                self._thread(event.thread).add_communication(event, self.age_ns, self.counts)
            elif type(event) is OpInfo:
                self._thread(event.thread).add_info(event, self.age_ns, self.counts)
            elif type(event) is StepTag:
                self.results.add_mark(event)
        self.results.end_batch()
        if self.age_ns // SECOND_NS > before_ns // SECOND_NS or self.pairing.overfull():
            self._expire(threads=self.age_ns // _THREAD_SWEEP_NS > before_ns // _THREAD_SWEEP_NS)

    def close(self) -> None:
        """Bring out or count everything that is held."""
        self.age_ns += MAX_GRAPH_IDLE_NS + 1  # past the longest that anything is kept
        self.results.age_ns = self.age_ns
        self._expire(threads=True)
        self.results.release(list(self.results.held))

    def _thread(self, thread: int) -> ThreadCache:
        cache = self.threads.get(thread)
        if cache is None:
            if len(self.threads) >= MAX_THREADS:
                self._evict_threads()
            cache = self.threads[thread] = ThreadCache(self.first_number)
        return cache

    def _add_task(self, task: Task, cache: ThreadCache) -> None:
        key, queued = (task.device, task.stream, task.batch, task.task), Queued(task, self.age_ns)
        if task.aging:
            self.pairing.add_task(key, queued)
            self._take_settled()
        else:
            queued = self.graphs.describe(key, queued, self.pairing.take_executions(key), self.results, self.counts)
            cache.withdraw(queued)
        cache.add_task(queued, self.counts)

    def _add_execution(self, execution: Execution) -> None:
        if execution.end_ns < execution.begin_ns:
            self.counts.drop("end_before_begin")
            return
        key, captured = (execution.device, execution.stream, execution.batch, execution.task), self.graphs.tasks
        if captured and key in captured and not self.pairing.awaits(key):
            if captured[key].compute:
                self._count_compute(captured[key], execution)
            self.graphs.add_execution(captured[key], execution, self.age_ns, self.results, self.counts)
        else:
            self.pairing.add_execution(key, execution, self.age_ns)
            self._take_settled()

    def _add_launch(self, launch: Launch, cache: ThreadCache) -> None:
        if launch.end_ns < launch.begin_ns:
            self.counts.drop("end_before_begin")
            return
        if not launch.synthetic:
            figures = self.operators["launch"][launch.name]
            figures.count += 1
            figures.total_ns += launch.end_ns - launch.begin_ns
        tree = cache.claim(launch, self.counts) if cache.communications else None
        if tree is None:
            if launch.name.startswith(GRAPH_LAUNCHES):
                self.results.add_mark(launch)
            for queued in cache.tasks[cache.tasks_inside(launch.begin_ns, launch.end_ns)]:
                if not queued.compute:
                    queued.compute, queued.kernel = True, launch.name
                    if queued.execution is not None:
                        self._count_compute(queued, queued.execution)
        elif self.graphs.tasks and (known := next((queued.tree for queued in tree.tasks if queued.tree), None)):
            self.results.end_batch()  # Its finished runs are of the tasks that it has now.
            self.graphs.amend(known, tree)
        else:
            for queued in tree.tasks:
                queued.compute = False
                if not queued.task.aging:
                    tree.captured, queued.tree = True, tree
                elif not queued.settled:
                    tree.missing, queued.tree = tree.missing + 1, tree
            self._open(tree, cache)

    def _add_operator(self, span: Operator, cache: ThreadCache) -> None:
        self.results.has_operators = True
        names = self.operators.get(span.phase)
        if names is None or span.end_ns < span.begin_ns:
            self.counts.drop("unknown_phase" if names is None else "end_before_begin")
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
                self.results.release(name_trees(span, cache))

    def _count_compute(self, queued: Queued, execution: Execution) -> None:
        self.results.computed.append(execution)
        device_ns = execution.end_ns - execution.begin_ns
        self.operators["launch"][queued.kernel].device_ns += device_ns
        if queued.operator is not None:
            self.operators["execute"][queued.operator].device_ns += device_ns

    def _open(self, tree: OpenTree, cache: ThreadCache) -> None:
        """Take in a new tree, whose tasks know of it."""
        cache.trees += 1
        cache.unnamed = [*cache.unnamed[1 - _MAX_UNNAMED :], tree] if self.results.has_operators else [tree]
        if not tree.captured:
            self.results.launched.append(tree)
        if tree.missing:
            self.waiting_trees += 1
            self.unreported[tree] = None
        else:
            self._complete(tree)

    def _settle(self, queued: Queued) -> None:
        """A task has run, or its execution has been given up."""
        execution = queued.execution
        if execution is None:
            if self.timed:
                self.counts.drop("task_without_execution")
        elif queued.compute:
            self._count_compute(queued, execution)
        tree = queued.tree
        if tree is not None:
            queued.tree = None
            tree.missing -= 1
            if not tree.missing:
                self.waiting_trees -= 1
                self.unreported.pop(tree, None)
                self._complete(tree)

    def _take_settled(self) -> None:
        for queued in self.pairing.take_settled():
            self._settle(queued)

    def _complete(self, tree: OpenTree) -> None:
        if tree.captured:
            self.graphs.advance(tree, self.age_ns, self.results)
        else:
            self.results.finish(tree, 1, [queued.execution for queued in tree.tasks])

    def _evict_threads(self) -> None:
        def last_use(thread: int) -> tuple[int, int]:
            cache = self.threads[thread]
            return cache.trees, cache.tasks[-1].stamp_ns if cache.tasks else 0

        for thread in sorted(self.threads, key=last_use)[: MAX_THREADS // 4]:
            cache = self.threads.pop(thread)
            cache.expire(self.age_ns + 1, self.counts)
            self.first_number = max(self.first_number, cache.trees)
            self.counts.drop("thread_evicted")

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
        self.pairing.expire(self.age_ns, self.counts)
        self._take_settled()
        self.graphs.expire(self.age_ns, self.results)
        self.results.end_batch()
        overdue_ns = self.age_ns - SECOND_NS
        for tree in [tree for tree in self.unreported if tree.communications[0].stamp_ns <= overdue_ns]:
            del self.unreported[tree]
            self.results.overdue.append(tree)
        self.results.release([tree for tree, (_, since_ns) in self.results.held.items() if since_ns <= overdue_ns])
        if threads:
            for cache in self.threads.values():
                cache.expire(self.age_ns - MAX_AGE_NS, self.counts)
            self.graphs.retire_idle(self.age_ns, self.results, self.counts)
        self.results.end_batch()
