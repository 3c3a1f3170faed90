"""A large job's summaries as columns, so that neither stage makes an object for each field of each.

Most summaries are plain: they say how far a rank has come, and bring packed calls, steps and stacks. Neighbouring plain
ones become one `Heartbeats`. The others stay as they are, in their places between those.
"""

from itertools import chain, groupby
from operator import attrgetter
from typing import Any

import msgspec

from launchtree.wire._dumps import DUMP
from launchtree.wire._frames import JOINING, WITNESS, Progress
from launchtree.wire._packing import ROW, Packed, is_of_large_job
from launchtree.wire._samples import Sample, Samples
from launchtree.wire._summaries import Forwarded, Heartbeats, Summary

NEVER_PLAIN = frozenset({DUMP, JOINING, WITNESS})
"""The capabilities of sources that have rules of their own."""
NO_PROGRESS = msgspec.msgpack.encode([])
_SPAN_NS = 25 * 10**7
"""Behind a backlog, summaries that share columns are put in order as one. So they arrived close together."""
_FEWEST = 4
"""Columns have a fixed cost."""
_COPIED = Heartbeats.__struct_fields__[Heartbeats.__struct_fields__.index("rank") :]
_columns_of = attrgetter(*_COPIED, "process", "progress", "busiest", "stack", "samples", "kind_counts", "row_counts")
_encode = msgspec.msgpack.Encoder().encode
_decode_progress = msgspec.msgpack.Decoder(list[Progress]).decode


def parts_of(summaries: list[Summary]) -> list[list[Summary] | Heartbeats]:
    """Their calls must have been packed."""
    parts: list[list[Summary] | Heartbeats] = []
    start = 0
    for header, equal in groupby(_headers_of(summaries)):
        alike = summaries[start : start + len(list(equal))]
        first, start = alike[0], start + len(alike)
        if header and len(alike) >= _FEWEST and is_of_large_job(first) and NEVER_PLAIN.isdisjoint(first.capabilities):
            parts.append(_as_columns(alike))
        elif parts and isinstance(parts[-1], list):
            parts[-1] += alike
        else:
            parts.append(alike)
    return parts


def contents_of(record: Forwarded) -> list[Summary | Heartbeats]:
    if not record.parts:
        return [*record.summaries]
    return [each for part in record.parts for each in (part if isinstance(part, list) else (part,))]


def summary_at(beats: Heartbeats, at: int) -> Summary:
    (source, node, device, pod, pid), calls = beats.process[at], calls_between(beats, at, at + 1)
    return Summary(
        attempt=beats.attempt,
        world_size=beats.world_size,
        capabilities=beats.capabilities,
        phase=beats.phase,
        source=source,
        node=node,
        device=device,
        pod=pod,
        pid=pid,
        progress=progress_from(beats.progress[at]),
        stack=beats.stacks[beats.stack[at]],
        samples=samples_at(beats, at),
        kinds=[beats.kinds[place] for place in calls.own_kinds],
        rows=calls.rows,
        ended=None,
        lost_frames=0,
        calls=[],
        groups=[],
        peers=[],
        **{name: getattr(beats, name)[at] for name in _COPIED},
    )


def samples_at(beats: Heartbeats, at: int) -> Samples:
    return tuple([Sample(beats.stacks[place], time_ns) for place, time_ns in beats.samples[at]])


def calls_between(beats: Heartbeats, start: int, stop: int) -> Packed:
    row_counts, kind_counts = beats.row_counts[start:stop], beats.kind_counts[start:stop]
    first_row, first_kind = sum(beats.row_counts[:start]), sum(beats.kind_counts[:start])
    rows = beats.rows[first_row * ROW.size : (first_row + sum(row_counts)) * ROW.size]
    own_kinds = beats.own_kinds[first_kind : first_kind + sum(kind_counts)]
    return Packed(beats.rank[start:stop], row_counts, rows, kind_counts, own_kinds, beats.kinds)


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
    if not beats.rank or len(set(map(len, _columns_of(beats)))) > 1 or sum(beats.kind_counts) != len(beats.own_kinds):
        return "its columns differ in length, or are empty"
    last_stack = max(chain(beats.stack, (place for place, _ in chain.from_iterable(beats.samples))))
    if last_stack >= len(beats.stacks) or max(beats.own_kinds, default=-1) >= len(beats.kinds):
        return "a column points past its table"
    if sum(beats.row_counts) * ROW.size != len(beats.rows):
        return "its packed calls are cut short"
    return None


def _headers_of(summaries: list[Summary]) -> list[tuple[object, ...] | None]:
    """What each must have in common with those whose columns it shares. None if it is not plain."""
    return [
        (s.attempt, s.world_size, s.capabilities, s.phase, s.arrived_ns // _SPAN_NS)
        if not (s.calls or s.groups or s.peers or s.changes or s.finite or s.lost_frames or s.outage_ns or s.overdue)
        and (s.ended is None and s.ending is None and s.note is None and s.sent_ns is not None and s.arrived_ns)
        else None
        for s in summaries
    ]


def _as_columns(alike: list[Summary]) -> Heartbeats:
    """Each column is spelled out, which takes half as long as `attrgetter` and `zip`."""
    first, stacks, kinds, row_size = alike[0], _Places({(): 0}), _Places(), ROW.size
    return Heartbeats(
        attempt=first.attempt,
        world_size=first.world_size or 0,
        capabilities=first.capabilities,
        phase=first.phase,
        process=[(s.source, s.node, s.device, s.pod, s.pid) for s in alike],
        progress=[_encode(s.progress) for s in alike],
        busiest=[busiest_of(s.progress) for s in alike],
        stack=[stacks[s.stack] if s.stack else 0 for s in alike],
        samples=[tuple([(stacks[e.stack], e.time_ns) for e in s.samples]) if s.samples else () for s in alike],
        stacks=list(stacks),
        own_kinds=[kinds[kind] for s in alike for kind in s.kinds],
        kinds=list(kinds),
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
