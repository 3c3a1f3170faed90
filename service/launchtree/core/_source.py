"""One source's events, routed through its thread caches, its pairing and its graphs."""

from msgspec.structs import replace

from launchtree.core._finishing import device_span, measure, published
from launchtree.core._graphs import Graphs
from launchtree.core._limits import MAX_AGE_NS, MAX_CLOCK_STEP_NS, MAX_GRAPH_IDLE_NS, MAX_THREADS, SECOND_NS
from launchtree.core._operators import claim_tasks, name_trees
from launchtree.core._pairing import Pairing
from launchtree.core._records import Memory, OpenTree, Queued
from launchtree.core._steps import Steps
from launchtree.core._summarising import Summariser
from launchtree.core._tallies import JobTally
from launchtree.core._tensors import Tensors
from launchtree.core._threads import ThreadCache
from launchtree.wire._events import (
    KINDS,
    Communication,
    Event,
    Execution,
    Launch,
    Membership,
    Operator,
    OpInfo,
    Snapshot,
    StepTag,
    Task,
)
from launchtree.wire._frames import Frame
from launchtree.wire._trees import Tree

_THREAD_SWEEP_NS = 30 * SECOND_NS
_MAX_UNNAMED = 32
_MAX_HELD = 1024
_NO_THREAD = ThreadCache()
_ROUTED = [KINDS[kind] for kind in (Task, Launch, Execution, Operator, Communication, OpInfo)]


