"""Which of gloo's retired calls did not finish.

Gloo retires a call that failed just as one that finished, and records no time for either. So a failure shows only
beside the other dumps: a rank's last calls cannot have finished without a rank that never entered them.
"""

from itertools import pairwise

from launchtree.importers.flight._dump import Call, Dump, State
from launchtree.importers.flight._groups import Group
from launchtree.wire._collectives import NEED_EVERY_RANK

_BLOCKING_CALLS = 2
"""Ranks that are this far ahead may only have dumped later. Further ahead, and all at one call, they ran into it."""


def reopen_failed(group: Group, dumps: dict[int, Dump], missing: set[int], disputed: dict[int, Call]) -> None:
    """`missing` are the job's ranks without a dump."""
    lasts = {rank: calls[-1].seq for rank, calls in group.collectives.items()}
    if not any(calls[-1].state is State.RETIRED for calls in group.collectives.values()):
        return
    if group.members:
        lasts |= {rank: 0 for rank in group.members if rank not in lasts and rank in dumps and not dumps[rank].wrapped}
    lowest, highest = min(lasts.values()), max(lasts.values())
    together = all(last in (lowest, highest) for last in lasts.values())
    if group.members:
        may_lack_ranks = not missing.isdisjoint(group.members)
    else:
        may_lack_ranks = bool(missing) or len(lasts) == 1 or highest == 1
    ahead = {rank: [call for call in calls if call.seq > lowest] for rank, calls in group.collectives.items()}
    timed_out = any(_timed_out(calls, dumps[rank].calls) for rank, calls in ahead.items() if calls)
    for rank, calls in group.collectives.items():
        is_last = calls[-1] is dumps[rank].calls[-1]
        if timed_out:
            _reopen(ahead[rank], State.FAILED)
        elif is_last and ahead[rank]:
            _reopen(_last_wait(ahead[rank], together=together), State.OPEN)
        elif is_last and lowest == highest and (may_lack_ranks or disputed.get(rank) is calls[-1]):
            _reopen(calls[-1:], State.OPEN)


def _gate(ahead: list[Call]) -> int:
    """Of the calls that some rank has not entered, the place of the first that cannot do without it."""
    return next((at for at, call in enumerate(ahead) if call.op in NEED_EVERY_RANK), len(ahead) - 1)


def _timed_out(ahead: list[Call], own: list[Call]) -> bool:
    """A rank that caught the error and made another call shows how long it had waited."""
    gaps_ns = {id(call): following.entered_ns - call.entered_ns for call, following in pairwise(own)}
    retired = (call for call in ahead[: _gate(ahead) + 1] if call.state is State.RETIRED)
    return any(0 < call.timeout_ns <= gaps_ns.get(id(call), 0) for call in retired)


def _last_wait(ahead: list[Call], *, together: bool) -> list[Call]:
    """A rank that went on past a call had finished it, unless it started several before it waited for any."""
    gate = _gate(ahead)
    overlapping = len(ahead) > _BLOCKING_CALLS or any("backward" in frame.function for frame in ahead[gate].stack)
    is_stuck = gate == len(ahead) - 1 or (together and overlapping)
    return ahead[gate:] if is_stuck and all(call.is_over for call in ahead) else []


def _reopen(calls: list[Call], state: State) -> None:
    for call in calls:
        if call.state is State.RETIRED:
            call.state = state
