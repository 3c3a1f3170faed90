"""Stage 2 on one partition of the internal topic."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

import msgspec

from launchtree.broker._topics import FINDINGS
from launchtree.core._backlog import Backlog, make_room
from launchtree.core._stage2 import Stage2
from launchtree.stream._outbox import Outbox
from launchtree.stream._process import Process
from launchtree.stream._settings import FETCHED_MEBIBYTES
from launchtree.wire._decoding import FrameError, decode_forwarded

_TURN_SECONDS = 0.5
THRESHOLDS = "thresholds"
"""The header in which each replica's watermarks carry its own."""


class Stage2Worker:
    def __init__(self, process: Process, outbox: Outbox) -> None:
        self.stage = Stage2(process.tallies, process.settings.thresholds, process.settings.max_open_calls)
        self.state = Backlog(self.stage)
        process.backlogs.add(self.state)
        self._process = process
        self._outbox = outbox

    def consume_run(self, records: Sequence[Any], start: int) -> int:
        """Each of its records is a run already."""
        return 0

    def consume(self, record: Any) -> None:
        try:
            forwarded = decode_forwarded(record.value or b"")
        except FrameError as error:
            self.reject(record, error)
        else:
            self.state.consume(forwarded, record.offset)
            if self.state.bytes:
                make_room(self._process.backlogs, (self._process.settings.buffer_mebibytes - FETCHED_MEBIBYTES) * 2**20)
            for name, value in record.headers:
                if name == THRESHOLDS:
                    self._process.compare_thresholds(
                        msgspec.json.decode(value), record.timestamp * 10**6 - self._outbox.brokers_ahead_ns
                    )

    def reject(self, record: Any, error: FrameError) -> None:
        self._process.reject(f"record {record.offset} of {record.topic}[{record.partition}]", error)

    def is_savable(self) -> bool:
        return True

    def note_gap(self) -> None:
        """Its ids rest on no count."""

    def first_offset(self, position: int) -> int:
        return self.state.first_offset(position)

    def go_back(self, *, at_end: bool) -> int | None:
        return self.state.go_back(at_end=at_end)

    async def publish(self, caught_up_ns: int | None) -> None:
        began = time.monotonic()
        for _ in self.state.work_off():
            await asyncio.sleep(0)
            if time.monotonic() - began >= _TURN_SECONDS:
                break
        if fault := self.stage.take_fault():
            self._process.log_fault(fault)
        for finding in self.stage.take_changes():
            self._process.post(finding)
            if self._outbox.fits(FINDINGS, value := msgspec.json.encode(finding)):
                await self._outbox.send(FINDINGS, finding.job, value)
            else:
                self._process.tallies.job(finding.job).drop("finding_too_large")
        self._process.write_retired(self.stage)
