"""How long a job's steps and phases take, and whether it is under way."""

from launchtree.core._limits import MAX_CLOCK_STEP_NS, MAX_PHASES, OTHER, SECOND_NS
from launchtree.core.compare._job import Job, Member
from launchtree.core.compare._waits import unfinished
from launchtree.wire._frames import PHASES
from launchtree.wire._summaries import Summary

HUNG_STEPS = 3
"""A standstill that is no longer than so many steps is no hang."""
_RECENT_STEPS = 16
_PAUSE_MEMORY = 5
"""A pause counts for this many times its length."""
_REDUCTIONS = ("all_reduce", "reduce_scatter", "all_to_all")
_REDUCTIONS_OF_LOOP, _CALLS_OF_LOOP = 3, 10


def note_pace(job: Job, member: Member, summary: Summary) -> None:
    """Call it before the member takes the summary's progress and phase."""
    pace, before = job.pace, member.step or 0
    if summary.step is not None:
        member.step = max(member.step or 0, summary.step)
    pace.had_phase |= summary.phase is not None
    if summary.step is not None and summary.step > pace.steps:
        if pace.had_phase or not pace.steps:
            pace.other_ns = summary.step_ns
        elif before >= pace.steps or summary.step_ns < SECOND_NS:  # A long one is its first, which a peer has told of.
            pace.recent_ns = [*pace.recent_ns[1 - _RECENT_STEPS :], summary.step_ns]
        pace.steps, pace.had_phase = summary.step, False
    elif not pace.steps and member.idle_ns >= SECOND_NS and summary.progress != member.progress:
        is_longest = member.idle_ns > pace.pause_ns or job.clock_ns > pace.pause_until_ns
        if is_longest and not pace.had_phase and PHASES in summary.capabilities:
            pace.pause_ns, pace.pause_until_ns = member.idle_ns, job.clock_ns + _PAUSE_MEMORY * member.idle_ns
        pace.had_phase = False
    if job.phases and summary.sent_ns is not None:
        count_phase(job, member, summary.sent_ns, member.phase)


def count_phase(job: Job, member: Member, sent_at: int, phase: str | None) -> None:
    """Add the time since the member was last heard. Waiting for a rank that saves is part of the checkpoint."""
    if phase is None and any(unfinished(member)):
        phase = next(iter(job.phases), None)
    if phase is not None and member.sent_at is not None and 0 < sent_at - member.sent_at <= MAX_CLOCK_STEP_NS:
        sums = job.life.phases_ns
        phase = phase if phase in sums or len(sums) < MAX_PHASES else OTHER
        sums[phase] = sums.get(phase, 0) + sent_at - member.sent_at


def change_phase(job: Job, member: Member, phase: str | None) -> None:
    if member.phase is not None:
        job.phases[member.phase] -= 1
        if not job.phases[member.phase]:
            del job.phases[member.phase]
    if phase is not None:
        job.phases[phase] = job.phases.get(phase, 0) + 1
    member.phase = phase


def usual_step_ns(job: Job) -> int:
    """The latest or the second longest of late, so that one hang does not excuse the next. 0 if it is unknown."""
    pace = job.pace
    if not pace.steps:
        return pace.pause_ns if job.clock_ns <= pace.pause_until_ns else 0
    return max(pace.recent_ns[-1], sorted(pace.recent_ns)[-2:][0]) if pace.recent_ns else pace.other_ns


def stalled_ns(job: Job, standstill_ns: int) -> int:
    """For how long the job has stood still, outside any phase, if that is longer than a step can be."""
    if job.phases or not job.pace.steps:
        return 0
    least_ns = max(standstill_ns, HUNG_STEPS * usual_step_ns(job))
    idle = [member for member in job.members.values() if (member.sent_at or 0) - member.moved_at >= least_ns]
    still_ns = max(map(_still_ns, idle), default=0)
    return still_ns if still_ns >= least_ns else 0


def _still_ns(member: Member) -> int:
    """A graph's replays move no progress, but they are events."""
    busy_at = max(member.phase_at or 0, 0 if any(unfinished(member)) else member.worked_at)
    return min(member.idle_ns, (member.sent_at or 0) - busy_at) if member.progress else 0


def is_under_way(job: Job) -> bool:
    """It has taken a step or, if it marks none, makes the same calls again and again. Setting up is full of
    broadcasts, so those say nothing."""
    if job.pace.steps:
        return True
    counts = ((op, count) for group in job.groups.values() for (op, _), count in group.counts.items())
    if any(
        n >= (_REDUCTIONS_OF_LOOP if op in _REDUCTIONS else _CALLS_OF_LOOP) for op, n in counts if op != "broadcast"
    ):
        return True
    entries = (entry for member in job.members.values() for entry in member.progress)
    return any(entry.peer is not None and entry.entered >= _REDUCTIONS_OF_LOOP for entry in entries)
