"""Two attempts or jobs side by side: their mean ordinary step, part by part, and their time outside the steps."""

from math import hypot, sqrt

from msgspec import Struct

from launchtree.core.compare._table import PARTS
from launchtree.core.compare.ledger._goodput import goodput_of
from launchtree.core.detect._failure import Failure
from launchtree.core.detect._mismatch import Mismatch
from launchtree.core.detect.hang._detector import Hang
from launchtree.core.views._cluster import Cluster
from launchtree.core.views._job_life import MOST_ATTEMPTS, stretches_of, time_over
from launchtree.core.views._listing import Brief, brief_of

_MOST_FINDINGS = 8
_WORTH_NAMING = 0.1
_STOPPAGES = {Failure.kind, Hang.kind, Mismatch.kind}


class Side(Struct, kw_only=True):
    job: str
    attempt: str | None
    """None stands for all of them."""
    state: str
    stale: bool
    stoppages: list[str]
    """The kinds of its findings that stopped it. They are in no ordinary step."""
    world_size: int
    steps: int
    """The ordinary ones, of which the means are."""
    step_ns: int | None
    parts_ns: dict[str, int]
    error_ns: int | None
    """The standard error of `step_ns`, by how the stretches of steps differ."""
    time_ns: dict[str, int]
    goodput: float | None
    findings: list[Brief]


class Comparison(Struct, kw_only=True):
    a: Side
    b: Side
    change: float | None
    """How much longer b's step is, as a share of a's. None unless both have steps."""
    noise: float | None
    """Twice the standard error of that."""
    parts_ns: dict[str, int]
    """How much longer each part of b's step is."""


def side_of(cluster: Cluster, job: str, attempt: str | None = None) -> Side | None:
    one = None if attempt is None else cluster.attempt_named(job, attempt)
    attempts = [each for each in cluster.attempts.get(job, []) if attempt is None or each is one][-MOST_ATTEMPTS:]
    if not attempts:
        return None
    stretches = [stretch for each in attempts for stretch in stretches_of(cluster, each) if stretch.ordinary]
    steps = sum(stretch.ordinary for stretch in stretches)
    sums_ns = (sum(column) for column in zip(*(stretch.parts_ns for stretch in stretches), strict=False))
    parts_ns = {part: round(sum_ns / steps) for part, sum_ns in zip(PARTS, sums_ns, strict=False)}
    step_ns, count = sum(parts_ns.values()), len(stretches)
    squares = sum((sum(stretch.parts_ns) - stretch.ordinary * step_ns) ** 2 for stretch in stretches)
    time_ns, used_ns = time_over(attempts)
    if attempt is not None:  # The gap before it is no part of one attempt.
        time_ns, used_ns = attempts[0].time_ns, attempts[0].time_ns
    findings = cluster.findings_of(one) if one else cluster.findings.get(job, [])
    return Side(
        job=job,
        attempt=one.attempt if one else None,
        state=attempts[-1].state,
        stale=cluster.is_stale(attempts[-1]),
        stoppages=sorted({each.kind for each in findings} & _STOPPAGES),
        world_size=attempts[-1].world_size,
        steps=steps,
        step_ns=step_ns or None,
        parts_ns=parts_ns,
        error_ns=round(sqrt(squares * count / (count - 1)) / steps) if count > 1 else None,
        time_ns=time_ns,
        goodput=goodput_of(used_ns),
        findings=[brief_of(each) for each in findings[:_MOST_FINDINGS]],
    )


def compared(a: Side, b: Side) -> Comparison:
    if not (a.step_ns and b.step_ns):
        return Comparison(a=a, b=b, change=None, noise=None, parts_ns={})
    return Comparison(
        a=a,
        b=b,
        change=b.step_ns / a.step_ns - 1,
        noise=None if a.error_ns is None or b.error_ns is None else 2 * hypot(a.error_ns, b.error_ns) / a.step_ns,
        parts_ns={part: b.parts_ns.get(part, 0) - a.parts_ns.get(part, 0) for part in PARTS},
    )


def new_stoppages(comparison: Comparison) -> str:
    """`a failure and a hang`, of those that only B has."""
    return " and ".join(f"a {kind}" for kind in comparison.b.stoppages if kind not in comparison.a.stoppages)


def sentence_of(comparison: Comparison) -> str:
    stoppages = new_stoppages(comparison)
    return f"B had {stoppages}, and A had not. " * bool(stoppages) + _of_steps(comparison)


def _of_steps(comparison: Comparison) -> str:
    a, b, change, noise = comparison.a, comparison.b, comparison.change, comparison.noise
    if change is None:
        who = "Neither has a" if not (a.step_ns or b.step_ns) else f"{'B' if a.step_ns else 'A'} has no"
        return f"{who} whole step in its ledger, so their steps cannot be compared."
    sizes = f" A has {a.world_size:,} ranks and B has {b.world_size:,}." if a.world_size != b.world_size else ""
    differs = f"B's step is {100 * abs(change):.1f} % {'longer' if change > 0 else 'shorter'} than A's"
    if noise is not None and abs(change) <= noise:
        return f"{differs}, which is within their noise of {100 * noise:.1f} %.{sizes}"
    moved_ns = {part: part_ns if change > 0 else -part_ns for part, part_ns in comparison.parts_ns.items()}
    first, second, *_ = sorted(moved_ns, key=moved_ns.__getitem__, reverse=True)
    then = f" and then in {second}" if moved_ns[second] >= _WORTH_NAMING * moved_ns[first] else ""
    return f"{differs}, most of all in {first}{then}.{sizes}"
