"""Frames to bytes."""

from typing import Any

import msgspec
from msgspec.structs import astuple, fields

from launchtree.wire._events import KINDS
from launchtree.wire._frames import Frame
from launchtree.wire._limits import MAX_TEXT
from launchtree.wire._readable import text_fields, to_readable

_LAYOUTS: dict[type, tuple[Any, tuple[int, ...], list[Any]]] = {
    struct: (
        struct.__struct_config__.tag,
        tuple(1 + struct.__struct_fields__.index(name) for name in text_fields(struct)),
        [msgspec.NODEFAULT, *(field.default for field in fields(struct))],
    )
    for struct in KINDS
}
"""Per kind: its tag, where in its row the texts are, and each position's default."""


def encode_compact(frame: Frame) -> bytes:
    """MessagePack, with each text stored once and trailing defaults left out."""
    table: dict[str, int] = {}
    rows = []
    for event in frame.events:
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
    strings = [text[:MAX_TEXT] for text in table]
    return msgspec.msgpack.encode(msgspec.structs.replace(frame, events=rows, strings=strings))


def encode_readable(frame: Frame) -> bytes:
    """One line of JSON, without the newline."""
    readable = to_readable(frame)
    for event, mirror in zip(frame.events, readable.events, strict=True):
        for position in _LAYOUTS[type(event)][1]:
            name = event.__struct_fields__[position - 1]
            if text := getattr(event, name):
                setattr(mirror, name, text[:MAX_TEXT])
    return msgspec.json.encode(readable)
