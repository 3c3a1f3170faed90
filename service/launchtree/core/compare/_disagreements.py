"""Whether a collective's ranks describe the same operation, type and size."""

from collections import defaultdict

from launchtree.core._limits import SECOND_NS
from launchtree.core.compare._job import Group, Job, Match, Number
from launchtree.core.compare._observations import Disagreed, Observations
from launchtree.core.compare._presence import Watermarks, is_dumped
from launchtree.wire._collectives import sizes_may_differ
from launchtree.wire._summaries import Call

_VOTING_NS = 2 * SECOND_NS
"""How long the ranks that have not described a disputed collective get to do so."""


def compare(job: Job, group: Group, number: Number, match: Match, call: Call) -> bool:
    """Returns whether the collective is disputed, and every rank has had its say."""
    first = next(iter(match.calls.values()))
    differs = call.op != first.op or call.dtype != first.dtype or (call.bytes != first.bytes and not _may_differ(call))
    if differs and match.disputed_ns is None:
        match.disputed_ns = job.heard_ns
        group.disputed.add(number)
    return number in group.disputed and len(match.calls) == job.size_of(group)


def conclude(group: Group, number: Number, match: Match) -> Observations:
    group.disputed.discard(number)
    if sides := sides_of(match):
        group.agreed = 0
        yield Disagreed(group, number, match.calls, *sides)


def conclude_overdue(job: Job, group: Group, watermarks: Watermarks) -> Observations:
    for number in sorted(group.disputed):
        match = group.open[number]
        if job.live and not is_dumped(job) and watermarks.settled_ns >= (match.disputed_ns or 0) + _VOTING_NS:
            yield from conclude(group, number, match)


def sides_of(match: Match) -> tuple[str, list[list[int]]] | None:
    """The first field that is in dispute, and who says the same. A rank that does not state a field has no say."""
    calls = {rank: call for rank, call in match.calls.items() if not call.guessed}
    for field in ("op", "dtype") if any(map(_may_differ, calls.values())) else ("op", "dtype", "bytes"):
        sides: dict[object, list[int]] = defaultdict(list)
        for rank, call in sorted(calls.items()):
            if (value := getattr(call, field)) is not None:
                sides[value].append(rank)
        if len(sides) > 1:
            return field, list(sides.values())
    return None


def is_shifted(calls: dict[int, Call]) -> bool:
    """Where numbers are guessed, calls that differ are other collectives, and no disagreement."""
    ops, sizes = {call.op for call in calls.values()}, {call.bytes for call in calls.values()}
    return len(ops - {None}) > 1 or (len(sizes - {None}) > 1 and not any(map(_may_differ, calls.values())))


def _may_differ(call: Call) -> bool:
    return sizes_may_differ(call.op, call.uneven)
