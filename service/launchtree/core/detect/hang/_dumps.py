"""A hang in dumps, each of which shows one rank at one moment.

A dump seldom says for how long its rank has waited, and a healthy job always has ranks that wait. So unless a call is
known to have failed or lasted, it takes a standstill that all dumps agree on, and that leads to a few ranks or goes
round in a circle. Anything less is only noted.
"""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

from launchtree.core._limits import MAX_RANKS
from launchtree.core._words import duration
from launchtree.core.compare._job import Job
from launchtree.core.compare._waits import Wait, unfinished, waits_of
from launchtree.core.detect._detector import Verdict
from launchtree.core.detect._evidence import named
from launchtree.core.detect._stacks import place_of, stacks_of
from launchtree.core.detect.hang import _advice as words
from launchtree.core.detect.hang._diagnosis import Diagnosis, evidence_for, sitting
from launchtree.wire._collectives import POINT_TO_POINT, members_of
from launchtree.wire._dumps import CALL_FAILED, MOVING
from launchtree.wire._findings import Finding


@dataclass
class Reading:
    verdict: Verdict | None = None
    doubt: str | None = None
    """What the dumps leave open."""


def read_dumps(job: Job, mismatches: Collection[Finding], hang_ns: int, critical_ns: int) -> Reading:
    waits = waits_of(job, sorted(job.members))
    if not waits or any(_follows(wait, mismatch) for wait in waits for mismatch in mismatches):
        return Reading()
    diagnosis, clear = _diagnose(job, waits)
    wait = diagnosis.wait
    assert wait is not None
    waiting = {rank for each in waits for rank in each.waiting}
    waited_ns = _waited_ns(job, waiting)
    failed = any(CALL_FAILED in job.members[rank].capabilities for rank in waiting)
    proven = failed or (waited_ns or 0) >= hang_ns
    moving = waited_ns is not None or any(MOVING in member.capabilities for member in job.members.values())
    if not proven and moving:
        return Reading(doubt=f"{diagnosis.why}; that is no finding, since the dumps show a job that was still moving")
    if not proven and not clear:
        return Reading(doubt=f"{diagnosis.why}; that is a hang only if it lasted, which the dumps do not show")
    evidence = evidence_for(job, diagnosis)
    for part in evidence.parts:
        if _waited_ns(job, [part.rank]) is None:
            part.device_begin_ns = None
    placed = [rank for rank, member in job.members.items() if member.note is None]
    stacks = stacks_of(job, set(diagnosis.culprits).intersection(placed), placed)
    summary = f"stuck{f' for {duration(waited_ns)}' if waited_ns else ''}: {diagnosis.why}"
    if diagnosis.culprits and (place := place_of(stacks, diagnosis.culprits)):
        summary += f"; the last call of rank {stacks[0].ranks[0]} was at {place}"
    verdict = Verdict(
        onset=(wait.group, wait.seq),
        ranks=diagnosis.culprits,
        evidence=evidence,
        summary=summary,
        stacks=stacks,
        cause=diagnosis.cause,
        lost_ns=waited_ns or None,
        critical=failed or (waited_ns or 0) >= critical_ns,
    )
    return Reading(verdict, None if proven else _UNPROVEN)


_UNPROVEN = (
    "the dumps do not say for how long ranks waited, so the hang assumes that they were all taken after the job had "
    "stopped, and that none was lost; those of a running job can look the same"
)


def notes_on_dumps(job: Job) -> list[str]:
    notes = []
    if missing := _without_dump(job, range(job.world_size)):
        notes.append(f"{named(job, missing)} {words.NO_DUMP}")
    if behind := [rank for rank, m in job.members.items() if MOVING in m.capabilities and m.sent_at is None]:
        notes.append(
            f"peers have gone past calls that {named(job, behind)} had not entered when dumping; the dumps were "
            "taken at different moments, unless those calls failed, which gloo does not record"
        )
    if not any(member.stack for member in job.members.values()):
        notes.append("the dumps have no stacks; only the pickle form has them")
    return notes


def _follows(wait: Wait, mismatch: Finding) -> bool:
    """Then the mismatch says it all. Some ranks can get through the call that they disagree on."""
    return wait.group == mismatch.evidence.group and 0 <= wait.seq - (mismatch.evidence.seq or 0) <= 1


