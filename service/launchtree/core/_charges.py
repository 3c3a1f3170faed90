"""What each rank cost its peers in one round.

A round is a *hit* on a rank when two measures agree that it cost a set share of the step. One is how late it came.
The other is how much less time it spent exposed in communication, over all its groups, than its peers did. The second
clears a victim, which is late here only because it waited elsewhere, and discounts waiting that compute hid.
"""

from statistics import median_high, median_low

from launchtree.core._job import Context, Hit, Job, Lane, Round
from launchtree.wire._summaries import Totals


def spent_in(job: Job, lane: Lane, finished: Round) -> dict[int, tuple[int, Totals]]:
    """For each rank with an undisturbed round: the round's length and where the time went."""
    spent, marks = {}, {}
    for rank, call in finished.latest.items():
        assert call.totals is not None
        now, end_at = call.totals, call.begin_ns + call.duration_ns
        marks[rank] = (end_at, now)
        if rank in lane.marks:
            began_at, then = lane.marks[rank]
        elif not lane.marks and not job.live and rank in finished.began_at:
            # A recording's sums start with the recording.
            began_at, then = (
                finished.began_at[rank] - (finished.late[rank].most_ns if rank in finished.late else 0),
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
    lane.marks = marks
    return spent


def hits_in(
    job: Job, lane: Lane, finished: Round, spent: dict[int, Totals], span_ns: int, context: Context
) -> dict[int, Hit]:
    peers = spent.values()
    exposed_ns, elsewhere_ns = median_high(t.exposed_ns for t in peers), median_low(t.elsewhere_ns for t in peers)
    compute_ns, input_ns = median_low(t.compute_ns for t in peers), median_low(t.input_ns for t in peers)
    hits = {}
    for rank, late in finished.late.items():
        own = spent.get(rank)
        if own is None:
            continue
        late_ns = late.union_ns
        if not compute_ns:
            # With no compute reported, hidden waiting cannot be told from exposed: count only what is certain.
            late_ns = max(late.blocking_ns, late.earlier_ns + late.step_ns) - max(0, own.elsewhere_ns - elsewhere_ns)
        lost_ns = min(late_ns, exposed_ns - own.exposed_ns, span_ns)
        if lost_ns <= 0:
            continue
        _add_caused(job, lane, rank, lost_ns, context)
        if lost_ns >= context.thresholds.straggler_share * span_ns / 2:
            queue_ns = max(0, late.queue_excess_ns or 0) * lost_ns // max(1, late.most_ns)
            seen = int(late.queue_excess_ns is not None)
            hits[rank] = Hit(
                lost_ns,
                0,
                late.last,
                0,
                1,
                own.input_ns,
                input_ns,
                own.compute_ns,
                compute_ns,
                min(queue_ns, lost_ns),
                seen,
            )
    return hits


def _add_caused(job: Job, lane: Lane, rank: int, lost_ns: int, context: Context) -> None:
    """Each of a rank's groups sees the same loss or a part of it, so only the group that saw most counts."""
    member, caused = job.members[rank], context.tally.caused_ns
    lane.caused_ns[rank] = total_ns = lane.caused_ns.get(rank, 0) + lost_ns
    if total_ns > member.caused_ns:
        caused[rank] = caused.get(rank, 0) + total_ns - member.caused_ns
        member.caused_ns = total_ns
