"""A large job's summaries as columns, so that neither stage makes an object for each field of each.

Most summaries are plain: they say how far a rank has come, and bring packed calls, steps and stacks. Neighbouring plain
ones become one `Heartbeats`. The others stay as they are, in their places between those.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, chain, groupby
from operator import attrgetter
from typing import Any, NamedTuple
from zlib import crc32

import msgspec

from launchtree.wire._dumps import DUMP
from launchtree.wire._frames import JOINING, WITNESS, Frame, Progress
from launchtree.wire._packing import ROW, is_of_large_job
from launchtree.wire._samples import Sample
from launchtree.wire._summaries import CallKind, Forwarded, Heartbeats, Summary

NEVER_PLAIN = frozenset({DUMP, JOINING, WITNESS})
"""The capabilities of sources that have rules of their own."""
NO_PROGRESS = msgspec.msgpack.encode([])
ONE_GROUP = 2**32
"""Values of `busiest` that differ only below this are of the same group."""
SPAN_NS = 25 * 10**7
"""Behind a backlog, summaries that share columns are put in order as one. So they arrived close together."""
_FEWEST = 4
"""Columns have a fixed cost."""
_COPIED = Heartbeats.__struct_fields__[Heartbeats.__struct_fields__.index("rank") :]
_columns_of = attrgetter(*_COPIED, "process", "progress", "busiest", "stack", "samples", "kind_counts", "row_counts")
_encode = msgspec.msgpack.Encoder().encode
_decode_progress = msgspec.msgpack.Decoder(list[Progress]).decode
process_from = msgspec.msgpack.Decoder(tuple[str, str | None, str | None, str | None, int | None]).decode
kind_from: Callable[[bytes], CallKind] = msgspec.msgpack.Decoder(CallKind).decode


class Packed(NamedTuple):
    """The packed calls of some heartbeats."""

    ranks: list[int]
    row_counts: list[int]
    rows: bytes
    kind_counts: list[int]
    kinds: list[bytes]


def parts_of(contents: Iterable[Summary | Heartbeats]) -> list[list[Summary] | Heartbeats]:
    """Their calls must have been packed."""
    parts: list[list[Summary] | Heartbeats] = []
    for header, equal in groupby(contents, _header_of):
        alike: list[Any] = list(equal)
        if header is Heartbeats:
            parts += alike
        elif header and len(alike) >= _FEWEST and may_share_columns(alike[0]):
            parts.append(_as_columns(alike))
        elif parts and isinstance(parts[-1], list):
            parts[-1] += alike
        else:
            parts.append(alike)
    return parts


def may_share_columns(report: Summary | Frame) -> bool:
    return is_of_large_job(report) and NEVER_PLAIN.isdisjoint(report.capabilities)


def contents_of(record: Forwarded) -> list[Summary | Heartbeats]:
    if not record.parts:
        return [*record.summaries]
    return [each for part in record.parts for each in (part if isinstance(part, list) else (part,))]


def summaries_in(contents: Iterable[Summary | Heartbeats]) -> Iterator[Summary]:
    for each in contents:
        yield from [each] if isinstance(each, Summary) else map(Reading(each).summary_at, range(len(each.rank)))


class Reading:
    """Finds single summaries in columns."""

    def __init__(self, beats: Heartbeats) -> None:
        self._beats = beats
        self._first_rows = [0, *accumulate(beats.row_counts)]
        self._first_kinds = [0, *accumulate(beats.kind_counts)]

    def summary_at(self, at: int) -> Summary:
        beats, s, calls = self._beats, bare_summary_at(self._beats, at), self.calls_between(at, at + 1)
        s.samples = tuple([Sample(beats.stacks[place], time_ns) for place, time_ns in beats.samples[at]])
        s.step_times, s.kinds, s.rows = beats.step_times[at], list(map(kind_from, calls.kinds)), calls.rows
        return s

    def calls_between(self, start: int, stop: int) -> Packed:
        beats = self._beats
        rows = beats.rows[self._first_rows[start] * ROW.size : self._first_rows[stop] * ROW.size]
        kinds = beats.kinds[self._first_kinds[start] : self._first_kinds[stop]]
        return Packed(beats.rank[start:stop], beats.row_counts[start:stop], rows, beats.kind_counts[start:stop], kinds)


def bare_summary_at(beats: Heartbeats, at: int) -> Summary:
    """Without its calls, steps and samples."""
    source, node, device, pod, pid = process_from(beats.process[at])
    return Summary(  # by position, which is much quicker than by name
        beats.attempt,
        beats.rank[at],
        source,
        beats.seq[at],
        beats.arrived_ns[at],
        beats.sent_ns[at],
        beats.world_size,
        node,
        device,
        beats.capabilities,
        beats.phase,
        None,
        progress_from(beats.progress[at]),
        beats.events[at],
        0,
        [],
        [],
        [],
        [],
        beats.step[at],
        beats.step_ns[at],
        pod,
        pid,
        beats.local_rank[at],
        beats.started_ns[at],
        beats.stacks[beats.stack[at]],
    )


def packed_process(report: Summary | Frame) -> bytes:
    return _encode((report.source, report.node, report.device, report.pod, report.pid))


def progress_from(packed: bytes) -> list[Progress]:
    """It is read only once it is needed, which is too late to refuse its record. What cannot be read says nothing."""
    try:
        return _decode_progress(packed)
    except (msgspec.DecodeError, UnicodeError):
        return []


def busiest_of(progress: list[Progress]) -> tuple[str | None, int]:
    """The group in which a rank has finished most collectives, and the last of those."""
    group, most = None, -1
    for entry in progress:
        if entry.peer is None and entry.finished is not None and entry.finished > most:
            group, most = entry.group, entry.finished
    return group, most


def flaw_of(beats: Heartbeats) -> str | None:
    if not beats.rank or len(set(map(len, _columns_of(beats)))) > 1 or sum(beats.kind_counts) != len(beats.kinds):
        return "its columns differ in length, or are empty"
    last_stack = max(chain(beats.stack, (place for place, _ in chain.from_iterable(beats.samples))))
    if last_stack >= len(beats.stacks):
        return "a column points past its table"
    if sum(beats.row_counts) * ROW.size != len(beats.rows):
        return "its packed calls are cut short"
    return None


def _header_of(s: Summary | Heartbeats) -> object:
    """What a summary must have in common with those whose columns it shares. None if it is not plain."""
    if isinstance(s, Heartbeats):
        return Heartbeats
    if s.calls or s.groups or s.peers or s.changes or s.finite or s.lost_frames or s.outage_ns or s.overdue:
        return None
    if s.ended is None and s.ending is None and s.note is None and s.sent_ns is not None and s.arrived_ns:
        return s.attempt, s.world_size, s.capabilities, s.phase, s.arrived_ns // SPAN_NS
    return None


def _packed_busiest(progress: list[Progress]) -> int:
    group, finished = busiest_of(progress)
    return 0 if group is None else (crc32(group.encode()) >> 1) * ONE_GROUP + finished % ONE_GROUP


def _as_columns(alike: list[Summary]) -> Heartbeats:
    """Each column is spelled out, which takes half as long as `attrgetter` and `zip`."""
    first, stacks, row_size = alike[0], _Places({(): 0}), ROW.size
    return Heartbeats(
        attempt=first.attempt,
        world_size=first.world_size or 0,
        capabilities=first.capabilities,
        phase=first.phase,
        process=[packed_process(s) for s in alike],
        progress=[_encode(s.progress) for s in alike],
        busiest=[_packed_busiest(s.progress) for s in alike],
        stack=[stacks[s.stack] if s.stack else 0 for s in alike],
        samples=[tuple([(stacks[e.stack], e.time_ns) for e in s.samples]) if s.samples else () for s in alike],
        stacks=list(stacks),
        kinds=[_encode(kind) for s in alike for kind in s.kinds],
        kind_counts=[len(s.kinds) for s in alike],
        rows=b"".join([s.rows for s in alike]),
        row_counts=[len(s.rows) // row_size for s in alike],
        rank=[s.rank for s in alike],
        seq=[s.seq for s in alike],
        arrived_ns=[s.arrived_ns for s in alike],
        sent_ns=[s.sent_ns or 0 for s in alike],
        events=[s.events for s in alike],
        step=[s.step for s in alike],
        step_ns=[s.step_ns for s in alike],
        step_times=[s.step_times for s in alike],
        local_rank=[s.local_rank for s in alike],
        started_ns=[s.started_ns for s in alike],
    )


class _Places(dict[Any, int]):
    """A table that takes in whatever it is asked for."""

    def __missing__(self, value: Any) -> int:
        place = self[value] = len(self)
        return place
