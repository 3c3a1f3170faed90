"""Hangs, from the progress that heartbeats repeat.

Only a rank's own clock can show that it is stuck: its heartbeats go on while its progress stands still. Lag, a
rebalance or a fast replay change when we learn that, but never make it so.
"""

from launchtree.core._diagnosis import ORDERLY, STILL_THERE, Diagnosis, diagnose, evidence_for
from launchtree.core._findings import named, open_finding, resolve, revise
from launchtree.core._job import Context, Job
from launchtree.core._waits import unfinished, waits_of
from launchtree.core._words import duration

_ABOUT = "hang:"
_PAUSES = 3


def check(job: Job, context: Context) -> None:
    job.unchecked = 0
    if _ABOUT in job.findings:
        _follow(job, context)
        return
    if not job.stalled:
        _check_failed_calls(job, context)
        return
    waiting = sorted(rank for rank in job.stalled if any(unfinished(job.members[rank])))
    witnesses = waiting or sorted(job.stalled)
    idle_ns = max(job.members[rank].idle_ns for rank in witnesses)
    if idle_ns < _phase_limit_ns(job, context) or _more_to_read(job):
        return
    diagnosis = diagnose(job, waiting, context) if waiting else _all_stalled(job, context)
    if diagnosis is not None:
        job.hang_witnesses = witnesses
        wait = diagnosis.wait
        onset = (wait.group, wait.seq) if wait else job.members[witnesses[0]].moved_at
        summary = f"{_opening(idle_ns)}{diagnosis.why}"
        evidence = evidence_for(job, diagnosis)
        open_finding(
            job,
            context,
            _ABOUT,
            onset,
            ranks=diagnosis.culprits,
            cause=diagnosis.cause,
            lost_ns=idle_ns,
            summary=summary,
            evidence=evidence,
        )
        _follow(job, context)


def _more_to_read(job: Job) -> bool:
    """In files that come rank by rank, one rank's present is another's past until all have been read."""
    if not job.lines or not job.running:
        return False
    members = job.members.values()
    side_by_side = max(m.first_line for m in members) < min(m.last_line for m in members)
    return len(members) < max(job.world_size, 2) or not side_by_side


def _check_failed_calls(job: Job, context: Context) -> None:
    """Over gloo, the peers of a rank that was killed do not wait for it: their call fails, and they end."""
    if job.running == len(job.members):
        return
    failed = [rank for rank, member in job.members.items() if member.ended == "error" and any(unfinished(member))]
    silent = [rank for rank, member in job.members.items() if member.ended in STILL_THERE and context.is_silent(member)]
    # A launcher kills the survivors too. Where more vanished than failed, the first cannot be told.
    if not silent or len(silent) > len(failed) or sum(m.ended is None for m in job.members.values()) > len(silent):
        return
    waits = [wait for wait in waits_of(job, failed) if not set(silent).isdisjoint(wait.absent + wait.present)]
    if waits:
        wait, job.hang_witnesses = waits[0], []
        summary = (
            f"{named(job, silent)} vanished, and {wait.op or 'collective'} {wait.seq} of group {wait.group} "
            f"then failed on {named(job, wait.waiting)}"
        )
        evidence = evidence_for(job, Diagnosis("silent", silent, wait, summary))
        open_finding(
            job,
            context,
            _ABOUT,
            (wait.group, wait.seq),
            ranks=silent,
            cause="silent",
            summary=summary,
            evidence=evidence,
        )


def _opening(idle_ns: int) -> str:
    return f"stuck for {duration(idle_ns)}: "


def _follow(job: Job, context: Context) -> None:
    finding = job.findings[_ABOUT]
    witnesses = [job.members[rank] for rank in job.hang_witnesses]
    if not witnesses:
        if not any(context.is_silent(job.members[rank]) for rank in finding.ranks):
            resolve(job, context, _ABOUT, "job_ended")
        return
    idle_ns = max(
        (member.idle_ns for rank, member in zip(job.hang_witnesses, witnesses, strict=True) if rank in job.stalled),
        default=0,
    )
    if idle_ns:
        why = finding.summary.partition(": ")[2]
        heard = [
            rank
            for rank in job.hang_witnesses
            if job.members[rank].ended is None and not context.is_silent(job.members[rank])
        ]
        waiting = [rank for rank in heard if rank in job.stalled and any(unfinished(job.members[rank]))]
        again = diagnose(job, waiting, context) if waiting and finding.cause != "silent" else None
        if (
            again is not None
            and again.cause == "silent"
            and again.culprits
            and set(again.culprits) <= set(finding.ranks)
        ):
            culprit, witness = job.members[again.culprits[0]], job.members[waiting[0]]
            outlived_ns = max(witness.heard_ns - culprit.heard_ns, witness.read_at - culprit.read_at)
            if outlived_ns >= context.thresholds.hang_ns // 2:  # it has died since
                finding.cause, why = again.cause, again.why
        revise(
            job, context, _ABOUT, idle_ns, _opening(idle_ns) + why, critical=idle_ns >= context.thresholds.critical_ns
        )
    elif all(member.ended is not None for member in witnesses):
        resolve(job, context, _ABOUT, "job_ended" if any(m.ended not in ORDERLY for m in witnesses) else "recovered")
    else:
        if finding.cause == "all_stalled":
            job.pauses_ns = [*job.pauses_ns, finding.lost_ns or 0][-_PAUSES:]
        resolve(job, context, _ABOUT)


def _phase_limit_ns(job: Job, context: Context) -> int:
    declaring = [member for member in job.members.values() if member.phase is not None and member.ended in STILL_THERE]
    if not declaring:
        return 0
    limit_ns = int(context.thresholds.phase_seconds * 1e9)
    if any(context.is_silent(member) for member in declaring):
        return min(limit_ns, context.thresholds.critical_ns)
    return limit_ns


def _all_stalled(job: Job, context: Context) -> Diagnosis | None:
    # A job that keeps pausing and carrying on has long steps.
    limit_ns = max(context.thresholds.hang_ns, 2 * min(job.pauses_ns) if len(job.pauses_ns) == _PAUSES else 0)
    if len(job.members) < job.world_size or not all(
        member.ended is None and member.sent_at is not None and member.sent_at - member.worked_at >= limit_ns
        for member in job.members.values()
    ):
        return None
    why = (
        "every rank has stopped outside any collective; if this is a checkpoint or an evaluation, declare it as a phase"
    )
    return Diagnosis("all_stalled", [], None, why)
