"""Operator spans, nested above launches.

A span is reported when it ends, so the innermost `execute` span comes first. It takes the thread's compute tasks and
trees that lie inside it and have no operator yet. Other phases are only counted.
"""

from launchtree.core._counts import OperatorTally
from launchtree.core.join._records import OpenTree
from launchtree.core.join._threads import ThreadCache
from launchtree.wire._events import Operator


def claim_tasks(span: Operator, cache: ThreadCache, tally: OperatorTally) -> None:
    for queued in reversed(cache.tasks):
        if queued.task.time_ns < span.begin_ns:
            break
        if queued.operator is None and queued.compute and queued.task.time_ns <= span.end_ns:
            queued.operator = span.name
            if queued.execution is not None:
                tally.device_ns += queued.execution.end_ns - queued.execution.begin_ns


def name_trees(span: Operator, cache: ThreadCache) -> list[OpenTree]:
    """Returns the trees that the span has named."""
    named = [
        tree for tree in cache.unnamed if span.begin_ns <= tree.launch.begin_ns and tree.launch.end_ns <= span.end_ns
    ]
    for tree in named:
        tree.operator = span.name
    cache.unnamed = [tree for tree in cache.unnamed if tree.operator is None]
    return named
