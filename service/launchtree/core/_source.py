"""One source's events, routed through its thread caches, its pairing and its graphs."""

from msgspec.structs import replace

from launchtree.core._finishing import device_span, measure, published
from launchtree.core._graphs import Graphs
from launchtree.core._limits import MAX_AGE_NS, MAX_CLOCK_STEP_NS, MAX_GRAPH_IDLE_NS, MAX_THREADS, SECOND_NS
from launchtree.core._pairing import Pairing
from launchtree.core._records import OpenTree, Queued
from launchtree.core._seen import Seen
from launchtree.core._summarising import Summariser
from launchtree.core._tallies import JobTally
from launchtree.core._threads import ThreadCache
from launchtree.wire._events import KINDS, Communication, Event, Execution, Launch, Membership, OpInfo, StepTag, Task
from launchtree.wire._frames import Frame
from launchtree.wire._trees import Tree

_THREAD_SWEEP_NS = 30 * SECOND_NS


class Source:
    def __init__(self, first: Frame, tally: JobTally, trees: list[Tree] | None) -> None:
        self.header = replace(first, events=[], progress=[])
        self.tally = tally
        self.seen = Seen()
        self.heard_ns = 0
        """When its last record reached the log."""
        self.reported_drops: dict[str, int] = {}
        self.threads: dict[int, ThreadCache] = {}
        self.first_number = 0
        """Where a new thread's tree counter starts: above every evicted thread's, so that no id repeats."""
        self.pairing = Pairing()
        self.graphs = Graphs()
        self.summariser = Summariser()
        self.waiting_trees = 0
        self.unreported: dict[OpenTree, None] = {}
        """Waiting trees that stage 2 has not heard of. Most finish within a second, and it hears of them only then."""
        self.age_ns = 0
        """How far its own clock has advanced, without the jumps."""
        self.clock_ns: int | None = None
        self._trees = trees

    def consume(self, frame: Frame) -> None:
        tally, before_ns = self.tally, self.age_ns
        self._advance(frame)
        counts = dict.fromkeys(KINDS, 0)
        for event in frame.events:
            counts[type(event)] += 1
            if type(event) is Execution:
                self._add_execution(event)
            elif type(event) is Task:
                self._add_task(event)
            elif type(event) is Launch:
                self._add_launch(event)
            else:
                self._add_other(event)
        for kind, count in counts.items():
            if count:
                tally.events[KINDS[kind]] += count
        if self.age_ns // SECOND_NS > before_ns // SECOND_NS or self.pairing.overfull():
            self._expire(threads=self.age_ns // _THREAD_SWEEP_NS > before_ns // _THREAD_SWEEP_NS)

    def close(self) -> None:
        """Bring out or count everything that is held. Counters stay, in case the source was only paused."""
        self.age_ns += MAX_GRAPH_IDLE_NS + 1
        self._expire(threads=True)

    def _thread(self, thread: int) -> ThreadCache:
        cache = self.threads.get(thread)
        if cache is None:
            if len(self.threads) >= MAX_THREADS:
                self._evict_threads()
            cache = self.threads[thread] = ThreadCache(self.first_number)
        return cache

    def _evict_threads(self) -> None:
        def last_use(thread: int) -> tuple[int, int]:
            cache = self.threads[thread]
            return cache.trees, cache.tasks[-1].stamp_ns if cache.tasks else 0

        for thread in sorted(self.threads, key=last_use)[: MAX_THREADS // 4]:
            cache = self.threads.pop(thread)
            cache.expire(self.age_ns + 1, self.tally)
            self.first_number = max(self.first_number, cache.trees)
            self.tally.drop("thread_evicted")

    def _add_task(self, task: Task) -> None:
        key = (task.device, task.stream, task.batch, task.task)
        queued = Queued(task, self.age_ns)
        if task.aging:
            self.pairing.add_task(key, queued, self._settle)
        else:
            queued = self.graphs.describe(key, queued, self.pairing.take_executions(key), self._finish, self.tally)
            self._thread(task.thread).withdraw(queued)
        self._thread(task.thread).add_task(queued, self.tally)

    def _add_execution(self, execution: Execution) -> None:
        if execution.end_ns < execution.begin_ns:
            self.tally.drop("end_before_begin")
            return
        key = (execution.device, execution.stream, execution.batch, execution.task)
        captured = self.graphs.tasks
        if captured and key in captured and not self.pairing.awaits(key):
            if captured[key].compute:
                self.summariser.computed.append(execution)
            self.graphs.add_execution(captured[key], execution, self.age_ns, self._finish, self.tally)
        else:
            self.pairing.add_execution(key, execution, self.age_ns, self._settle)

    def _add_launch(self, launch: Launch) -> None:
        if launch.end_ns < launch.begin_ns:
            self.tally.drop("end_before_begin")
            return
        cache = self._thread(launch.thread)
        tree = cache.claim(launch, self.tally) if cache.communications else None
        if tree is None:
            for queued in cache.tasks[cache.tasks_inside(launch.begin_ns, launch.end_ns)]:
                if not queued.compute and queued.execution is not None:
                    self.summariser.computed.append(queued.execution)
                queued.compute = True
        elif known := next((queued.tree for queued in tree.tasks if queued.tree), None):
            self.graphs.amend(known, tree)
        else:
            cache.trees += 1
            self._open(tree)

    def _add_other(self, event: Event) -> None:
        if type(event) is Communication:
            if event.end_ns < event.begin_ns:
                self.tally.drop("end_before_begin")
            else:
                self._thread(event.thread).add_communication(event, self.age_ns, self.tally)
        elif type(event) is OpInfo:
            self._thread(event.thread).add_info(event, self.age_ns, self.tally)
        elif type(event) is StepTag:
            self.summariser.add_tag(event)
        elif type(event) is Membership:
            self.summariser.memberships.append(event)

    def _open(self, tree: OpenTree) -> None:
        for queued in tree.tasks:
            queued.compute = False
            if not queued.task.aging:
                tree.captured = True
                queued.tree = tree
            elif not queued.settled:
                tree.missing += 1
                queued.tree = tree
        if not tree.captured:
            self.summariser.note_launch(tree)
        if tree.missing:
            self.waiting_trees += 1
            self.unreported[tree] = None
        else:
            self._complete(tree)

    def _settle(self, queued: Queued, execution: Execution | None) -> None:
        queued.settled, queued.execution = True, execution
        if execution is None:
            self.tally.drop("task_without_execution")
        elif queued.compute:
            self.summariser.computed.append(execution)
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
        measure(tree, run, span, self.tally)
        if span is None:
            self.summariser.note_unfinished(tree, run)
        else:
            self.summariser.note_finished(tree, run, span)
        if self._trees is not None:
            self._trees.append(published(self.header, tree, run, executions, span))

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
        self.pairing.expire(self.age_ns, self._settle, self.tally)
        self.graphs.expire(self.age_ns, self._finish)
        for tree in [tree for tree in self.unreported if tree.communications[0].stamp_ns <= self.age_ns - SECOND_NS]:
            del self.unreported[tree]
            self.summariser.note_unfinished(tree, 1)
        if threads:
            for cache in self.threads.values():
                cache.expire(self.age_ns - MAX_AGE_NS, self.tally)
            self.graphs.retire_idle(self.age_ns, self._finish, self.tally)
