"""The engine on Kafka: one replica."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Any

from aiokafka.errors import KafkaError

from launchtree.broker._connection import Connection
from launchtree.broker._topics import EVENTS, STAGE1_GROUP, TREES, BrokerError, Unreachable, connected, ensure_topics
from launchtree.core._tallies import Tallies
from launchtree.metrics import _catalogue as catalogue
from launchtree.metrics._snapshot import Snapshot
from launchtree.stream._follower import Follower
from launchtree.stream._outbox import Outbox
from launchtree.stream._rejections import Rejections
from launchtree.stream._settings import Settings
from launchtree.stream._stage1_worker import Stage1Worker

_log = logging.getLogger(__name__)


class Replica:
    takes_frames = False

    def __init__(self, connection: Connection, settings: Settings) -> None:
        self._connection = connection
        self._settings = settings
        self._tallies = Tallies()
        self._rejections = Rejections(self._tallies)
        self._stage1: Follower[Stage1Worker] | None = None

    async def run(self, stop: asyncio.Event) -> None:
        """Returns after a clean stop, and raises if any part dies."""
        if not await self._wait_for_topics(stop):
            return
        outbox = Outbox(self._connection)
        self._stage1 = Follower(
            self._connection,
            EVENTS,
            STAGE1_GROUP,
            outbox,
            lambda partition: Stage1Worker(partition, self._settings, self._tallies, self._rejections, outbox),
        )
        async with connected(outbox.producer, self._connection):
            parts = [asyncio.ensure_future(part) for part in (self._stage1.run(stop), self._expire_series(stop))]
            try:
                await asyncio.gather(*parts)
            except KafkaError as error:
                raise BrokerError(f"Kafka at {self._connection.brokers} refused: {error}") from None
            finally:
                for part in parts:
                    part.cancel()
                await asyncio.wait(parts)

    def accept(self, record: bytes) -> None:
        raise TypeError("a replica takes frames from Kafka only")

    def not_ready(self) -> str | None:
        return self._stage1.not_ready() if self._stage1 else f"connecting to Kafka at {self._connection.brokers}"

    def snapshot(self) -> Snapshot:
        snapshot = Snapshot()
        snapshot.add_tallies(self._tallies)
        if self._stage1:
            snapshot.add_caches(worker.stage for worker in self._stage1.workers.values())
        for follower in self._followers():
            for partition, lag in follower.lags().items():
                snapshot.set(catalogue.CONSUMER_LAG, (follower.topic, str(partition)), lag)
        return snapshot

    def _followers(self) -> list[Follower[Any]]:
        return [self._stage1] if self._stage1 else []

    async def _wait_for_topics(self, stop: asyncio.Event) -> bool:
        """Brokers that are started together with the service get a while to come up."""
        settings, warned = self._settings, False
        deadline = time.monotonic() + settings.connect_seconds
        while not stop.is_set():
            try:
                without = () if settings.publish_trees else (TREES,)
                await ensure_topics(self._connection, without=without, partitions=settings.partitions)
            except Unreachable as error:
                if time.monotonic() >= deadline:
                    raise
                if not warned:
                    _log.warning("%s; trying for %g s", error, settings.connect_seconds)
                warned = True
                await _pause(stop, 0.5)
            else:
                return True
        return False

    async def _expire_series(self, stop: asyncio.Event) -> None:
        while not stop.is_set():
            self._tallies.expire(time.time_ns(), int(self._settings.series_expiry_seconds * 1e9))
            await _pause(stop, 1)


async def _pause(stop: asyncio.Event, seconds: float) -> None:
    with suppress(asyncio.TimeoutError):
        await asyncio.wait_for(stop.wait(), seconds)
