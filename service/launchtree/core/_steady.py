"""The extension's way from a fetch's bytes to columns, on which a frame becomes no `Frame` and no `Summary`.

Nearly all frames of a large job are steady: the next of a known source, with the header of the one before, and with
no ending, membership or snapshot. After a frame has gone the general way, the extension is told what the next would
look like. It takes those that do, and the results are the same, which a test holds it to.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from heapq import merge
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import msgspec

from launchtree.core._native import NativeJoiner, add_sums
from launchtree.core._source import Source
from launchtree.core.measure._summarising import WORKING
from launchtree.core.measure._tallies import JobTally
from launchtree.wire._endings import Stack
from launchtree.wire._events import Event, StepTag
from launchtree.wire._frames import UNCOVERED, WINDOW, Frame
from launchtree.wire._heartbeats import SPAN_NS, may_share_columns, packed_process
from launchtree.wire._summaries import Heartbeats, StepTime

with suppress(ImportError):
    import launchtree_native as native

_Columns = Any
Taken = tuple[Source, _Columns, int, bytes, int, list[Event]]
"""Of a frame: its source, the columns that have it, its arrival, its trees, their count, and its step tags."""
_HEADER = slice(Frame.__struct_fields__.index("attempt"), Frame.__struct_fields__.index("sent_ns"))


class _Form(NamedTuple):
    heartbeats: type = Heartbeats
    step_time: type = StepTime
    stack_from: Callable[[bytes], Stack] = lru_cache(512)(msgspec.msgpack.Decoder(Stack).decode)
    span_ns: int = SPAN_NS


class _Expected(NamedTuple):
    source: Source
    joiner: object
    columns: _Columns
    process: bytes
    header: bytes
    drops_and_phase: bytes
    rank: int
    is_paused: bool


class SteadySources:
    def __init__(self) -> None:
        self._compiled = native.Steady(StepTag)
        self._columns: WeakValueDictionary[object, _Columns] = WeakValueDictionary()
        """By job and header, while any source's frames would go there."""
        self._untaken: dict[str, dict[_Columns, None]] = {}
        """By job."""
        self._unsettled: dict[_Columns, JobTally] = {}

    def __len__(self) -> int:
        return len(self._compiled)

    def expect_next(self, source: Source, frame: Frame) -> None:
        if not may_share_columns(frame) or UNCOVERED in frame.capabilities or WINDOW in frame.attempt:
            return
        if source.measurer.beside_live or frame.seq != source.memory.seen.highest or frame.rank != source.header.rank:
            return
        assert isinstance(source.joiner, NativeJoiner)
        phase = None if frame.phase in WORKING else frame.phase
        shared = (frame.attempt, frame.world_size, frame.capabilities, phase)
        if (columns := self._columns.get((frame.job, shared))) is None:
            columns = self._columns[frame.job, shared] = native.Columns(shared, _Form())
        texts = (
            packed_process(frame),
            _fields(*msgspec.structs.astuple(frame)[_HEADER]),
            _fields(frame.dropped, frame.phase),
        )
        expected = _Expected(source, source.joiner.compiled, columns, *texts, frame.rank, phase is not None)
        self._compiled.expect(_key_of(frame), frame.seq, expected)

    def forget(self, source: Source) -> None:
        if len(self._compiled):
            self._compiled.forget(_key_of(source.header))

    def consume(self, frames: Iterable[tuple[bytes, int]], taken: list[Taken]) -> bytes | None:
        """Returns the last frame that it has taken, if that still needs a summary of its own."""
        return self._compiled.consume(frames, taken)

    def note_used(self, columns: _Columns, job: str, tally: JobTally) -> None:
        self._untaken.setdefault(job, {})[columns], self._unsettled[columns] = None, tally

    def jobs(self) -> list[str]:
        """Those that have something to take."""
        return list(self._untaken)

    def take(self, job: str) -> list[Heartbeats]:
        """In the log's order, also where its ranks have different headers."""
        taken = [columns.take() for columns in self._untaken.pop(job, ())]
        return list(merge(*taken, key=lambda beats: beats.arrived_ns[0])) if taken else []

    def settle_counts(self) -> None:
        unsettled, self._unsettled = self._unsettled, {}
        for columns, tally in unsettled.items():
            add_sums(columns.take_sums(), tally, 0)


def _key_of(frame: Frame) -> bytes:
    return _fields(frame.version, frame.job, frame.rank, frame.source)


def _fields(*values: object) -> bytes:
    """As they stand in a frame."""
    return msgspec.msgpack.encode(values)[1:]
