"""Translates an Ascend timeline into the events that a live producer would have reported.

An export keeps host spans and device tasks but not the task tracks between them, so each task is stamped just inside
the span that its `connection_id` leads to. Where a span is missing, a synthetic one of no length stands in.
"""

import itertools
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from launchtree.importers._trace import Trace
from launchtree.importers.ascend._hccl import ROUNDING_NS, HcclCall, calls_of, count_on, describe, run_ending
from launchtree.importers.ascend._operators import operators
from launchtree.importers.ascend._records import Op, Slice, Span, Timeline
from launchtree.importers.ascend.timeline._merging import Merger
from launchtree.importers.ascend.timeline._parsing import Names, move_transfers_to_their_ops_row, parse_timeline
from launchtree.importers.kineto._records import Span as FrameworkSpan
from launchtree.importers.kineto._steps import step_tags
from launchtree.wire._events import Communication, Event, Execution, Launch, Operator, OpInfo, StepTag, Task
from launchtree.wire._limits import MAX_RANK

Runs = list[Slice]
"""One device task: its runs in order, with their subtasks folded."""

_KERNEL_TYPE = re.compile(r"AI|MIX|KERNEL|DSA|FFTS")
_TEXT_TIME = re.compile(rb'"ts"\s*:\s*"\d')


def is_ascend(data: bytes) -> bool:
    """By its layers or, in a capture of the CPU alone, by torch_npu's times, which are strings."""
    if b'"Ascend Hardware"' in data or b'"CANN"' in data:
        return True
    return data.lstrip().startswith(b"[") and bool(_TEXT_TIME.search(data, 0, 2**16)) and b'"cpu_op"' in data


def read_ascend(data: bytes) -> Trace:
    return _trace_of(parse_timeline(data, {}))


class Export:
    """A timeline that comes in several files."""

    def __init__(self) -> None:
        self._names: Names = {}
        self._merger = Merger()

    def add(self, data: bytes) -> None:
        self._merger.add(parse_timeline(data, self._names))

    def trace(self) -> Trace:
        return _trace_of(self._merger.whole)


def _trace_of(timeline: Timeline) -> Trace:
    move_transfers_to_their_ops_row(timeline)
    return translate(timeline, "Ascend timeline")


def translate(timeline: Timeline, format: str) -> Trace:
    framework = [
        FrameworkSpan(span.name, span.thread, span.begin_ns, span.end_ns)
        for span in sorted(timeline.framework, key=lambda span: (span.begin_ns, -span.end_ns))
    ]
    phases = list(operators(timeline.host))
    events = [*_Translation(timeline).events(), *phases, *step_tags(framework, timeline.dropped)]
    # The sort is stable, and children were made before their parents.
    events.sort(key=_reported_ns)
    devices = {part.device for part in timeline.slices} | {op.device for op in timeline.ops}
    device = devices.pop() if len(devices) == 1 else None
    return Trace(
        format,
        events,
        pid=timeline.pid,
        device=None if device is None else str(device),
        dropped=+timeline.dropped,
        warnings=timeline.warnings,
        likely_rank=device if device is not None and device <= MAX_RANK else None,
        capabilities=("operators",) if phases else (),
    )


def _reported_ns(event: Event) -> int:
    if isinstance(event, Task | OpInfo | StepTag):
        return event.time_ns
    return event.end_ns if isinstance(event, Communication | Launch | Execution | Operator) else 0


