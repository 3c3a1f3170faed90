"""Parses an Ascend timeline (`trace_view.json`, `msprof_*.json`) into plain records.

A timeline is a Chrome trace whose "processes" are layers: the framework's, CANN's host spans, the device's tasks, and
the collective library's ops with their steps. A `connection_id` ties a device record to the host span that queued it.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Raw, Struct

from launchtree.importers._numbers import natural
from launchtree.importers.ascend._records import Op, Slice, Span, Timeline, Transfer
from launchtree.wire._limits import MAX_INTEGER, MAX_RANK, MAX_TEXT

_NO_ID = 2**32 - 1
_MAX_MICROSECONDS = MAX_INTEGER // 2000


class _Event(Struct, gc=False):
    """Times and arguments stay raw: most events need neither, and a double cannot hold a time."""

    ph: str = ""
    name: str = ""
    pid: int | str | None = None
    tid: int | str | None = None
    ts: Raw = Raw(b"null")
    dur: Raw = Raw(b"null")
    args: Raw = Raw(b"null")


class _Document(Struct, rename="camel"):
    trace_events: list[_Event] = []


_document = msgspec.json.Decoder(list[_Event] | _Document)
_arguments = msgspec.json.Decoder(dict[str, Any] | None)
_FRAMEWORK_SPANS = ("ProfilerStep#", "enumerate(DataLoader)")
_NOT_FINITE = re.compile(rb'":(?<=[\w)%]":)\s*-?(?:NaN|Infinity)\b')


Names = dict[tuple[str, int | str | None, int | str | None], str]
"""Of layers and rows. A later file of an export may rely on an earlier one's."""


def parse_timeline(data: bytes, names: Names) -> Timeline:
    events, warnings = _read_or_mend(data)
    names |= {
        (event.name, event.pid, event.tid if event.name == "thread_name" else None): _text(_args(event).get("name"))
        for event in events
        if event.ph == "M" and event.name in ("process_name", "thread_name")
    }
    layers = {pid: name for (kind, pid, _), name in names.items() if kind == "process_name"}
    timeline = Timeline(warnings=warnings)
    for event in events:
        if event.ph != "X":
            continue
        layer = layers.get(event.pid)
        try:
            if layer == "Ascend Hardware":
                timeline.slices.append(_slice(event))
            elif layer == "CANN":
                timeline.host.append(_host_span(event))
            elif layer in ("HCCL", "Communication"):
                _add_communication(timeline, event, names.get(("thread_name", event.pid, event.tid), ""))
            elif event.name.startswith(_FRAMEWORK_SPANS):
                timeline.framework.append(Span(_id(event.tid) or 0, *_times(event), _text(event.name)))
                timeline.pid = _id(event.pid)
        except (ArithmeticError, ValueError, msgspec.ValidationError):
            timeline.dropped["bad_record"] += 1
    return timeline


def _events(data: bytes) -> list[_Event]:
    document = _document.decode(data if data.isascii() else data.decode(errors="replace"))
    return document if isinstance(document, list) else document.trace_events


def _read_or_mend(data: bytes) -> tuple[list[_Event], list[str]]:
    """torch_npu writes a list in two goes, of which the second may be empty or never come, and it lets NaN through."""
    try:
        return _events(data), []
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError as error:
        fault = str(error)
    warning = "warning: the profiler wrote invalid JSON, which was mended"
    data = _NOT_FINITE.sub(b'":null', data).rstrip()
    if not data.endswith(b"]"):
        warning += ": the list of events is not closed, so later ones may be missing"
    data = data.removesuffix(b"]").rstrip().removesuffix(b",") + b"]"
    try:
        return _events(data), [warning]
    except msgspec.DecodeError:
        raise msgspec.DecodeError(fault) from None


def _slice(event: _Event) -> Slice:
    args = _args(event)
    return Slice(
        _device(event),
        _id(args.get("Physic Stream Id", args.get("Stream Id", event.tid))) or 0,
        _id(args.get("Batch Id")) or 0,
        _id(args.get("Task Id")) or 0,
        _id(args.get("Subtask Id")),
        *_times(event),
        name=_text(event.name),
        type=_text(args.get("Task Type")),
        connection=_id(args.get("connection_id")),
        in_graph=_id(args.get("Model Id")) is not None,
    )


def _host_span(event: _Event) -> Span:
    args = _args(event)
    prefix, _, name = event.name.rpartition("@")
    level = (_text(args.get("level")) or prefix).lower()
    if level == "node" and (item := _text(args.get("item_id"))) not in ("", "0"):
        name = item
    return Span(
        _id(event.tid) or 0,
        *_times(event),
        name=_text(name),
        level="communication" if level == "hccl" else level,
        mode=_text(args.get("Mode")),
        connection=_id(args.get("connection_id")),
    )


def _add_communication(timeline: Timeline, event: _Event, row_name: str) -> None:
    args = _args(event)
    device, row, (begin_ns, end_ns) = _device(event), _id(event.tid) or 0, _times(event)
    if "task type" in args or "dst rank" in args or row_name.startswith("Prow"):
        rank, peer = _id(args.get("src rank"), MAX_RANK), _id(args.get("dst rank"), MAX_RANK)
        if rank is not None and peer is not None and rank != peer:
            remote = args.get("transport type") in ("RDMA", "ROCE") or "ROCE" in _text(args.get("link type"))
            timeline.transfers.append(Transfer(device, row, end_ns, rank, peer, remote))
        return
    op = Op(
        device,
        row,
        row_name,
        begin_ns,
        end_ns,
        _text(event.name),
        connection=_id(args.get("connection_id")),
        in_graph=_id(args.get("model id")) is not None,
        count=_id(args.get("count")),
        dtype=_text(args.get("data_type")),
        algorithm=_text(args.get("alg_type")),
        group_size=_id(args.get("rank_size"), MAX_RANK) or None,
    )
    timeline.ops.append(op)


def move_transfers_to_their_ops_row(timeline: Timeline) -> None:
    """A group's planes are the rows that follow the row of its ops."""
    rows = defaultdict(list)
    for device, row in sorted({(op.device, op.row) for op in timeline.ops}):
        rows[device].append(row)
    for transfer in timeline.transfers:
        if index := bisect_right(rows[transfer.device], transfer.row):
            transfer.row = rows[transfer.device][index - 1]


def _args(event: _Event) -> dict[str, Any]:
    args: dict[str, Any] | None = _arguments.decode(event.args)
    return args or {}


def _times(event: _Event) -> tuple[int, int]:
    begin_ns = _nanoseconds(event.ts)
    return begin_ns, begin_ns + _nanoseconds(event.dur)


def _nanoseconds(raw: Raw) -> int:
    microseconds = Decimal(bytes(raw).strip(b'"').decode())
    if not 0 <= microseconds <= _MAX_MICROSECONDS:
        raise ValueError("time out of range")
    return round(microseconds * 1000)


def _device(event: _Event) -> int:
    """msprof keeps the device in the low five bits of a layer's process id."""
    return (_id(event.pid) or 0) % 32


def _id(value: object, limit: int = MAX_INTEGER) -> int | None:
    """A number, unless it is one of the vendor's ways to write "none"."""
    number = natural(value, limit)
    return None if number == _NO_ID else number


def _text(value: object) -> str:
    return value[:MAX_TEXT] if isinstance(value, str) and value != "N/A" else ""
