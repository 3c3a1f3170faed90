"""Turns calls, graph replays and compute into events, and merges them into reporting order.

Every event is filed under the time at which a live producer would have reported it. The sort is stable, so events of
one instant keep the order in which they were filed: children before parents, one call before the next.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import count
from operator import attrgetter, itemgetter
from zlib import crc32

from launchtree.importers.kineto._calls import TracedCall, library_span
from launchtree.importers.kineto._groups import Groups
from launchtree.importers.kineto._kernels import known_kernel
from launchtree.importers.kineto._records import UNLAUNCHED_THREAD, UNTIED_THREAD, Kernel, Records, Span
from launchtree.wire._collectives import GRAPH_LAUNCHES
from launchtree.wire._events import Communication, Event, Execution, Launch, Operator, OpInfo, StepTag, Task


@dataclass
class _Graph:
    group: str
    runs: int = 0
    tasks: dict[tuple[str, int], Task] = field(default_factory=dict)
    """By the kernel's name and its place among those of that name."""


class Timeline:
    """Collectives are to be added in launch order, and before compute."""

    def __init__(self, records: Records) -> None:
        self._runtime = records.runtime
        self._kernels = records.kernels
        self._dropped = records.dropped
        self._filed: list[tuple[int, Event]] = []
        self._task_ids = count()
        self._communications: dict[int, list[tuple[int, int]]] = defaultdict(list)

    def events(self) -> list[Event]:
        self._filed.sort(key=itemgetter(0))
        return [event for _, event in self._filed]

    def _launch_of(self, kernel: Kernel) -> Span | None:
        return None if kernel.correlation is None else self._runtime.get(kernel.correlation)

    def _queue(self, kernel: Kernel, thread: int, time_ns: int) -> Task:
        task = Task(thread, time_ns, kernel.device, kernel.stream, next(self._task_ids), kernel.name)
        self._filed.append((time_ns, task))
        return task

    def _run(self, kernel: Kernel, task: Task, run: int | None = None) -> None:
        if kernel.times:
            execution = Execution(task.device, task.stream, task.task, *kernel.times, run=run)
            self._filed.append((max(execution.end_ns, task.time_ns), execution))
        else:
            self._dropped["kernel_without_times"] += 1

    def _invent_tree(self, kernel: Kernel, info: OpInfo) -> Task:
        thread, time_ns = UNTIED_THREAD, info.time_ns
        info.thread = thread
        task = self._queue(kernel, thread, time_ns)
        self._filed += [
            (time_ns, info),
            (time_ns, Communication(thread, time_ns, time_ns, synthetic=True)),
            (time_ns, Launch(thread, time_ns, time_ns, kernel.name, kernel.correlation, synthetic=True)),
        ]
        return task

    def add_collective(self, call: TracedCall, info: OpInfo) -> None:
        kernels = call.kernels
        if call.gloo:
            kernels = [Kernel(call.gloo.name, 0, call.gloo.thread, (call.gloo.begin_ns, call.gloo.end_ns))]
        if not call.spans:
            self._run(kernels[0], self._invent_tree(kernels[0], info))
            return
        thread = info.thread = call.spans[0].thread
        self._filed.append((info.time_ns, info))
        # Where the launch is unknown, the task is put at the start of the call's last span in the library.
        unknown_ns = max((span.begin_ns for span in call.spans if span.in_library), default=call.begin_ns)
        queued = [(launch.begin_ns if (launch := self._launch_of(k)) else unknown_ns, k) for k in kernels]
        spans: dict[Span | int, Communication] = {}
        for time_ns, kernel in sorted(queued, key=itemgetter(0)):
            self._run(kernel, self._queue(kernel, thread, time_ns))
            if span := library_span(call, time_ns):
                spans[span] = Communication(thread, span.begin_ns, min(span.end_ns, call.end_ns), span.name)
            else:
                name = call.gloo.name if call.gloo else None
                spans[time_ns] = Communication(thread, time_ns, time_ns, name, synthetic=True)
        for communication in spans.values():
            self._filed.append((communication.end_ns, communication))
            self._communications[thread].append((communication.begin_ns, communication.end_ns))
        name = next((span.name for span in call.spans if span.name != "record_param_comms"), call.spans[0].name)
        self._filed.append((call.end_ns, Launch(thread, call.begin_ns, call.end_ns, name, kernels[0].correlation)))

    def add_replays(self, kernels: list[Kernel], groups: Groups) -> None:
        """A graph is known by its id, or else by its communication kernels. Only the latter is alike on all ranks."""
        replays: dict[Span, list[Kernel]] = defaultdict(list)
        for kernel in sorted(kernels, key=lambda kernel: kernel.times or (0, 0)):
            if launch := self._launch_of(kernel):
                replays[launch].append(kernel)
        only = groups.only("nccl", looks_like_one=False)
        graphs: dict[int | str, _Graph] = {}
        alike: Counter[str] = Counter()
        # With a single graph, a launch without kernels can only be a replay of that.
        is_single = len({(each[0].graph, *sorted(kernel.name for kernel in each)) for each in replays.values()}) == 1
        empty_ns = self._empty_launches() if is_single else []
        for count_before, (launch, replay) in enumerate(sorted(replays.items(), key=lambda item: item[0].begin_ns)):
            signature = "\n".join(sorted(kernel.name for kernel in replay))
            key = replay[0].graph or signature
            if key not in graphs:
                graphs[key] = _Graph(f"graph:{crc32(signature.encode()):08x}:{alike[signature]}")
                alike[signature] += 1
                if only:
                    groups.alias(graphs[key].group, only)
            if empty_ns:
                graphs[key].runs = count_before + bisect_right(empty_ns, launch.begin_ns)
            self._replay(
                graphs[key],
                launch,
                replay,
                only.size if only else groups.world_size if groups.are_all_alike() else None,
            )

    def _empty_launches(self) -> list[int]:
        """When graphs were launched of which the trace has no kernel. A profiler that starts can lose them."""
        ran = {kernel.correlation for kernel in self._kernels}
        launches = (span for correlation, span in self._runtime.items() if correlation not in ran)
        return sorted(span.begin_ns for span in launches if span.name.startswith(GRAPH_LAUNCHES))

    def _replay(self, graph: _Graph, launch: Span, kernels: list[Kernel], group_size: int | None) -> None:
        graph.runs += 1
        self._filed.append(
            (launch.begin_ns, Launch(UNLAUNCHED_THREAD, launch.begin_ns, launch.begin_ns, launch.name, synthetic=True))
        )
        seen: Counter[str] = Counter()
        for kernel in kernels:
            node = (kernel.name, seen[kernel.name])
            seen[kernel.name] += 1
            if node not in graph.tasks:
                op = known.op if (known := known_kernel(kernel.name)) else None
                info = OpInfo(0, launch.begin_ns, op, graph.group, group_size, len(graph.tasks), guessed=True)
                info.uneven = op == "all_to_all"
                graph.tasks[node] = self._invent_tree(kernel, info)
                graph.tasks[node].aging = False
            self._run(kernel, graph.tasks[node], graph.runs)

    def add_compute(self, kernels: list[Kernel]) -> None:
        """A runtime call is the launch of its kernel. One that starts many, as a graph's does, is no one's launch."""
        sharing = Counter(kernel.correlation for kernel in kernels)
        for kernel in kernels:
            if kernel.times is None:
                self._dropped["kernel_without_times"] += 1
                continue
            call = self._launch_of(kernel)
            if call and sharing[kernel.correlation] == 1:
                launch = Launch(call.thread, call.begin_ns, call.end_ns, kernel.name, kernel.correlation)
            else:
                time_ns = call.begin_ns if call else kernel.times[0]
                launch = Launch(UNLAUNCHED_THREAD, time_ns, time_ns, kernel.name, kernel.correlation, synthetic=True)
            task = self._queue(kernel, launch.thread, launch.begin_ns)
            # A copy made inside the library joins the tree, but is no part of the collective's time on the device.
            task.master = not self._in_communication(task)
            self._filed.append((launch.end_ns, launch))
            self._run(kernel, task)

    def _in_communication(self, task: Task) -> bool:
        spans = self._communications.get(task.thread)
        if not spans:
            return False
        index = bisect_right(spans, task.time_ns, key=itemgetter(0))
        return index > 0 and task.time_ns < spans[index - 1][1]

    def add_operators(self, operators: list[Operator]) -> None:
        """To be added after all launches. Of two with the same times, the file has the parent first."""
        inner_first = sorted(operators, key=attrgetter("begin_ns"))[::-1]
        self._filed += [(operator.end_ns, operator) for operator in inner_first]

    def add_tags(self, tags: list[StepTag]) -> None:
        self._filed += [(tag.time_ns, tag) for tag in tags]
