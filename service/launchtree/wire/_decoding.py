"""Bytes to frames.

A frame is first decoded in one strict, typed pass. Only if that fails does a slower pass go through it event by
event, so that what a later producer added, or one bad event, costs nothing else in the frame.
"""

import codecs
from collections import Counter
from collections.abc import Mapping
from typing import Any

import msgspec

from launchtree.wire import _readable
from launchtree.wire._events import KINDS, Communication, Execution, Launch, Task
from launchtree.wire._frames import Frame, Progress
from launchtree.wire._limits import MAX_EVENTS, MAX_FRAME_BYTES, VERSION


class FrameError(ValueError):
    """The sender's fault: these bytes are no usable frame. `reason` is the label that it is counted under."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


_compact = msgspec.msgpack.Decoder(Frame)
_json = msgspec.json.Decoder(_readable.FRAME)
_TEXTS = {struct: _readable.text_fields(struct) for struct in KINDS}
_BY_TAG: dict[Any, Any] = {struct.__struct_config__.tag: struct for struct in KINDS}
_BY_KIND: dict[Any, Any] = {KINDS[struct]: mirror for struct, mirror in _readable.EVENTS.items()}
_ARRAY_MARKERS = frozenset([*range(0x90, 0xA0), 0xDC, 0xDD])
_EVENTS_AT = Frame.__struct_fields__.index("events")
_PROGRESS_AT = Frame.__struct_fields__.index("progress")


def decode_frame(data: bytes) -> tuple[Frame, Mapping[str, int]]:
    """Decode either encoding. Returns the frame and what was skipped in it, by reason."""
    if len(data) > MAX_FRAME_BYTES:
        raise FrameError("frame_too_large", f"a frame may have {MAX_FRAME_BYTES} bytes, not {len(data)}")
    if not data:
        raise FrameError("bad_frame", "it is empty")
    skipped: Counter[str] = Counter()
    try:
        if data[0] in _ARRAY_MARKERS:
            frame = _decode_compact(data, skipped)
        else:
            frame = _decode_readable(data.removeprefix(codecs.BOM_UTF8), skipped)
    except (msgspec.DecodeError, UnicodeError, RecursionError, OverflowError, TypeError) as error:
        raise FrameError("bad_frame", str(error)) from None
    _check_version(frame.version)
    return frame, skipped


def _check_version(version: object) -> None:
    if type(version) is int and version != VERSION:
        raise FrameError("unsupported_version", f"its version is {version}, and this release reads version {VERSION}")


def _decode_compact(data: bytes, skipped: Counter[str]) -> Frame:
    try:
        frame = _compact.decode(data)
    except msgspec.ValidationError:
        row = msgspec.msgpack.decode(data)
        _check_version(row[0] if row else None)
        row = _known(row, Frame, skipped)
        events = []
        if len(row) > _EVENTS_AT and isinstance(row[_EVENTS_AT], list):
            events, row[_EVENTS_AT] = row[_EVENTS_AT], []
        if len(row) > _PROGRESS_AT and isinstance(row[_PROGRESS_AT], list):
            row[_PROGRESS_AT] = [_known(progress, Progress, skipped) for progress in row[_PROGRESS_AT]]
        frame = msgspec.convert(row, Frame)
        tags = (event[0] if isinstance(event, list) and event else None for event in events)
        frame.events = _salvage(events, tags, _BY_TAG, skipped)
    _resolve_texts(frame, skipped)
    return frame


def _decode_readable(data: bytes, skipped: Counter[str]) -> Frame:
    try:
        readable = _json.decode(data)
    except msgspec.ValidationError:
        header = msgspec.json.decode(data, type=dict[str, Any])
        _check_version(header.get("version"))
        header = _known(header, _readable.FRAME, skipped)
        events = header.pop("events") if isinstance(header.get("events"), list) else []
        if isinstance(header.get("progress"), list):
            header["progress"] = [_known(progress, _readable.PROGRESS, skipped) for progress in header["progress"]]
        readable = msgspec.convert(header, _readable.FRAME)
        kinds = (event.get("kind") if isinstance(event, dict) else None for event in events)
        readable.events = _salvage(events, kinds, _BY_KIND, skipped)
    return _readable.from_readable(readable)


def _known(value: Any, struct: Any, skipped: Counter[str]) -> Any:
    """Cut a row or an object down to the fields that `struct` has."""
    names, tagged = struct.__struct_fields__, struct.__struct_config__.tag is not None
    known: Any
    if isinstance(value, list):
        known = value[: len(names) + tagged]
    elif isinstance(value, dict):
        known = {name: field for name, field in value.items() if name in names or (tagged and name == "kind")}
    else:
        return value
    if len(known) < len(value):
        skipped["unknown_field"] += len(value) - len(known)
    return known


def _salvage(events: list[Any], tags: Any, structs: dict[Any, Any], skipped: Counter[str]) -> list[Any]:
    if len(events) > MAX_EVENTS:
        raise FrameError("frame_too_large", f"a frame may have {MAX_EVENTS} events, not {len(events)}")
    kept = []
    for event, tag in zip(events, tags, strict=True):
        if type(tag) not in (int, str):
            skipped["bad_event"] += 1
        elif tag not in structs:
            skipped["unknown_kind"] += 1
        else:
            try:
                kept.append(msgspec.convert(_known(event, structs[tag], skipped), structs[tag]))
            except msgspec.ValidationError:
                skipped["bad_event"] += 1
    return kept


def _resolve_texts(frame: Frame, skipped: Counter[str]) -> None:
    strings, frame.strings = frame.strings, []
    bad = set()
    event: Any
    # The commonest kinds are spelled out: this loop sees every event.
    for event in frame.events:
        kind = type(event)
        if kind is Execution:
            continue
        try:
            if kind is Task or kind is Launch or kind is Communication:
                if type(event.name) is int:
                    event.name = strings[event.name]
            else:
                for name in _TEXTS[kind]:
                    if type(index := getattr(event, name)) is int:
                        setattr(event, name, strings[index])
        except IndexError:
            bad.add(id(event))
    if bad:
        skipped["bad_event"] += len(bad)
        frame.events = [event for event in frame.events if id(event) not in bad]
