"""Finds the calls to collectives, and ties each to the work that it caused.

A call is a nest of spans on one thread, at most `c10d::allreduce_` > `record_param_comms` > `nccl:all_reduce`. A kernel
belongs to the call that holds its launch. A gloo span runs on a worker thread, and belongs to the oldest call that
still waits for work of its operation and size. A library that bypasses the process groups has its own operators as
the nest, such as `vllm::all_reduce` > `_C_custom_ar::all_reduce`, or none.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from dataclasses import dataclass, field

from launchtree.importers._numbers import natural
from launchtree.importers.kineto._kernels import known_kernel, may_communicate
from launchtree.importers.kineto._records import Kernel, Records, Span
from launchtree.importers.kineto._sizes import argument_elements, input_elements
from launchtree.wire._collectives import op_name

_NO_COLLECTIVES = ("wait", "init")
_GLOO_INPUT = {"all_reduce": 0, "broadcast": 0, "reduce": 0, "send": 0, "recv": 0, "all_gather": 1, "reduce_scatter": 1}
"""Which of a c10d operator's arguments the gloo span shows as its input."""


@dataclass(eq=False)
class TracedCall:
    """One call to a collective. Without `spans`, only its work is in the trace."""

    begin_ns: int
    end_ns: int
    spans: list[Span] = field(default_factory=list)
    """The outermost first."""
    kernels: list[Kernel] = field(default_factory=list)
    gloo: Span | None = None
    launched: bool = True
    """Whether the trace shows the call's place in the order of launches."""
    direct: bool = False
    """Its spans are another library's operators."""


@dataclass
class Work:
    calls: list[TracedCall]
    """In launch order."""
    replayed: list[Kernel] = field(default_factory=list)
    """Communication kernels of graph replays."""
    compute: list[Kernel] = field(default_factory=list)


def _nest(spans: list[Span]) -> dict[int, list[TracedCall]]:
    """Each thread's calls, in order and never overlapping."""
    threads: dict[int, list[TracedCall]] = defaultdict(list)
    for span in spans:
        if not (span.in_library or span.name.startswith(("c10d::", "record_param_comms"))):
            continue
        if span.arg("Collective name") in _NO_COLLECTIVES:
            continue
        calls = threads[span.thread]
        if calls and span.begin_ns < calls[-1].end_ns:
            if not calls[-1].spans[0].in_library:
                calls[-1].spans.append(span)
                continue
            calls[-1].end_ns = span.begin_ns  # the library's span may stay open until its work is done
        calls.append(TracedCall(span.begin_ns, span.end_ns, [span]))
    return threads


def _call_around(calls: list[TracedCall], time_ns: int) -> TracedCall | None:
    index = bisect_right(calls, time_ns, key=lambda call: call.begin_ns) - 1
    return calls[index] if index >= 0 and time_ns <= calls[index].end_ns else None


def library_span(call: TracedCall, time_ns: int) -> Span | None:
    """The call's span in the collective library that was open at that time."""
    return next((s for s in reversed(call.spans) if s.in_library and s.begin_ns <= time_ns <= s.end_ns), None)


def _nest_direct(operators: list[Span], threads: dict[int, list[TracedCall]]) -> dict[int, list[TracedCall]]:
    """Without those that only wrap a call of PyTorch's."""
    nests: dict[int, list[TracedCall]] = defaultdict(list)
    for span in operators:
        calls, inner = nests[span.thread], threads.get(span.thread, [])
        after = bisect_left(inner, span.begin_ns, key=lambda call: call.begin_ns)
        if _call_around(inner, span.begin_ns) or (after < len(inner) and inner[after].begin_ns < span.end_ns):
            continue
        if calls and span.begin_ns < calls[-1].end_ns:
            calls[-1].spans.append(span)
        else:
            calls.append(TracedCall(span.begin_ns, span.end_ns, [span], direct=True))
    return nests


