"""How far each rank had come, as a heartbeat would have said it, and whether the job was moving meanwhile.

A rank's progress ends at its oldest unfinished call of each group: that is where it waits, whatever its host has
queued behind it.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from launchtree.importers.flight._dump import Call, Dump, State
from launchtree.importers.flight._groups import Group
from launchtree.wire._collectives import NEED_EVERY_RANK
from launchtree.wire._frames import Progress

_CALLS_OF_MOVING = 8
"""A rank that has finished so many later calls was not held up by an unfinished one, as in a background save."""


@dataclass
class Position:
    progress: list[Progress] = field(default_factory=list)
    waits_in: list[Call] = field(default_factory=list)
    outdated: bool = False
    """A peer has finished a call that needs this rank and that its dump lacks, so it went on after the dump."""
    moving: bool = False
    failed: bool = False


def positions_of(dumps: dict[int, Dump], groups: list[Group]) -> dict[int, Position]:
    positions = {rank: Position() for rank in dumps}
    for group in groups:
        if group.collectives:
            _place_collectives(group, dumps, positions)
        _place_transfers(group, dumps, positions)
    for rank, position in positions.items():
        _time(position, dumps[rank])
    return positions


def _place_collectives(group: Group, dumps: dict[int, Dump], positions: dict[int, Position]) -> None:
    size = len(group.members) if group.members else None
    every = (call for calls in group.collectives.values() for call in calls if call.op in NEED_EVERY_RANK)
    entered_by_all = max((call.seq for call in every if call.is_over), default=0)
    for rank, calls in group.collectives.items():
        call = _oldest_unfinished(calls) or calls[-1]
        _place(positions[rank], call, Progress(group.name, call.seq, op=call.op, group_size=size))
        positions[rank].outdated |= calls[-1].seq < entered_by_all
    highest = max(calls[-1].seq for calls in group.collectives.values())
    for rank in (dumps.keys() & (group.members or ())) - group.collectives.keys():
        dump = dumps[rank]
        if not dump.wrapped:
            positions[rank].outdated |= entered_by_all > 0
        elif group.is_default and dump.default_status and dump.default_status.last_completed_collective > 0:
            # Sends and receives count there too, so it is no good where the dump has the calls themselves.
            finished = min(dump.default_status.last_completed_collective, highest)
            positions[rank].progress.append(Progress(group.name, finished, finished, group_size=size))


def _oldest_unfinished(calls: list[Call]) -> Call | None:
    """NCCL runs a group's calls in order, so none before a finished one still waits."""
    oldest = None
    for call in reversed(calls):
        if call.state is State.FINISHED:
            break
        oldest = oldest if call.is_over else call
    return oldest


def _place_transfers(group: Group, dumps: dict[int, Dump], positions: dict[int, Position]) -> None:
    """Sends and receives have no common number. They are counted where both dumps go back to the start, and
    otherwise a rank's oldest unfinished one is taken to be the counterpart of its peer's."""
    channels: dict[tuple[int, int], dict[tuple[int, int, str], list[Call]]] = defaultdict(lambda: defaultdict(list))
    for (rank, peer), calls in group.transfers.items():
        for call in calls:
            channels[(rank, peer) if call.op == "send" else (peer, rank)][rank, peer, call.op].append(call)
    for (sender, receiver), ends in channels.items():
        counted = all(rank in dumps and not dumps[rank].wrapped for rank in (sender, receiver))
        oldest = {end: _oldest_unfinished(calls) for end, calls in ends.items()}
        done = {
            end: next((at for at, c in enumerate(calls) if c is oldest[end]), len(calls)) for end, calls in ends.items()
        }
        for end, calls in ends.items():
            (rank, peer, op), call = end, oldest[end] or calls[-1]
            seq = (done[end] if counted else max(done.values())) + (not call.is_over)
            _place(positions[rank], call, Progress(group.name, seq, op=op, peer=peer))
        if counted and done.get((receiver, sender, "recv"), 0) > len(ends.get((sender, receiver, "send"), ())):
            positions[sender].outdated = True


def _place(position: Position, call: Call, entry: Progress) -> None:
    if call.is_over:
        entry.finished = entry.entered
    else:
        entry.finished, entry.since_ns = entry.entered - 1 if entry.entered else None, call.entered_ns
        entry.unreached = entry.entered if call.state is State.QUEUED else None
        position.waits_in.append(call)
    position.progress.append(entry)


def _time(position: Position, dump: Dump) -> None:
    """Progress keeps its times only if the dump shows that the rank still waited at a later one."""
    if not position.waits_in:
        return
    position.waits_in.sort(key=lambda call: call.entered_ns)
    oldest, newest = position.waits_in[0], position.waits_in[-1]
    finished_since = sum(call.is_over and call.entered_ns > newest.entered_ns for call in dump.calls)
    went_on = finished_since >= _CALLS_OF_MOVING
    timed_out = dump.taken_ns is not None and 0 < oldest.timeout_ns <= dump.taken_ns - oldest.entered_ns
    position.failed = timed_out or any(call.state is State.FAILED for call in position.waits_in)
    position.moving = went_on and not position.failed
    if dump.taken_ns is None or position.moving:
        for entry in position.progress:
            entry.since_ns = None