class Source:
    def __init__(self, first: Frame, memory: Memory, tally: JobTally, trees: list[Tree] | None) -> None:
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
        self.held: dict[OpenTree, tuple[Tree, int]] = {}
        """Trees that finished before the operator span around them was reported, and the source's age then."""
        self.waiting_trees = 0
        self.unreported: dict[OpenTree, None] = {}
        """Waiting trees that stage 2 has not heard of. Most finish within a second, and it hears of them only then."""
        self.age_ns = 0
        """How far its own clock has advanced, without the jumps."""
        self.clock_ns: int | None = None
        self._trees = trees

    def __del__(self) -> None:
        # A source that is dropped unclosed, as at a rebalance, leaves cycles that the collector cannot see.
        contested = [queued for contest in self.pairing.contests.values() for queued in contest.tasks]
        for queued in (*self.pairing.queued.values(), *contested, *self.graphs.tasks.values()):
            queued.tree = None

    def count_into(self, tally: JobTally) -> None:
        self.tally = tally
        self._operators = tally.operators_of(self.header.rank)

    def consume(self, frame: Frame) -> None:
        before_ns = self.age_ns
        self.has_operators |= "operators" in frame.capabilities
        self._advance(frame)
        if frame.events:
            self._route(frame.events)
        if self.age_ns // SECOND_NS > before_ns // SECOND_NS or self.pairing.overfull():
            self._expire(threads=self.age_ns // _THREAD_SWEEP_NS > before_ns // _THREAD_SWEEP_NS)

    def close(self) -> None:
        """Bring out or count everything that is held."""
        self.age_ns += MAX_GRAPH_IDLE_NS + 1
        self._expire(threads=True)
        self._release(list(self.held))
        self.memory.counters = {thread: cache.trees for thread, cache in self.threads.items() if cache.trees}
        for step in self.steps.close(self.tally):
            self.tally.add_step(self.header.rank, step)

    def _route(self, events: list[Event]) -> None:
        # Every event passes here, so the plain case of the four commonest kinds is spelled out in the loop: a compute
        # kernel with a key of its own, and a span with nothing to claim. All else goes to the methods below.
        tally, pairing, now_ns = self.tally, self.pairing, self.age_ns
        waiting, early, contests, latest = pairing.queued, pairing.early, pairing.contests, pairing.latest
        operators, kernels, computed = self._operators, self._operators["launch"], self.summariser.computed
        tasks = launches = executions = spans = communications = infos = 0
        thread, cache = -1, _NO_THREAD
        for event in events:
            if type(event) is Execution:
                executions += 1
                key = (event.device, event.stream, event.batch, event.task)
                queued, before = waiting.get(key), latest.get(event.stream)
                if (
                    queued is None
                    or before is None
                    or not before.task.time_ns <= queued.task.time_ns <= event.begin_ns <= event.end_ns
                ):
                    self._add_execution(event)
                    continue
                del waiting[key]
                latest[event.stream] = queued
                if queued.compute:
                    queued.settled, queued.execution = True, event
                    computed.append(event)
                    kernels[queued.kernel].device_ns += (device_ns := event.end_ns - event.begin_ns)
                    if queued.operator is not None:
                        operators["execute"][queued.operator].device_ns += device_ns
                else:
                    self._settle(queued, event)
            elif type(event) is Task:
                tasks += 1
                if event.thread != thread:
                    thread, cache = event.thread, self._thread(event.thread)
                key = (event.device, event.stream, event.batch, event.task)
                if (
                    event.aging
                    and key not in waiting
                    and not (early and key in early)
                    and not (contests and key in contests)
                ):
                    queued = waiting[key] = Queued(event, now_ns)
                    cache.add_task(queued, tally)
                else:
                    self._add_task(event, cache)
            elif type(event) is Launch:
                launches += 1
                if event.thread != thread:
                    thread, cache = event.thread, self._thread(event.thread)
                begin_ns, end_ns, tail = event.begin_ns, event.end_ns, cache.tasks
                if not event.synthetic and begin_ns <= end_ns:
                    figures = kernels[event.name]
                    figures.count += 1
                    figures.total_ns += end_ns - begin_ns
                if (
                    not cache.communications
                    and len(tail) > 1
                    and tail[-2].task.time_ns < begin_ns <= tail[-1].task.time_ns <= end_ns
                    and not (tail[-1].compute or tail[-1].settled)
                ):
                    tail[-1].compute, tail[-1].kernel = True, event.name
                else:
                    self._add_launch(event, cache)
            elif type(event) is Operator:
                spans += 1
                self.has_operators = True
                if event.thread != thread:
                    thread, cache = event.thread, self._thread(event.thread)
                begin_ns, names = event.begin_ns, operators.get(event.phase)
                if names is None or event.end_ns < begin_ns:
                    tally.drop("unknown_phase" if names is None else "end_before_begin")
                    continue
                figures = names[event.name]
                figures.count += 1
                figures.total_ns += event.end_ns - begin_ns
                if event.cache_hit is not None:
                    figures.cache_lookups += 1
                    figures.cache_hits += event.cache_hit
                if event.phase == "execute":
                    if cache.tasks and cache.tasks[-1].task.time_ns >= begin_ns:
                        claim_tasks(event, cache, figures)
                    if cache.unnamed and cache.unnamed[-1].launch.begin_ns >= begin_ns:
                        self._release(name_trees(event, cache))
            elif type(event) is Communication:
                communications += 1
                if event.thread != thread:
                    thread, cache = event.thread, self._thread(event.thread)
                cache.add_communication(event, now_ns, tally)
            elif type(event) is OpInfo:
                infos += 1
                if event.thread != thread:
                    thread, cache = event.thread, self._thread(event.thread)
                cache.add_info(event, now_ns, tally)
            else:
                tally.events[KINDS[type(event)]] += 1
                self._add_other(event)
        for kind, count in zip(_ROUTED, (tasks, launches, executions, spans, communications, infos), strict=True):
            if count:
                tally.events[kind] += count

    def _thread(self, thread: int) -> ThreadCache:
        cache = self.threads.get(thread)
        if cache is None:
            if len(self.threads) >= MAX_THREADS:
                self._evict_threads()
            cache = self.threads[thread] = ThreadCache(self.memory.first_number)
        return cache

    def _evict_threads(self) -> None:
        def last_use(thread: int) -> tuple[int, int]:
            cache = self.threads[thread]
            return cache.trees, cache.tasks[-1].stamp_ns if cache.tasks else 0

        for thread in sorted(self.threads, key=last_use)[: MAX_THREADS // 4]:
            cache = self.threads.pop(thread)
            cache.expire(self.age_ns + 1, self.tally)
            self.memory.first_number = max(self.memory.first_number, cache.trees)
            self.tally.drop("thread_evicted")

    def _add_task(self, task: Task, cache: ThreadCache) -> None:
        key = (task.device, task.stream, task.batch, task.task)
        queued = Queued(task, self.age_ns)
        if task.aging:
            self.pairing.add_task(key, queued, self._settle)
        else:
            queued = self.graphs.describe(key, queued, self.pairing.take_executions(key), self._finish, self.tally)
            cache.withdraw(queued)
        cache.add_task(queued, self.tally)

    def _add_execution(self, execution: Execution) -> None:
        if execution.end_ns < execution.begin_ns:
            self.tally.drop("end_before_begin")
            return
        key = (execution.device, execution.stream, execution.batch, execution.task)
        captured = self.graphs.tasks
        if captured and key in captured and not self.pairing.awaits(key):
            if captured[key].compute:
                self._count_compute(captured[key], execution)
            self.graphs.add_execution(captured[key], execution, self.age_ns, self._finish, self.tally)
        else:
            self.pairing.add_execution(key, execution, self.age_ns, self._settle)

    def _add_launch(self, launch: Launch, cache: ThreadCache) -> None:
        if launch.end_ns < launch.begin_ns:
            self.tally.drop("end_before_begin")
            return
        tree = cache.claim(launch, self.tally) if cache.communications else None
        if tree is None:
            for queued in cache.tasks[cache.tasks_inside(launch.begin_ns, launch.end_ns)]:
                if not queued.compute:
                    queued.compute, queued.kernel = True, launch.name
                    if queued.execution is not None:
                        self._count_compute(queued, queued.execution)
        elif self.graphs.tasks and (known := next((queued.tree for queued in tree.tasks if queued.tree), None)):
            self.graphs.amend(known, tree)
        else:
            cache.trees += 1
            cache.unnamed = [*cache.unnamed[1 - _MAX_UNNAMED :], tree] if self.has_operators else [tree]
            self._open(tree)

    def _add_other(self, event: Event) -> None:
        if type(event) is StepTag:
            self.summariser.add_tag(event)
            for step in self.steps.add(event, self.tally):
                self.tally.add_step(self.header.rank, step)
        elif type(event) is Snapshot:
            for change in self.tensors.add(event, self.tally):
                self.tally.tensor_changes[change.cause] += 1
                self.summariser.changes.append(change)
        elif type(event) is Membership:
            self.summariser.memberships.append(event)

    def _count_compute(self, queued: Queued, execution: Execution) -> None:
        self.summariser.computed.append(execution)
        device_ns = execution.end_ns - execution.begin_ns
        self._operators["launch"][queued.kernel].device_ns += device_ns
        if queued.operator is not None:
            self._operators["execute"][queued.operator].device_ns += device_ns

    def _release(self, trees: list[OpenTree]) -> None:
        for tree in trees:
            if tree in self.held and self._trees is not None:
                finished = self.held.pop(tree)[0]
                finished.operator = tree.operator
                self._trees.append(finished)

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
            self._count_compute(queued, execution)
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
        delay_ns = measure(tree, run, span, self.tally)
        if span is None:
            self.summariser.note_unfinished(tree, run)
        else:
            self.summariser.note_finished(tree, run, span, delay_ns)
        if self._trees is None:
            return
        finished = published(self.header, tree, run, executions, span)
        unnamed = self.has_operators and tree.operator is None and not tree.captured and not tree.launch.synthetic
        if unnamed and len(self.held) < _MAX_HELD:
            self.held[tree] = (finished, self.age_ns)
        else:
            self._trees.append(finished)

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
        self._release([tree for tree, (_, since_ns) in self.held.items() if since_ns <= self.age_ns - SECOND_NS])
        if threads:
            for cache in self.threads.values():
                cache.expire(self.age_ns - MAX_AGE_NS, self.tally)
            self.graphs.retire_idle(self.age_ns, self._finish, self.tally)
