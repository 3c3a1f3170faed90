"""Stage 1 on one partition of the events topic."""

import time
from collections import defaultdict
from typing import Any

import msgspec

from launchtree.broker._topics import EVENTS, TREES
from launchtree.core._stage1 import Stage1
from launchtree.core._tallies import Tallies
from launchtree.stream._outbox import Outbox
from launchtree.stream._rejections import Rejections
from launchtree.stream._settings import Settings
from launchtree.wire._decoding import FrameError, decode_frame
from launchtree.wire._encoding import encode_compact
from launchtree.wire._limits import VERSION
from launchtree.wire._trees import Tree, TreeBatch

_BATCH_BYTES = 900_000
"""Below the default limits of the user's own consumers."""
_MAX_TREE_BYTES = 2**24
_CLOSING_SECONDS = 1


class Stage1Worker:
    def __init__(self, partition: int, settings: Settings, tallies: Tallies, rejections: Rejections, outbox: Outbox):
        self.stage = Stage1(tallies, trees=settings.publish_trees)
        self._partition = partition
        self._settings = settings
        self._tallies = tallies
        self._rejections = rejections
        self._outbox = outbox
        self._close_at = 0.0

    def consume(self, record: Any) -> None:
        try:
            frame, skipped = decode_frame(record.value or b"")
        except FrameError as error:
            self._rejections.note(f"record {record.offset} of {record.topic}[{record.partition}]", error)
        else:
            self.stage.consume(frame, skipped, record.timestamp * 10**6)

    async def publish(self, caught_up_ns: int | None) -> None:
        by_source: defaultdict[str, list[Tree]] = defaultdict(list)
        for tree in self.stage.take_trees():
            by_source[tree.id.rsplit(":", 2)[0]].append(tree)
        for source, trees in by_source.items():
            await self._send_trees(source, trees)
        if caught_up_ns is not None and time.monotonic() >= self._close_at:
            self._close_at = time.monotonic() + _CLOSING_SECONDS
            for frame in self.stage.closing_frames(caught_up_ns - int(self._settings.source_timeout_seconds * 1e9)):
                await self._outbox.send(EVENTS, frame.source, encode_compact(frame), self._partition)

    async def _send_trees(self, source: str, trees: list[Tree]) -> None:
        value = msgspec.json.encode(TreeBatch(VERSION, trees))
        if len(value) > _BATCH_BYTES and len(trees) > 1:
            await self._send_trees(source, trees[: len(trees) // 2])
            await self._send_trees(source, trees[len(trees) // 2 :])
        elif len(value) > _MAX_TREE_BYTES:
            self._tallies.job(trees[0].job).drop("tree_too_large")
        else:
            await self._outbox.send(TREES, source, value)
