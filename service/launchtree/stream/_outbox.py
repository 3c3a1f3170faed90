"""The service's one Kafka producer. A record that cannot be delivered is an error, never a silent loss."""

import asyncio
import time
from functools import lru_cache, partial
from typing import Any

from aiokafka import errors
from aiokafka.errors import KafkaError
from aiokafka.partitioner import murmur2

from launchtree.broker._connection import Connection
from launchtree.broker._errors import BrokerError, Unreachable, is_fatal
from launchtree.broker._record_limits import RecordLimits
from launchtree.broker._requests import new_producer, open_batch
from launchtree.broker._topics import MAX_RECORD_BYTES, Topic

LOG_APPEND_TIME = 1
METADATA_MS = 5000
"""So soon new partitions and deleted topics are noticed. By default it takes 5 minutes."""
_OVERDUE_SECONDS = 5
_MISCONFIGURED = (
    errors.InconsistentGroupProtocolError,
    errors.InvalidGroupIdError,
    errors.InvalidSessionTimeoutError,
    errors.InvalidTopicError,
    errors.MessageSizeTooLargeError,
    errors.OffsetMetadataTooLargeError,
    errors.RecordListTooLargeError,
    errors.UnsupportedCodecError,
    errors.UnsupportedVersionError,
)


def is_passing(error: BaseException) -> bool:
    """Whether it comes of an outage, and not of a refusal that trying again would only repeat."""
    # Not aiokafka's `retriable`, which is false for much that a restarting broker causes and that a new client cures.
    return not is_fatal(error) and not isinstance(error, _MISCONFIGURED)


_hash_of = lru_cache(2**14)(murmur2)


def partition_of(key: bytes, partitions: list[int], available: list[int]) -> int:
    """Kafka's usual choice. aiokafka works the hash out in Python, and our keys come again and again."""
    return partitions[int(_hash_of(key) & 0x7FFF_FFFF) % len(partitions)]


class Outbox:
    def __init__(self, connection: Connection, limits: RecordLimits) -> None:
        self._connection = connection
        self._limits = limits
        self.producer = new_producer(
            connection,
            enable_idempotence=True,
            linger_ms=5,
            metadata_max_age_ms=METADATA_MS,
            partitioner=partition_of,
            max_batch_size=2**19,
            max_request_size=MAX_RECORD_BYTES,
        )
        self.brokers_ahead_ns = 0
        """The brokers' clock less ours, from the last acknowledgement. It errs low, which keeps watermarks true."""
        self._unconfirmed: dict[asyncio.Future[Any], float] = {}
        self._failure: BrokerError | None = None

    async def partitions_of(self, topic: Topic) -> list[int]:
        return sorted(await self.producer.partitions_for(self._connection.name(topic.name)))

    async def lacks(self, topic: Topic, partition: int) -> bool:
        if partition in await self.partitions_of(topic):
            return False
        return await self.producer.client.force_metadata_update() and partition not in await self.partitions_of(topic)

    def partitions_seen(self, topic: Topic) -> int:
        """In the last metadata. Only the topics that have been asked for are in there."""
        return len(self.producer.client.cluster.partitions_for_topic(self._connection.name(topic.name)) or ())

    def fits(self, topic: Topic, value: bytes) -> bool:
        return self._limits.fits(topic, value)

    async def send(
        self,
        topic: Topic,
        key: str | bytes,
        value: bytes | None,
        partition: int | None = None,
        headers: dict[str, Any] | None = None,
    ) -> "asyncio.Future[Any]":
        """Each record has a key, since a topic that somebody has made compacted refuses others."""
        self._check()
        name = self._connection.name(topic.name)
        delivery: asyncio.Future[Any] = await self.producer.send(
            name,
            value,
            key=key.encode() if isinstance(key, str) else key,
            partition=partition,
            headers=[(header, str(text).encode(errors="replace")) for header, text in (headers or {}).items()],
        )
        self._unconfirmed[delivery] = time.monotonic()
        delivery.add_done_callback(partial(self._confirm, name))
        return delivery

    async def send_all(self, topic: Topic, records: list[tuple[bytes, bytes]]) -> None:
        """Keys and values, much more cheaply than one by one."""
        name, partitions = self._connection.name(topic.name), await self.partitions_of(topic)
        by_partition: dict[int, list[tuple[bytes, bytes]]] = {}
        for record in records:
            by_partition.setdefault(partition_of(record[0], partitions, partitions), []).append(record)
        for partition, own in by_partition.items():
            batch = None
            for key, value in own:
                if batch is None or batch.append(timestamp=None, key=key, value=value) is None:
                    await self.send(topic, key, value, partition)
                    batch = open_batch(self.producer, name, partition)

    async def flush(self) -> None:
        """Wait until the brokers have everything sent so far."""
        if self._unconfirmed:
            await asyncio.wait(list(self._unconfirmed))
        self._check()

    def stalled_seconds(self) -> float:
        """For how long the oldest record has waited that the brokers have not confirmed."""
        now = time.monotonic()
        return now - next(iter(self._unconfirmed.values()), now)

    def not_ready(self) -> str | None:
        overdue = self.stalled_seconds() > _OVERDUE_SECONDS
        return f"Kafka at {self._connection.brokers} is not accepting records" if overdue else None

    def _confirm(self, topic: str, delivery: "asyncio.Future[Any]") -> None:
        del self._unconfirmed[delivery]
        error = KafkaError("cancelled") if delivery.cancelled() else delivery.exception()
        if error is not None:
            self._failure = self._failure or self._explained(topic, error)
        elif delivery.result().timestamp_type == LOG_APPEND_TIME:
            self.brokers_ahead_ns = delivery.result().timestamp * 10**6 - time.time_ns()

    def _explained(self, topic: str, error: BaseException) -> BrokerError:
        if isinstance(error, errors.MessageSizeTooLargeError | errors.RecordListTooLargeError):
            return self._limits.refused(topic, *error.args[:1])
        kind = Unreachable if is_passing(error) else BrokerError
        return kind(f"cannot write to {topic} at {self._connection.brokers}: {error}")

    def _check(self) -> None:
        if self._failure:
            raise self._failure
