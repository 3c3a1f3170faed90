"""The engine without Kafka: one partition of each stage, joined in memory. Files and HTTP posts both go through it."""

import asyncio
import time
from collections.abc import Iterable, Iterator, Mapping, Sized
from math import inf

from launchtree.core._stage1 import Stage1
from launchtree.core._stage2 import Stage2
from launchtree.core.views._cluster import Cluster
from launchtree.core.views._jobs import AttemptRow, attempt_rows
from launchtree.core.views._nodes import nodes_of
from launchtree.core.views._report import Report, build_report
from launchtree.metrics._snapshot import Snapshot
from launchtree.stream._process import Process, pause
from launchtree.stream._settings import Settings
from launchtree.wire._decoding import FrameError
from launchtree.wire._findings import Finding
from launchtree.wire._frames import Frame
from launchtree.wire._limits import VERSION
from launchtree.wire._summaries import Forwarded
from launchtree.wire._trees import Tree

_TICK_SECONDS = 0.25
_FORWARD_BYTES = 2**19


class Embedded:
    takes_frames = True

    def __init__(self, settings: Settings | None = None, *, trees: bool = False, detail: bool = True) -> None:
        """`detail` keeps what only a report needs: every step and finding, and operators by rank."""
        settings = settings or Settings()
        self.process = Process(settings, detail=detail)
        self.tallies = self.process.tallies
        self.stage1 = Stage1(self.tallies, trees=trees, native=settings.native)
        self.stage2 = Stage2(self.tallies, settings.thresholds, settings.max_open_calls)
        self._unforwarded_bytes = 0
        self._fault: Exception | None = None
        """The first that stage 2 met."""

    def consume(self, frame: Frame, skipped: Mapping[str, int], now_ns: int, events: Sized | None = None) -> None:
        self.stage1.consume(frame, skipped, now_ns, None, events)
        self._forward()

    def accept(self, record: bytes) -> None:
        """Stage 2 gets posted frames many at a time: at the next tick, or before anything is read."""
        now_ns = time.time_ns()
        count, faults = self.stage1.consume_steady([(record, now_ns)])
        if faults:
            raise faults[0]
        if not count:
            try:
                frame, skipped, events = self.stage1.decode(record)
            except FrameError as error:
                self.process.reject("a posted frame", error)
                raise
            self.stage1.consume(frame, skipped, now_ns, None, events)
        self._unforwarded_bytes += len(record)
        if self._unforwarded_bytes >= _FORWARD_BYTES:
            self._forward()

    def run_to_end(self, frames: Iterable[Frame], now_ns: int = 0) -> Iterator[Tree]:
        """Consume recorded frames and end their jobs, and only then raise an error in reading or judging them."""
        failure = None
        try:
            for frame in frames:
                self.consume(frame, {}, now_ns)
                yield from self.stage1.take_trees()
        except Exception as error:
            failure = error
        self.stage1.close_all(now_ns)
        self._forward()
        self.stage2.end_all()
        self._forward()
        yield from self.stage1.take_trees()
        if failure := self._fault or failure:
            raise failure

    def tick(self, now_ns: int) -> None:
        self._forward()
        for frame in self.stage1.closing_frames(now_ns - int(self.process.settings.source_timeout_seconds * 1e9)):
            self.consume(frame, {}, now_ns)
        self.stage2.consume(Forwarded(VERSION, watermarks={0: now_ns}, partitions=1))
        self._forward()
        self.process.expire(now_ns)

    async def run(self, stop: asyncio.Event) -> None:
        await asyncio.gather(self._keep_time(stop), self.process.keep_chronicle(lambda: [self.stage2], stop))

    async def _keep_time(self, stop: asyncio.Event) -> None:
        while not stop.is_set():
            self.tick(time.time_ns())
            await pause(stop, _TICK_SECONDS)

    def not_ready(self) -> str | None:
        return None

    def snapshot(self) -> Snapshot:
        self._forward()
        return self.process.snapshot([self.stage1], [self.stage2])

    def behind(self) -> str | None:
        return None

    def findings(self) -> list[Finding]:
        self._forward()
        return self.process.recent.findings()

    def jobs(self, only: str | None = None) -> list[AttemptRow]:
        self._forward()
        return attempt_rows([self.stage2], only)

    def cluster(self, job: str | None = None, seconds: float = inf) -> Cluster:
        self._forward()
        self.process.refresh([self.stage2], job, seconds)
        return self.process.cluster()

    def report(self) -> Report:
        self._forward()
        report = build_report(self.tallies, self.stage2, self.findings())
        report.nodes = nodes_of(self.cluster())
        return report

    def _forward(self) -> None:
        self._unforwarded_bytes = 0
        for job, contents in self.stage1.take_summaries().items():
            self.stage2.apply(job, contents, 0)
        if fault := self.stage2.take_fault():
            self.process.log_fault(fault)
            self._fault = self._fault or fault.error
        for finding in self.stage2.take_changes():
            self.process.post(finding)
        self.process.write_retired(self.stage2)