class _Translation:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._launches = {span.connection: span for span in timeline.host if span.level == "node"}
        self._launches.pop(None, None)
        self._communications = _by_thread(span for span in timeline.host if span.level == "communication")
        threads = {span.thread for span in timeline.host}
        free = (thread for thread in itertools.count() if thread not in threads)
        self._collective_thread, self._kernel_thread = next(free), next(free)
        self._keys: set[tuple[int, int, int, int]] = set()

    def events(self) -> Iterator[Event]:
        calls = calls_of(self._timeline.ops, self._timeline.transfers)
        if self._timeline.merged:
            count_on(calls)
        slices_of, others = _share_out(self._timeline.slices, calls)
        launches = [self._launches.pop(call.runs[0].connection, None) for call in calls]
        yield from self._kernels(others, _by_thread(launch for launch in launches if launch))
        for call, info, launch in zip(calls, describe(calls), launches, strict=True):
            yield from self._collective(call, info, launch, [slices_of[id(run)] for run in call.runs])

    def _kernels(self, slices: list[Slice], collectives: dict[int, list[Span]]) -> Iterator[Event]:
        launched: dict[int | None, list[Runs]] = defaultdict(list)
        for runs in _tasks(slices):
            first = runs[0]
            if first.connection in self._launches:
                launched[first.connection].append(runs)
            elif _KERNEL_TYPE.match(first.type):
                yield from self._task(runs, self._kernel_thread, first.begin_ns, first.in_graph)
                yield Launch(self._kernel_thread, first.begin_ns, first.begin_ns, first.name, synthetic=True)
        for connection, tasks in launched.items():
            launch = self._launches[connection]
            # A kernel launched inside a collective becomes one of its tasks, and must not stretch its device span.
            master = not _encloses(collectives.get(launch.thread, []), launch)
            for runs in tasks:
                yield from self._task(runs, launch.thread, _just_inside(launch), runs[0].in_graph, master)
            yield Launch(launch.thread, launch.begin_ns, launch.end_ns, launch.name, connection)

    def _collective(
        self, call: HcclCall, info: OpInfo, real: Span | None, slices: list[list[Slice]]
    ) -> Iterator[Event]:
        first = call.runs[0]
        in_graph = first.in_graph or len(call.runs) > 1
        launch = real or Span(self._collective_thread, first.begin_ns, first.begin_ns, call.name)
        thread = launch.thread
        yield replace(info, thread=thread, time_ns=_just_inside(launch))
        spans = _inside(self._communications.get(thread, []), launch)
        for master, tasks in zip((True, False), _masters_and_slaves(call, self._in_every_run(slices)), strict=True):
            own = [span for span in spans if (span.mode != "slave") == master]
            # A stream runs its tasks in the order of their spans. Nothing says which span fed which of several streams.
            if len(own) == len(tasks) and len({runs[0].stream for runs in tasks}) == 1:
                for span, runs in zip(own, tasks, strict=True):
                    yield from self._task(runs, thread, _just_inside(span), in_graph, master)
                    yield Communication(thread, span.begin_ns, span.end_ns, span.name)
                continue
            self._timeline.dropped["untied_communication"] += len(own)
            for runs in tasks:
                yield from self._task(runs, thread, launch.end_ns, in_graph, master)
            if tasks:
                yield Communication(thread, launch.end_ns, launch.end_ns, synthetic=True)
        name = launch.name if launch.name != "launch" else call.name
        yield Launch(thread, launch.begin_ns, launch.end_ns, name, first.connection, synthetic=real is None)

    def _in_every_run(self, slices: list[list[Slice]]) -> list[Runs]:
        """A call's tasks. One that is missing from a replay would leave that replay's tree unfinished."""
        tasks: dict[tuple[int, ...], Runs] = defaultdict(list)
        for run in slices:
            folded: dict[tuple[int, ...], Slice] = {}
            for part in run:
                _extend(folded.setdefault(_key(part), part), part)
            for key, task in folded.items():
                tasks[key].append(task)
        self._timeline.dropped["partly_recorded_task"] += sum(len(runs) < len(slices) for runs in tasks.values())
        return [runs for runs in tasks.values() if len(runs) == len(slices)]

    def _task(self, runs: Runs, thread: int, time_ns: int, in_graph: bool, master: bool = True) -> Iterator[Event]:
        device, stream, batch, task = _key(runs[0])
        if (device, stream, batch, task) in self._keys:
            batch = 2**32 + len(self._keys)
        self._keys.add((device, stream, batch, task))
        yield Task(thread, time_ns, device, stream, task, runs[0].name or None, not in_graph, batch, master)
        for number, run in enumerate(runs, 1):
            yield Execution(device, stream, task, run.begin_ns, run.end_ns, batch, number if in_graph else None)


