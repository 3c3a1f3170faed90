"""Measures complete and agreed collectives as columns. It is what `_steps.add_match` does with one."""

from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from launchtree.core._limits import SECOND_NS
from launchtree.core.compare import _steps as steps
from launchtree.core.compare._context import Context
from launchtree.core.compare._job import Group, Job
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
    add_arrivals(job, matches, has_waits)
    yield from add_to_steps(job, groups, counts, matches, context)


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
    waiters, of_waiter, waits_ns = _unshared(job, ranks, matches.rows[of_row, BEGIN], waits_ns)
    waited = figures.waited_ns
    for rank, wait_ns in zip(waiters, np.bincount(of_waiter, waits_ns).tolist(), strict=True):
        waited[rank] = waited.get(rank, 0) + int(wait_ns)
    heat = figures.heat_of(job.attempt)
    ends_at = (matches.rows[firsts, BEGIN] + matches.durations_ns[firsts] - transfers_ns).tolist()
    slots = np.fromiter(map(heat.slots.get, waiters, repeat(-1)), np.int64)
    is_new = (slots < 0)[of_waiter]
    for at in np.flatnonzero(np.logical_or.reduceat(is_new, np.cumsum(sizes) - sizes)).tolist():
        calls = matches.calls_of(counted[at])
        if not calls.places.keys() <= heat.slots.keys():
            heat.place(dict(calls), int(transfers_ns[at]), job.live)
    times_ns = heat.times_of(matches.ranks[firsts].tolist(), ends_at)
    for at in np.flatnonzero(heat.is_past(times_ns)).tolist():
        times_ns[at] = heat.place(matches.calls_of(counted[at]), int(transfers_ns[at]), job.live)[2]
    slots[slots < 0] = [heat.slots[waiters[at]] for at in np.flatnonzero(slots < 0).tolist()]
    heat.spread_all(slots[of_waiter], np.repeat(times_ns, sizes), waits_ns, job.live)


def _unshared(job: Job, ranks: Column, begins_at: Column, waits_ns: Column) -> tuple[list[int], Column, Column]:
    """The ranks, each wait's place among them, and each wait without what it shares with its rank's earlier ones."""
    waiters, of_waiter = np.unique(ranks, return_inverse=True)
    zeros_at = np.full(len(waiters), 2**62)
    np.minimum.at(zeros_at, of_waiter, begins_at)
    members = [job.members[rank] for rank in waiters.tolist()]
    lanes = 4 * LONGEST_NS * np.arange(len(waiters))
    begins = np.minimum(begins_at - zeros_at[of_waiter], 2 * LONGEST_NS) + lanes[of_waiter]
    order = np.argsort(begins)
    begins, whose = begins[order], of_waiter[order]
    ends = begins + waits_ns[order]
    reach = np.maximum.accumulate(ends)
    is_fresh = np.append(True, begins[1:] >= reach[:-1])
    stretches = np.maximum.accumulate(np.where(is_fresh, begins, 0))
    begins[1:] = np.maximum(begins[1:], reach[:-1])
    before = np.array([at if at < 2**62 else 2**62 for m in members for at in (m.waited_from_at, m.waited_at)])
    since, until = (np.clip(at - zeros_at, 0, 3 * LONGEST_NS) + lanes for at in (before[::2], before[1::2]))
    shared_ns = np.maximum(0, np.minimum(ends, until[whose]) - np.maximum(begins, since[whose]))
    own_ns = np.empty_like(waits_ns)
    own_ns[order] = np.maximum(0, ends - begins) - shared_ns
    lasts, shift = np.cumsum(np.bincount(of_waiter)) - 1, zeros_at - lanes
    latest = zip(members, (stretches[lasts] + shift).tolist(), (reach[lasts] + shift).tolist(), strict=True)
    for member, from_at, until_at in latest:
        if from_at >= member.waited_at:
            member.waited_from_at, member.waited_at = from_at, until_at
        elif until_at > member.waited_from_at:
            member.waited_from_at = min(from_at, member.waited_from_at)
            member.waited_at = max(until_at, member.waited_at)
    return waiters.tolist(), of_waiter, own_ns
