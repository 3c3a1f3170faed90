"""Requests that a hosted Kafka takes, and that create nothing. This relies on aiokafka's internals.

aiokafka puts a batch for each partition of a broker into one request, of any size. A broker that limits requests
gives no answer to a larger one but hangs up, and aiokafka then sends the same again for ever.
"""

import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

from launchtree.broker._connection import Connection

REQUEST_BYTES = 1_000_000
_HEADER_BYTES = 300
"""For the request and for each batch. Most of it is a name: the client's, or the topic's."""
_HANG_UPS = 5

_Batches = dict[Any, Any]


def new_producer(connection: Connection, **options: Any) -> Any:
    """A request of this producer's is under `REQUEST_BYTES`, or holds a single batch."""
    from aiokafka import AIOKafkaProducer

    producer = AIOKafkaProducer(**connection.client_options(), compression_type=connection.codec(), **options)
    producer._sender._send_produce_req = _Requests(producer._sender).send
    return producer


def open_batch(producer: Any, topic: str, partition: int) -> Any:
    """The builder that has the record that was just sent there. It is good until the next `await`.

    What is appended to it shares that record's fate, and costs no future and no callback of its own.
    """
    return producer._message_accumulator._batches[topic, partition][-1]._builder


def pack_zstd_with(pack: Callable[[bytes], bytes]) -> None:
    """For the whole process. aiokafka has a fixed level."""
    from aiokafka import codec
    from aiokafka.record import default_records

    builders = sys.modules[default_records.DefaultRecordBatchBuilder.__module__]  # the compiled one, if there is one
    for module in (codec, builders):
        vars(module)["zstd_encode"] = pack


def create_no_topic_by_asking(applies: Callable[[], bool] = lambda: True) -> None:
    """By default, brokers create any topic that a client asks about, with one partition and none of our settings."""
    from aiokafka import client
    from aiokafka.protocol.metadata import MetadataRequest

    client.MetadataRequest = lambda topics: MetadataRequest(topics, allow_auto_topic_creation=not applies())


class _Requests:
    def __init__(self, sender: Any) -> None:
        self._sender = sender
        self._send_whole = sender._send_produce_req
        self._hang_ups: Counter[Any] = Counter()
        """By partition: how often in a row the broker has hung up on its next batch."""

    async def send(self, node: int, batches: _Batches) -> None:
        """Until this returns, aiokafka sends nothing else to the node or for these partitions, which keeps order."""
        from aiokafka.producer.sender import SendProduceReqHandler

        if _size(batches) < REQUEST_BYTES:
            await self._send_whole(node, batches)
            return
        for part in _parts(batches):
            handler = SendProduceReqHandler(self._sender, part)
            if _size(part) >= REQUEST_BYTES:
                self._limit_tries(handler, *part)
            await handler.do(node)
        self._sender._in_flight.remove(node)
        self._sender._muted_partitions.difference_update(batches)

    def _limit_tries(self, handler: Any, partition: Any) -> None:
        """An outage gives one hang-up at most. After it the handshake fails, and that is another error."""
        from aiokafka.errors import KafkaConnectionError, MessageSizeTooLargeError

        usual, before = handler._can_retry, self._hang_ups.pop(partition, 0)

        def can_retry(error: Exception, batch: Any) -> bool:
            if isinstance(error, KafkaConnectionError):
                if before + 1 == _HANG_UPS:
                    size = len(batch.get_data_buffer())
                    batch.failure(MessageSizeTooLargeError(f"the brokers hang up on a request of {size} bytes"))
                    return False
                self._hang_ups[partition] = before + 1
            return bool(usual(error, batch))

        handler._can_retry = can_retry


def _size_of(batch: Any) -> int:
    """As compressed. A batch keeps its buffer, so it is still built only once."""
    return _HEADER_BYTES + len(batch.get_data_buffer())


def _size(batches: _Batches) -> int:
    return _HEADER_BYTES + sum(map(_size_of, batches.values()))


def _parts(batches: _Batches) -> list[_Batches]:
    parts: list[_Batches] = []
    room = 0
    for partition, batch in batches.items():
        if (size := _size_of(batch)) >= room:
            parts.append({})
            room = REQUEST_BYTES - _HEADER_BYTES
        parts[-1][partition] = batch
        room -= size
    return parts
