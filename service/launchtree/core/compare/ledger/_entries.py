"""Gathers the ranks' steps, and enters each in the ledger once no further rank is awaited."""

import struct
from collections import Counter
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from launchtree.core._limits import MAX_OPEN_STEP_ROWS, MAX_OPEN_STEPS, SECOND_NS
from launchtree.core.compare._context import Context
from launchtree.core.compare._job import Job
from launchtree.core.compare._lost_time import add_caused
from launchtree.core.compare._observations import Observations, StepAccounted
from launchtree.core.compare._table import EXPOSED, ROWS, WINDOW, Ledger, OpenStep, Profile, Step, Times
from launchtree.core.compare.ledger import _series as series
from launchtree.core.compare.ledger._goodput import HANG, SETUP, steps_ns_of
from launchtree.core.compare.ledger._losses import lost_by_rank, middle, transfer_of
from launchtree.core.compare.ledger._stages import stages_of
from launchtree.core.compare.life._pace import HUNG_STEPS
from launchtree.core.measure._heat import Moment
from launchtree.wire._summaries import ONE_WAY, StepTime, Summary

_COLUMN, _STEP, _LENGTH, _CALLS, _MICROBATCHES, _PAUSED, _WHOLE, _FIELDS = range(ROWS, ROWS + 8)
"""In a packed row, these follow the table's."""
_pack_row = struct.Struct(f"{_FIELDS}d").pack
_SHORTEST_LIVE_NS = SECOND_NS // 4
_USUAL_STEPS = 8


def add_steps(job: Job, rank: int, steps: list[StepTime], context: Context) -> bool:
    """False if they cannot have made anything due."""
    ledger, member, may_be_due = job.ledger, job.members[rank], False
    column = ledger.columns.get(rank) or ledger.column_of(rank)  # which spares all but column 0 a call
    # Stage 1 knows nothing of a phase that only the rank's witness saw.
    witnessed_at = member.phase_at if member.alive_ns and member.phase_at else -1
    if ledger.firsts[column] is None:
        ledger.firsts[column] = steps[0].number
    ledger.lasts[column] = steps[-1].number
    for s in steps:
        if s.number <= ledger.closed:
            context.tally.drop("late_step")
            continue
        step = ledger.open.get(s.number) or ledger.open.setdefault(s.number, OpenStep(job.heard_ns))
        step.rows.frombytes(
            _pack_row(
                s.input_ns,
                s.gc_ns,
                s.length_ns - s.input_ns - s.gc_ns - s.exposed_ns,
                s.exposed_ns,
                s.compute_ns,
                s.collectives_ns,
                column,
                s.step,
                s.length_ns,
                s.calls,
                s.microbatches,
                s.paused or 0 <= witnessed_at - s.begin_ns < s.length_ns,
                s.whole,
            )
        )
        step.ranks += 1
        ledger.open_rows += 1
        may_be_due = may_be_due or step.ranks == 1 or step.ranks >= job.world_size
    return may_be_due or ledger.open_rows > MAX_OPEN_STEP_ROWS


def time_recording(job: Job, summary: Summary) -> None:
    """A file has no log's clock, and a replay has the wrong one. They are timed by the first rank's."""
    life, steps = job.life, summary.step_times
    if summary.rank == next(iter(job.members)):
        times_ns = [steps[0].begin_ns, steps[-1].begin_ns + steps[-1].length_ns] if steps else []
        times_ns += [*filter(None, (summary.started_ns, summary.sent_ns)), *(life.own_ns or life.recorded_ns or ())]
        life.own_ns = (min(times_ns), max(times_ns)) if times_ns else None
    elif not steps:
        return
    if not (summary.arrived_ns and job.live) or is_replayed(job):
        life.recorded_ns = life.own_ns or life.recorded_ns


def is_replayed(job: Job) -> bool:
    """Steps that come much faster than they were taken are a replay."""
    return bool(job.life.recorded_ns) or steps_ns_of(job) > 1.2 * (job.clock_ns - job.life.started_ns) + SECOND_NS


def are_due(job: Job, steps: list[StepTime]) -> bool:
    """Whether `close_complete` may have anything to close, after a rank has added these."""
    return bool(_complete(job, steps)) or _is_full(job.ledger)


