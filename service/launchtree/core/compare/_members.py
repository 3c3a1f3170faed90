"""Applies a summary to its job: who the rank is, how far it has come, and its calls."""

from launchtree.core._limits import MAX_CLOCK_STEP_NS, MAX_GROUPS_OF_JOB, MAX_RANKS, SECOND_NS
from launchtree.core._seen import Seen
from launchtree.core.compare import _matching as matching
from launchtree.core.compare._context import Context
from launchtree.core.compare._job import Job, Member
from launchtree.core.compare._observations import Observations, Reported
from launchtree.core.compare._pipelines import link
from launchtree.core.compare._presence import dated, note_gap, note_line
from launchtree.core.compare._rows import Unmatched
from launchtree.core.compare._waits import is_unfinished, unfinished
from launchtree.core.compare.columns import _batches as batches
from launchtree.core.compare.ledger import _entries as entries
from launchtree.core.compare.ledger._profile import add_samples
from launchtree.core.compare.life._outcome import FINISHED
from launchtree.core.compare.life._pace import change_phase, note_pace
from launchtree.core.compare.life._reports import note_process, note_witness
from launchtree.wire._endings import LOST
from launchtree.wire._frames import TIMED_OUT, WITNESS, WITNESS_SUFFIX, Progress
from launchtree.wire._heartbeats import busiest_of
from launchtree.wire._packing import is_of_large_job, packed, unpacked
from launchtree.wire._summaries import Call, StepTime, Summary


def admit(job: Job, summary: Summary) -> bool:
    """Note a summary. False for a repeat, and for a time-out that a later frame has overtaken."""
    seen = job.seen.get(summary.source)
    if seen is None:
        if len(job.seen) >= 2 * MAX_RANKS:
            oldest = next(iter(job.seen))
            del job.seen[oldest]
            job.replaced.discard(oldest)
        seen = job.seen[summary.source] = Seen()
    if summary.ended == TIMED_OUT:
        return seen.last == summary.seq and not job.ended
    return seen.admit(summary.seq) is not None


def apply(job: Job, summary: Summary, partition: int, context: Context) -> Observations:
    rank, member = summary.rank, job.members.get(summary.rank)
    if job.life.outage_ns and WITNESS in summary.capabilities:
        summary = dated(job, member, summary)
    job.ended, job.heard_ns = False, max(job.heard_ns, summary.arrived_ns)
    _reconsider(job, summary)
    if member is not None:
        member.packed_process = member.seen = None
    if WITNESS in summary.capabilities:
        yield from _apply_witness(job, summary, partition, context)
        return
    if member is None or member.source != summary.source:
        summary = unpacked(summary)
        if not _may_speak_for(job, member, summary, context):
            return
        if member is not None:
            yield from batches.match(job, context, to_the_last=True)
            job.replaced.add(member.source)
            job.running -= member.ended is None
            job.life.outcome = job.life.trouble_ns = None
            change_phase(job, member, None)
            yield from _restart_groups(job, summary, context)
        member = _seat(job, rank, Member(summary.source, partition, caused_ns=member.caused_ns if member else 0))
    job.running += (summary.ended is None) - (member.ended is None)
    member.ended, member.partition = summary.ended, partition
    if summary.ended != TIMED_OUT:
        note_gap(job, member, summary, context.watermarks)
        _describe(job, member, summary)
        note_pace(job, member, summary)
        _track_progress(job, member, summary)
        note_process(job, member, summary)
    for membership in summary.groups:
        if membership.group in job.memberships or len(job.memberships) < MAX_GROUPS_OF_JOB:
            job.memberships[membership.group] = membership
    for peer in summary.peers:
        link(job, rank, peer)
    entries.time_recording(job, summary)
    if summary.samples:
        add_samples(job.ledger, rank, summary.samples)
    if summary.step_times:
        entries.add_steps(job, rank, summary.step_times, context)
    if summary.calls or summary.rows:
        yield from _add_calls(job, summary, context)
    yield from follow_up(job, rank, summary.step_times, context)
    yield Reported(summary)


def follow_up(job: Job, rank: int, steps: list[StepTime], context: Context) -> Observations:
    """What falls due once a rank's summary, which had these steps, is in the job."""
    member = job.members[rank]
    if steps and entries.are_due(job, steps):
        yield from batches.match_for_a_step(job, context)
        yield from entries.close_complete(job, rank, steps, context)
    if not member.described and member.idle_ns >= SECOND_NS:
        member.described = True
        yield from matching.add_calls(job, rank, _entered_calls(member), context)
    if job.open_calls > context.max_open_calls:
        yield from matching.make_room(job, context)


def _seat(job: Job, rank: int, member: Member) -> Member:
    job.members[rank], job.running = member, job.running + 1
    job.latest_waits.set(rank)
    return member


