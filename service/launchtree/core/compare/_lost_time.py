"""What each rank cost its group in one step, in a job that marks no steps and so has no ledger.

It is the lesser of two measures. One is how late it came. The other is how much less time it spent exposed in
communication, over all its groups, than its peers did. The second clears a victim, which is late here only because it
waited elsewhere, and discounts waiting that compute hid.
"""

from functools import partial
from statistics import median_high, median_low

import numpy as np

from launchtree.core.compare._job import Group, GroupStep, Job
from launchtree.core.compare._observations import LostTime, Span, StepEnded
from launchtree.core.compare._pipelines import mixes_stages
from launchtree.core.compare._rows import PackedCalls, PackedMarks
from launchtree.core.measure._heat import Moment
from launchtree.core.measure._tallies import JobTally
from launchtree.wire._collectives import NEED_EVERY_RANK
from launchtree.wire._packing import BEGIN, DISTURBANCES
from launchtree.wire._summaries import Totals

_MANY_RANKS = 24
"""For fewer, NumPy's fixed cost is not worth it."""


def measure_step(job: Job, group: Group, step: GroupStep, tally: JobTally, *, final: bool) -> StepEnded:
    now, then = step.latest, group.marks
    if type(now) is PackedCalls and type(then) is PackedMarks and now.places is then.calls.places and not step.late:
        group.marks = PackedMarks(now)
        return StepEnded(group, step, final, partial(_span_between, then.calls, now))
    spent = _spent_in(job, group, step)
    if not spent:
        return StepEnded(group, step, final)
    span_ns, lost = median_low(length_ns for length_ns, _ in spent.values()), None
    comparable = len(spent) > 1 and step.late and span_ns > 0 and not NEED_EVERY_RANK.isdisjoint(step.ops)
    if comparable and not job.ledger.covers(spent) and not mixes_stages(job, group, step):
        lost = _lost_in(step, {rank: totals for rank, (_, totals) in spent.items()}, span_ns)
        if lost and next(iter(step.latest.values())).guessed:
            upper_ns = median_high(length_ns for length_ns, _ in spent.values())
            for rank, each in lost.items():
                each.skew_ns = max(spent[rank][0] - span_ns, upper_ns - spent[rank][0])
        rank = next(iter(spent))
        add_caused(job, group.caused_ns, lost, tally, span_ns, (rank, group.marks[rank][0]))
    return StepEnded(group, step, final, (span_ns, spent.keys()), lost)


def _span_between(then: PackedCalls, now: PackedCalls) -> Span:
    """The middle length and the ranks alone, of what `_spent_in` gives."""
    if len(now.places) >= _MANY_RANKS:
        grown = now.table()[:, BEGIN : DISTURBANCES + 1] - then.table()[:, BEGIN : DISTURBANCES + 1]
        if not grown[:, -1].any():
            return int(np.sort(grown.sum(axis=1))[(len(grown) - 1) // 2]), now.places.keys()
    times = zip(now.places, then.times(), now.times(), strict=True)
    lengths_ns = {rank: b[0] + b[1] - a[0] - a[1] for rank, a, b in times if a[2] == b[2]}
    return median_low(lengths_ns.values() or [0]), lengths_ns.keys()


def _spent_in(job: Job, group: Group, step: GroupStep) -> dict[int, tuple[int, Totals]]:
    """For each rank with an undisturbed step: the step's length and where the time went."""
    spent, marks = {}, {}
    for rank, call in step.latest.items():
        assert call.totals is not None
        now, end_at = call.totals, call.begin_ns + call.duration_ns
        marks[rank] = (end_at, now)
        if rank in group.marks:
            began_at, then = group.marks[rank]
        elif not group.marks and not job.live and rank in step.began_at:
            # A recording's sums start with the recording.
            began_at, then = (
                step.began_at[rank] - (step.late[rank].most_ns if rank in step.late else 0),
                Totals(),
            )
        else:
            continue
        if now.disturbances == then.disturbances:
            spent[rank] = (
                end_at - began_at,
                Totals(
                    now.exposed_ns - then.exposed_ns,
                    now.elsewhere_ns - then.elsewhere_ns,
                    now.compute_ns - then.compute_ns,
                    now.input_ns - then.input_ns,
                ),
            )
    group.marks = PackedMarks(step.latest) if type(step.latest) is PackedCalls else marks
    return spent


def _lost_in(step: GroupStep, spent: dict[int, Totals], span_ns: int) -> dict[int, LostTime]:
    peers = spent.values()
    exposed_ns, elsewhere_ns = median_high(t.exposed_ns for t in peers), median_low(t.elsewhere_ns for t in peers)
    compute_ns, input_ns = median_low(t.compute_ns for t in peers), median_low(t.input_ns for t in peers)
    lost = {}
    for rank, late in step.late.items():
        own = spent.get(rank)
        if own is None:
            continue
        late_ns = late.union_ns
        if not compute_ns:
            # With no compute reported, hidden waiting cannot be told from exposed: count only what is certain.
            late_ns = max(late.blocking_ns, late.earlier_ns + late.step_ns) - max(0, own.elsewhere_ns - elsewhere_ns)
        lost_ns = min(late_ns, exposed_ns - own.exposed_ns, span_ns)
        if lost_ns > 0:
            queue_ns = min(max(0, late.queue_excess_ns or 0) * lost_ns // max(1, late.most_ns), lost_ns)
            seen = late.queue_excess_ns is not None
            lost[rank] = LostTime(
                lost_ns, late.last, own.input_ns, input_ns, own.compute_ns, compute_ns, queue_ns, seen
            )
    return lost


def add_caused(
    job: Job, seen_ns: dict[int, int], lost: dict[int, LostTime], tally: JobTally, span_ns: float, end: Moment | None
) -> None:
    """Each of a rank's groups sees the same loss or a part of it, so only the group that saw most counts."""
    added_ns = {}
    for rank, each in lost.items():
        member = job.members[rank]
        seen_ns[rank] = total_ns = seen_ns.get(rank, 0) + each.lost_ns
        if total_ns > member.caused_ns:
            added_ns[rank], member.caused_ns = total_ns - member.caused_ns, total_ns
            tally.caused_ns[rank] = tally.caused_ns.get(rank, 0) + added_ns[rank]
    if added_ns and (heat := tally.heats.get(job.attempt)):
        heat.blame(added_ns, int(span_ns), end)
