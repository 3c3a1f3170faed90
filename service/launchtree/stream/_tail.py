"""Reads a whole topic from a point in time, outside any consumer group."""

import asyncio
import time
from collections.abc import AsyncGenerator
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError

from launchtree.broker._connection import Connection
from launchtree.broker._topics import BrokerError, Topic, connected

_PATIENCE_SECONDS = 20


async def read_topic(
    connection: Connection, topic: Topic, since_ns: int, *, to_end: bool
) -> AsyncGenerator[tuple[list[Any], bool], None]:
    """Each poll's records, and whether all that was there at the start has been read."""
    name = connection.name(topic.name)
    consumer = AIOKafkaConsumer(
        **connection.client_options(), enable_auto_commit=False, auto_offset_reset="earliest", fetch_max_wait_ms=200
    )
    try:
        async with connected(consumer, connection):
            partitions = await _assign_all(consumer, name)
            ends = await consumer.end_offsets(partitions)
            starts = await consumer.offsets_for_times(dict.fromkeys(partitions, max(0, since_ns // 10**6)))
            for partition in partitions:
                consumer.seek(partition, starts[partition].offset if starts[partition] else ends[partition])
            heard_at = time.monotonic()
            while ends or not to_end:
                batches = await consumer.getmany(timeout_ms=200, max_records=250)
                if batches:
                    heard_at = time.monotonic()
                elif to_end and time.monotonic() - heard_at > _PATIENCE_SECONDS:
                    raise BrokerError(f"Kafka at {connection.brokers} stopped answering")
                ends = {partition: end for partition, end in ends.items() if await consumer.position(partition) < end}
                yield [record for batch in batches.values() for record in batch], not ends
                await asyncio.sleep(0)
    except KafkaError as error:
        if not to_end:
            raise
        raise BrokerError(f"cannot read {name} at {connection.brokers}: {error}") from None


async def _assign_all(consumer: Any, topic: str) -> list[Any]:
    if topic not in await consumer.topics():
        raise BrokerError(f"there is no topic {topic}, or it is hidden: has the service run with this --prefix?")
    consumer.assign([TopicPartition(topic, 0)])
    await consumer.end_offsets([TopicPartition(topic, 0)])  # loads the topic's metadata
    partitions = [TopicPartition(topic, number) for number in sorted(consumer.partitions_for_topic(topic))]
    consumer.assign(partitions)
    return partitions
