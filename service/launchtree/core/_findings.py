"""A finding's life: it opens once, may be revised, and resolves. Each change is put out as a copy."""

from collections.abc import Iterable, Mapping
from hashlib import blake2b

from msgspec.structs import replace

from launchtree.core._job import Context, Job
from launchtree.core._limits import MAX_FINDINGS
from launchtree.core._words import rank_list
from launchtree.wire._findings import Evidence, Finding, RankPart
from launchtree.wire._limits import MAX_INTEGER, VERSION
from launchtree.wire._summaries import Call

MAX_PARTS = 16
MAX_CULPRITS = 64


def open_finding(
    job: Job,
    context: Context,
    about: str,
    onset: object,
    *,
    severity: str = "warning",
    ranks: Iterable[int] = (),
    cause: str | None = None,
    lost_ns: int | None = None,
    summary: str,
    evidence: Evidence,
) -> None:
    """`about` starts with the kind and a colon. With `onset` it gives the id, the same whenever the input is."""
    kind = about.partition(":")[0]
    if sum(other.kind == kind for other in job.findings.values()) >= MAX_FINDINGS:
        context.tally.drop("finding_limit")
        return
    culprits = sorted(ranks)[:MAX_CULPRITS]
    sources = [job.members[rank].source for rank in culprits if rank in job.members]
    finding = job.findings[about] = Finding(
        version=VERSION,
        id=blake2b(repr((job.name, job.attempt, about, onset, sources)).encode(), digest_size=8).hexdigest(),
        kind=kind,
        severity=severity,
        job=job.name,
        attempt=job.attempt,
        ranks=culprits,
        nodes=nodes_of(job, culprits),
        cause=cause,
        lost_ns=None if lost_ns is None else min(lost_ns, MAX_INTEGER),
        opened_ns=job.clock_ns,
        updated_ns=job.clock_ns,
        resolved_ns=None,
        resolution=None,
        summary=summary,
        evidence=evidence,
    )
    context.tally.findings[kind] += 1
    context.changed.append(replace(finding))


def revise(job: Job, context: Context, about: str, lost_ns: int, summary: str, *, critical: bool = False) -> None:
    """Bring an open finding's figures up to date. Only a change of severity is put out at once."""
    finding = job.findings.get(about)
    if finding is not None:
        finding.lost_ns, finding.summary = min(lost_ns, MAX_INTEGER), summary
        finding.updated_ns = max(finding.updated_ns, job.clock_ns)
        if critical and finding.severity != "critical":
            finding.severity = "critical"
            context.changed.append(replace(finding))


def resolve(job: Job, context: Context, about: str, how: str = "recovered") -> None:
    finding = job.findings.pop(about, None)
    if finding is not None:
        finding.resolved_ns = finding.updated_ns = max(finding.updated_ns, job.clock_ns)
        finding.resolution = how
        context.changed.append(finding)


def nodes_of(job: Job, ranks: Iterable[int]) -> list[str]:
    return sorted({node for rank in ranks if rank in job.members and (node := job.members[rank].node)})


def named(job: Job, ranks: Iterable[int]) -> str:
    """`rank 2 on node-a`, or `ranks 2-3`."""
    ranks = list(ranks)
    nodes = nodes_of(job, ranks)
    where = f" on {nodes[0]}" if len(nodes) == 1 and len(nodes_of(job, job.members)) > 1 else ""
    return f"rank{'s' * (len(ranks) > 1)} {rank_list(ranks)}{where}"


def caveats(job: Job, reporting: int, size: int | None) -> str:
    notes = [f"only {reporting} of {size} ranks reported"] if size and reporting < size else []
    notes += ["some frames were lost"] if job.lost_frames else []
    return f" ({'; '.join(notes)})" if notes else ""


def sample(ranks: Iterable[int], culprits: Iterable[int]) -> list[int]:
    chosen = sorted(culprits)[: MAX_PARTS // 2]
    others = sorted(set(ranks) - set(chosen))
    room = MAX_PARTS - len(chosen)
    return sorted(chosen + others[:: max(1, len(others) // room)][:room])


def evidence_of(job: Job, calls: Mapping[int, Call], size: int | None, culprits: Iterable[int] = ()) -> Evidence:
    if not calls:
        return Evidence()
    shown = sample(calls, (rank for rank in culprits if rank in calls))
    typical = calls[shown[0]]
    parts = [part_of(job, rank, calls[rank]) for rank in shown]
    return Evidence(typical.group, size, len(calls), typical.seq, typical.op, typical.bytes, parts)


def part_of(job: Job, rank: int, call: Call | None = None) -> RankPart:
    node = job.members[rank].node if rank in job.members else None
    if call is None or call.host is None:
        return RankPart(rank, node, None, None, None, None, None, None, None, None)
    host, begin_ns = call.host, -call.duration_ns
    before = (host.launch_begin, host.launch_end, host.communication_begin, host.communication_end, host.queued)
    a, b, c, d, e = (None if ns is None else max(begin_ns - ns, -MAX_INTEGER) for ns in before)
    return RankPart(rank, node, host.name, host.tasks, a, b, c, d, e, begin_ns)
