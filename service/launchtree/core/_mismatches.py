"""Ranks that disagree on a collective's operation, type or size."""

from collections import defaultdict

from launchtree.core._findings import caveats, evidence_of, named, open_finding, resolve
from launchtree.core._job import Context, Job, Lane, Match, Number
from launchtree.core._limits import SECOND_NS
from launchtree.wire._summaries import Call

_VOTING_NS = 2 * SECOND_NS
"""How long the ranks that have not described a disputed collective get to do so."""
_AGREEMENTS = 100
"""After this many collectives without a dispute, a mismatch is over."""


def compare(job: Job, lane: Lane, number: Number, match: Match, call: Call, context: Context) -> None:
    first = next(iter(match.calls.values()))
    differs = call.op != first.op or call.dtype != first.dtype or (call.bytes != first.bytes and not _may_differ(call))
    if differs and match.disputed_ns is None:
        match.disputed_ns = job.heard_ns
        lane.disputed.add(number)
    if number in lane.disputed and len(match.calls) == job.size_of(lane):
        _judge(job, lane, number, match, context)


def judge_overdue(job: Job, lane: Lane, context: Context) -> None:
    for number in sorted(lane.disputed):
        match = lane.open[number]
        if job.live and context.settled_ns >= (match.disputed_ns or 0) + _VOTING_NS:
            _judge(job, lane, number, match, context)


def conclude(job: Job, lane: Lane, number: Number, match: Match, context: Context) -> bool:
    """Whether a closing collective's ranks agree."""
    if number in lane.disputed:
        _judge(job, lane, number, match, context)
    if match.disputed_ns is not None and _camps(match):
        return False
    lane.agreed += 1
    if lane.agreed == _AGREEMENTS:
        resolve(job, context, f"mismatch:{lane.group}")
    return True


def _may_differ(call: Call) -> bool:
    return call.uneven or (call.op or "").endswith(("all_to_all", "v"))


def _camps(match: Match) -> tuple[str, dict[object, list[int]]] | None:
    """The first field that is in dispute, and who says what. A rank that does not state a field has no say."""
    calls = {rank: call for rank, call in match.calls.items() if not call.guessed}
    for field in ("op", "dtype") if any(map(_may_differ, calls.values())) else ("op", "dtype", "bytes"):
        camps: dict[object, list[int]] = defaultdict(list)
        for rank, call in sorted(calls.items()):
            if (value := getattr(call, field)) is not None:
                camps[value].append(rank)
        if len(camps) > 1:
            return field, camps
    return None


def _judge(job: Job, lane: Lane, number: Number, match: Match, context: Context) -> None:
    lane.disputed.discard(number)
    dispute, about = _camps(match), f"mismatch:{lane.group}"
    if dispute is None:
        return
    lane.agreed = 0
    if about in job.findings:
        return
    field, camps = dispute

    def standing(ranks: list[int]) -> tuple[int, bool]:
        # In a tie, the side that does what the group has done before is right.
        call = match.calls[ranks[0]]
        return len(ranks), (call.op, call.bytes) in lane.counts and call.dtype in lane.dtypes

    right, runner_up, *_ = sides = sorted(camps.values(), key=standing, reverse=True)
    culprits = [rank for side in sides[1:] for rank in side] if standing(right) > standing(runner_up) else []
    size = job.size_of(lane)
    evidence = evidence_of(job, match.calls, size, culprits or runner_up)
    evidence.op, evidence.bytes = match.calls[right[0]].op, match.calls[right[0]].bytes
    for part in evidence.parts:
        part.state = _described(match.calls[part.rank])
    summary = (
        f"{named(job, runner_up)} called {_described(match.calls[runner_up[0]])} as collective {number[1]} of group "
        f"{lane.group}, where {named(job, right)} called {_described(match.calls[right[0]])}"
        f"{caveats(job, len(match.calls), size)}"
    )
    open_finding(
        job,
        context,
        about,
        number,
        severity="critical",
        ranks=culprits,
        cause=field,
        summary=summary,
        evidence=evidence,
    )


def _described(call: Call) -> str:
    size = "" if call.bytes is None else f" of {call.bytes:,} bytes"
    return f"{call.op or 'a collective'}{size}{f' ({call.dtype})' if call.dtype else ''}"
