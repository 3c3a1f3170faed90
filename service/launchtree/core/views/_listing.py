"""The list of jobs: a line for each, the worst first."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from launchtree.core._limits import DAY_NS
from launchtree.core.compare.life._attempts import STARTING
from launchtree.core.compare.life._outcome import FAILED
from launchtree.core.views._cluster import Cluster
from launchtree.wire._endings import LOST
from launchtree.wire._findings import CRITICAL, INFO, WARNING, Finding

_MOST_FINDINGS = 3
_NOTABLE_CHANGE = 0.1
_CONCERNS = (CRITICAL, WARNING, "unheard", "ended_badly", "slower", "uncompared", INFO)
"""The worst first."""


class Brief(Struct, gc=False):
    id: str
    kind: str
    cause: str | None
    severity: str
    resolution: str | None
    summary: str


class JobLine(Struct, gc=False, kw_only=True):
    """The figures are those of its latest attempt. Without a state, only its findings are known."""

    job: str
    concern: str | None
    state: str | None = None
    stale: bool = False
    phase: str | None = None
    attempts: int = 0
    world_size: int | None = None
    reporting: int | None = None
    steps: int | None = None
    step_ns: int | None = None
    step_change: float | None = None
    """How much longer the step is than in the better quarter of the attempt's life, as a share."""
    goodput: float | None = None
    started_ns: int | None = None
    ended_ns: int | None = None
    updated_ns: int
    has_compared: bool = False
    open_findings: int
    findings: list[Brief]
    """The most urgent that are open, and then those that lasted until the attempt ended."""


def line_of(cluster: Cluster, job: str) -> JobLine:
    attempt, findings = cluster.latest(job), cluster.findings.get(job, [])
    opened = [each for each in findings if each.resolved_ns is None]
    unhealed = [f for f in (cluster.findings_of(attempt) if attempt else findings) if f.resolution == "job_ended"]
    line = JobLine(
        job=job,
        concern=None,
        updated_ns=attempt.clock_ns if attempt else max(each.updated_ns for each in findings),
        open_findings=len(opened),
        findings=[brief_of(each) for each in (opened + unhealed)[:_MOST_FINDINGS]],
    )
    if attempt:
        line.state, line.stale, line.phase = attempt.state, cluster.is_stale(attempt), attempt.phase
        line.attempts, line.world_size, line.reporting = (
            len(cluster.attempts[job]),
            attempt.world_size,
            attempt.reporting,
        )
        line.has_compared = attempt.has_compared
        line.steps, line.step_ns, line.step_change = attempt.steps, attempt.step_ns, attempt.step_change
        line.goodput, line.started_ns, line.ended_ns = attempt.goodput, attempt.started_ns, attempt.ended_ns
        if attempt.ended_ns is not None and attempt.created_ns <= attempt.ended_ns <= attempt.clock_ns:  # no replay
            line.updated_ns = attempt.ended_ns
    is_recent = cluster.now_ns - (cluster.posted_ns(attempt) if attempt else line.updated_ns) < DAY_NS
    trouble = _trouble(line, unhealed) if is_recent else None
    if is_recent and attempt and not attempt.has_compared and attempt.world_size > 1 and attempt.state != STARTING:
        trouble = trouble or "uncompared"
    if not opened:
        line.concern = trouble
    elif opened[0].severity == INFO:
        line.concern = trouble or INFO
    else:
        line.concern = CRITICAL if opened[0].severity == CRITICAL else WARNING
    return line


def _trouble(line: JobLine, unhealed: list[Finding]) -> str | None:
    if line.stale or (line.reporting is not None and line.reporting < (line.world_size or 0)):
        return "unheard"
    if line.state in (FAILED, LOST) or any(each.severity != INFO for each in unhealed):
        return "ended_badly"
    return "slower" if line.ended_ns is None and is_notable(line.step_change) else None


def is_notable(change: float | None) -> bool:
    return change is not None and change >= _NOTABLE_CHANGE


def brief_of(f: Finding) -> Brief:
    return Brief(f.id, f.kind, f.cause, f.severity, f.resolution, f.summary)


def _worst_first(line: JobLine) -> tuple[int, float, str]:
    """Among equals, the job that wastes most accelerators, and of those that have ended well, the latest."""
    if line.concern is None and (line.ended_ns is not None or line.state is None or line.stale):
        return len(_CONCERNS) + 1, -line.updated_ns, line.job
    wasted = (line.world_size or 0) * (1 - (line.goodput or 0) if line.goodput is not None or line.concern else 0)
    return _CONCERNS.index(line.concern) if line.concern else len(_CONCERNS), -wasted, line.job


ORDERS: dict[str, Callable[[JobLine], Any]] = {
    "worst": _worst_first,
    "job": lambda line: line.job.casefold(),
    "state": lambda line: line.state,
    "ranks": lambda line: line.world_size,
    "step": lambda line: line.step_ns,
    "goodput": lambda line: line.goodput,
    "findings": lambda line: line.open_findings,
    "seen": lambda line: line.updated_ns,
}


def lines_of(cluster: Cluster) -> list[JobLine]:
    """The worst first."""
    return sorted((line_of(cluster, job) for job in cluster.jobs()), key=_worst_first)


def chosen(cluster: Cluster, lines: list[JobLine], search: str, order: str) -> list[JobLine]:
    """Those that have each word in their name, state, findings or nodes. `lines` have the worst first."""
    if words := search.casefold().split():
        texts = ((line, searched_text(cluster, line)) for line in lines)
        lines = [line for line, text in texts if all(word in text for word in words)]
    if order == "worst":
        return lines
    key = ORDERS[order.removeprefix("-")]
    known = sorted((line for line in lines if key(line) is not None), key=key, reverse=order.startswith("-"))
    return known + [line for line in lines if key(line) is None]


def searched_text(cluster: Cluster, line: JobLine) -> str:
    attempt = cluster.latest(line.job)
    kinds = (f"{each.kind} {each.cause or ''}" for each in line.findings)
    return " ".join((line.job, line.state or "", *kinds, *(attempt.nodes if attempt else ()))).casefold()
