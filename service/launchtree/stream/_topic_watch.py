"""Has a replica's topics there before it starts, and notices when one is deleted under it."""

import asyncio
import logging
import time
from math import inf

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from launchtree.broker import _topics as topics
from launchtree.broker._connection import Connection
from launchtree.broker._errors import TooFewBrokers, Unreachable
from launchtree.stream._outbox import Outbox
from launchtree.stream._process import pause
from launchtree.stream._settings import Settings

_log = logging.getLogger(__name__)
_LOOK_SECONDS = 0.5


class TopicWatch:
    def __init__(self, connection: Connection, settings: Settings) -> None:
        self.trouble: str | None = None
        """What is being waited for."""
        self._connection = connection
        self._settings = settings
        self._needed = set(topics.TOPICS) - {topics.HISTORY} - (set() if settings.publish_trees else {topics.TREES})
        self._create_at = 0.0
        """Whoever deletes a topic may mean to create it with other settings, and gets time for that."""

    async def wait(self, stop: asyncio.Event, patience_seconds: float) -> bool:
        """Brokers that are started together with the service get a while to come up. False if it is to stop."""
        warned: type[Unreachable] | None = None
        deadline = time.monotonic() + patience_seconds
        while not stop.is_set():
            try:
                if time.monotonic() >= self._create_at or not await self._deleted():
                    await topics.ensure_topics(self._connection, self._needed, partitions=self._settings.partitions)
                    self.trouble = None
                    return True
            except Unreachable as error:
                if isinstance(error, TooFewBrokers):  # The address is right, then.
                    deadline = patience_seconds = inf
                    self.trouble = str(error)
                if time.monotonic() >= deadline:
                    raise
                if warned is not type(error):
                    for_how_long = "on" if patience_seconds == inf else f"for {patience_seconds:g} s"
                    _log.warning("%s; trying %s", error, for_how_long)
                warned = type(error)
            await pause(stop, _LOOK_SECONDS)
        return False

    async def run(self, outbox: Outbox, stop: asyncio.Event) -> None:
        """Raises when a topic or a partition is gone. The producer's view is free, but may be a starting broker's."""
        counts = {topic: len(await outbox.partitions_of(topic)) for topic in self._needed}
        while not stop.is_set():
            for topic, count in counts.items():
                counts[topic] = outbox.partitions_seen(topic) or count
                if counts[topic] < count:
                    name = self._connection.name(topic.name)
                    raise Unreachable(
                        f"topic {name} has been created anew with {counts[topic]} of its {count} partitions"
                    )
            if not all(map(outbox.partitions_seen, self._needed)) and (deleted := await self._deleted()):
                seconds = self._settings.connect_seconds
                self._create_at = time.monotonic() + seconds
                self.trouble = (
                    f"topic {', '.join(deleted)} has been deleted, and is created in {seconds:g} s if still missing"
                )
                raise Unreachable(self.trouble)
            await pause(stop, _LOOK_SECONDS)

    async def _deleted(self) -> list[str]:
        connection = self._connection
        async with topics.connected(AIOKafkaAdminClient(**connection.client_options()), connection) as admin:
            try:
                present = set(await admin.list_topics())
            except (KafkaError, asyncio.TimeoutError) as error:
                raise await topics.explained(error, connection) from None
        return sorted({connection.name(topic.name) for topic in self._needed} - present)