def _share_out(slices: Iterable[Slice], calls: Iterable[HcclCall]) -> tuple[dict[int, list[Slice]], list[Slice]]:
    """The slices of each run of a collective, by the run's `id()`, and the rest; all in the order that they began."""
    runs: dict[tuple[int, int | None], list[tuple[Op, HcclCall]]] = defaultdict(list)
    every_run = [(run, call) for call in calls for run in call.runs]
    for run, call in sorted(every_run, key=lambda pair: pair[0].end_ns):
        if run.connection is not None:
            runs[run.device, run.connection].append((run, call))
    slices_of, others = defaultdict(list), []
    for part in sorted(slices, key=lambda part: (part.begin_ns, part.task)):
        if owners := runs.get((part.device, part.connection)):
            slices_of[id(run_ending(owners, part.end_ns)[0])].append(part)
        else:
            others.append(part)
    return slices_of, others


def _masters_and_slaves(call: HcclCall, tasks: list[Runs]) -> tuple[list[Runs], list[Runs]]:
    """The master stream is the one whose tasks span what the op does. Failing one, a task stands for the op itself."""
    streams: dict[int, list[Runs]] = defaultdict(list)
    for runs in tasks:
        streams[runs[0].stream].append(runs)

    def misfit_ns(stream: int) -> int:
        return max(
            max(
                abs(min(runs[index].begin_ns for runs in streams[stream]) - op.begin_ns),
                abs(max(runs[index].end_ns for runs in streams[stream]) - op.end_ns),
            )
            for index, op in enumerate(call.runs)
        )

    master = min(streams, key=misfit_ns, default=None)
    if master is not None and misfit_ns(master) < ROUNDING_NS:
        return streams[master], [runs for runs in tasks if runs[0].stream != master]
    whole = [Slice(op.device, 0, 2**32, 0, None, op.begin_ns, op.end_ns, "", "", None, False) for op in call.runs]
    return [whole], tasks


def _tasks(slices: Iterable[Slice]) -> list[Runs]:
    """Fold subtasks into runs. When a subtask comes again, a graph is being replayed or the task's id is reused."""
    tasks: list[Runs] = []
    latest: dict[object, tuple[Runs, set[int | None]]] = {}
    for part in slices:
        key = (*_key(part), part.connection)
        runs, subtasks = latest.get(key, ([], set()))
        if runs and part.subtask not in subtasks:
            runs[-1].end_ns = max(runs[-1].end_ns, part.end_ns)
            subtasks.add(part.subtask)
            continue
        if not runs or not part.in_graph:
            runs = []
            tasks.append(runs)
        runs.append(part)
        latest[key] = (runs, {part.subtask})
    return tasks


def _extend(task: Slice, part: Slice) -> None:
    task.end_ns = max(task.end_ns, part.end_ns)
    if part.subtask is not None:
        task.name = "FFTS_PLUS"


def _key(part: Slice) -> tuple[int, int, int, int]:
    return part.device, part.stream, part.batch, part.task


def _by_thread(spans: Iterable[Span]) -> dict[int, list[Span]]:
    threads = defaultdict(list)
    for span in sorted(spans, key=_begin_ns):
        threads[span.thread].append(span)
    return threads


def _begin_ns(span: Span) -> int:
    return span.begin_ns


def _inside(spans: Sequence[Span], outer: Span) -> list[Span]:
    first, last = bisect_left(spans, outer.begin_ns, key=_begin_ns), bisect_right(spans, outer.end_ns, key=_begin_ns)
    return [span for span in spans[first:last] if span.end_ns <= outer.end_ns]


def _encloses(spans: Sequence[Span], inner: Span) -> bool:
    index = bisect_right(spans, inner.begin_ns, key=_begin_ns)
    return index > 0 and inner.end_ns <= spans[index - 1].end_ns


def _just_inside(span: Span) -> int:
    """Bounds are inclusive, so a span's very beginning may also be the end of the one before."""
    return min(span.begin_ns + 1, span.end_ns)
