"""Frames to bytes.

Defaults are left out, so a frame that uses no later field is the same bytes in every release. Every text is made to
fit, since a receiver would refuse the event or the frame around it.
"""

from collections.abc import Iterable, Sequence
from operator import add
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, fields, replace

from launchtree.wire._events import KINDS, Event
from launchtree.wire._frames import Frame, Progress
from launchtree.wire._heartbeats import bare_summary_at, parts_of
from launchtree.wire._limits import MAX_TEXT, VERSION
from launchtree.wire._packing import is_of_large_job, packed
from launchtree.wire._readable import text_fields, to_readable
from launchtree.wire._summaries import Forwarded, Heartbeats, Summary
from launchtree.wire._unreached import short_rows, unreached_of


def _defaults(struct: type[Struct]) -> list[Any]:
    return [f.default if f.default_factory is msgspec.NODEFAULT else f.default_factory() for f in fields(struct)]


_LAYOUTS: dict[type, tuple[Any, tuple[int, ...], list[Any]]] = {
    struct: (
        struct.__struct_config__.tag,
        tuple(1 + struct.__struct_fields__.index(name) for name in text_fields(struct)),
        [msgspec.NODEFAULT, *_defaults(struct)],
    )
    for struct in KINDS
}
"""Per kind: its tag, where in its row the texts are, and each position's default."""
_HEADER_DEFAULTS: dict[type, list[Any]] = {struct: _defaults(struct) for struct in (Frame, Progress)}
_PARTS_AT = Forwarded.__struct_fields__.index("parts")
_ECHOED = 4
"""One in so many of a rank's heartbeats. That is one each 2 s, and a rank is silent after 5 s by default."""


def encode_compact(frame: Frame) -> bytes:
    """MessagePack, with each text stored once and trailing defaults left out."""
    table: dict[str, int] = {}
    return encode_rows(frame, compact_events(frame.events, table), table)


def compact_events(events: Iterable[Event], table: dict[str, int]) -> list[Any]:
    """A row for each. Their texts go into the table."""
    rows = []
    # Trimming is spelled out: this loop sees every event.
    for event in events:
        tag, texts, defaults = _LAYOUTS[type(event)]
        row = [tag, *astuple(event)]
        last = len(row) - 1
        while row[last] == defaults[last]:
            last -= 1
        for position in texts:
            text = row[position]
            if text is not None:
                row[position] = table.setdefault(text, len(table))
        rows.append(row[: last + 1])
    return rows


def encode_rows(frame: Frame, rows: list[Any], table: dict[str, int]) -> bytes:
    """The frame with these rows for its events."""
    header = _fitted(replace(frame, events=[], strings=list(table)))
    header.events, header.progress = rows, [_trimmed(progress) for progress in header.progress]
    return msgspec.msgpack.encode(_trimmed(header))


def encode_summaries(job: str, partition: int, contents: Sequence[Summary | Heartbeats]) -> bytes:
    """A record of the internal topic."""
    summaries: list[Any] = [packed(s) if type(s) is Summary and s.calls and is_of_large_job(s) else s for s in contents]
    has_large = any(type(s) is not Summary or is_of_large_job(s) for s in summaries)
    parts = parts_of(summaries) if has_large else []
    if all(isinstance(part, list) for part in parts):
        record = Forwarded(VERSION, job, partition, [_short(s) for s in summaries])
        return msgspec.msgpack.encode(astuple(record)[:_PARTS_AT])
    return msgspec.msgpack.encode(Forwarded(VERSION, job, partition, _echoes(parts), parts=parts))


def encode_one(partition: int, summary: Summary | Heartbeats) -> bytes:
    """A record that only this release will read."""
    if isinstance(summary, Heartbeats):
        return msgspec.msgpack.encode(Forwarded(VERSION, "", partition, parts=[summary]))
    return encode_summaries("", partition, [summary])


def _echoes(parts: list[list[Summary] | Heartbeats]) -> list[Summary]:
    """What a stage 2 that reads no columns needs, so that it takes no rank for silent and no job for lost.

    Ranks take turns, so that some rank tells of each step as it ends.
    """
    echoes: list[Summary] = []
    for part in parts:
        if isinstance(part, list):
            echoes += [replace(s, calls=[], kinds=[], rows=b"", step_times=[], samples=()) for s in part]
        else:
            echoes += [
                bare_summary_at(part, at) for at, n in enumerate(map(add, part.seq, part.rank)) if not n % _ECHOED
            ]
    return list(map(_short, echoes))


def _short(s: Summary) -> Summary:
    return replace(s, progress=short_rows(s.progress), unreached=unreached_of(s.progress)) if s.progress else s


def encode_readable(frame: Frame) -> bytes:
    """One line of JSON, without the newline."""
    header = _fitted(replace(frame, events=[]))
    header.events = frame.events
    readable = to_readable(header)
    for event, mirror in zip(frame.events, readable.events, strict=True):
        for position in _LAYOUTS[type(event)][1]:
            name = event.__struct_fields__[position - 1]
            if text := getattr(event, name):
                setattr(mirror, name, _fitted(text))
    return msgspec.json.encode(readable)


def _trimmed(struct: Frame | Progress) -> list[Any]:
    row, defaults = list(astuple(struct)), _HEADER_DEFAULTS[type(struct)]
    while row[-1] == defaults[len(row) - 1]:
        row.pop()
    return row


def _fitted(value: Any) -> Any:
    """A copy whose strings are short enough, and are UTF-8 even if they came from a file name that is not."""
    if isinstance(value, str):
        return value[:MAX_TEXT].encode(errors="replace").decode()
    if isinstance(value, Struct):
        return type(value)(*map(_fitted, astuple(value)))
    if isinstance(value, list | tuple):
        return type(value)([_fitted(item) for item in value])
    if isinstance(value, dict):
        return {_fitted(key): count for key, count in value.items()}
    return value