def _tie_kernels(records: Records, threads: dict[int, list[TracedCall]], work: Work) -> None:
    direct = _nest_direct(records.communicating, threads)
    directs = [call for calls in direct.values() for call in calls]
    by_external = {
        natural(span.arg("External id") or span.arg("external id")): call
        for call in (*work.calls, *directs)
        for span in call.spans
    }
    others: dict[TracedCall, list[Kernel]] = defaultdict(list)
    for kernel in records.kernels:
        launch = None if kernel.correlation is None else records.runtime.get(kernel.correlation)
        call = launch and _call_around(threads.get(launch.thread, []), launch.begin_ns)
        if launch and not call and direct:
            call = _call_around(direct.get(launch.thread, []), launch.begin_ns)
        if not call and kernel.external and (call := by_external.get(kernel.external)):
            # The launch is missing, or the runtime and PyTorch know its thread by different ids.
            call = call if not launch or call.begin_ns <= launch.begin_ns <= call.end_ns else None
        known = known_kernel(kernel.name)
        if known is None and not (kernel.args and not call and _states_collective(kernel)):
            if call and may_communicate(kernel.name) and _is_described(call, kernel):
                others[call].append(kernel)
            else:
                work.compute.append(kernel)
        elif launch and (kernel.graph or "GraphLaunch" in launch.name):
            work.replayed.append(kernel)
        elif call:
            call.kernels.append(kernel)
        elif launch:
            work.calls.append(TracedCall(launch.begin_ns, launch.begin_ns, kernels=[kernel]))
        elif kernel.times:
            work.calls.append(TracedCall(kernel.times[0], kernel.times[0], kernels=[kernel], launched=False))
        else:
            records.dropped["kernel_without_times"] += 1
    for call, kernels in others.items():
        # Beside a known one, a kernel only prepares its data.
        (work.compute if call.kernels else call.kernels).extend(kernels)
    work.calls += [call for call in directs if call.kernels]


def _states_collective(kernel: Kernel) -> bool:
    return may_communicate(kernel.name) and (kernel.args or {}).get("Collective name") not in (None, *_NO_COLLECTIVES)


def _is_described(call: TracedCall, kernel: Kernel) -> bool:
    """Whether the call says that it is a collective, so that a kernel of any name can be its work."""
    return call.direct or _states_collective(kernel) or any(span.arg("Collective name") for span in call.spans)


def _tie_gloo(spans: list[Span], work: Work) -> None:
    waiting: dict[tuple[str, int | None], deque[TracedCall]] = defaultdict(deque)
    for call in sorted(work.calls, key=lambda call: call.begin_ns):
        if call.spans and not call.kernels and not any(span.in_library for span in call.spans):
            outer = call.spans[0]
            if outer.name.startswith("c10d::") and "monitored" not in outer.name:
                op = op_name(outer.name)
                elements = argument_elements(outer, _GLOO_INPUT[op]) if op in _GLOO_INPUT else None
                waiting[_as_gloo_runs(op), elements or None].append(call)
    in_parts: Span | None = None
    for span in spans:
        op = _as_gloo_runs(op_name(span.name))
        queues: tuple[deque[TracedCall] | None, ...] = (
            waiting.get((op, input_elements(span))),
            waiting.get((op, None)),
        )
        if input_elements(span) is None and not any(queues):  # a span that was still open has no shape
            queues = tuple(sorted((q for key, q in waiting.items() if q and key[0] == op), key=lambda q: q[0].begin_ns))
        queue = next((queue for queue in queues if queue and queue[0].begin_ns <= span.begin_ns), None)
        if queue:
            call = queue.popleft()
            call.gloo = span
            if op == "all_reduce":
                in_parts = span if call.spans[0].name == "c10d::reduce_scatter_" else None
        elif in_parts and op == "all_reduce":
            # A reduce-scatter of a list runs as one all-reduce for each rank.
            in_parts.end_ns = max(in_parts.end_ns, span.end_ns)
        else:
            # Old versions have no c10d operators, and the order of starting is all there is to go by.
            work.calls.append(TracedCall(span.begin_ns, span.begin_ns, gloo=span, launched=not waiting))


def _as_gloo_runs(op: str) -> str:
    return "all_reduce" if op == "reduce_scatter" else op


def find_work(records: Records) -> Work:
    threads = _nest(records.spans)
    work = Work([call for calls in threads.values() for call in calls])
    _tie_kernels(records, threads, work)
    _tie_gloo([span for span in records.spans if span.name.startswith("gloo:")], work)
    work.calls.sort(key=lambda call: call.begin_ns)
    return work
