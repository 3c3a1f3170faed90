"""The analysis that `report` prints, from the same tallies that the metrics come from."""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from launchtree.core._tallies import CollectiveTally, Tallies


class JobRow(Struct):
    job: str
    ranks: list[int]
    frames: int
    lost_frames: int
    events: int
    trees: int


class CollectiveRow(Struct):
    """Sums over ranks. Each time is summed over the trees that have it, and is null if none has."""

    job: str
    op: str
    count: int
    bytes: int
    tasks: int
    launch_ns: int | None
    queue_delay_ns: int | None
    device_ns: int | None


class Report(Struct):
    jobs: list[JobRow]
    findings: list[object]
    collectives: list[CollectiveRow]
    steps: list[object]
    operators: list[object]
    dropped: dict[str, int]


def build_report(tallies: Tallies, ranks: Iterable[tuple[str, int]]) -> Report:
    """`ranks` holds each job and rank that was heard."""
    heard = sorted(set(ranks))
    jobs, collectives = [], []
    for job, tally in tallies.jobs.items():
        of_job = [rank for name, rank in heard if name == job]
        jobs.append(JobRow(job, of_job, tally.frames, tally.lost_frames, tally.events.total(), tally.trees))
        for op in sorted({op for op, _ in tally.collectives}):
            collectives.append(_row(job, op, [sized for key, sized in tally.collectives.items() if key[0] == op]))
    dropped = Counter(tallies.dropped()) + Counter(lost_frame=sum(row.lost_frames for row in jobs))
    return Report(jobs, [], collectives, [], [], dict(sorted(dropped.items())))


def _row(job: str, op: str, sized: list[CollectiveTally]) -> CollectiveRow:
    def total(name: str) -> int | None:
        histograms = [getattr(tally, name) for tally in sized]
        return sum(h.total for h in histograms) if any(any(h.counts) for h in histograms) else None

    count, size = sum(tally.count for tally in sized), sum(tally.bytes for tally in sized)
    return CollectiveRow(job, op, count, size, total("tasks") or 0, total("launch"), total("queue"), total("device"))
