"""Applies a summary to its job: who the rank is, how far it has come, and its calls."""

from launchtree.core import _hangs as hangs
from launchtree.core import _matching as matching
from launchtree.core._job import Context, Job, Member
from launchtree.core._limits import MAX_CLOCK_STEP_NS, MAX_LANES, MAX_RANKS, SECOND_NS
from launchtree.core._pipelines import link
from launchtree.core._tensor_findings import add_change
from launchtree.core._waits import is_unfinished, unfinished
from launchtree.wire._frames import TIMED_OUT
from launchtree.wire._summaries import Call, Summary


def apply(job: Job, summary: Summary, partition: int, context: Context) -> None:
    member, rank = _member(job, summary, partition, context), summary.rank
    if member is None:
        return
    job.running += (summary.ended is None) - (member.ended is None)
    member.ended, member.partition = summary.ended, partition
    if summary.ended != TIMED_OUT:
        _describe(job, member, summary)
        _track_progress(job, member, summary, context)
    for group in summary.groups:
        if group.group in job.groups or len(job.groups) < MAX_LANES:
            job.groups[group.group] = group
    for peer in summary.peers:
        link(job, rank, peer)
    for change in summary.changes:
        add_change(job, rank, change, context)
    matching.add_calls(job, rank, summary.calls, context)
    if not member.described and member.idle_ns >= SECOND_NS:
        _add_entered_calls(job, rank, member, context)
    matching.make_room(job, context)
    job.unchecked += 1
    if job.unchecked >= len(job.members):
        hangs.check(job, context)


def _member(job: Job, summary: Summary, partition: int, context: Context) -> Member | None:
    """The summary's rank, or None if another source speaks for it.

    A rank has one source at a time. A later one takes over with its first collective.
    """
    rank, known = summary.rank, job.members.get(summary.rank)
    if known is not None and known.source == summary.source:
        return known
    if known is None and len(job.members) >= MAX_RANKS:
        context.tally.drop("rank_limit")
        return None
    if known is not None:
        if not (summary.calls or summary.progress) or summary.source in job.replaced:
            context.tally.drop("call_of_second_source", len(summary.calls))
            return None
        job.replaced.add(known.source)
        job.running -= known.ended is None
        job.stalled.discard(rank)
        _restart_lanes(job, summary, context)
    member = job.members[rank] = Member(summary.source, partition, caused_ns=known.caused_ns if known else 0)
    job.running += 1
    return member


def _restart_lanes(job: Job, summary: Summary, context: Context) -> None:
    """If the new source counts from the start again, the job was restarted without a new attempt."""
    numbers = [(call.group, (call.run, call.seq)) for call in summary.calls]
    numbers += [(lane.group, (0, lane.entered)) for lane in summary.progress if lane.peer is None]
    own = [key for key, lane in job.lanes.items() if summary.rank in lane.reached]
    again = any(
        (group, number[0] > 0) in own and number <= job.lanes[group, number[0] > 0].reached[summary.rank]
        for group, number in numbers
    )
    for key in own:
        if again:
            matching.drop_lane(job, key, context)
        else:
            job.lanes[key].marks.pop(summary.rank, None)


def _describe(job: Job, member: Member, summary: Summary) -> None:
    member.heard_ns, member.capabilities = summary.arrived_ns, summary.capabilities
    member.node, member.device = summary.node or member.node, summary.device or member.device
    group_size = summary.calls[0].group_size if summary.calls else None
    job.world_size = max(job.world_size, summary.world_size or 0, group_size or 0)
    job.lost_frames += summary.lost_frames
    job.live |= summary.sent_ns is not None
    own_ns = summary.sent_ns or (summary.calls[-1].begin_ns if summary.calls else 0)
    job.clock_ns = max(job.clock_ns, summary.arrived_ns or own_ns)
    if summary.phase is not None:
        job.phase_heard_ns = summary.arrived_ns


def _track_progress(job: Job, member: Member, summary: Summary, context: Context) -> None:
    sent_at = summary.sent_ns
    if sent_at is None:
        return
    if member.sent_at is None or summary.progress != member.progress or summary.phase != member.phase:
        if member.sent_at is None or summary.phase != member.phase or not _still_in_main_call(member, summary):
            member.moved_at = member.worked_at = sent_at
        member.progress, member.phase, member.described = summary.progress, summary.phase, False
    elif not 0 <= sent_at - member.sent_at <= MAX_CLOCK_STEP_NS:
        # Its clock was set, which is no time spent.
        member.moved_at += sent_at - member.sent_at
        member.worked_at += sent_at - member.sent_at
    if not summary.arrived_ns:
        if member.sent_at is not None:
            job.read_ns = max(job.read_ns, member.read_at + min(sent_at - member.sent_at, MAX_CLOCK_STEP_NS))
        job.lines += 1
        member.read_at, member.first_line, member.last_line = job.read_ns, member.first_line or job.lines, job.lines
    if summary.events:
        member.worked_at = sent_at
    member.sent_at = sent_at
    if member.progress and member.idle_ns >= context.thresholds.hang_ns:
        if summary.rank not in job.stalled:
            job.stalled.add(summary.rank)
            member.stalled_ns = summary.arrived_ns
    else:
        job.stalled.discard(summary.rank)


def _still_in_main_call(member: Member, summary: Summary) -> bool:
    """Whether its busiest group is stuck in the same call as before, whatever its host or a side group does.

    Only that group counts, since a checkpoint that is saved in the background may sit in a barrier for minutes.
    """
    if not member.held_in:
        member.held_in, most = None, -1
        for lane in member.progress:
            if lane.peer is None and lane.finished is not None and lane.finished > most:
                member.held_in, most = lane.group, lane.finished
    for before in member.progress:
        if before.group == member.held_in and before.peer is None and is_unfinished(before):
            for lane in summary.progress:
                if lane.group == before.group and lane.peer is None and lane.finished == before.finished:
                    return True
            break
    member.held_in = None
    return False


def _add_entered_calls(job: Job, rank: int, member: Member, context: Context) -> None:
    """A call that never returns is reported by no span, so its heartbeat has to describe it."""
    member.described = True
    for lane in unfinished(member):
        if lane.peer is None and lane.op is not None:
            call = Call(
                lane.group, lane.entered, 0, lane.op, lane.group_size, lane.bytes, lane.dtype, lane.uneven, False
            )
            matching.add_calls(job, rank, [call], context)
