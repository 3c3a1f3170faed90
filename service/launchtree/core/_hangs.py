"""Hangs, from the progress that heartbeats repeat.

Only a rank's own clock can show that it is stuck: its heartbeats go on while its progress stands still. Lag, a
rebalance or a fast replay change when we learn that, but never make it so. The ranks that it waits for are then
followed to the root. While one of them may only be behind in the log, nobody is named and nothing opens.
"""

from dataclasses import dataclass

from launchtree.core._findings import named, open_finding, part_of, resolve, revise, sample
from launchtree.core._job import Context, Job, Member
from launchtree.core._waits import Wait, unfinished, waits_of
from launchtree.core._words import duration
from launchtree.wire._findings import Evidence
from launchtree.wire._frames import TIMED_OUT

_ABOUT = "hang:"
_ORDERLY = ("exit", "closed")
_STILL_THERE = {None, TIMED_OUT, "end_of_file"}
"""These say nothing of the process, only of its reports."""
_PAUSES = 3


@dataclass
class _Diagnosis:
    cause: str
    culprits: list[int]
    wait: Wait | None
    why: str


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
    if idle_ns < _phase_limit_ns(job, context):
        return
    diagnosis = _diagnose(job, waiting, context) if waiting else _all_stalled(job, context)
    if diagnosis is not None:
        job.hang_witnesses = witnesses
        wait = diagnosis.wait
        onset = (wait.group, wait.seq) if wait else job.members[witnesses[0]].moved_at
        summary = f"{_opening(idle_ns)}{diagnosis.why}"
        evidence = _evidence(job, diagnosis)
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


def _check_failed_calls(job: Job, context: Context) -> None:
    """Over gloo, the peers of a rank that was killed do not wait for it: their call fails, and they end."""
    if job.running == len(job.members):
        return
    failed = [rank for rank, member in job.members.items() if member.ended == "error" and any(unfinished(member))]
    silent = [
        rank for rank, member in job.members.items() if member.ended in _STILL_THERE and context.is_silent(member)
    ]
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
        evidence = _evidence(job, _Diagnosis("silent", silent, wait, summary))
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
        revise(
            job, context, _ABOUT, idle_ns, _opening(idle_ns) + why, critical=idle_ns >= context.thresholds.critical_ns
        )
    elif all(member.ended is not None for member in witnesses):
        resolve(job, context, _ABOUT, "job_ended" if any(m.ended not in _ORDERLY for m in witnesses) else "recovered")
    else:
        if finding.cause == "all_stalled":
            job.pauses_ns = [*job.pauses_ns, finding.lost_ns or 0][-_PAUSES:]
        resolve(job, context, _ABOUT)


def _phase_limit_ns(job: Job, context: Context) -> int:
    declaring = [member for member in job.members.values() if member.phase is not None and member.ended in _STILL_THERE]
    if not declaring:
        return 0
    limit_ns = int(context.thresholds.phase_seconds * 1e9)
    if any(context.is_silent(member) for member in declaring):
        return min(limit_ns, context.thresholds.critical_ns)
    return limit_ns


def _stands_still(member: Member, context: Context) -> bool:
    return member.idle_ns >= 0.8 * context.thresholds.hang_ns


def _all_stalled(job: Job, context: Context) -> _Diagnosis | None:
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
    return _Diagnosis("all_stalled", [], None, why)


def _diagnose(job: Job, waiting: list[int], context: Context) -> _Diagnosis | None:
    members = job.members
    stalled_ns = max(min(members[rank].stalled_ns or 0 for rank in waiting), job.phase_heard_ns)
    last_heard_ns = max(members[rank].heard_ns for rank in waiting)

    def is_gone(member: Member) -> bool:
        """It stopped reporting, and not together with the ranks that wait."""
        if member.sent_at is not None and job.read_ns - member.read_at >= context.thresholds.hang_ns // 2:
            return True
        if member.ended is not None:
            return member.ended in _ORDERLY or not _stands_still(member, context) or member.ended == "error"
        outlived = last_heard_ns - member.heard_ns >= context.thresholds.hang_ns // 2
        return context.is_silent(member) and (outlived or not _stands_still(member, context))

    def is_current(member: Member) -> bool:
        """What it last reported is no mere lag."""
        return _stands_still(member, context) or member.heard_ns >= stalled_ns + context.thresholds.hang_ns // 2

    # Ranks that have not reached the threshold yet may be links in the chain.
    standing = [rank for rank, member in members.items() if _stands_still(member, context) and not is_gone(member)]
    waits = waits_of(job, standing)
    if not waits or any(not is_gone(members[r]) and not is_current(members[r]) for wait in waits for r in wait.absent):
        return None
    blocked = {rank for wait in waits for rank in wait.waiting}
    gone = {rank for wait in waits for rank in wait.absent if is_gone(members[rank])}
    # A rank can also die inside a call.
    inside = {rank for wait in waits if not wait.absent and not wait.through for rank in wait.present}
    gone |= {rank for rank in inside if is_gone(members[rank])}
    roots = gone or {rank for wait in waits for rank in wait.absent if rank not in blocked}
    if roots:
        wait = max(
            waits,
            key=lambda wait: (not roots.isdisjoint(wait.absent), not roots.isdisjoint(wait.present), len(wait.waiting)),
        )
        return _blame(job, sorted(roots), wait, len(blocked), silent=bool(gone))
    if not all(is_current(members[rank]) for wait in waits for rank in wait.present):
        return None
    return _diagnose_rootless(job, waits, blocked, context)


