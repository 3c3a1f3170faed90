"""Why a job is stuck: the ranks that others wait for are followed to the root.

While one of them may only be behind in the log, there is no diagnosis.
"""

from collections.abc import Collection
from dataclasses import dataclass

from launchtree.core.compare._job import Job, Match, Member
from launchtree.core.compare._presence import ORDERLY, STILL_THERE, Presence, Watermarks
from launchtree.core.compare._waits import Wait, unfinished, waits_of
from launchtree.core.detect._evidence import WAITING_IN, named, part_of, sample
from launchtree.core.detect.hang import _advice as words
from launchtree.wire._collectives import POINT_TO_POINT
from launchtree.wire._findings import Evidence, Finding


@dataclass
class Diagnosis:
    cause: str
    culprits: list[int]
    wait: Wait | None
    why: str


def diagnose(job: Job, presence: Presence, watermarks: Watermarks, mismatches: Collection[Finding]) -> Diagnosis | None:
    members, is_gone, is_current = job.members, presence.is_gone, presence.is_current
    # Ranks that have not reached the threshold yet may be links in the chain.
    standing = [rank for rank, member in members.items() if watermarks.stands_still(member) and not is_gone(member)]
    waits = waits_of(job, standing)
    if not waits or any(not is_gone(members[r]) and not is_current(members[r]) for wait in waits for r in wait.absent):
        return None
    blocked = {rank for wait in waits for rank in wait.waiting}
    gone = {rank for wait in waits for rank in wait.absent if is_gone(members[rank])}
    # A rank can also die inside a call.
    inside = {rank for wait in waits if not wait.absent and not wait.through for rank in wait.present}
    gone |= {rank for rank in inside if is_gone(members[rank])}
    # A device that is behind may only be waiting, in a call that no hook sees, for a host that is stuck.
    unqueued = {rank for wait in waits for rank in wait.absent if rank not in blocked and rank not in wait.queued}
    roots = gone or unqueued or {rank for wait in waits for rank in wait.queued if rank not in blocked}
    if roots:
        wait = max(
            waits,
            key=lambda wait: (not roots.isdisjoint(wait.absent), not roots.isdisjoint(wait.present), len(wait.waiting)),
        )
        return _blame(job, sorted(roots), wait, len(blocked), watermarks, silent=bool(gone))
    if not all(is_current(members[rank]) for wait in waits for rank in wait.present):
        return None
    return _diagnose_rootless(job, waits, blocked, watermarks, mismatches)


def _diagnose_rootless(
    job: Job, waits: list[Wait], blocked: set[int], watermarks: Watermarks, mismatches: Collection[Finding]
) -> Diagnosis | None:
    full = [wait for wait in waits if not wait.absent]
    if not full:
        wait = min(waits, key=lambda wait: len(wait.absent) / len(wait.waiting))
        culprits = wait.absent if len(wait.absent) < len(wait.waiting) else []
        why = f"{sitting(job, wait)} for {named(job, wait.absent)}, waiting in another call that cannot finish"
        return Diagnosis("not_entered", culprits, wait, words.DEADLOCK + why)
    # The call that was entered first holds up those behind it.
    wait = max(full, key=lambda wait: (bool(wait.unreported), min(_sat_ns(job.members[r], wait) for r in wait.waiting)))
    for other in full:
        mismatch = next((finding for finding in mismatches if _explains(job, finding, other)), None)
        if mismatch is not None:
            return Diagnosis(
                "not_entered" if mismatch.ranks else "in_transfer",
                mismatch.ranks,
                other,
                words.DISAGREE + mismatch.summary,
            )
    if wait.unreported:
        if watermarks.may_hear_of_more_ranks(job):
            return None
        why = f"{sitting(job, wait)}; {wait.unreported} of its {wait.size} {words.UNREPORTED}"
        return Diagnosis("silent", [], wait, why)
    if not wait.size and len(wait.present) < len(job.members):
        why = f"{sitting(job, wait)}; {words.UNSIZED}, so other ranks may be missing from it"
        return Diagnosis("silent", [], wait, why)
    if not all(rank in blocked or watermarks.stands_still(job.members[rank]) for rank in wait.present):
        return None
    return Diagnosis(
        "in_transfer", [], wait, f"{sitting(job, wait)}, which every rank has entered: check their links and devices"
    )


