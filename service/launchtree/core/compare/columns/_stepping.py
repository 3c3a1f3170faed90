"""Gathers complete and agreed collectives into their groups' steps, a stretch at a time.

In a group that marks its steps, only a marked collective can begin one. So a stretch goes from each of those to the
next, and its collectives of one kind and size are added as one. In any other group each collective is a stretch.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from launchtree.core.compare import _steps as steps
from launchtree.core.compare._context import Context
from launchtree.core.compare._job import Group, Job
from launchtree.core.compare._observations import Agreed, Observations
from launchtree.core.compare._table import MAX_LATE, Arrival
from launchtree.core.compare.columns._matches import Matches
from launchtree.core.compare.columns._sorting import Column, order_of, runs_of
from launchtree.wire._packing import BEGIN, BYTES, DURATION, KIND, NULL, RUN, SEQ, STARTS_STEP, STEP
from launchtree.wire._summaries import Call

_Rows = Iterator[tuple[int, ...]]


def add_to_steps(job: Job, groups: list[Group], counts: Column, matches: Matches, context: Context) -> Observations:
    """The groups have so many of them each, one after another."""
    stretch_counts, stretches, described = _stretches(groups, counts, matches)
    for group, count, stretch_count in zip(groups, counts.tolist(), stretch_counts, strict=True):
        places: dict[int, int] = {}
        for head, tail, size, last_run, last_seq, kind_count in islice(stretches, stretch_count):
            calls = matches.calls_of(tail, group.step.latest)
            if calls.places is not places:
                group.reached.update(dict.fromkeys(places, group.closed))
                places = calls.places
            for at, each in enumerate(islice(described, kind_count)):
                same, total_ns, longest_ns, worst, rank, kind, run, seq, bytes_, first, step, begin_ns, took_ns = each
                name, op, group_size, dtype, uneven, awaited, _ = matches.kinds[kind]
                known = None if bytes_ == NULL else bytes_
                call = Call(name, seq, run, op, group_size, known, dtype, uneven, False, first > 0, begin_ns, took_ns)
                call.step, call.awaited, group.size = None if step == NULL else step, awaited, group_size or group.size
                if not group.reached:
                    group.reached = dict.fromkeys(places, (run, seq))
                if not at and (ended := steps.cut_step(job, group, rank, call, context)):
                    yield ended
                current = group.step
                if not current.matches:
                    earliest = calls if head == tail else matches.calls_of(head, calls)
                    steps.begin_step(current, (run, seq), earliest, call)
                if steps.add_to_step(job, group, size, size, call, same, total_ns) and longest_ns > current.worst_ns:
                    current.worst = calls if worst == tail else matches.calls_of(worst, calls)
                    current.worst_ns = longest_ns
            group.closed, group.step.latest = (last_run, last_seq), calls
        group.reached.update(dict.fromkeys(places, group.closed))
        group.agreed += count
        yield Agreed(group)


def add_arrivals(
    job: Job, groups: list[Group], counts: Column, matches: Matches, is_counted: NDArray[np.bool_]
) -> None:
    """Of each step, only the latest arrivals of as many ranks as the ledger keeps."""
    step, ranks = matches.of_last[:, STEP], matches.last_ranks
    late_ns = matches.middle_ns - matches.of_last[:, DURATION]
    chosen = np.flatnonzero(is_counted & (step != NULL) & (late_ns >= steps.LEAST_LATE_NS))
    if not len(chosen):
        return
    chosen = chosen[np.argsort(-late_ns[chosen], kind="stable")]
    chosen = chosen[order_of(step[chosen], ranks[chosen], np.arange(len(chosen)))]
    chosen = chosen[runs_of(step[chosen], ranks[chosen])[0]]
    chosen = chosen[np.lexsort((-late_ns[chosen], step[chosen]))]
    starts, sizes = runs_of(step[chosen])
    chosen = np.sort(chosen[np.arange(len(chosen)) - np.repeat(starts, sizes) < 2 * MAX_LATE])
    for at, group in zip(chosen.tolist(), np.searchsorted(np.cumsum(counts), chosen, "right").tolist(), strict=True):
        calls = matches.calls_of(at, groups[group].step.latest)
        job.ledger.add_arrival(int(step[at]), int(ranks[at]), Arrival(int(late_ns[at]), len(calls), calls))


def _stretches(groups: list[Group], counts: Column, matches: Matches) -> tuple[list[int], _Rows, _Rows]:
    """How many each group has, a row for each, and a row for each kind and size of collective in each."""
    is_head, of_last = _heads(groups, counts, matches), matches.of_last
    heads, stretch_of = np.flatnonzero(is_head), np.cumsum(is_head) - 1
    tails = np.append(heads[1:], len(is_head)) - 1
    firsts, alike = _alike(matches, stretch_of)
    kind_counts = np.bincount(stretch_of[firsts])
    stretches = np.vstack((heads, tails, matches.sizes[heads], of_last[tails, RUN], of_last[tails, SEQ], kind_counts))
    described = np.vstack((alike, matches.last_ranks[firsts], of_last[firsts].T))
    stretch_counts = np.add.reduceat(is_head, np.cumsum(counts) - counts, dtype=np.int64)
    return stretch_counts.tolist(), zip(*stretches.tolist(), strict=True), zip(*described.tolist(), strict=True)


def _heads(groups: list[Group], counts: Column, matches: Matches) -> NDArray[np.bool_]:
    """By match, whether it begins a stretch."""
    of_last, starts, sizes, ranks = matches.of_last, matches.starts, matches.sizes, matches.ranks
    lasts = np.cumsum(counts) - 1
    ends_at = (of_last[lasts, BEGIN] + of_last[lasts, DURATION]).tolist()
    latest = zip(groups, counts.tolist(), matches.last_ranks[lasts].tolist(), ends_at, strict=True)
    is_head = np.repeat([not steps.ends_only_at_marks(*each) for each in latest], counts)
    is_head |= of_last[:, STARTS_STEP] > 0
    is_head[lasts - counts + 1] = True
    is_head[1:] |= sizes[1:] != sizes[:-1]
    has_other_ranks = ranks != ranks[np.arange(len(ranks)) - np.repeat(sizes, sizes)]
    is_head[np.logical_or.reduceat(has_other_ranks, starts)] = True
    return is_head


def _alike(matches: Matches, stretch_of: Column) -> tuple[Column, Column]:
    """The first of each stretch's matches of one kind and size, in their order.

    Of those that each stands for: their number and summed transfer, their longest call, and the match that has it.
    """
    places, (kind, size, transfer_ns) = np.arange(len(stretch_of)), matches.of_last[:, [KIND, BYTES, DURATION]].T
    size = np.unique(size, return_inverse=True)[1]
    order = order_of(stretch_of, kind, size, places)
    starts, counts = runs_of(stretch_of[order], kind[order], size[order], transfer_ns[order] > 0)
    longest_ns = np.maximum.reduceat(matches.longest_ns[order], starts)
    is_worst = matches.longest_ns[order] == np.repeat(longest_ns, counts)
    worst = np.minimum.reduceat(np.where(is_worst, order, len(order)), starts)
    alike = np.vstack((counts, np.add.reduceat(transfer_ns[order], starts), longest_ns, worst))
    in_order = np.argsort(order[starts])
    return order[starts][in_order], alike[:, in_order]
