"""How the jobs stand: their state, who reports, and what is open."""

from collections.abc import Iterable

from msgspec import Struct

from launchtree.core._stage2 import Stage2
from launchtree.core.compare._job import Job, Member
from launchtree.core.compare._presence import Watermarks
from launchtree.core.compare._waits import oldest_unfinished_ns
from launchtree.core.views._jobs import recent_step_ns, row_of
from launchtree.wire._findings import Finding


class Attendance(Struct):
    expected: int
    reporting: int
    uncovered: int
    oldest_unfinished_ns: int


class Status(Struct):
    """Of one job."""

    state: str | None
    """Of the latest attempt. None if there is only a profiler window."""
    attendance: Attendance | None
    """In the latest attempt, while it runs."""
    phases: dict[str, int]
    members: dict[int, Member]
    """Of all attempts that run, or have a finding open."""
    findings: list[Finding]
    is_current: bool = False
    """There is such an attempt."""
    time_ns: dict[str, int] = {}
    """Of the latest attempt, with the restart before it."""
    goodput: float | None = None
    step_ns: dict[str, int] = {}
    """By part, while it runs."""


def ranks_reporting(job: Job, watermarks: Watermarks) -> int:
    return sum(watermarks.is_reporting(member) and not member.uncovered for member in job.members.values())


def attendance_of(job: Job, watermarks: Watermarks) -> Attendance:
    heard = list(filter(watermarks.is_reporting, job.members.values()))
    uncovered = sum(member.uncovered for member in heard)
    oldest_ns = max(map(oldest_unfinished_ns, heard), default=0)
    return Attendance(max(job.world_size, len(job.members)), len(heard) - uncovered, uncovered, oldest_ns)


def latest_of(attempts: list[Job]) -> Job:
    """The attempt that stands for its job: the last that goes on, or else the last."""
    return ([job for job in attempts if job.life.outcome is None] or attempts)[-1]


def statuses(stages: Iterable[Stage2]) -> dict[str, Status]:
    """By the job's name."""
    found: dict[str, Status] = {}
    for stage in stages:
        for job in stage.jobs.values():
            status = found.setdefault(job.name, Status(None, None, {}, {}, []))
            findings = stage.findings_of(job).open.values()
            if findings or not job.ended:
                status.findings += findings
                status.is_current = True
                status.members |= {} if job.beside_live else job.members
        for jobs in stage.attempts():
            status, latest = found[jobs[0].name], latest_of(jobs)
            row = row_of(latest)
            status.state, status.phases = row.state, {} if latest.life.outcome else latest.phases
            status.time_ns, status.goodput = (
                row.time_ns | ({"restart": row.restart_ns} if row.restart_ns else {}),
                row.goodput,
            )
            status.step_ns = {} if latest.ended or latest.life.outcome else recent_step_ns(latest)
            if not (latest.ended or latest.life.joining):
                status.attendance = attendance_of(latest, stage.watermarks)
    return found