def _diagnose(job: Job, waits: list[Wait]) -> tuple[Diagnosis, bool]:
    """Also whether it stands without a time."""
    undumped = _without_dump(job, range(job.world_size))
    lacking = [(wait, _lacking(job, wait, undumped)) for wait in waits]
    # A call that all have entered excuses nobody: hosts queue such calls behind the one that is stuck.
    held = [wait for wait, missing in lacking if wait.absent or missing or _may_lack_others(wait)]
    blocked = {rank for wait in held for rank in wait.waiting}
    absent = {rank for wait in waits for rank in wait.absent} - blocked
    unqueued = {rank for wait in waits for rank in wait.absent if rank not in wait.queued} - blocked
    # A rank that has queued one call behind another waits for whatever that other one lacks.
    queued = {rank for rank in absent if not any(unfinished(job.members[rank]))}
    gone = {rank for wait, missing in lacking if not set(wait.absent) & unqueued for rank in missing}
    for roots, cause, what in (
        (unqueued, "not_entered", "{has} not entered it"),
        (gone, "silent", words.NO_DUMP),
        (queued, "not_entered", "{has} " + words.QUEUED),
    ):
        if roots:
            wait, _ = max(lacking, key=lambda pair: (len(roots & {*pair[0].absent, *pair[1]}), len(pair[0].waiting)))
            why = (
                f"{sitting(job, wait)}, and {named(job, roots)} {what.format(has='have' if len(roots) > 1 else 'has')}"
            )
            why += f"; {len(blocked)} ranks are held up in all" if len(blocked) > len(wait.waiting) else ""
            clear = len(roots) == 1 or len(roots) < len(blocked)
            return Diagnosis(cause, sorted(roots), wait, why), clear and (
                roots is not gone or len(roots) <= len(blocked)
            )
    if circle := [wait for wait in waits if wait.absent]:
        wait = min(circle, key=lambda wait: len(wait.absent) / len(wait.waiting))
        why = f"{sitting(job, wait)} for {named(job, wait.absent)}, waiting in another call"
        if len(circle) < len(held) or len(circle) == 1:
            return Diagnosis("not_entered", [], wait, f"{why} for ranks that the dumps do not name"), True
        culprits = wait.absent if len(wait.absent) < len(wait.waiting) else []
        return Diagnosis("not_entered", culprits, wait, f"{words.DEADLOCK}{why} that cannot finish"), True
    wait = max(waits, key=lambda wait: len(wait.waiting))
    whole = wait.size and not wait.unreported
    why = "which every rank has entered" if whole else "and the dumps do not show whether every rank has entered it"
    return Diagnosis("in_transfer" if whole else "silent", [], wait, f"{sitting(job, wait)}, {why}"), False


def _lacking(job: Job, wait: Wait, undumped: list[int]) -> list[int]:
    """The ranks without a dump that it may wait for."""
    if wait.through or not undumped:
        return []
    if wait.op in POINT_TO_POINT:
        entries = unfinished(job.members[wait.waiting[0]])
        peers = [e.peer for e in entries if (e.group, e.op) == (wait.group, wait.op) and e.peer is not None]
        return _without_dump(job, peers) if wait.unreported else []
    if wait.group in job.memberships:
        return _without_dump(job, list(islice(members_of(job.memberships[wait.group].members), MAX_RANKS)))
    return undumped


def _may_lack_others(wait: Wait) -> bool:
    """A group whose members are not listed is known by their calls, and one that has made none is not."""
    return not wait.size and (len(wait.present) == 1 or wait.seq == 1)


def _without_dump(job: Job, ranks: Collection[int]) -> list[int]:
    return [rank for rank in islice(ranks, MAX_RANKS) if rank not in job.members]


def _waited_ns(job: Job, ranks: Collection[int]) -> int | None:
    """The longest, each on its own clock."""
    members = [job.members[rank] for rank in ranks if rank in job.members]
    return max(
        (max(0, (m.sent_at or 0) - entry.since_ns) for m in members for entry in unfinished(m) if entry.since_ns),
        default=None,
    )