def _add_calls(job: Job, summary: Summary, context: Context) -> Observations:
    if job.unmatched is None and job.pace.steps and summary.arrived_ns and is_of_large_job(summary):
        job.unmatched = Unmatched(matched_ns=job.clock_ns)
    summary = unpacked(summary) if job.unmatched is None else packed(summary)
    if summary.calls:
        yield from matching.add_calls(job, summary.rank, summary.calls, context)
    if job.unmatched is not None and summary.rows:
        batches.add_summary(job.unmatched, summary)
        if batches.is_full(job.unmatched, context):
            yield from batches.match(job, context)


def _reconsider(job: Job, summary: Summary) -> None:
    """An outcome that rests on having heard nothing does not outlast news."""
    life = job.life
    if summary.ended == TIMED_OUT:
        return
    life.unheard_ns = None
    if (outcome := life.outcome) is not None:
        member = job.members.get(summary.rank)
        given_up = outcome.state == LOST or (outcome.cause == LOST and summary.rank in outcome.culprits)
        if outcome.state == FINISHED or (given_up and (member is None or member.ending is None)):
            life.outcome = None


def _apply_witness(job: Job, summary: Summary, partition: int, context: Context) -> Observations:
    source, member = summary.source.removesuffix(WITNESS_SUFFIX), job.members.get(summary.rank)
    if member is None and _may_speak_for(job, None, summary, context):
        member = _seat(job, summary.rank, Member(source, partition))
        job.live, job.world_size = True, max(job.world_size, summary.world_size or 0)
    if member is not None and member.source == source:
        note_witness(job, member, summary)
        yield Reported(summary)


def _may_speak_for(job: Job, known: Member | None, summary: Summary, context: Context) -> bool:
    """A rank has one source at a time. A later one takes over with its first collective."""
    if known is None and len(job.members) >= MAX_RANKS:
        context.tally.drop("rank_limit")
        return False
    if known is not None and (not (summary.calls or summary.progress) or summary.source in job.replaced):
        context.tally.drop("call_of_second_source", len(summary.calls))
        return False
    return True


def _restart_groups(job: Job, summary: Summary, context: Context) -> Observations:
    """If the new source counts from the start again, the job was restarted without a new attempt."""
    numbers = [(call.group, (call.run, call.seq)) for call in summary.calls]
    numbers += [(entry.group, (0, entry.entered)) for entry in summary.progress if entry.peer is None]
    own = [key for key, group in job.groups.items() if summary.rank in group.reached]
    again = any(
        (name, number[0] > 0) in own and number <= job.groups[name, number[0] > 0].reached[summary.rank]
        for name, number in numbers
    )
    if again:
        yield from entries.start_again(job, context)
    for key in own:
        if again:
            yield from matching.drop_group(job, key, context)
        else:
            group = job.groups[key]
            group.marks = {rank: mark for rank, mark in group.marks.items() if rank != summary.rank}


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


def _track_progress(job: Job, member: Member, summary: Summary) -> None:
    sent_at = summary.sent_ns
    if sent_at is None:
        return
    phase = member.phase if member.ending or summary.ending else summary.phase  # that in which it ended
    if phase is not None:
        member.phase_at = sent_at
    if member.note is not None and member.gone_ns is None:
        member.note, member.stack = None, ()
    if member.sent_at is None or summary.progress != member.progress or phase != member.phase:
        if member.sent_at is None or phase != member.phase or not still_in_main_call(member, summary.progress):
            member.moved_at = member.worked_at = sent_at
            member.stack = ()
        if phase != member.phase:
            change_phase(job, member, phase)
        member.entries, member.packed_entries, member.described = summary.progress, None, False
    elif member.alive_ns and sent_at < member.sent_at:
        return  # its witness is ahead of it
    elif not 0 <= sent_at - member.sent_at <= MAX_CLOCK_STEP_NS:
        # Its clock was set, which is no time spent.
        member.moved_at += sent_at - member.sent_at
        member.worked_at += sent_at - member.sent_at
    if not summary.arrived_ns:
        note_line(job, member, sent_at)
    if summary.events:
        member.worked_at = sent_at
    member.sent_at = sent_at


def still_in_main_call(member: Member, progress: list[Progress]) -> bool:
    """Whether its busiest group is stuck in the same call as before, whatever its host or a side group does.

    Only that group counts, since a checkpoint that is saved in the background may sit in a barrier for minutes.
    """
    if not member.held_in:
        member.held_in, _ = busiest_of(member.progress)
    for before in member.progress:
        if before.group == member.held_in and before.peer is None and is_unfinished(before):
            for entry in progress:
                if entry.group == before.group and entry.peer is None and entry.finished == before.finished:
                    return True
            break
    member.held_in = None
    return False


def _entered_calls(member: Member) -> list[Call]:
    """A call that never returns is reported by no span, so its heartbeat has to describe it."""
    return [
        Call(entry.group, entry.entered, 0, entry.op, entry.group_size, entry.bytes, entry.dtype, entry.uneven, False)
        for entry in unfinished(member)
        if entry.peer is None and entry.op is not None
    ]
