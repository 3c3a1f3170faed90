"""Bytes to frames, and to the records of the internal topic.

A frame is first decoded at once, strictly and with types. Only if that fails is it gone through event by
event, so that what a later producer added, or one bad event, costs nothing else in the frame. That slower way keeps
values as raw bytes until their type is known: unpacked blindly, 16 MiB of empty arrays would take a gigabyte.
"""

import codecs
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw
from msgspec.structs import astuple, replace

from launchtree.wire import _readable
from launchtree.wire._events import KINDS, Communication, Execution, Launch, Operator, OpInfo, Task
from launchtree.wire._frames import Frame, Progress
from launchtree.wire._heartbeats import flaw_of
from launchtree.wire._limits import MAX_EVENTS, MAX_FRAME_BYTES, MAX_PROGRESS, VERSION
from launchtree.wire._packing import ROW
from launchtree.wire._sharing import share_names, shared
from launchtree.wire._summaries import Forwarded, Heartbeats
from launchtree.wire._unreached import with_unreached


class FrameError(ValueError):
    """The sender's fault: these bytes are no usable frame. `reason` is the label that it is counted under."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


_Skipped = defaultdict[str, int]
_compact = msgspec.msgpack.Decoder(Frame)
_forwarded = msgspec.msgpack.Decoder(Forwarded)
_with_parts: Any = msgspec.msgpack.Decoder(
    msgspec.defstruct("Forwarded", [("summaries", Raw, Raw())], bases=(Forwarded,))
)
_WITHOUT_PARTS = bytes([0x90 + Forwarded.__struct_fields__.index("parts")])
_json = msgspec.json.Decoder(_readable.FRAME)
_TEXTS = {struct: _readable.text_fields(struct) for struct in KINDS}
_BY_TAG: dict[Any, Any] = {struct.__struct_config__.tag: struct for struct in KINDS}
_BY_KIND: dict[Any, Any] = {KINDS[struct]: mirror for struct, mirror in _readable.EVENTS.items()}
_ARRAY_MARKERS = frozenset([*range(0x90, 0xA0), 0xDC, 0xDD])
_EVENTS_AT = Frame.__struct_fields__.index("events")
_PROGRESS_AT = Frame.__struct_fields__.index("progress")
_ROW: Any = Annotated[list[Raw], Meta(max_length=1024)]
_OBJECT: Any = dict[str, Raw]
_EVENTS: Any = Annotated[list[Raw], Meta(max_length=MAX_EVENTS)]
_ENTRIES: Any = Annotated[list[Raw], Meta(max_length=MAX_PROGRESS)]
_MAX_COMMAS = MAX_FRAME_BYTES // 8
"""JSON does not say how long an array is before it has been read. Fields with names take more than 8 bytes each."""


def decode_frame(data: bytes) -> tuple[Frame, Mapping[str, int]]:
    """Decode either encoding. Returns the frame and what was skipped in it, by reason."""
    if len(data) > MAX_FRAME_BYTES:
        raise FrameError("frame_too_large", f"a frame may have {MAX_FRAME_BYTES} bytes, not {len(data)}")
    if not data:
        raise FrameError("bad_frame", "it is empty")
    skipped: _Skipped = defaultdict(int)
    try:
        if data[0] in _ARRAY_MARKERS:
            frame = _decode_compact(data, skipped)
        else:
            frame = _decode_readable(data.removeprefix(codecs.BOM_UTF8), skipped)
    except (msgspec.DecodeError, UnicodeError, RecursionError, OverflowError, TypeError) as error:
        raise FrameError("bad_frame", str(error)) from None
    _check_version(frame.version)
    return frame, skipped


def decode_forwarded(data: bytes) -> Forwarded:
    """A record of the internal topic. One of another version may have any shape."""
    try:
        try:
            record = _decode_record(data)
        except msgspec.ValidationError:
            row = msgspec.msgpack.decode(data, type=_ROW)
            _check_version(_label(msgspec.msgpack, row[0]) if row else None)
            raise
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise FrameError("bad_summary", str(error)) from None
    _check_version(record.version)
    summaries = [s for part in record.parts or [record.summaries] if isinstance(part, list) for s in part]
    for part in record.parts:
        if isinstance(part, Heartbeats) and (flaw := flaw_of(part)):
            raise FrameError("bad_summary", flaw)
    share_names(summaries)
    for summary in summaries:
        if len(summary.rows) % ROW.size:
            raise FrameError("bad_summary", "its packed calls are cut short")
        if summary.unreached:
            summary.progress, summary.unreached = with_unreached(summary.progress, summary.unreached), {}
    return record


def _decode_record(data: bytes) -> Forwarded:
    """Beside parts, `summaries` is skipped unread. A record with too few fields to have any is read at once."""
    if data[:1] > _WITHOUT_PARTS and (record := _with_parts.decode(data)).parts:
        return replace(Forwarded(*astuple(record)), summaries=[])
    return _forwarded.decode(data)


def _check_version(version: object) -> None:
    if type(version) is int and version != VERSION:
        raise FrameError("unsupported_version", f"its version is {version}, and this release reads version {VERSION}")


def _decode_compact(data: bytes, skipped: _Skipped) -> Frame:
    try:
        frame = _compact.decode(data)
    except msgspec.ValidationError:
        codec, events = msgspec.msgpack, None
        row = codec.decode(data, type=_ROW)
        _check_version(_label(codec, row[0]) if row else None)
        row = _known(row, Frame, skipped)
        if len(row) > _EVENTS_AT and memoryview(row[_EVENTS_AT])[0] in _ARRAY_MARKERS:
            events, row[_EVENTS_AT] = row[_EVENTS_AT], []
        if len(row) > _PROGRESS_AT:
            with suppress(msgspec.ValidationError):  # The next step says what is wrong, and where.
                entries = codec.decode(row[_PROGRESS_AT], type=_ENTRIES)
                row[_PROGRESS_AT] = [_known(codec.decode(entry, type=_ROW), Progress, skipped) for entry in entries]
        frame = _compact.decode(codec.encode(row))
        if events is not None:
            frame.events = _salvage(codec, events, _ROW, 0, _BY_TAG, skipped)
    _resolve_texts(frame, skipped)
    return frame


def _decode_readable(data: bytes, skipped: _Skipped) -> Frame:
    try:
        readable = _json.decode(data)
    except msgspec.ValidationError:
        if data.count(b",") > _MAX_COMMAS:
            raise FrameError("frame_too_large", "it has more values than a frame's events can have") from None
        codec, events = msgspec.json, None
        header: dict[str, Any] = codec.decode(data, type=_OBJECT)
        _check_version(_label(codec, header["version"]) if "version" in header else None)
        header = _known(header, _readable.FRAME, skipped)
        if "events" in header and memoryview(header["events"])[0] == ord("["):
            events = header.pop("events")
        if "progress" in header:
            with suppress(msgspec.ValidationError):
                entries = (
                    codec.decode(entry, type=_OBJECT) for entry in codec.decode(header["progress"], type=_ENTRIES)
                )
                header["progress"] = [_known(entry, _readable.PROGRESS, skipped) for entry in entries]
        readable = _json.decode(codec.encode(header))
        if events is not None:
            readable.events = _salvage(codec, events, _OBJECT, "kind", _BY_KIND, skipped)
    return _readable.from_readable(readable)


def _label(codec: Any, raw: Raw) -> Any:
    """A version or a kind. None if it is neither a number nor a text."""
    try:
        return codec.decode(raw, type=int | str)
    except msgspec.ValidationError:
        return None


def _known(value: Any, struct: Any, skipped: _Skipped) -> Any:
    """Cut a row or an object down to the fields that `struct` has."""
    names, tagged = struct.__struct_fields__, struct.__struct_config__.tag is not None
    known: Any
    if isinstance(value, list):
        known = value[: len(names) + tagged]
    else:
        known = {name: field for name, field in value.items() if name in names or (tagged and name == "kind")}
    if len(known) < len(value):
        skipped["unknown_field"] += len(value) - len(known)
    return known


def _salvage(
    codec: Any, array: Raw, shape: Any, tag_at: int | str, structs: dict[Any, Any], skipped: _Skipped
) -> list[Any]:
    try:
        events = codec.decode(array, type=_EVENTS)
    except msgspec.ValidationError:
        raise FrameError("frame_too_large", f"a frame may have no more than {MAX_EVENTS} events") from None
    kept, split = [], codec.Decoder(shape).decode
    for raw in events:
        try:
            event = split(raw)
            tag = _label(codec, event[tag_at])
            if tag in structs:
                kept.append(codec.decode(codec.encode(_known(event, structs[tag], skipped)), type=structs[tag]))
            else:
                skipped["bad_event" if tag is None else "unknown_kind"] += 1
        except (msgspec.ValidationError, LookupError):
            skipped["bad_event"] += 1
    return kept


def _resolve_texts(frame: Frame, skipped: _Skipped) -> None:
    strings, frame.strings, bad = shared(frame.strings), [], set()
    event: Any
    # This loop sees every event. A branch for each common kind lets the interpreter specialise it to that struct.
    for event in frame.events:
        kind = type(event)
        try:
            if kind is Operator:
                if event.parameters is None and event.inputs is None and event.outputs is None:
                    event.name, event.phase = strings[event.name], strings[event.phase]
                    continue
            elif kind is Execution:
                continue
            elif kind is Task:
                if event.name is not None:
                    event.name = strings[event.name]
                continue
            elif kind is Launch:
                event.name = strings[event.name]
                continue
            elif kind is Communication:
                if event.name is not None:
                    event.name = strings[event.name]
                continue
            elif kind is OpInfo and event.algorithm is None and event.dtype is not None and event.group is not None:
                event.op, event.group, event.dtype = strings[event.op], strings[event.group], strings[event.dtype]
                continue
        except (TypeError, IndexError):
            pass  # a string in place, a null, or an index out of range
        for name in _TEXTS[kind]:
            if type(index := getattr(event, name)) is int:
                if index < len(strings):
                    setattr(event, name, strings[index])
                else:
                    bad.add(id(event))
    if bad:
        skipped["bad_event"] += len(bad)
        frame.events = [event for event in frame.events if id(event) not in bad]
