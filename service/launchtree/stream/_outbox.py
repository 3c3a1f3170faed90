"""The service's one Kafka producer. A record that cannot be delivered is an error, never a silent loss."""

import asyncio
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from launchtree.broker._connection import Connection
from launchtree.broker._topics import MAX_RECORD_BYTES, BrokerError, Topic


class Outbox:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.producer = AIOKafkaProducer(
            **connection.client_options(),
            enable_idempotence=True,
            compression_type="zstd",
            linger_ms=5,
            max_batch_size=2**19,
            max_request_size=MAX_RECORD_BYTES,
        )
        self._unconfirmed: set[asyncio.Future[Any]] = set()
        self._failure: BaseException | None = None

    async def send(self, topic: Topic, key: str | None, value: bytes | None, partition: int | None = None) -> None:
        self._check()
        delivery = await self.producer.send(
            self._connection.name(topic.name), value, key=None if key is None else key.encode(), partition=partition
        )
        self._unconfirmed.add(delivery)
        delivery.add_done_callback(self._confirm)

    async def flush(self) -> None:
        """Wait until the brokers have everything sent so far."""
        if self._unconfirmed:
            await asyncio.wait(self._unconfirmed)
        self._check()

    def _confirm(self, delivery: "asyncio.Future[Any]") -> None:
        self._unconfirmed.discard(delivery)
        self._failure = self._failure or (KafkaError("cancelled") if delivery.cancelled() else delivery.exception())

    def _check(self) -> None:
        if self._failure:
            raise BrokerError(f"cannot write to Kafka at {self._connection.brokers}: {self._failure}")
