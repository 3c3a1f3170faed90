"""Follows one topic in one consumer group, with a worker for each partition that this replica owns."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from typing import Any, Generic, Protocol, TypeVar

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import IllegalStateError, KafkaError

from launchtree.broker._connection import Connection
from launchtree.broker._topics import Topic, connected
from launchtree.stream._outbox import Outbox
from launchtree.stream._process import Process
from launchtree.wire._decoding import FrameError

_log = logging.getLogger(__name__)
_POLL_MS = 100
_COMMIT_SECONDS = 2
_SLICE_SECONDS = 0.02
"""The longest stretch of work: group heartbeats and scrapes share the event loop."""
_UNHEARD_SECONDS = 5


class Worker(Protocol):
    def consume(self, record: Any) -> None: ...

    async def publish(self, caught_up_ns: int | None) -> None:
        """Send what has come out. `caught_up_ns` is a time up to which the partition holds nothing unread."""


W = TypeVar("W", bound=Worker)


class Follower(ConsumerRebalanceListener, Generic[W]):  # type: ignore[misc]
    def __init__(
        self,
        connection: Connection,
        topic: Topic,
        group: str,
        process: Process,
        outbox: Outbox,
        new_worker: Callable[[int], W],
    ) -> None:
        self.topic = connection.name(topic.name)
        self.workers: dict[int, W] = {}
        self._connection = connection
        self._process = process
        self._outbox = outbox
        self._new_worker = new_worker
        self._next_offsets: dict[int, int] = {}
        self._parked: dict[int, tuple[W, int | None]] = {}
        self._joined = False
        self._working = asyncio.Lock()
        """Held while workers change. Never held across a poll, which would deadlock a rebalance."""
        self._consumer = AIOKafkaConsumer(
            **connection.client_options(),
            group_id=connection.name(group),
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            fetch_max_wait_ms=_POLL_MS,
            fetch_max_bytes=2**22,
            heartbeat_interval_ms=1000,
            rebalance_timeout_ms=30_000,
        )

    async def run(self, stop: asyncio.Event) -> None:
        self._consumer.subscribe([self.topic], listener=self)
        async with connected(self._consumer, self._connection):
            commit_at = 0.0
            while not stop.is_set():
                batches = await self._consumer.getmany(timeout_ms=_POLL_MS, max_records=2000)
                async with self._working:
                    for partition, worker in self.workers.items():
                        await self._feed(partition, worker, batches.get(TopicPartition(self.topic, partition), ()))
                    if time.monotonic() >= commit_at:
                        await self._commit()
                        commit_at = time.monotonic() + _COMMIT_SECONDS
                await asyncio.sleep(0)
            async with self._working:
                await self._commit()

    async def on_partitions_revoked(self, revoked: Iterable[Any]) -> None:
        # aiokafka revokes everything at each rebalance, and most partitions come straight back.
        async with self._working:
            self._joined = False
            try:
                await self._commit()
            finally:
                self._parked.update({p: (w, self._next_offsets.get(p)) for p, w in self.workers.items()})
                self.workers, self._next_offsets = {}, {}

    async def on_partitions_assigned(self, assigned: Iterable[Any]) -> None:
        async with self._working:
            parked, self._parked = self._parked, {}
            for owned in assigned:
                worker, offset = parked.get(owned.partition, (None, None))
                if worker is None or offset != await self._consumer.committed(owned):
                    worker = self._new_worker(owned.partition)
                self.workers[owned.partition] = worker
            self._joined = True
            _log.info("owning partitions %s of %s", sorted(self.workers), self.topic)

    def not_ready(self) -> str | None:
        if not self._joined:
            return f"joining the consumer group of {self.topic}"
        heard_ms = [self._consumer.last_poll_timestamp(owned) or 0 for owned in self._owned()]
        if heard_ms and time.time() - max(heard_ms) / 1000 > _UNHEARD_SECONDS:
            return f"no answer from Kafka at {self._connection.brokers}"
        return None

    def lags(self) -> dict[int, int]:
        ends = {owned.partition: self._consumer.highwater(owned) for owned in self._owned()}
        return {
            p: max(0, end - self._next_offsets[p])
            for p, end in ends.items()
            if end is not None and p in self._next_offsets
        }

    def _owned(self) -> list[Any]:
        return [owned for owned in self._consumer.assignment() if owned.partition in self.workers]

    async def _feed(self, partition: int, worker: W, records: Iterable[Any]) -> None:
        owned = TopicPartition(self.topic, partition)
        pause_at = time.monotonic() + _SLICE_SECONDS
        for record in records:
            if record.offset >= self._next_offsets.get(partition, 0):
                self._consume(worker, record)
                self._next_offsets[partition] = record.offset + 1
            if time.monotonic() >= pause_at:
                await worker.publish(None)
                await asyncio.sleep(0)
                pause_at = time.monotonic() + _SLICE_SECONDS
        caught_up_ns = None
        if owned in self._consumer.assignment() and (end := self._consumer.highwater(owned)) is not None:
            # The position also passes transaction markers, which are no records.
            self._next_offsets[partition] = max(
                self._next_offsets.get(partition, 0), await self._consumer.position(owned)
            )
            if self._next_offsets[partition] >= end:
                caught_up_ns = self._consumer.last_poll_timestamp(owned) * 10**6
        await worker.publish(caught_up_ns)

    def _consume(self, worker: W, record: Any) -> None:
        try:
            worker.consume(record)
        except Exception as bug:
            # Dying here would stop every job's monitoring at the same record, at each restart.
            error = FrameError("internal_error", "this is a fault in launchtree; please report it")
            error.__cause__ = bug
            self._process.reject(f"record {record.offset} of {self.topic}[{record.partition}]", error)

    async def _commit(self) -> None:
        """Outputs first, then offsets: a crash in between repeats output and loses none."""
        await self._outbox.flush()
        offsets = {TopicPartition(self.topic, partition): offset for partition, offset in self._next_offsets.items()}
        try:
            if offsets:
                await self._consumer.commit(offsets)
        except (KafkaError, IllegalStateError) as error:
            _log.warning("could not commit offsets of %s: %s", self.topic, type(error).__name__)
