"""Puts a workload on a topic as a job's ranks would: each frame in a zstd batch of its own."""

import asyncio
import time
from collections import defaultdict

from aiokafka import AIOKafkaProducer
from aiokafka.partitioner import DefaultPartitioner

from launchtree.broker._topics import DEFAULT_PARTITIONS


def fill(brokers, topic, records, values=lambda record: [record.value]):
    asyncio.run(_fill(brokers, topic, records, values))


def pace(brokers, topic, records, events_per_second, seconds):
    """Send at a steady rate, for at most `seconds`. Returns the rate that was reached."""
    return asyncio.run(_pace(brokers, topic, records, events_per_second, seconds))


def replay(brokers, topic, timed):
    """Send values to partition 0, each so many nanoseconds after the first.

    They are compressed beforehand, as by other machines: that is half a core, which the one under test would feel.
    """

    async def send():
        async with _producer(brokers) as producer:
            batches = [(after_ns, _batch_of(producer, value)) for after_ns, value in timed]
            began = time.monotonic()
            for after_ns, batch in batches:
                await asyncio.sleep(max(0, began + after_ns / 1e9 - time.monotonic()))
                await producer.send_batch(batch, topic, partition=0)

    asyncio.run(send())


def _batch_of(producer, value):
    batch = producer.create_batch()
    batch.append(key=b"", value=value, timestamp=None)
    batch._build()
    return batch


def _producer(brokers):
    return AIOKafkaProducer(
        bootstrap_servers=brokers, compression_type="zstd", max_batch_size=2**20, max_request_size=2**24
    )


async def _fill(brokers, topic, records, values):
    by_partition, partitions = defaultdict(list), range(DEFAULT_PARTITIONS)
    for record in records:
        by_partition[DefaultPartitioner()(record.source.encode(), partitions, partitions)].append(record)

    async def send(partition):
        for record in by_partition[partition]:
            batch, key = producer.create_batch(), record.source.encode()
            for value in values(record):
                assert batch.append(key=key, value=value, timestamp=None), "a frame does not fit a batch"
            if batch.record_count():
                await (await producer.send_batch(batch, topic, partition=partition))

    async with _producer(brokers) as producer:
        await asyncio.gather(*map(send, by_partition))


async def _pace(brokers, topic, records, events_per_second, seconds):
    async with _producer(brokers) as producer:
        began, sent = time.monotonic(), 0
        for record in records:
            if time.monotonic() > began + seconds:
                break
            await asyncio.sleep(max(0, began + sent / events_per_second - time.monotonic()))
            await producer.send(topic, record.value, record.source.encode())
            sent += record.events
        await producer.flush()
        return sent / (time.monotonic() - began)
