"""The analysis that `report` prints, from the same tallies that the metrics come from."""

from collections import Counter

from msgspec import Struct, field
from msgspec.structs import asdict

from launchtree.core._stage2 import Stage2
from launchtree.core.compare._job import Job
from launchtree.core.measure._histograms import CollectiveTally, size_class
from launchtree.core.measure._steps import Step
from launchtree.core.measure._tallies import INTERNAL_ERROR, Tallies
from launchtree.core.views._coverage import Compared, NotCompared, counts_of, coverage_of, total_of
from launchtree.core.views._jobs import AttemptRow, attempt_rows, row_of
from launchtree.core.views._nodes import NodeRow
from launchtree.core.views._notes import notes_on
from launchtree.wire._findings import Finding


class JobRow(AttemptRow, kw_only=True):
    """One attempt. These further fields are of the whole job, and the same in each of its rows."""

    ranks: list[int]
    frames: int
    lost_frames: int
    events: int
    trees: int
    compared: Compared


class CollectiveRow(Struct):
    """Each time is summed over the trees that have it, and is null if none has.

    The transfer time counts once a collective, and the bandwidths are means over collectives, in bytes per second.
    """

    job: str
    op: str
    count: int
    bytes: int
    tasks: int
    launch_ns: int | None
    queue_delay_ns: int | None
    device_ns: int | None
    transfer_ns: int | None
    algorithm_bandwidth: int | None
    bus_bandwidth: int | None
    unsized: int
    """The trees whose size is unknown, and so not in `bytes`."""


class RankRow(Struct):
    job: str
    rank: int
    node: str | None
    wait_ns: int
    caused_wait_ns: int


class StepRow(Step, kw_only=True):
    job: str
    rank: int


class OperatorRow(Struct):
    """`rank` is null where only a job's sums were kept. A graph's kernels have no calls of their own, so no count."""

    job: str
    rank: int | None
    name: str
    phase: str
    count: int
    total_ns: int
    device_ns: int
    cache_lookups: int
    cache_hits: int


class Report(Struct):
    jobs: list[JobRow] = []
    findings: list[Finding] = []
    notes: list[str] = []
    """What limits the analysis."""
    collectives: list[CollectiveRow] = []
    ranks: list[RankRow] = []
    steps: list[StepRow] = []
    operators: list[OperatorRow] = []
    dropped: dict[str, int] = {}
    nodes: list[NodeRow] = []
    compared: Compared = field(default_factory=Compared)
    not_compared: list[NotCompared] = []


def build_report(tallies: Tallies, stage: Stage2, findings: list[Finding]) -> Report:
    report = Report(findings=findings)
    nodes: dict[str, dict[int, str | None]] = {}
    for job in stage.jobs.values():
        nodes.setdefault(job.name, {}).update({rank: member.node for rank, member in job.members.items()})
        report.notes += notes_on(job, stage.findings_of(job).detectors)
    if tallies.unattributed.dropped[INTERNAL_ERROR]:
        report.notes.append("a fault in launchtree kept it from judging everything, so findings may be missing")
    attempts: dict[str, list[AttemptRow]] = {}
    for row in attempt_rows([stage]):
        attempts.setdefault(row.job, []).append(row)
    unlisted = {job.name: job for job in stage.jobs.values()}
    for name, tally in tallies.jobs.items():
        ranks = sorted(nodes.get(name, ()))
        compared, not_compared = coverage_of(name, tally.trees, counts_of(tally))
        report.not_compared += not_compared
        report.jobs += [
            JobRow(
                **asdict(row),
                ranks=ranks,
                frames=tally.frames,
                lost_frames=tally.lost_frames,
                events=tally.events.total(),
                trees=tally.trees,
                compared=compared,
            )
            for row in attempts.get(name) or [row_of(unlisted.get(name) or Job(name, "", 0))]
        ]
        for op in sorted({op for op, _ in tally.collectives}):
            report.collectives.append(
                _row(name, op, {key[1]: sized for key, sized in tally.collectives.items() if key[0] == op})
            )
        report.ranks += [
            RankRow(name, r, nodes[name][r], tally.waited_ns.get(r, 0), tally.caused_ns.get(r, 0)) for r in ranks
        ]
        report.steps += [
            StepRow(job=name, rank=rank, **asdict(step)) for rank, step in sorted(tally.steps, key=lambda pair: pair[0])
        ]
        report.operators += [
            OperatorRow(name, rank, operator, phase, t.count, t.total_ns, t.device_ns, t.cache_lookups, t.cache_hits)
            for rank in sorted(tally.operators, key=lambda rank: rank or 0)
            for phase, names in tally.operators[rank].items()
            for operator, t in sorted(names.items())
            if t.count or t.device_ns
        ]
    report.compared = total_of(list({row.job: row.compared for row in report.jobs}.values()))
    dropped = Counter(tallies.dropped()) + Counter(lost_frame=sum(tally.lost_frames for tally in tallies.jobs.values()))
    report.dropped = dict(sorted(dropped.items()))
    return report


def _row(job: str, op: str, by_class: dict[str, CollectiveTally]) -> CollectiveRow:
    sized, unknown = by_class.values(), by_class.get(size_class(None))

    def total(name: str, *, mean: bool = False) -> int | None:
        histograms = [getattr(tally, name) for tally in sized]
        count = sum(sum(histogram.counts) for histogram in histograms)
        return sum(histogram.total for histogram in histograms) // (count if mean else 1) if count else None

    return CollectiveRow(
        job,
        op,
        sum(tally.count for tally in sized),
        sum(tally.bytes for tally in sized),
        total("tasks") or 0,
        total("launch"),
        total("queue"),
        total("device"),
        total("transfer"),
        total("algorithm_bandwidth", mean=True),
        total("bus_bandwidth", mean=True),
        unknown.count if unknown else 0,
    )
