"""Stage 1 on one partition of the events topic."""

import time
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from launchtree.broker._topics import EVENTS, PROGRESS, REJECTED, TREES
from launchtree.core._outages import Outages
from launchtree.core._stage1 import Stage1
from launchtree.stream._outbox import LOG_APPEND_TIME, Outbox
from launchtree.stream._process import Process, fault_of
from launchtree.wire._decoding import FrameError
from launchtree.wire._encoding import encode_compact, encode_summaries
from launchtree.wire._heartbeats import summaries_in
from launchtree.wire._limits import VERSION
from launchtree.wire._summaries import Heartbeats, Summary
from launchtree.wire._trees import TreeBatch
from launchtree.wire._waited import waited_ns

_BATCH_BYTES = 900_000
"""Below the default limits of the user's own consumers."""
_TREE_BATCH = msgspec.json.encode(TreeBatch(VERSION, [])).replace(b"[]", b"[%b]")
_LONGEST_RUN = 64
_CLOSING_SECONDS = 1
_RECONNECT_SECONDS = 60
"""In an outage no source could be heard, so after one they get this long before any is taken for dead."""


class Stage1Worker:
    def __init__(self, partition: int, process: Process, outbox: Outbox) -> None:
        self.stage = self.state = Stage1(
            process.tallies, trees=process.settings.publish_trees, native=process.settings.native
        )
        self.watermark_ns = 0
        """The time, on the brokers' clock, up to which this partition's summaries have been sent."""
        self._outages = Outages(self.stage, process.watermark_ns)
        self._reached_ns = 0
        self._partition = partition
        self._process = process
        self._outbox = outbox
        self._close_at = 0.0
        self._rejected: list[tuple[Any, FrameError]] = []

    def consume_run(self, records: Sequence[Any], start: int) -> int:
        if not self.stage.has_steady_sources:
            return 0
        frames = ((record.value or b"", self._arrival_of(record)) for record in records[start : start + _LONGEST_RUN])
        count, faults = self._outages.consume_steady(frames)
        for place, bug in faults.items():
            self.reject(records[start + place], fault_of(bug))
        return count

    def consume(self, record: Any) -> None:
        arrived_ns = self._arrival_of(record)
        try:
            frame, skipped, events = self.stage.decode(record.value or b"")
        except FrameError as error:
            self._outages.advance(arrived_ns)
            self.reject(record, error)
        else:
            self._outages.consume(frame, skipped, arrived_ns, waited_ns(record.headers), events)

    def reject(self, record: Any, error: FrameError) -> None:
        self._process.reject(f"record {record.offset} of {record.topic}[{record.partition}]", error)
        self._rejected.append((record, error))

    def is_savable(self) -> bool:
        return not self._outages.is_waiting

    def note_gap(self) -> None:
        self.stage.note_gap()

    def first_offset(self, position: int) -> int:
        return position

    def go_back(self, *, at_end: bool) -> None:
        return None

    async def publish(self, caught_up_ns: int | None) -> None:
        rejected, self._rejected = self._rejected, []
        for record, error in rejected:
            origin = {"topic": record.topic, "partition": record.partition, "offset": record.offset}
            headers = {"reason": error.reason, "detail": str(error)[:1000], **origin}
            await self._outbox.send(
                REJECTED, (record.key or b"")[:1024], (record.value or b"")[:_BATCH_BYTES], headers=headers
            )
        idle_ns = 0 if caught_up_ns is None else self._idle_until_ns(caught_up_ns)
        if idle_ns:
            self._outages.advance(idle_ns)
        for job, summaries in self.stage.take_summaries().items():
            await self._send_summaries(job, summaries)
        self.watermark_ns = self._outages.watermark_ns
        before_ns, self._reached_ns = self._reached_ns, self._outages.reached_ns
        timeout_seconds = self._process.settings.source_timeout_seconds
        if self._reached_ns - before_ns > timeout_seconds * 1e9 / 2:
            self._close_at = time.monotonic() + min(timeout_seconds, _RECONNECT_SECONDS)
        trees = self.stage.take_json().items()
        if records := [(name.encode(), value) for (job, name), runs in trees for value in self._batches(job, runs)]:
            await self._outbox.send_all(TREES, records)
        if caught_up_ns is not None and time.monotonic() >= self._close_at:
            self._close_at = time.monotonic() + _CLOSING_SECONDS
            for frame in self.stage.closing_frames(idle_ns - int(timeout_seconds * 1e9)):
                await self._outbox.send(EVENTS, frame.source, encode_compact(frame), self._partition)

    def _arrival_of(self, record: Any) -> int:
        """On a topic that keeps producers' timestamps, they would be many hosts' clocks, so ours stands in."""
        stamped = record.timestamp_type == LOG_APPEND_TIME
        return int(record.timestamp * 10**6) if stamped else time.time_ns() + self._outbox.brokers_ahead_ns

    def _idle_until_ns(self, caught_up_ns: int) -> int:
        """A leader that waits for a dead follower answers fetches and shows no new record. Our own writes wait too."""
        writable_ns = time.time_ns() - int(self._outbox.stalled_seconds() * 1e9)
        return min(caught_up_ns, writable_ns) + self._outbox.brokers_ahead_ns

    async def _send_summaries(self, job: str, contents: Sequence[Summary | Heartbeats]) -> None:
        value = encode_summaries(job, self._partition, contents)
        if len(value) <= _BATCH_BYTES and self._outbox.fits(PROGRESS, value):
            await self._outbox.send(PROGRESS, job, value)
        elif len(summaries := contents if len(contents) > 1 else list(summaries_in(contents))) > 1:
            await self._send_summaries(job, summaries[: len(summaries) // 2])
            await self._send_summaries(job, summaries[len(summaries) // 2 :])
        elif self._outbox.fits(PROGRESS, value):
            await self._outbox.send(PROGRESS, job, value)
        else:
            self._process.tallies.job(job).drop("summary_too_large")
            rest = replace(
                next(summaries_in(contents)), calls=[], kinds=[], rows=b"", groups=[], progress=[], lost_frames=1
            )
            if self._outbox.fits(PROGRESS, value := encode_summaries(job, self._partition, [rest])):
                await self._outbox.send(PROGRESS, job, value)

    def _batches(self, job: str, runs: list[bytes]) -> list[bytes]:
        """One source's trees, as records that fit."""
        value = _TREE_BATCH % b",".join(runs)
        if len(value) <= _BATCH_BYTES:
            return [value]
        if len(runs) == 1:
            runs = list(map(bytes, msgspec.json.decode(b"[%b]" % runs[0], type=list[msgspec.Raw])))
        if len(runs) > 1:
            return self._batches(job, runs[: len(runs) // 2]) + self._batches(job, runs[len(runs) // 2 :])
        if self._outbox.fits(TREES, value):
            return [value]
        self._process.tallies.job(job).drop("tree_too_large")
        return []
