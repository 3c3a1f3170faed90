"""Gathers a large job's calls, and matches them a batch at a time.

A batch is sorted by group, number and rank, so that each collective is a run of rows. A group's collectives are due up
to the last that is complete, or overdue. If all of those are complete and agreed, they are measured as columns.
Anything else, such as a lost frame, a dispute or a hang, takes that group's due calls to the general rules in
`_matching.py`, which give the same results one call at a time.
"""

from array import array
from itertools import compress
from operator import or_

import numpy as np
from numpy.typing import NDArray

from launchtree.core._limits import MAX_GROUPS_OF_JOB, SECOND_NS
from launchtree.core.compare import _matching as matching
from launchtree.core.compare._context import Context
from launchtree.core.compare._job import Group, Job, Number
from launchtree.core.compare._kinds import CallKinds
from launchtree.core.compare._observations import Observations
from launchtree.core.compare._rows import Unmatched
from launchtree.core.compare.columns._matches import Matches
from launchtree.core.compare.columns._measuring import LONGEST_NS, add_matches
from launchtree.core.compare.columns._sorting import Column, order_of, runs_of
from launchtree.wire._heartbeats import Packed
from launchtree.wire._packing import BEGIN, BYTES, DURATION, KIND, ROW, RUN, SEQ, WIDTH, call_of
from launchtree.wire._summaries import Summary

_BATCH_NS = SECOND_NS
_OVERDUE_NS = SECOND_NS
"""From the first batch that a call was in."""
_MOST_KINDS = 4 * MAX_GROUPS_OF_JOB