def close_complete(job: Job, rank: int, steps: list[StepTime], context: Context) -> Observations:
    """A step that all ranks have reported closes those before it too."""
    ledger, complete = job.ledger, _complete(job, steps)
    if complete and (job.world_size or ledger.closed >= 0):
        ends = {s.number: (rank, s.begin_ns + s.length_ns) for s in steps}
        yield from _close_until(job, max(complete), context, ends)
    if _is_full(ledger):
        oldest = sorted(ledger.open)[: len(ledger.open) // 4 + 1]
        context.tally.drop("step_evicted", len(oldest))
        yield from _close_until(job, oldest[-1], context)


def close_overdue(job: Job, context: Context) -> Observations:
    """By the watermarks, so that lag leaves no rank out."""
    ledger, watermarks = job.ledger, context.watermarks
    if job.live and ledger.open:
        patience_ns = watermarks.grace_ns + 2 * max(ledger.lengths_ns, default=0)
        overdue = [n for n, step in ledger.open.items() if watermarks.settled_ns - step.heard_ns > patience_ns]
        yield from _close_until(job, max(overdue, default=-1), context)


def close_all(job: Job, context: Context) -> Observations:
    yield from _close_until(job, max(job.ledger.open, default=-1), context)


def start_again(job: Job, context: Context) -> Observations:
    """The job was restarted without a new attempt, so its steps count from the start."""
    yield from close_all(job, context)
    job.ledger.closed, job.ledger.firsts = -1, [None] * len(job.ledger.columns)


def _complete(job: Job, steps: list[StepTime]) -> list[int]:
    ledger, ranks = job.ledger, max(job.world_size, len(job.members))
    return [s.number for s in steps if s.number in ledger.open and ledger.open[s.number].ranks >= ranks]


def _is_full(ledger: Ledger) -> bool:
    return len(ledger.open) > MAX_OPEN_STEPS or ledger.open_rows > MAX_OPEN_STEP_ROWS


def _close_until(job: Job, last: int, context: Context, ends: Mapping[int, Moment] = {}) -> Observations:
    """`ends` says when steps ended, as far as that is known."""
    ledger = job.ledger
    for number in sorted(number for number in ledger.open if number <= last):
        ledger.closed, step = number, ledger.open.pop(number)
        ledger.open_rows -= step.ranks
        rows = np.frombuffer(step.rows).reshape(-1, _FIELDS).T
        done = int(rows[_STEP].max())
        arrivals = ledger.take_arrivals(done)
        if _account(job, rows, done, context) and (entered := _enter(job, rows, done)):
            if np.count_nonzero(ledger.calls > 0) > 1:
                context.figures.compared_steps, job.life.has_compared = context.figures.compared_steps + 1, True
            judged, steps = _taken_together(job)
            if judged is None and arrivals:
                ledger.arrivals[done] = arrivals
            lost = lost_by_rank(ledger, judged, steps, arrivals, guessed=not job.live) if judged else {}
            if judged and lost:
                add_caused(job, ledger.caused_ns, lost, context.figures, judged.length_ns, ends.get(number))
            yield StepAccounted(entered, arrivals, judged, steps, lost)


def _account(job: Job, rows: Times, number: int, context: Context) -> bool:
    """Add a step to the attempt's time. False if it was no ordinary one."""
    account, lengths_ns, whole = job.life.account, job.ledger.lengths_ns, rows[:, rows[_WHOLE] > 0]
    length_ns = float((whole if whole.size else rows)[_LENGTH].mean())
    usual_ns = sorted(lengths_ns)[(len(lengths_ns) - 1) // 2] if lengths_ns else length_ns
    if rows[_PAUSED].any():
        series.add_paused(job, number, length_ns, usual_ns * bool(lengths_ns), None if number else SETUP)
        if number:
            account.paused_ns, account.paused_steps = account.paused_ns + length_ns, account.paused_steps + 1
        else:
            account.first_ns, job.ledger.profile = length_ns, Profile()
        return False
    if not whole.size:
        series.add_step(job, number)
        account.unsplit_ns, job.ledger.blind = account.unsplit_ns + length_ns, min(job.ledger.blind + 1, 8)
        return False
    job.ledger.lengths_ns = [*lengths_ns[1 - _USUAL_STEPS :], length_ns]
    if job.live and length_ns > max(context.watermarks.standstill_ns, HUNG_STEPS * usual_ns):
        series.add_paused(job, number, length_ns, usual_ns, HANG)
        account.hung_ns, account.hung_steps = account.hung_ns + length_ns, account.hung_steps + 1
        return False
    *own_ns, exposed_ns = whole[: EXPOSED + 1].mean(axis=1).tolist()
    transfer_ns = transfer_of(whole)
    parts_ns = (*own_ns, transfer_ns, exposed_ns - transfer_ns)
    account.parts_ns = [total_ns + part_ns for total_ns, part_ns in zip(account.parts_ns, parts_ns, strict=True)]
    account.steps += 1
    series.add_ordinary(job, number, parts_ns)
    return True


def _enter(job: Job, rows: Times, number: int) -> Step | None:
    """None unless more than half of the ranks can be compared."""
    ledger, width = job.ledger, len(job.ledger.columns)
    if len(ledger.stages) != width:
        ledger.window, ledger.calls, ledger.compared = [], np.full(width, np.nan, np.float32), 0
    if not ledger.compared & (ledger.compared - 1) or not ledger.compared % 256:  # A job soon settles on its groups.
        ledger.stages = stages_of(job)
    rows = rows[:, rows[_WHOLE] > 0]
    full = np.full((_FIELDS, width), np.nan, np.float32)
    full[:, rows[_COLUMN].astype(np.intp)] = rows
    _leave_out_miscut(job, full)
    compared = ~np.isnan(full[_LENGTH])
    has_quorum = 2 * int(compared.sum()) > max(job.world_size, len(job.members))
    ledger.blind = max(0, ledger.blind - 1) if has_quorum and rows[_CALLS].any() else min(ledger.blind + 2, 8)
    if not has_quorum:
        return None
    lengths_ns = np.sort(full[_LENGTH, compared])
    microbatches = 0 if ONE_WAY in rows[_MICROBATCHES] else int(rows[_MICROBATCHES].max())
    step = Step(number, float(lengths_ns[len(lengths_ns) // 2]), full[:ROWS].copy(), microbatches)
    ledger.window = [*ledger.window[1 - WINDOW :], step]
    ledger.compared += 1
    return step


def _leave_out_miscut(job: Job, full: Times) -> None:
    """A rank whose calls changed in number, while its peers' did not, has some in the wrong step.

    One with fewer than its peers may have lost kernels or a graph's description, and would seem not to wait.
    """
    ledger, calls = job.ledger, full[_CALLS]
    if np.nanmin(calls, initial=np.inf) < np.nanmax(calls, initial=0):
        may_lack = job.lost_frames > 0 or (not job.live and _has_its_peers_groups(job))
        full[:, calls < np.minimum(middle(calls, ledger.stages, high=True), np.where(may_lack, np.inf, 1))] = np.nan
    change, ledger.calls = full[_CALLS] - ledger.calls, full[_CALLS].copy()
    if (np.abs(change) > 0).any():
        full[:, np.abs(change - middle(change, ledger.stages)) > 0] = np.nan


def _has_its_peers_groups(job: Job) -> NDArray[np.bool_]:
    """By rank. One that is in fewer groups rightly makes fewer calls."""
    counts = Counter(rank for group in job.groups.values() for rank in group.reached)
    groups = np.array([counts[rank] for rank in job.ledger.columns], np.float32)
    return groups >= middle(groups, job.ledger.stages, high=True)


def _taken_together(job: Job) -> tuple[Step | None, int]:
    """So that a moment's trouble is not six steps of it."""
    ledger = job.ledger
    ledger.unjudged = min(ledger.unjudged + 1, len(ledger.window))
    steps = ledger.window[-ledger.unjudged :]
    length_ns = sum(step.length_ns for step in steps)
    if job.live and length_ns < _SHORTEST_LIVE_NS and len(steps) < WINDOW:
        return None, 0
    ledger.unjudged = 0
    if len(steps) == 1:
        return steps[0], 1
    table = np.sum([step.table for step in steps], axis=0)
    return Step(steps[0].number, length_ns, table, steps[0].microbatches), len(steps)
