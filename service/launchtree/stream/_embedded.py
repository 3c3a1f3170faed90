"""The engine without Kafka: one partition, in memory. Files and HTTP posts both go through it."""

import asyncio
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from launchtree.core._report import Report, build_report
from launchtree.core._stage1 import Stage1
from launchtree.core._tallies import Tallies
from launchtree.metrics._snapshot import Snapshot
from launchtree.stream._rejections import Rejections
from launchtree.stream._settings import Settings
from launchtree.wire._decoding import FrameError, decode_frame
from launchtree.wire._frames import Frame
from launchtree.wire._trees import Tree

_TICK_SECONDS = 0.25


class Embedded:
    takes_frames = True

    def __init__(self, settings: Settings | None = None, *, trees: bool = False) -> None:
        self.settings = settings or Settings()
        self.tallies = Tallies()
        self.stage1 = Stage1(self.tallies, trees=trees)
        self._rejections = Rejections(self.tallies)

    def consume(self, frame: Frame, skipped: Mapping[str, int], now_ns: int) -> None:
        self.stage1.consume(frame, skipped, now_ns)

    def accept(self, record: bytes) -> None:
        try:
            self.consume(*decode_frame(record), time.time_ns())
        except FrameError as error:
            self._rejections.note("a posted frame", error)
            raise

    def run_to_end(self, frames: Iterable[Frame], now_ns: int = 0) -> Iterator[Tree]:
        """Consume recorded frames and close their sources, also when reading them ends in an error."""
        failure = None
        try:
            for frame in frames:
                self.consume(frame, {}, now_ns)
                yield from self.stage1.take_trees()
        except Exception as error:
            failure = error
        self.stage1.close_all(now_ns)
        yield from self.stage1.take_trees()
        if failure:
            raise failure

    def tick(self, now_ns: int) -> None:
        for frame in self.stage1.closing_frames(now_ns - int(self.settings.source_timeout_seconds * 1e9)):
            self.consume(frame, {}, now_ns)
        self.tallies.expire(now_ns, int(self.settings.series_expiry_seconds * 1e9))

    async def run(self, stop: asyncio.Event) -> None:
        while not stop.is_set():
            self.tick(time.time_ns())
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(stop.wait(), _TICK_SECONDS)

    def not_ready(self) -> str | None:
        return None

    def snapshot(self) -> Snapshot:
        snapshot = Snapshot()
        snapshot.add_tallies(self.tallies)
        snapshot.add_caches([self.stage1])
        return snapshot

    def report(self) -> Report:
        sources = (*self.stage1.sources.values(), *self.stage1.ended.values())
        return build_report(self.tallies, ((source.header.job, source.header.rank) for source in sources))
