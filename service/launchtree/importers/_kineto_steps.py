"""Step tags from the host's `ProfilerStep#N` and DataLoader spans."""

from bisect import bisect_right
from collections import Counter
from itertools import pairwise

from launchtree.importers._kineto_records import Span, natural
from launchtree.wire._events import StepTag
from launchtree.wire._limits import MAX_INTEGER
from launchtree.wire._tags import GET_NEXT, MODEL_BEGIN, MODEL_END

_MAX_FETCHES = 5000
"""In one step: the tags of input fetches end at 29,999."""


def _fetches(spans: list[Span]) -> list[Span]:
    """A loader that wraps another is one fetch."""
    fetches: list[Span] = []
    for span in spans:
        if span.name.startswith("enumerate(DataLoader)") and not (fetches and span.begin_ns < fetches[-1].end_ns):
            fetches.append(span)
    return fetches


def step_tags(spans: list[Span], dropped: Counter[str]) -> list[StepTag]:
    """A fetch belongs to the first step that ends after it began. Past the last step, each is an iteration."""
    steps = [
        (number, span)
        for span in spans
        if span.name.startswith("ProfilerStep#")
        and (number := natural(span.name.partition("#")[2], MAX_INTEGER // 2)) is not None
    ]
    # Rounding can make a step end just after the next one begins.
    ends = [min(step.end_ns, following.begin_ns) for (_, step), (_, following) in pairwise(steps)]
    ends += [step.end_ns for _, step in steps[-1:]]
    inside: list[list[Span]] = [[] for _ in range(len(steps) + 1)]
    for fetch in _fetches(spans):
        inside[bisect_right(ends, fetch.begin_ns)].append(fetch)

    tags = []
    for (number, step), end_ns, fetches in zip(steps, ends, inside, strict=False):
        tags.append(StepTag(0, number, MODEL_BEGIN, 0, step.begin_ns))
        for index, fetch in enumerate(fetches):
            if index < _MAX_FETCHES:
                tags += _fetch_tags(fetch, number, index)
            else:
                dropped["too_many_fetches"] += 1
        tags.append(StepTag(0, number, MODEL_END, 0, end_ns))
    for number, fetch in enumerate(inside[-1], steps[-1][0] + 1 if steps else 0):
        tags += _fetch_tags(fetch, number, 0)
    return tags


def _fetch_tags(fetch: Span, iteration: int, index: int) -> list[StepTag]:
    tag = GET_NEXT + 2 * index
    return [StepTag(0, iteration, tag, 0, fetch.begin_ns), StepTag(0, iteration, tag + 1, 0, fetch.end_ns)]
