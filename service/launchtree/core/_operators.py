"""Operator spans, nested above launches.

A span is reported when it ends, so the innermost `execute` span comes first. It takes the thread's compute tasks and
trees that lie inside it and have no operator yet. Other phases are only counted.
"""

from launchtree.core._operator_tallies import Operators
from launchtree.core._records import OpenTree
from launchtree.core._threads import ThreadCache
from launchtree.wire._events import Operator


def add_span(span: Operator, cache: ThreadCache, operators: Operators) -> list[OpenTree]:
    """Returns the trees that the span has named."""
    tally = operators[span.phase][span.name]
    tally.count += 1
    tally.total_ns += span.end_ns - span.begin_ns
    if span.cache_hit is not None:
        tally.cache_lookups += 1
        tally.cache_hits += span.cache_hit
    if span.phase != "execute":
        return []
    if cache.tasks and cache.tasks[-1].task.time_ns >= span.begin_ns:
        for queued in cache.tasks[cache.tasks_inside(span.begin_ns, span.end_ns)]:
            if queued.compute and queued.operator is None:
                queued.operator = span.name
                if queued.execution is not None:
                    tally.device_ns += queued.execution.end_ns - queued.execution.begin_ns
    if not cache.unnamed or cache.unnamed[-1].launch.begin_ns < span.begin_ns:
        return []
    named = [
        tree for tree in cache.unnamed if span.begin_ns <= tree.launch.begin_ns and tree.launch.end_ns <= span.end_ns
    ]
    for tree in named:
        tree.operator = span.name
    cache.unnamed = [tree for tree in cache.unnamed if tree.operator is None]
    return named
