"""One job over all its attempts: its steps, where its time went, and what was lost to which cause."""

from collections import Counter

from msgspec import Struct
from msgspec.structs import asdict

from launchtree.core._limits import HOUR_NS
from launchtree.core.compare._table import PARTS
from launchtree.core.compare.ledger._goodput import HANG, UNMEASURED, goodput_of
from launchtree.core.detect._failure import Failure
from launchtree.core.views._cluster import Cluster
from launchtree.core.views._jobs import AttemptRow
from launchtree.core.views._listing import JobLine, line_of
from launchtree.core.views.history._shares import Figures
from launchtree.wire._findings import Finding
from launchtree.wire._history import Attempt, Course, HeatGrid, Stretch

RESTART = "restart"
MOST_ATTEMPTS = 64
_MOST_FINDINGS = 200


class AttemptLife(AttemptRow, kw_only=True):
    handle: str
    """It tells this one from an earlier attempt with the same name, and may stand for the name in an address."""
    number: int
    findings: list[str]
    step_ns: int | None
    stretches: list[Stretch]


class Loss(Struct):
    cause: str
    """A kind of finding, or a part of the ledger that lies outside the steps."""
    detail: str | None
    findings: int
    lost_ns: int
    accelerator_hours: float


class JobLife(Struct, kw_only=True):
    """The sums are over all its attempts, of which the latest are listed."""

    line: JobLine
    attempts: list[AttemptLife]
    time_ns: dict[str, int]
    accelerator_hours: dict[str, float]
    goodput: float | None
    losses: list[Loss]
    findings: list[Finding]
    unlisted_findings: int
    chosen_attempt: str | None
    """The handle of the one that the heat map and the notes are of."""
    heat: HeatGrid | None
    notes: list[str]
    figures: Figures | None


def life_of(cluster: Cluster, job: str, attempt: str | None = None) -> JobLife | None:
    """None if there is no such job, or no such attempt of it."""
    attempts, findings = cluster.attempts.get(job, []), cluster.findings.get(job, [])
    chosen = cluster.latest(job) if attempt is None else cluster.attempt_named(job, attempt)
    if chosen is None and (attempt is not None or not findings):
        return None
    time_ns, used_ns = time_over(attempts)
    course = cluster.detail(Course, chosen) if chosen else None
    return JobLife(
        line=line_of(cluster, job),
        attempts=[
            _attempt_life(cluster, each, number) for number, each in list(enumerate(attempts, 1))[-MOST_ATTEMPTS:]
        ],
        time_ns=time_ns,
        accelerator_hours={part: part_ns / HOUR_NS for part, part_ns in used_ns.items()},
        goodput=goodput_of(used_ns),
        losses=_losses(cluster, findings, time_ns, used_ns),
        findings=findings[:_MOST_FINDINGS],
        unlisted_findings=len(findings[_MOST_FINDINGS:]),
        chosen_attempt=chosen.handle if chosen else None,
        heat=cluster.detail(HeatGrid, chosen) if chosen else None,
        notes=course.notes if course else [],
        figures=cluster.figures(job),
    )


def time_over(attempts: list[Attempt]) -> tuple[dict[str, int], dict[str, int]]:
    """By part: the wall time, and that times the ranks."""
    time_ns: Counter[str] = Counter()
    used_ns: Counter[str] = Counter()
    for attempt in attempts:
        parts = attempt.time_ns | ({RESTART: attempt.restart_ns} if attempt.restart_ns else {})
        time_ns.update(parts)
        used_ns.update({part: part_ns * attempt.world_size for part, part_ns in parts.items()})
    return dict(time_ns), dict(used_ns)


def stretches_of(cluster: Cluster, attempt: Attempt) -> list[Stretch]:
    course = cluster.detail(Course, attempt)
    return course.stretches if course else []


def _attempt_life(cluster: Cluster, attempt: Attempt, number: int) -> AttemptLife:
    return AttemptLife(
        **asdict(cluster.row(attempt)),
        handle=attempt.handle,
        number=number,
        findings=[finding.id for finding in cluster.findings_of(attempt)],
        step_ns=attempt.step_ns,
        stretches=stretches_of(cluster, attempt),
    )


def _losses(cluster: Cluster, findings: list[Finding], time_ns: dict[str, int], used_ns: dict[str, int]) -> list[Loss]:
    """What findings say was lost, and the time outside the steps that no finding has been charged with."""
    losses: dict[tuple[str, str | None], Loss] = {}
    rest_ns, rest_used_ns = Counter(time_ns), Counter(used_ns)
    for finding in cluster.counted(findings):
        if not finding.lost_ns:
            continue
        lost_used_ns = finding.lost_ns * (cluster.ranks_of(finding) or 0)
        loss = losses.setdefault((finding.kind, finding.cause), Loss(finding.kind, finding.cause, 0, 0, 0))
        loss.findings += 1
        loss.lost_ns += finding.lost_ns
        loss.accelerator_hours += lost_used_ns / HOUR_NS
        if finding.kind == Failure.kind:
            rest_ns[RESTART] -= finding.lost_ns
            rest_used_ns[RESTART] -= lost_used_ns
    covered = {*PARTS, UNMEASURED, *({HANG} & {kind for kind, _ in losses})}
    others = [
        Loss(part, None, 0, part_ns, rest_used_ns[part] / HOUR_NS)
        for part, part_ns in rest_ns.items()
        if part not in covered and part_ns > 0 and rest_used_ns[part] > 0
    ]
    return sorted([*losses.values(), *others], key=lambda loss: -loss.accelerator_hours)
