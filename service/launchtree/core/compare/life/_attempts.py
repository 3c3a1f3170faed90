"""An attempt's state, when it is over although not all of its ranks have said so, and which one follows it."""

from collections.abc import Iterable, Sequence
from hashlib import blake2b

from msgspec.structs import replace

from launchtree.core._limits import RECONNECT_NS, SECOND_NS
from launchtree.core.compare._job import Job, Outcome, Pace
from launchtree.core.compare._presence import Watermarks, is_dumped, is_held_up
from launchtree.core.compare.life._outcome import FAILED, FINISHED, outcome_of
from launchtree.core.compare.life._pace import is_under_way, stalled_ns
from launchtree.core.compare.life._reports import end_those_gone
from launchtree.wire._frames import WITNESS_SUFFIX
from launchtree.wire._summaries import Summary

STARTING, RUNNING = "starting", "running"
STATES = (STARTING, RUNNING, FINISHED, FAILED, "cancelled", "lost")
NEXT_FILE_NS = 300 * SECOND_NS
"""How long a replay whose ranks have all ended waits for the ranks that it lacks."""
_ABANDONED_NS = 86_400 * SECOND_NS
_MUTE_PHASE_NS = 300 * SECOND_NS
"""Saving can hold the GIL on every rank, and only a witness could tell that from death."""
_HOLDS_NS = 60 * SECOND_NS


def state_of(job: Job) -> str:
    if job.life.outcome is not None:
        return job.life.outcome.state
    return RUNNING if not job.life.joining and (is_under_way(job) or not job.live) else STARTING


def provisional_attempt(attempts: Iterable[Job], summary: Summary) -> str:
    """Before they have a group, ranks can only go by their environment, which two starts can have in common."""
    source, base = summary.source.removesuffix(WITNESS_SUFFIX), f"{summary.attempt}/start-"
    starts = [job for job in attempts if job.attempt.startswith(base)]
    for job in reversed(starts):
        if source in job.seen or source + WITNESS_SUFFIX in job.seen:
            return job.attempt
    if starts and summary.rank not in (last := starts[-1]).members:
        over = last.ended or last.life.outcome is not None
        if not over or summary.arrived_ns - last.heard_ns < RECONNECT_NS:
            return last.attempt
    return base + blake2b(source.encode(), digest_size=4).hexdigest()


def decide(job: Job, watermarks: Watermarks, *, final: bool = False) -> None:
    """Note the attempt's outcome, once it is known. Ranks can still be running then."""
    life = job.life
    if not final and is_held_up(job, watermarks):
        return
    if life.unheard_ns is None and job.live and watermarks.settled_ns - job.heard_ns >= watermarks.silence_ns:
        life.unheard_ns = watermarks.settled_ns
    end_those_gone(job, None if final else watermarks)
    if life.outcome is None:
        life.has_run, life.stalled_ns = (
            life.has_run or state_of(job) == RUNNING,
            stalled_ns(job, watermarks.standstill_ns),
        )
        life.outcome = outcome_of(job, watermarks, final=final)


def note_stopped(job: Job) -> None:
    """It has ended with a finding open. Dumps say nothing of how ranks ended, but a job that they show stuck failed."""
    if is_dumped(job) and job.life.outcome is not None:
        job.life.outcome.state = FAILED


def all_have_ended(job: Job) -> bool:
    if job.running or not len(job.members) >= job.world_size > 0:
        return False
    return not any(member.awaits_witness and member.ended != "closed" for member in job.members.values())


def is_over(job: Job, newest: Job, watermarks: Watermarks) -> bool:
    """`newest` is the latest attempt of the same job."""
    if is_held_up(job, watermarks):
        return False
    settled_ns, standstill_ns = watermarks.settled_ns, watermarks.standstill_ns
    quiet_ns = settled_ns - job.heard_ns
    if not job.running:
        return all_have_ended(job) or quiet_ns >= (standstill_ns if job.live else NEXT_FILE_NS)
    # An attempt that was killed sends no last frames, but its successor shows that it is over.
    replaced = newest is not job and settled_ns >= newest.created_ns >= job.heard_ns - standstill_ns
    if replaced and not any(map(watermarks.is_reporting, job.members.values())):
        return True
    if job.life.unheard_ns is not None:
        unseen = job.phases and not any(member.awaits_witness for member in job.members.values())
        return settled_ns - job.life.unheard_ns >= max(standstill_ns, _MUTE_PHASE_NS if unseen else RECONNECT_NS)
    return quiet_ns >= _ABANDONED_NS


def is_listed(job: Job, attempts: Sequence[Job]) -> bool:
    """Whether it is an attempt to a user. A provisional one is not, once its ranks go on under a real one."""
    if job.beside_live or any(_is_part_of(job, other) for other in attempts):
        return False
    if not job.life.joining or state_of(job) == FAILED:
        return True
    if state_of(job) == FINISHED or any(member.ended == "closed" for member in job.members.values()):
        return False
    return job.life.outcome is not None or not any(_is_real_and_open(other) for other in attempts)


def link(attempts: Sequence[Job], watermarks: Watermarks) -> int:
    """Tell each of one job's attempts that did not finish of those that follow it. Returns the new restarts."""
    listed, restarts = [job for job in attempts if is_listed(job, attempts)], 0
    for at, job in enumerate(listed):
        life, later = job.life, listed[at + 1 :]
        if life.outcome is None or life.outcome.state == FINISHED or not later:
            continue
        gap_ns = later[0].life.started_ns - life.outcome.ended_ns
        if gap_ns >= -watermarks.standstill_ns:  # Otherwise they ran side by side.
            if job.created_ns and life.recorded_ns and later[0].life.recorded_ns:  # A replay leaves out the wait.
                gap_ns = max(gap_ns, later[0].life.recorded_ns[0] - life.recorded_ns[1])
            restarts += life.next_started_ns is None
            life.next_started_ns, later[0].life.restart_ns = life.outcome.ended_ns + gap_ns, max(0, gap_ns)
            life.next_holds = life.next_holds or any(map(_holds, later))
    return restarts


def remains_of(job: Job) -> Job:
    """Of an attempt that has long ended, only its life and what tells a repeated summary."""
    outcome = job.life.outcome and Outcome(job.life.outcome.state, job.life.outcome.ended_ns)
    return Job(
        job.name,
        job.attempt,
        job.created_ns,
        job.heard_ns,
        ended=True,
        seen=job.seen,
        beside_live=job.beside_live,
        world_size=max(job.world_size, len(job.members)),
        pace=Pace(job.pace.steps),
        life=replace(job.life, outcome=outcome),
    )


def _is_part_of(real: Job, start: Job) -> bool:
    """NCCL connects at its first call, so ranks can be in their real attempt while one fails in the provisional."""
    outcome = start.life.outcome
    if not start.life.joining or outcome is None or outcome.state != FAILED or real.life.joining or real.pace.steps:
        return False
    overlaps = real.life.started_ns < outcome.ended_ns <= real.heard_ns + RECONNECT_NS
    return overlaps and real.members.keys().isdisjoint(outcome.culprits) and not is_under_way(real)


def _is_real_and_open(job: Job) -> bool:
    return not (job.life.joining or job.beside_live or job.ended or job.life.outcome)


def _holds(job: Job) -> bool:
    return state_of(job) == RUNNING and (job.heard_ns or job.clock_ns) - job.life.started_ns >= _HOLDS_NS
