"""Measures complete and agreed collectives as columns. It is what `_steps.add_match` does with one."""

from itertools import compress, repeat
from operator import add

import numpy as np
from numpy.typing import NDArray

from launchtree.core._limits import SECOND_NS
from launchtree.core.compare import _steps as steps
from launchtree.core.compare._context import Context
from launchtree.core.compare._job import Group, Job
from launchtree.core.compare._latest_waits import LatestWaits
from launchtree.core.compare._observations import Observations
from launchtree.core.compare.columns._matches import Matches
from launchtree.core.compare.columns._sorting import Column, order_of, runs_of
from launchtree.core.compare.columns._stepping import add_arrivals, add_to_steps
from launchtree.core.measure._histograms import SIZE_BOUNDS
from launchtree.core.measure._tallies import JobTally
from launchtree.wire._collectives import NEED_EVERY_RANK
from launchtree.wire._packing import BEGIN, BYTES, DURATION, KIND, NULL

LONGEST_NS = 2**42
"""Over an hour. Shorter waits of all ranks fit side by side on one line of 64-bit integers."""


def add_matches(job: Job, groups: list[Group], counts: Column, matches: Matches, context: Context) -> Observations:
    """The groups have so many of them each, one after another."""
    figures = context.figures
    figures.compared_calls, job.life.has_compared = figures.compared_calls + len(matches.rows), True
    figures.matches[True] += len(matches.sizes)
    ops: dict[str | None, int] = {}
    op_of = np.array([ops.setdefault(kind[1], len(ops)) for kind in matches.kinds])[matches.of_last[:, KIND]]
    needs_all = np.array([op in NEED_EVERY_RANK for op in ops])[op_of]
    _count_transfers(matches, needs_all, op_of, figures)
    has_waits = needs_all | (op_of == ops.get("broadcast", -1))
    _add_waiting(job, matches, has_waits, figures)
    yield from add_to_steps(job, groups, counts, matches, context)
    add_arrivals(job, groups, counts, matches, has_waits)


def _count_transfers(matches: Matches, is_counted: NDArray[np.bool_], op_of: Column, figures: JobTally) -> None:
    rows, ranks = matches.of_last[is_counted], matches.sizes[is_counted]
    if not len(rows):
        return
    is_awaited = np.array([kind[5] for kind in matches.kinds])[rows[:, KIND]]
    classes = np.where(rows[:, BYTES] == NULL, -1, np.searchsorted(SIZE_BOUNDS, rows[:, BYTES]))
    order = order_of(op_of[is_counted], classes)
    for chosen in np.split(order, runs_of(op_of[is_counted][order], classes[order])[0][1:]):
        kind, size = rows[chosen[0], [KIND, BYTES]].tolist()
        op = matches.kinds[kind][1]
        tally = figures.collective(op, None if size == NULL else size)
        tally.transfer.add_all(rows[chosen, DURATION])
        if op in steps.BUS_FACTORS:
            timed = chosen[(rows[chosen, BYTES] > 0) & (rows[chosen, DURATION] > 0) & ~is_awaited[chosen]]
            per_second = np.floor(rows[timed, BYTES] * float(SECOND_NS) / rows[timed, DURATION])
            tally.algorithm_bandwidth.add_all(per_second)
            tally.bus_bandwidth.add_all(per_second * steps.BUS_FACTORS[op] * (ranks[timed] - 1) // ranks[timed])


def _add_waiting(job: Job, matches: Matches, is_counted: NDArray[np.bool_], figures: JobTally) -> None:
    counted, of_row = np.flatnonzero(is_counted), np.repeat(is_counted, matches.sizes)
    if not len(counted):
        return
    sizes, firsts = matches.sizes[counted], matches.starts[counted]
    transfers_ns, ranks = matches.of_last[counted, DURATION], matches.ranks[of_row]
    waits_ns = matches.durations_ns[of_row] - np.repeat(transfers_ns, sizes)
    places = job.latest_waits.slots.of(ranks)
    waits_ns = _unshared(job.latest_waits, places, matches.rows[of_row, BEGIN], waits_ns)
    waited, has_waited = figures.waited_ns, np.bincount(places) > 0
    waiters = list(compress(job.latest_waits.slots.by_rank, has_waited.tolist()))
    added_ns = map(int, np.bincount(places, waits_ns)[has_waited].tolist())
    waited.update(zip(waiters, map(add, map(waited.get, waiters, repeat(0)), added_ns), strict=True))
    heat, starts = figures.heat_of(job.attempt), np.cumsum(sizes) - sizes
    if (slots := heat.slots.of(ranks)).min() < 0:
        is_new = np.logical_or.reduceat(slots < 0, starts)
        for at, start, size in np.vstack((np.arange(len(sizes)), starts, sizes)).T[is_new].tolist():
            if not all(map(heat.slots.by_rank.__contains__, ranks[start : start + size].tolist())):
                heat.place(dict(matches.calls_of(counted[at])), int(transfers_ns[at]), job.live)
        slots = heat.slots.of(ranks)
    times_ns = heat.times_of(slots[starts], matches.rows[firsts, BEGIN] + matches.durations_ns[firsts] - transfers_ns)
    for at in np.flatnonzero(heat.is_past(times_ns)).tolist():
        times_ns[at] = heat.place(matches.calls_of(counted[at]), int(transfers_ns[at]), job.live)[2]
    heat.spread_all(slots, np.repeat(times_ns, sizes), waits_ns, job.live)


def _unshared(latest: LatestWaits, slots: Column, begins_at: Column, waits_ns: Column) -> Column:
    """Each wait without what it shares with its rank's earlier ones."""
    counts = np.bincount(slots)
    waiters, of_waiter = np.flatnonzero(counts), (np.cumsum(counts > 0) - 1)[slots]
    zeros_at = np.full(len(waiters), 2**62)
    np.minimum.at(zeros_at, of_waiter, begins_at)
    lanes = 4 * LONGEST_NS * np.arange(len(waiters))
    begins = np.minimum(begins_at - zeros_at[of_waiter], 2 * LONGEST_NS) + lanes[of_waiter]
    order = np.argsort(begins)
    begins, whose = begins[order], of_waiter[order]
    ends = begins + waits_ns[order]
    reach = np.maximum.accumulate(ends)
    is_fresh = np.append(True, begins[1:] >= reach[:-1])
    stretches = np.maximum.accumulate(np.where(is_fresh, begins, 0))
    begins[1:] = np.maximum(begins[1:], reach[:-1])
    before = [np.frombuffer(column, np.uint64)[waiters] for column in (latest.from_at, latest.until_at)]
    since, until = (
        np.clip(np.minimum(at, np.uint64(2**62)).astype(np.int64) - zeros_at, 0, 3 * LONGEST_NS) + lanes
        for at in before
    )
    shared_ns = np.maximum(0, np.minimum(ends, until[whose]) - np.maximum(begins, since[whose]))
    own_ns = np.empty_like(waits_ns)
    own_ns[order] = np.maximum(0, ends - begins) - shared_ns
    lasts, shift = np.cumsum(counts[waiters]) - 1, zeros_at - lanes
    from_at, until_at = ((each[lasts] + shift).astype(np.uint64) for each in (stretches, reach))
    cases = [from_at >= before[1], until_at > before[0]]
    joined = np.minimum(from_at, before[0]), np.maximum(until_at, before[1])
    np.frombuffer(latest.from_at, np.uint64)[waiters] = np.select(cases, [from_at, joined[0]], before[0])
    np.frombuffer(latest.until_at, np.uint64)[waiters] = np.select(cases, [until_at, joined[1]], before[1])
    return own_ns
