"""What a rank, or its witness, says of its process: who it is, where it stands, and how it ended."""

from launchtree.core._limits import MAX_STACKS
from launchtree.core.compare._job import Job, Member
from launchtree.core.compare._presence import ORDERLY, STILL_THERE, Watermarks
from launchtree.core.compare.life._pace import change_phase, count_phase
from launchtree.wire._dumps import DUMP
from launchtree.wire._endings import EXCEPTION, EXIT_STATUS, LAUNCHER, Ending, Stack
from launchtree.wire._frames import TIMED_OUT
from launchtree.wire._summaries import Summary


def note_process(job: Job, member: Member, summary: Summary) -> None:
    member.pod, member.pid = summary.pod or member.pod, summary.pid or member.pid
    if summary.local_rank is not None:
        member.local_rank = summary.local_rank
    if summary.started_ns is not None or not job.life.started_ns:
        note_start(job, summary.arrived_ns, summary.sent_ns, summary.started_ns)
    if summary.stack:
        member.stack = shared_stack(job, summary.stack)
    if DUMP in summary.capabilities:
        member.note = summary.note
    if summary.ending is not None:
        at_ns = _on_jobs_clock(job, summary.arrived_ns, summary.sent_ns, summary.ending.time_ns)
        _note_ending(member, summary.ending, at_ns)
    elif member.ending is None and ended_badly(member):
        member.ending_ns = job.clock_ns
    if job.life.trouble_ns is None and ended_badly(member):
        job.life.trouble_ns = job.clock_ns


def note_start(job: Job, arrived_ns: int, sent_at: int | None, started_at: int | None) -> None:
    started_ns = _on_jobs_clock(job, arrived_ns, sent_at, started_at)
    job.life.started_ns = min(job.life.started_ns or started_ns, started_ns)


def note_witness(job: Job, member: Member, summary: Summary) -> None:
    """A witness shares its rank's host, and so its clock. It speaks while the rank cannot, and once it has gone."""
    if summary.ended == TIMED_OUT or summary.sent_ns is None:
        return
    job.clock_ns = max(job.clock_ns, summary.arrived_ns or summary.sent_ns)
    member.node, member.device = member.node or summary.node, member.device or summary.device
    if summary.ending is not None:
        member.gone_ns, member.note = summary.arrived_ns, summary.note
        if steps := summary.ending.steps:
            member.step, job.pace.steps = steps, max(job.pace.steps, steps)
    elif member.sent_at is None or summary.sent_ns <= member.sent_at:
        return  # the rank has spoken since
    else:
        count_phase(job, member, summary.sent_ns, summary.phase or member.phase)
        member.alive_ns, member.sent_at, member.note = summary.arrived_ns, summary.sent_ns, summary.note
        member.stack = ()
        if summary.phase is not None:
            change_phase(job, member, summary.phase)
            member.phase_at, job.pace.had_phase = summary.sent_ns, True
    note_process(job, member, summary)


def end_those_gone(job: Job, watermarks: Watermarks | None) -> None:
    """A rank's own last frames can be in a partition that is behind its witness's. Without watermarks none are."""
    for member in job.members.values():
        if member.gone_ns is None or member.ended not in (None, TIMED_OUT):
            continue
        if watermarks is None or watermarks.settled_ns >= member.gone_ns:
            job.running -= member.ended is None
            member.ended = "error" if ended_badly(member) else "exit"


def ended_badly(member: Member) -> bool:
    if member.ending is not None and not member.ending.is_orderly:
        return True
    return member.ending is None and member.ended not in STILL_THERE and member.ended not in ORDERLY


def _note_ending(member: Member, ending: Ending, at_ns: int) -> None:
    """An exception says more than the status or the signal that follows it. A witness adds who stopped the rank."""
    known = member.ending
    if known is None or known.cause != EXCEPTION or (ending.cause == EXCEPTION and ending.stopped_by == LAUNCHER):
        member.ending, member.ending_ns = ending, at_ns
    if ending.cause == EXIT_STATUS:
        member.stack = ()  # It has moved on from where it last stood still.


def _on_jobs_clock(job: Job, arrived_ns: int, sent_at: int | None, own_ns: int | None) -> int:
    """Only the time since then is taken from the rank's clock."""
    ago_ns = 0 if own_ns is None or sent_at is None else max(0, sent_at - own_ns)
    return max(1, (arrived_ns or job.clock_ns) - ago_ns)


def shared_stack(job: Job, stack: Stack) -> Stack:
    if len(job.stacks) >= MAX_STACKS:
        job.stacks.clear()
    return job.stacks.setdefault(stack, stack)
