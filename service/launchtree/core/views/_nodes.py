"""Findings and lost time by node and device, across jobs.

A finding counts against the nodes of its culprits, which share its cost. It does not if the machine cannot be the
cause, or if every rank has the same. A busy node meets more trouble by chance, so only its share of jobs counts.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec import Struct

from launchtree.core._limits import HOUR_NS
from launchtree.core._words import hour_count
from launchtree.core.detect._findings import MAX_CULPRITS
from launchtree.core.detect._kinds import detector_of
from launchtree.core.detect._mismatch import Mismatch
from launchtree.core.views._cluster import Cluster
from launchtree.wire._endings import LOST, SIGNAL
from launchtree.wire._findings import Finding

SUSPECT_JOBS = 3
_SUSPECT_FACTOR = 2


class DeviceRow(Struct, gc=False):
    device: str | None
    jobs_hit: int
    findings: int
    accelerator_hours: float


class NodeRow(Struct, gc=False, kw_only=True):
    node: str
    suspect: bool = False
    jobs: int
    """Those that have run on it."""
    jobs_hit: list[str]
    findings: dict[str, int]
    """By kind."""
    open_findings: int
    lost_ns: int
    """Of its jobs' wall time."""
    accelerator_hours: float
    unsized: int = 0
    """Findings of jobs that the history lacks. They are not in the hours, and make no suspect."""
    last_ns: int | None
    devices: list[DeviceRow]


class _Blame:
    def __init__(self) -> None:
        self.findings: dict[str, Finding] = {}
        self.unsized: set[str] = set()
        self.lost_ns = self.used_ns = 0.0

    def add(self, finding: Finding, lost_ns: float, ranks: int | None) -> None:
        self.findings[finding.id] = finding
        self.lost_ns += lost_ns
        self.used_ns += lost_ns * (ranks or 0)
        self.unsized.update(() if ranks else (finding.id,))

    def jobs(self) -> set[str]:
        return {finding.job for finding in self.findings.values()}


def nodes_of(cluster: Cluster, since_ns: int = 0) -> list[NodeRow]:
    """Every node that has run a job since then, the worst first."""
    ran: defaultdict[str, set[str]] = defaultdict(set)
    for job, attempts in cluster.attempts.items():
        for node in {node for attempt in attempts if attempt.clock_ns >= since_ns for node in attempt.nodes}:
            ran[node].add(job)
    blames: defaultdict[str, _Blame] = defaultdict(_Blame)
    devices: defaultdict[str, defaultdict[str | None, _Blame]] = defaultdict(lambda: defaultdict(_Blame))
    for finding in against_nodes(cluster, since_ns):
        places = [(p.node, p.device) for p in finding.processes] or [(node, None) for node in finding.nodes]
        lost_ns, ranks = (finding.lost_ns or 0) / len(places), cluster.ranks_of(finding)
        for name, device in places:
            if name:
                blames[name].add(finding, lost_ns, ranks)
                devices[name][device].add(finding, lost_ns, ranks)
                ran[name].add(finding.job)
    rows = [_row(node, len(jobs), blames[node], devices.get(node, {})) for node, jobs in ran.items()]
    all_hit, all_jobs = sum(len(row.jobs_hit) for row in rows), sum(row.jobs for row in rows)
    for row in rows:
        hit = len(row.jobs_hit)
        elsewhere = (all_hit - hit) / max(all_jobs - row.jobs, 1)
        known = sum(job in cluster.attempts for job in row.jobs_hit)
        row.suspect = known >= SUSPECT_JOBS and hit / row.jobs >= _SUSPECT_FACTOR * elsewhere
    return sorted(rows, key=lambda row: (not row.suspect, -len(row.jobs_hit), -row.accelerator_hours, row.node))


def against_nodes(cluster: Cluster, since_ns: int = 0) -> Iterable[Finding]:
    findings = [each for of_job in cluster.findings.values() for each in cluster.counted(of_job) if each.nodes]
    at_odds = {
        (f.job, f.attempt, *f.ranks) for f in findings if f.kind == Mismatch.kind and f.resolution != "recovered"
    }
    named: defaultdict[tuple[str | None, ...], set[int]] = defaultdict(set)
    for f in findings:
        named[f.job, f.attempt, f.kind, f.cause].update(f.ranks)
    for f in findings:
        if f.updated_ns < since_ns or not detector_of(f).may_be_machine or (f.job, f.attempt, *f.ranks) in at_odds:
            continue
        ranks = cluster.ranks_of(f) or MAX_CULPRITS
        is_everywhere = len(named[f.job, f.attempt, f.kind, f.cause]) >= min(ranks, MAX_CULPRITS)
        if not is_everywhere or (f.cause == LOST and len(f.nodes) == 1) or (f.cause == SIGNAL and ranks == 1):
            yield f


def hours_of(row: NodeRow) -> str:
    if not row.unsized:
        return hour_count(row.accelerator_hours)
    return f"over {hour_count(row.accelerator_hours)}" if row.accelerator_hours else "unknown"


def _row(node: str, jobs: int, blame: _Blame, devices: dict[str | None, _Blame]) -> NodeRow:
    findings = blame.findings.values()
    rows = [DeviceRow(name, len(of.jobs()), len(of.findings), of.used_ns / HOUR_NS) for name, of in devices.items()]
    return NodeRow(
        node=node,
        jobs=jobs,
        jobs_hit=sorted(blame.jobs()),
        findings=dict(Counter(finding.kind for finding in findings).most_common()) if findings else {},
        open_findings=sum(finding.resolved_ns is None for finding in findings),
        lost_ns=round(blame.lost_ns),
        accelerator_hours=blame.used_ns / HOUR_NS,
        unsized=len(blame.unsized),
        last_ns=max((finding.updated_ns for finding in findings), default=None),
        devices=sorted(rows, key=lambda row: (-row.jobs_hit, -row.accelerator_hours, row.device or "")),
    )
