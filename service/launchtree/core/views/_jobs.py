"""Each attempt of each job, as `/v1/jobs` and the report give it."""

from collections.abc import Iterable
from statistics import fmean, median_low

from msgspec import Struct

from launchtree.core._stage2 import Stage2
from launchtree.core.compare._job import Job
from launchtree.core.compare._table import PARTS
from launchtree.core.compare.ledger._goodput import goodput_of, steps_ns_of, time_of
from launchtree.core.compare.life._attempts import state_of

_WINDOW = 16


class AttemptRow(Struct, kw_only=True):
    job: str
    attempt: str
    state: str
    started_ns: int
    ended_ns: int | None
    restart_ns: int | None
    """The time since the end of the attempt before it, unless that finished."""
    world_size: int
    steps: int
    phase: str | None
    time_ns: dict[str, int]
    """By part, the mean over ranks."""
    goodput: float | None
    stale: bool = False
    """No replica has written of it for a while, so its state is only the last that is known."""


def attempt_rows(stages: Iterable[Stage2], only: str | None = None) -> list[AttemptRow]:
    """By job, and oldest first."""
    rows = [
        row_of(job) for stage in stages for jobs in stage.attempts() if only in (None, jobs[0].name) for job in jobs
    ]
    return sorted(rows, key=lambda row: row.job)


def row_of(job: Job) -> AttemptRow:
    life, ranks = job.life, max(job.world_size, len(job.members), 1)
    started_ns, until_ns = life.started_ns, life.outcome.ended_ns if life.outcome else job.clock_ns
    if life.recorded_ns:
        started_ns, until_ns = life.recorded_ns
        until_ns = max(until_ns, started_ns + steps_ns_of(job))  # The rank that times it may stop before the others.
    time_ns = time_of(job, max(0, until_ns - started_ns))
    return AttemptRow(
        job=job.name,
        attempt=job.attempt,
        state=state_of(job),
        started_ns=started_ns,
        ended_ns=max(started_ns, until_ns) if life.outcome else None,
        restart_ns=life.restart_ns,
        world_size=ranks,
        steps=job.pace.steps,
        phase=None if life.outcome else next(iter(job.phases), None),
        time_ns=time_ns,
        goodput=goodput_of(time_ns),
    )


def recent_step_ns(job: Job) -> dict[str, int]:
    """By part, the mean of the latest ordinary steps."""
    recent = job.life.series.recent_ns
    return {part: round(sum(step[at] for step in recent) / len(recent)) for at, part in enumerate(PARTS) if recent}


def step_change(job: Job) -> float | None:
    """Against the lower quartile of its life, which still is the old pace when most of that has been slow.

    A heavier step that comes regularly is in each window, and does not move the median of the latest.
    """
    series, means_ns, total_ns, steps = job.life.series, [], 0, 0
    for stretch in series.stretches:
        total_ns, steps = total_ns + sum(stretch.parts_ns), steps + stretch.ordinary
        if steps >= _WINDOW:
            means_ns.append(total_ns / steps)
            total_ns = steps = 0
    if len(means_ns) < 2 or not (before_ns := sorted(means_ns)[(len(means_ns) - 1) // 4]):
        return None
    recent_ns = [sum(parts_ns) for parts_ns in series.recent_ns]
    return min(fmean(recent_ns), median_low(recent_ns)) / before_ns - 1
