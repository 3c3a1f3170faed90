"""Follows one topic in one consumer group, with a worker for each partition that this replica owns."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic

from aiokafka import ConsumerRebalanceListener

from launchtree.broker._connection import Connection
from launchtree.broker._topics import Topic, connected
from launchtree.stream._fetching import Unread
from launchtree.stream._member import Member
from launchtree.stream._outbox import METADATA_MS, Outbox
from launchtree.stream._ownership import Owned, Ownership, W
from launchtree.stream._process import SLICE_SECONDS, Process, fault_of

_log = logging.getLogger(__name__)
_POLL_MS = 100
_WORTH_FETCHING_BYTES = 2**17
"""Short of this, a broker answers only after `_POLL_MS`. A round trip for every few frames doubles the cost."""
_SHARE_BYTES = 2**19
"""Of a fetch, for each partition. They catch up side by side, since stage 2 has to hold, or read again, whatever one is
ahead of another. A larger batch comes when its partition is asked for first."""
_UNHEARD_SECONDS = 5
_HANDOVER_SECONDS = 20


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
        self.owned: dict[int, Owned[W]] = {}
        self._connection = connection
        process.expired[self.topic] += 0  # so that the first loss shows as an increase
        self._process = process
        self._outbox = outbox
        self._parked: dict[int, Owned[W]] = {}
        self._assigned: list[int] | None = None
        """Partitions that the group has given us, and whose state is yet to be loaded."""
        self._joined = False
        self._working = asyncio.Lock()
        """Held while state changes. Never held across a poll, which would deadlock a rebalance."""
        session_ms = int(process.settings.session_seconds * 1000)
        self._consumer = Member(
            **connection.client_options(),
            group_id=connection.name(group),
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            fetch_max_wait_ms=_POLL_MS,
            fetch_min_bytes=_WORTH_FETCHING_BYTES,
            fetch_max_bytes=16 * _SHARE_BYTES,
            max_partition_fetch_bytes=_SHARE_BYTES,
            metadata_max_age_ms=METADATA_MS,
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(1000, session_ms // 6),
            rebalance_timeout_ms=30_000,
        )
        self._ownership = Ownership(connection, self._consumer, self.topic, group, process, outbox, new_worker)

    @property
    def workers(self) -> dict[int, W]:
        return {number: owned.worker for number, owned in self._surely_owned().items()}

    async def run(self, stop: asyncio.Event) -> None:
        async with connected(self._consumer, self._connection):
            # Only now, or the time limit on connecting would cover the wait for a dead member's session to lapse.
            self._consumer.subscribe([self.topic], listener=self)
            while not stop.is_set():
                try:
                    batches = await self._consumer.poll(_POLL_MS)
                finally:
                    self._consumer.check_alive()
                async with self._working:
                    try:
                        await self._take_turn(batches)
                    except BaseException:
                        self.owned = {}  # some output may be unsent, so no rebalance may checkpoint this state
                        raise
                await asyncio.sleep(0)
            async with self._working:
                leaving, self.owned = self.owned, {}
                await self._ownership.checkpoint(leaving.values())

    async def on_partitions_revoked(self, revoked: Iterable[Any]) -> None:
        # aiokafka revokes everything at each rebalance, and most partitions come straight back.
        async with self._working:
            leaving, self.owned, self._assigned, self._joined = self.owned, {}, None, False
            self._parked.update(leaving)
            try:
                await asyncio.wait_for(self._ownership.checkpoint(leaving.values()), _HANDOVER_SECONDS)
            except Exception as error:  # aiokafka would swallow it, and the main loop meets the same trouble
                _log.warning("no checkpoint of %s at the rebalance: %s", self.topic, str(error) or "timed out")

    async def on_partitions_assigned(self, assigned: Iterable[Any]) -> None:
        self._assigned = sorted(partition.partition for partition in assigned)

    def not_ready(self) -> str | None:
        if not self._joined:
            return f"joining the consumer group of {self.topic}"
        if missing := self._missing():
            return missing
        heard_ms = [max(owned.fetched_ms[-1], owned.worked_ms) for owned in self.owned.values()]
        if not self._consumer.has_lease() or (heard_ms and time.time() - max(heard_ms) / 1000 > _UNHEARD_SECONDS):
            return f"no answer from Kafka at {self._connection.brokers}"
        return None

    def lags(self) -> dict[int, int]:
        return {
            number: max(0, owned.end - owned.offset)
            for number, owned in self._surely_owned().items()
            if owned.end is not None and owned.offset is not None
        }

    def delays_ns(self) -> dict[int, int]:
        now_ns, owned = time.time_ns() + self._outbox.brokers_ahead_ns, self.owned
        return {
            number: max(0, now_ns - owned[number].reached_ms * 10**6) if lag and owned[number].reached_ms else 0
            for number, lag in self.lags().items()
        }

    def _missing(self) -> str | None:
        if self._consumer.partitions_for_topic(self.topic):
            return None
        return f"topic {self.topic} has been deleted, or its brokers are only starting"

    def _surely_owned(self) -> dict[int, Owned[W]]:
        return self.owned if self._consumer.has_lease() else {}

    async def _take_turn(self, batches: dict[Any, Sequence[Any]]) -> None:
        # What was fetched for a partition that is not adopted yet is fetched again after its seek.
        for owned in self.owned.values():
            await self._feed(owned, batches.get(owned.partition, ()))
        if self._assigned is not None:
            await self._adopt(self._assigned)
        await self._ownership.checkpoint_due(self.owned.values())

    async def _adopt(self, numbers: list[int]) -> None:
        began = time.monotonic()
        if missing := self._missing():
            _log.warning("%s", missing)
        parked, self._parked = self._parked, {}
        self.owned = await self._ownership.adopt(numbers, parked)
        self._assigned, self._joined = None, True
        _log.info("owning partitions %s of %s, loaded in %.2f s", numbers, self.topic, time.monotonic() - began)

    async def _feed(self, owned: Owned[W], records: Sequence[Any]) -> None:
        consumer, worker = self._consumer, owned.worker
        owned.end = consumer.highwater(owned.partition)
        if records:
            await self._note_jump(owned, records[0].offset)
        done, pause_at = 0, time.monotonic() + SLICE_SECONDS
        while done < len(records):
            if not (count := worker.consume_run(records, done)):
                self._consume(worker, records[done])
            done += count or 1
            owned.offset = records[done - 1].offset + 1
            if time.monotonic() >= pause_at:
                owned.note_work(records[done - 1], self._outbox.brokers_ahead_ns)
                await worker.publish(None)
                await asyncio.sleep(0)
                pause_at = time.monotonic() + SLICE_SECONDS
        if records:
            owned.note_work(records[-1], self._outbox.brokers_ahead_ns)
        caught_up_ns = None
        if (end := consumer.highwater(owned.partition)) is not None:
            # The position also passes transaction markers, which are no records.
            position = await consumer.position(owned.partition)
            await self._note_jump(owned, position)
            owned.end, owned.offset = end, position
            fetched_ms = consumer.last_poll_timestamp(owned.partition)
            caught_up_ns = owned.note_answer(fetched_ms, self._outbox.brokers_ahead_ns)
        await worker.publish(caught_up_ns)
        if owned.offset and (earlier := worker.go_back(at_end=caught_up_ns is not None)) is not None:
            self._process.note_reread(f"{self.topic}[{owned.partition.partition}]", owned.offset - earlier)
            owned.offset = earlier
            consumer.seek(owned.partition, earlier)

    async def _note_jump(self, owned: Owned[W], reached: int) -> None:
        """aiokafka goes on from the oldest record without a word. Transactions also leave gaps, so we ask."""
        if owned.offset is None or reached == owned.offset:
            return
        if reached < owned.offset:
            owned.worker.note_gap()
            where = f"{self.topic}[{owned.partition.partition}]"
            _log.error("%s has been created anew or cut back: going on from %d, not %d", where, reached, owned.offset)
            return
        oldest = (await self._consumer.beginning_offsets([owned.partition]))[owned.partition]
        if (count := min(oldest, reached) - owned.offset) > 0:
            owned.worker.note_gap()
            self._process.note_expired(self.topic, owned.partition.partition, count)

    def _consume(self, worker: W, record: Any) -> None:
        if type(record.value) is Unread:
            worker.reject(record, record.value.error)
            return
        try:
            worker.consume(record)
        except Exception as bug:
            worker.reject(record, fault_of(bug))