def _diagnose_rootless(job: Job, waits: list[Wait], blocked: set[int], context: Context) -> _Diagnosis | None:
    full = [wait for wait in waits if not wait.absent]
    if not full:
        wait = min(waits, key=lambda wait: len(wait.absent) / len(wait.waiting))
        culprits = wait.absent if len(wait.absent) < len(wait.waiting) else []
        why = (
            f"deadlock: {_sitting(job, wait)} for {named(job, wait.absent)}, waiting in another call that cannot finish"
        )
        return _Diagnosis("not_entered", culprits, wait, why)
    # The call that was entered first holds up those behind it.
    wait = max(full, key=lambda wait: (bool(wait.unreported), min(_sat_ns(job.members[r], wait) for r in wait.waiting)))
    for other in full:
        mismatch = job.findings.get(f"mismatch:{other.group}")
        if mismatch is not None:
            return _Diagnosis(
                "not_entered" if mismatch.ranks else "in_transfer",
                mismatch.ranks,
                other,
                f"the ranks disagree: {mismatch.summary}",
            )
    if wait.unreported:
        if job.running and context.settled_ns < job.created_ns + context.thresholds.hang_ns // 2:
            return None
        why = f"{_sitting(job, wait)}; {wait.unreported} of its {wait.size} ranks do not report, and may be the cause"
        return _Diagnosis("silent", [], wait, why)
    if not all(rank in blocked or _stands_still(job.members[rank], context) for rank in wait.present):
        return None
    return _Diagnosis(
        "in_transfer", [], wait, f"{_sitting(job, wait)}, which every rank has entered: check their links and devices"
    )


def _sat_ns(member: Member, wait: Wait) -> int:
    since = [lane.since_ns for lane in unfinished(member) if lane.group == wait.group and lane.since_ns is not None]
    return (member.sent_at or 0) - min(since, default=member.moved_at)


def _sitting(job: Job, wait: Wait) -> str:
    verb = "waits" if len(wait.waiting) == 1 else "wait"
    return f"{named(job, wait.waiting)} {verb} in {wait.op or 'collective'} {wait.seq} of group {wait.group}"


def _blame(job: Job, roots: list[int], wait: Wait, blocked: int, *, silent: bool) -> _Diagnosis:
    endings = {job.members[rank].ended for rank in roots}
    has = "has" if len(roots) == 1 else "have"
    if not silent:
        cause, what = "not_entered", f"{has} not entered it, though still running"
    elif endings <= set(_ORDERLY):
        cause, what = "not_entered", f"{has} exited without entering it"
    elif endings <= _STILL_THERE:
        cause, what = "silent", f"{has} stopped reporting: killed, frozen or cut off"
    else:
        cause, what = "silent", f"{has} ended with an error"
    behind = f"; {blocked} ranks are held up in all" if blocked > len(wait.waiting) else ""
    return _Diagnosis(cause, roots, wait, f"{_sitting(job, wait)}, and {named(job, roots)} {what}{behind}")


def _evidence(job: Job, diagnosis: _Diagnosis) -> Evidence:
    wait = diagnosis.wait
    if wait is None:
        return Evidence()
    parts = [part_of(job, rank) for rank in sample(wait.present + wait.absent, diagnosis.culprits)]
    for part in parts:
        if part.rank in wait.waiting:
            part.state, part.device_begin_ns = "waiting", -max(0, _sat_ns(job.members[part.rank], wait))
        elif part.rank in diagnosis.culprits and diagnosis.cause == "silent":
            part.state = "silent"
        else:
            part.state = "entered" if part.rank in wait.present else "not entered"
    return Evidence(wait.group, wait.size or None, len(wait.present) + len(wait.absent), wait.seq, wait.op, None, parts)