def add_summary(unmatched: Unmatched, summary: Summary) -> None:
    unmatched.own_kinds.extend(map(unmatched.kinds.number_of, summary.kinds))
    unmatched.ranks.append(summary.rank)
    unmatched.kind_counts.append(len(summary.kinds))
    unmatched.counts.append(len(summary.rows) // ROW.size)
    unmatched.add(summary.rows)


def add_rows(unmatched: Unmatched, calls: Packed) -> None:
    """The same for heartbeats."""
    unmatched.own_kinds.fromlist(unmatched.kinds.numbers_of(calls.kinds))
    has_any = list(map(or_, calls.row_counts, calls.kind_counts))
    unmatched.ranks.fromlist(list(compress(calls.ranks, has_any)))
    unmatched.kind_counts.fromlist(list(compress(calls.kind_counts, has_any)))
    unmatched.counts.fromlist(list(compress(calls.row_counts, has_any)))
    unmatched.add(calls.rows)


def is_full(unmatched: Unmatched, context: Context, more_rows: int = 0, more_kinds: int = 0) -> bool:
    return len(unmatched) + more_rows > context.max_open_calls or len(unmatched.kinds) + more_kinds > _MOST_KINDS


def match_if_due(job: Job, context: Context) -> Observations:
    if job.unmatched is not None and job.clock_ns - job.unmatched.matched_ns >= _BATCH_NS:
        yield from match(job, context)


def match_for_a_step(job: Job, context: Context) -> Observations:
    """A step's evidence comes from its collectives. But a few new rows are not worth sorting very many again."""
    if (unmatched := job.unmatched) is not None and 8 * len(unmatched) >= 9 * len(unmatched.left_ranks):
        yield from match(job, context)


def match(job: Job, context: Context, *, to_the_last: bool = False) -> Observations:
    """With `to_the_last` no call is left. Nor is one if so many wait that the next batch would be full at once."""
    unmatched = job.unmatched
    if unmatched is None:
        return
    has_room = len(unmatched.kinds) <= _MOST_KINDS
    job.unmatched = left = Unmatched(kinds=unmatched.kinds if has_room else CallKinds(), matched_ns=job.clock_ns)
    if not unmatched.rows:
        return
    batch = _Batch(job, unmatched)
    is_due = batch.due(context.watermarks.settled_ns - _OVERDUE_NS)
    if to_the_last or not has_room or 2 * batch.sizes[~is_due].sum() > context.max_open_calls:
        is_due[:] = True
    waiting = batch.order[np.repeat(~is_due, batch.sizes)]
    left.add(batch.rows.take(waiting, axis=0).tobytes())
    left.left_ranks.frombytes(batch.ranks[waiting].tobytes())
    left.left_ns.frombytes(batch.since_ns[waiting].tobytes())
    yield from batch.close(is_due, context)


class _Batch:
    """Arrays by row are in the order of arrival. Those by match are sorted."""

    def __init__(self, job: Job, unmatched: Unmatched) -> None:
        self._job, self._kinds = job, unmatched.kinds.all
        self.rows, self.ranks, self.since_ns = _columns_of(unmatched, job.clock_ns)
        names, (name_of, likeness, sizes_vary, stated) = unmatched.kinds.describe()
        columns = self.rows[:, : DURATION + 1].T.copy()  # in one pass, since a large job's rows fit no cache
        kind, run, seq = columns[KIND], columns[RUN], columns[SEQ]
        lane = 2 * name_of[kind] + (run > 0)
        order = self.order = order_of(lane, run, seq, self.ranks)
        kind, ranks = kind[order], self.ranks[order]
        self._starts, self.sizes = starts, sizes = runs_of(lane[order], run[order], seq[order])
        self._firsts = firsts = order[starts]
        self._lane_starts, self._lane_sizes = runs_of(lane[firsts])
        self._keys = [(names[each // 2], bool(each % 2)) for each in lane[firsts[self._lane_starts]].tolist()]
        stated = stated[kind[starts]]
        assumed = np.repeat([self._size_of(key) for key in self._keys], self._lane_sizes)
        self._is_complete = sizes == np.where(stated > 0, stated, assumed)
        size, begin_ns, duration_ns = (columns[at][order] for at in (BYTES, BEGIN, DURATION))
        is_odd = np.zeros(len(order), np.bool_)
        is_odd[1:] = (ranks[1:] == ranks[:-1]) | (likeness[kind[1:]] != likeness[kind[:-1]])
        is_odd[1:] |= (size[1:] != size[:-1]) & (sizes_vary == 0)[kind[1:]]
        is_odd[starts] = False
        is_odd |= (begin_ns < 0) | (begin_ns >= 2**62) | (duration_ns < 0) | (duration_ns >= LONGEST_NS)
        self._is_plain = self._is_complete & (sizes > 1) & ~np.logical_or.reduceat(is_odd, starts)

    def due(self, overdue_ns: int) -> NDArray[np.bool_]:
        """By match."""
        is_overdue = np.minimum.reduceat(self.since_ns[self.order], self._starts) <= overdue_ns
        places = np.arange(len(self._starts))
        lasts = np.maximum.reduceat(np.where(self._is_complete | is_overdue, places, -1), self._lane_starts)
        for lane, key in enumerate(self._keys):
            group = self._job.groups.get(key)
            if group is not None and group.open:
                latest = max((number for number, each in group.open.items() if each.finished), default=(-1, -1))
                count = sum(number <= latest for number in self._numbers(lane, self._lane_sizes[lane]))
                lasts[lane] = max(lasts[lane], self._lane_starts[lane] + count - 1)
        return places <= np.repeat(lasts, self._lane_sizes)

    def close(self, is_due: NDArray[np.bool_], context: Context) -> Observations:
        job, lane_starts = self._job, self._lane_starts
        counts = np.add.reduceat(is_due.astype(np.int64), lane_starts)
        is_plain = ~np.logical_or.reduceat(is_due & ~self._is_plain, lane_starts) & (counts > 0)
        # The ledger makes it needless to work out how late each rank came to each collective.
        is_plain &= len(job.groups) + len(self._keys) <= MAX_GROUPS_OF_JOB and job.ledger.covers_all(len(job.members))
        groups: list[Group] = []
        numbers = self.rows[self._firsts[lane_starts]][:, [RUN, SEQ]].tolist()
        for lane in np.flatnonzero(is_plain).tolist():
            group = job.groups.get(self._keys[lane]) or matching.new_group(job, self._keys[lane])
            is_new = tuple(numbers[lane]) > group.closed
            if is_new and (not group.open or matching.make_way(job, group, self._numbers(lane, counts[lane]))):
                groups.append(group)
            else:
                is_plain[lane] = False
        is_plain_match = np.repeat(is_plain, self._lane_sizes)
        others = np.sort(self.order[np.repeat(is_due & ~is_plain_match, self.sizes)])
        for rank, row in zip(self.ranks[others].tolist(), ROW.iter_unpack(self.rows[others].tobytes()), strict=True):
            yield from matching.add_calls(job, rank, (call_of(row, self._kinds),), context)
        yield from matching.make_room(job, context)
        if groups:  # These come last, since they need no order to tell which waits overlap.
            chosen = self.order[np.repeat(is_due & is_plain_match, self.sizes)]
            sizes = self.sizes[is_due & is_plain_match]
            matches = Matches(self.rows.take(chosen, axis=0), self.ranks[chosen], sizes, self._kinds)
            yield from add_matches(job, groups, counts[is_plain], matches, context)

    def _numbers(self, lane: int, count: int) -> list[Number]:
        """Of its first matches."""
        firsts = self._firsts[self._lane_starts[lane] :][:count]
        return list(zip(self.rows[firsts, RUN].tolist(), self.rows[firsts, SEQ].tolist(), strict=True))

    def _size_of(self, key: tuple[str, bool]) -> int:
        job = self._job
        if (group := job.groups.get(key)) is not None:
            return job.size_of(group)
        return job.memberships[key[0]].size if key[0] in job.memberships else job.world_size


def _columns_of(unmatched: Unmatched, now_ns: int) -> tuple[Column, Column, Column]:
    """The rows, with the job's numbers for their kinds, and each one's rank and first batch."""
    rows = np.concatenate([np.frombuffer(piece, "<i8") for piece in unmatched.rows]).reshape(-1, WIDTH)
    counts, kind_counts, left_ranks = _column(unmatched.counts), _column(unmatched.kind_counts), unmatched.left_ranks
    new = rows[len(left_ranks) :]
    new[:, KIND] = _column(unmatched.own_kinds)[new[:, KIND] + np.repeat(np.cumsum(kind_counts) - kind_counts, counts)]
    ranks = np.concatenate((_column(left_ranks), np.repeat(_column(unmatched.ranks), counts)))
    return rows, ranks, np.concatenate((_column(unmatched.left_ns), np.full(len(new), now_ns)))


def _column(values: "array[int]") -> Column:
    return np.frombuffer(values, np.int64)