def _explains(job: Job, mismatch: Finding, wait: Wait) -> bool:
    """A mismatch stays open for a while after its group has got past it."""
    if mismatch.evidence.group != wait.group:
        return False
    groups = [job.groups[key] for key in ((wait.group, False), (wait.group, True)) if key in job.groups]
    match = _match_of(job, wait)
    is_disputed = (mismatch.evidence.seq or 0) >= wait.seq or (match is not None and match.disputed_ns is not None)
    return is_disputed or any(not group.agreed for group in groups)


def _match_of(job: Job, wait: Wait) -> Match | None:
    group = job.groups.get((wait.group, False))
    return group.open.get((0, wait.seq)) if group else None


def _own_op(job: Job, rank: int, wait: Wait) -> str | None:
    """What a rank has entered as that collective."""
    if wait.op in POINT_TO_POINT:
        return wait.op
    if (match := _match_of(job, wait)) and rank in match.calls:
        return match.calls[rank].op
    entries = (entry for entry in job.members[rank].progress if entry.peer is None)
    return next((entry.op for entry in entries if (entry.group, entry.entered) == (wait.group, wait.seq)), None)


def _sat_ns(member: Member, wait: Wait) -> int:
    since = [entry.since_ns for entry in unfinished(member) if entry.group == wait.group and entry.since_ns is not None]
    return (member.sent_at or 0) - min(since, default=member.moved_at)


def sitting(job: Job, wait: Wait) -> str:
    verb = "waits" if len(wait.waiting) == 1 else "wait"
    return f"{named(job, wait.waiting)} {verb} in {wait.op or 'collective'} {wait.seq} of group {wait.group}"


def _blame(job: Job, roots: list[int], wait: Wait, blocked: int, watermarks: Watermarks, *, silent: bool) -> Diagnosis:
    members = [job.members[rank] for rank in roots]
    endings = {member.ended for member in members}
    has = "has" if len(roots) == 1 else "have"
    if not silent and wait.queued.issuperset(roots):
        cause, what = "not_entered", f"{has} {words.QUEUED}: that or a kernel is stuck"
    elif not silent:
        cause, what = "not_entered", f"{has} not entered it, though still running"
    elif endings == {None} and all(member.is_mute and not watermarks.has_vanished(member) for member in members):
        cause, what = "silent", f"{has} {words.MUTE}"
    elif endings <= set(ORDERLY):
        cause, what = "not_entered", f"{has} {words.EXITED}"
    elif endings <= STILL_THERE:
        cause, what = "silent", f"{has} {words.VANISHED}"
    else:
        cause, what = "silent", f"{has} {words.ERRED}"
    behind = f"; {blocked} ranks are held up in all" if blocked > len(wait.waiting) else ""
    return Diagnosis(cause, roots, wait, f"{sitting(job, wait)}, and {named(job, roots)} {what}{behind}")


def evidence_for(job: Job, diagnosis: Diagnosis) -> Evidence:
    wait = diagnosis.wait
    if wait is None:
        return Evidence()
    parts = [part_of(job, rank) for rank in sample(wait.present + wait.absent, diagnosis.culprits)]
    for part in parts:
        if part.rank in wait.waiting:
            op = _own_op(job, part.rank, wait)
            part.state = "waiting" if op in (None, wait.op) else f"{WAITING_IN}{op}"
            part.device_begin_ns = -max(0, _sat_ns(job.members[part.rank], wait))
        elif part.rank in diagnosis.culprits and diagnosis.cause == "silent":
            part.state = "silent"
        else:
            part.state = "entered" if part.rank in wait.present else "not entered"
    return Evidence(wait.group, wait.size or None, len(wait.present) + len(wait.absent), wait.seq, wait.op, None, parts)
