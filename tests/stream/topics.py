"""One prefix's topics and groups, as an administrator sees them."""

import asyncio

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.structs import OffsetAndMetadata

from launchtree.stream._checkpoints import place_in
from launchtree.wire._encoding import encode_compact

_GROUPS = {"events": "stage1", "progress": "stage2"}


class Topics:
    def __init__(self, brokers, prefix):
        self._brokers, self._prefix = brokers, prefix

    def write(self, topic, records, partition=0):
        """Takes pairs of key and value, and returns their offsets."""

        async def write():
            async with AIOKafkaProducer(bootstrap_servers=self._brokers, acks="all") as producer:
                sent = [await producer.send(f"{self._prefix}.{topic}", value, key, partition) for key, value in records]
                return [(await each).offset for each in sent]

        return asyncio.run(write())

    def send(self, *frames, partition=0):
        self.write("events", [(frame.source.encode(), encode_compact(frame)) for frame in frames], partition)

    def read(self, topic):
        async def read():
            options = {"auto_offset_reset": "earliest", "fetch_max_wait_ms": 20}
            async with AIOKafkaConsumer(bootstrap_servers=self._brokers, **options) as consumer:
                consumer.assign([partition := self._first(topic)])
                end, records = (await consumer.end_offsets([partition]))[partition], []
                while await consumer.position(partition) < end:
                    records += (await consumer.getmany(timeout_ms=100)).get(partition, [])
                return records

        return asyncio.run(read())

    def checkpoint_records(self):
        """What compaction would leave."""
        latest = {record.key: record.value for record in self.read("checkpoints")}
        return {key: value for key, value in latest.items() if value is not None}

    def committed(self, topic):
        """The offset of partition 0, and the place of its checkpoint."""

        async def committed():
            admin = AIOKafkaAdminClient(bootstrap_servers=self._brokers)
            await admin.start()
            try:
                return await admin.list_consumer_group_offsets(f"{self._prefix}.{_GROUPS[topic]}")
            finally:
                await admin.close()

        offset, metadata = asyncio.run(committed()).get(self._first(topic), (0, None))
        return offset, place_in(metadata)

    def commit(self, topic, offset, metadata):
        async def commit():
            options = {"group_id": f"{self._prefix}.{_GROUPS[topic]}", "enable_auto_commit": False}
            async with AIOKafkaConsumer(bootstrap_servers=self._brokers, **options) as consumer:
                consumer.assign([self._first(topic)])
                await consumer.commit({self._first(topic): OffsetAndMetadata(offset, metadata)})

        asyncio.run(commit())

    def _first(self, topic):
        return TopicPartition(f"{self._prefix}.{topic}", 0)
