"""Readable frames, one to a line. They are passed on as they stand: gaps and duplicates are the core's to judge."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from launchtree.importers._files import opened, shown
from launchtree.importers._formats import json_fault
from launchtree.importers._trace import InputError
from launchtree.wire._decoding import FrameError, decode_frame
from launchtree.wire._frames import Frame
from launchtree.wire._limits import MAX_FRAME_BYTES, MAX_INTEGER

_HEADER_KEYS = [re.compile(rb'"%s"\s*:' % key) for key in (b"version", b"job", b"source", b"seq")]
_EVENTS_FIRST = re.compile(rb'"events"\s*:\s*\[\s*\{[^{}]*"kind"\s*:')
_MAX_REASONS = 32


def holds_frames(head: bytes) -> bool:
    return head.startswith(b"{") and (all(key.search(head) for key in _HEADER_KEYS) or bool(_EVENTS_FIRST.search(head)))


def read_frames(path: Path) -> Iterator[Frame]:
    """Yield the frame of every good line, and then raise for the first bad one."""
    skipped: dict[str, Counter[str]] = {}
    counted: set[tuple[str, int]] = set()
    first_fault, faults = "", 0
    for number, line in enumerate(_lines(path), 1):
        if not line:
            continue
        try:
            frame, skips = decode_frame(line)
        except FrameError as error:
            cause = json_fault(str(error))
            if not cause.startswith(("cut short", "invalid JSON")):
                cause = f"not a frame: {cause}"
            first_fault = first_fault or f"{shown(path)}: line {number}: {cause}"
            faults += 1
            continue
        if skips and (frame.source, frame.seq) not in counted:
            counted.add((frame.source, frame.seq))
            skipped.setdefault(frame.source, Counter()).update(skips)
        if frame.source in skipped:
            frame.dropped = _with_skipped(frame.dropped, skipped[frame.source])
        yield frame
    if faults:
        raise InputError(first_fault + (f" (the first of {faults:,} bad lines)" if faults > 1 else ""))


def _lines(path: Path) -> Iterator[bytes]:
    """Stripped lines. Of one too long to be a frame, only enough is held to have it refused."""
    limit = MAX_FRAME_BYTES + 16
    with opened(path) as file:
        while line := file.readline(limit):
            rest = line
            while len(rest) == limit and not rest.endswith(b"\n"):
                rest = file.readline(limit)
            yield line.removeprefix(codecs.BOM_UTF8).strip()


def _with_skipped(dropped: dict[str, int], skipped: Counter[str]) -> dict[str, int]:
    """The sum of both, within a frame's limits."""
    counts = skipped.copy()
    for reason, count in dropped.items():
        counts[reason if reason in counts or len(counts) < _MAX_REASONS - 1 else "other"] += count
    return {reason: min(count, MAX_INTEGER) for reason, count in counts.items()}
