"""A job's dumps in, frames out. They are read together, since no dump alone says what became of its calls.

Each collective becomes a tree without times, which is what ranks are compared on. Each rank's last frame says where it
stood. Who is at fault is left to the detectors.
"""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from launchtree.importers.flight._document import read_document
from launchtree.importers.flight._dump import Call, Dump, dump_of
from launchtree.importers.flight._gloo import reopen_failed
from launchtree.importers.flight._groups import Group, first_difference, groups_of, stated_world_size
from launchtree.importers.flight._positions import Position, positions_of
from launchtree.wire._collectives import member_runs
from launchtree.wire._dumps import CALL_FAILED, DUMP, MOVING, call_note
from launchtree.wire._events import Communication, Event, Launch, Membership, OpInfo, Task
from launchtree.wire._frames import Frame
from launchtree.wire._limits import MAX_PROGRESS, VERSION

_FRAME_EVENTS = 1000
_MAX_RUNS = 4096
_MAX_WORLD = 2**17


def read_dump(path: Path) -> Dump:
    return dump_of(read_document(path))


def true_ranks(numbers: list[int], world_size: int) -> dict[int, int]:
    """By the number that ends a file's name. After a prefix such as `job42`, the rank is only the end of that."""
    names = [str(number) for number in numbers]
    if min(numbers) >= world_size > 0:
        for cut in range(1, min(map(len, names))):
            ranks = [int(name[cut:]) for name in names]
            if len({name[:cut] for name in names}) == 1 and max(ranks) < world_size and len(set(ranks)) == len(ranks):
                return dict(zip(numbers, ranks, strict=True))
    return {number: number for number in numbers}


def rank_limit(dump: Dump | None, world_size: int, *, whole: bool) -> int:
    """What a dump's rank must be under. Sub-groups alone say nothing of a rank whose dump lists none."""
    return min(world_size, _MAX_WORLD) if whole or (dump and dump.members) else _MAX_WORLD


def lists_world(dump: Dump) -> bool:
    return dump.default_group in dump.members or "" in dump.members


def frames_of(dumps: dict[int, Dump], unread: set[int], job: str, attempt: str) -> Iterator[Frame]:
    """`unread` are ranks whose dumps could not be read. They did leave one, so they get a frame that says nothing."""
    world_size = min(max(stated_world_size(dumps), max(dumps.keys() | unread) + 1), _MAX_WORLD)
    groups = groups_of(dumps, world_size)
    missing = set(range(world_size)) - dumps.keys() - unread
    own: dict[int, list[tuple[Group, dict[int, Call]]]] = {rank: [] for rank in dumps}
    for group in groups:
        disputed = first_difference(group)
        reopen_failed(group, dumps, missing, disputed)
        for rank in group.collectives:
            own[rank].append((group, disputed))
    positions, announced = positions_of(dumps, groups), set[str]()
    for rank in sorted(dumps.keys() | unread):
        dump = dumps.get(rank) or Dump()
        events = list(_events(rank, dump, own.get(rank, []), announced))
        digest = hashlib.sha256(repr((job, attempt, len(events), dump.latest_ns)).encode()).hexdigest()[:12]
        for seq, start in enumerate(range(0, len(events) + _FRAME_EVENTS, _FRAME_EVENTS)):
            frame = Frame(VERSION, job, rank, f"rank{rank}-{digest}", seq, events[start : start + _FRAME_EVENTS])
            frame.attempt, frame.world_size, frame.capabilities = attempt, world_size, (DUMP,)
            frame.dropped = dict(+dump.dropped)
            if not frame.events:
                frame.ended = "end_of_file"
                if rank in dumps:
                    _add_position(frame, dump, positions[rank], [(g, d[rank]) for g, d in own[rank] if rank in d])
            yield frame


def _events(rank: int, dump: Dump, groups: list[tuple[Group, dict[int, Call]]], announced: set[str]) -> Iterator[Event]:
    calls: list[tuple[Group, Call]] = []
    for group, disputed in groups:
        if group.members and group.name not in announced:
            announced.add(group.name)
            if len(runs := member_runs(group.members)) <= _MAX_RUNS:
                yield Membership(group.name, len(group.members), runs)
        # After a call that ranks disagree on, their numbers need no longer mean the same.
        last = next((call.seq for call in disputed.values()), None)
        kept = [(group, call) for call in group.collectives[rank] if last is None or call.seq <= last]
        dump.dropped["call_after_mismatch"] += len(group.collectives[rank]) - len(kept)
        calls += kept
    for task, (group, call) in enumerate(calls):
        at, size = 2 * task, len(group.members) if group.members else None
        yield OpInfo(0, at, call.op, group.name, size, call.seq, call.bytes, call.dtype, call.uneven)
        yield Task(0, at, 0, 0, task)
        yield Communication(0, at, at, synthetic=True)
        yield Launch(0, at, at, call.op, synthetic=True)


def _add_position(frame: Frame, dump: Dump, position: Position, disputed: list[tuple[Group, Call]]) -> None:
    """A frame has one stack: that of the call in dispute, or else of the one that it waits in, or of its last."""
    if disputed:
        group, call = min(disputed, key=lambda pair: pair[1].entered_ns)
        frame.stack, frame.note = call.stack, call_note(group.name, call.seq)
    elif calls := position.waits_in[:1] or dump.calls[-1:]:
        frame.stack = calls[0].stack
    frame.capabilities += (MOVING,) * (position.moving or position.outdated) + (CALL_FAILED,) * position.failed
    if not position.outdated:
        frame.sent_ns = dump.latest_ns
        frame.progress = sorted(position.progress, key=lambda entry: entry.finished == entry.entered)[:MAX_PROGRESS]
