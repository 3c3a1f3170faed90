"""One prefix's topics and groups, as an administrator sees them."""

import asyncio

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.structs import OffsetAndMetadata

from launchtree.broker._topics import TOPICS
from launchtree.stream._checkpoints import place_in
from launchtree.wire._encoding import encode_compact

_GROUPS = {"events": "stage1", "progress": "stage2"}


class Topics:
    def __init__(self, brokers, prefix):
        self.brokers, self._prefix = brokers, prefix

    def administer(self, act):
        async def administer():
            admin = AIOKafkaAdminClient(bootstrap_servers=self.brokers)
            await admin.start()
            try:
                return await act(admin)
            finally:
                await admin.close()

        return asyncio.run(administer())

    def create(self, settings, partitions=1):
        """All of them, with these settings in place of ours."""
        new = [NewTopic(f"{self._prefix}.{t.name}", partitions, 1, topic_configs=t.settings | settings) for t in TOPICS]
        self.administer(lambda admin: admin.create_topics(new))

    def write(self, topic, records, partition=0, at_ms=None, **options):
        """Takes pairs of key and value, and returns their offsets."""

        async def write():
            async with AIOKafkaProducer(bootstrap_servers=self.brokers, acks="all", **options) as producer:
                sent = [
                    await producer.send(f"{self._prefix}.{topic}", value, key, partition, at_ms)
                    for key, value in records
                ]
                return [(await each).offset for each in sent]

        return asyncio.run(write())

    def send(self, *frames, partition=0, **options):
        self.write("events", [(frame.source.encode(), encode_compact(frame)) for frame in frames], partition, **options)

    def read(self, topic, number=0):
        async def read():
            options = {"auto_offset_reset": "earliest", "fetch_max_wait_ms": 20}
            async with AIOKafkaConsumer(bootstrap_servers=self.brokers, **options) as consumer:
                consumer.assign([partition := TopicPartition(f"{self._prefix}.{topic}", number)])
                end, records = (await consumer.end_offsets([partition]))[partition], []
                while await consumer.position(partition) < end:
                    records += (await consumer.getmany(timeout_ms=100)).get(partition, [])
                return records

        return asyncio.run(read())

    def end_offsets(self, topic, partitions):
        async def ask():
            async with AIOKafkaConsumer(bootstrap_servers=self.brokers) as consumer:
                consumer.assign(wanted := [TopicPartition(f"{self._prefix}.{topic}", n) for n in range(partitions)])
                return await consumer.end_offsets(wanted)

        return asyncio.run(ask())

    def checkpoint_records(self):
        """What compaction would leave."""
        latest = {record.key: record.value for record in self.read("checkpoints")}
        return {key: value for key, value in latest.items() if value is not None}

    def committed(self, topic):
        """The offset of partition 0, and the place of its checkpoint."""
        found = self.administer(lambda admin: admin.list_consumer_group_offsets(f"{self._prefix}.{_GROUPS[topic]}"))
        offset, metadata = found.get(self._first(topic), (0, None))
        return offset, place_in(metadata)

    def commit(self, topic, offset, metadata):
        async def commit():
            options = {"group_id": f"{self._prefix}.{_GROUPS[topic]}", "enable_auto_commit": False}
            async with AIOKafkaConsumer(bootstrap_servers=self.brokers, **options) as consumer:
                consumer.assign([self._first(topic)])
                await consumer.commit({self._first(topic): OffsetAndMetadata(offset, metadata)})

        asyncio.run(commit())

    def _first(self, topic):
        return TopicPartition(f"{self._prefix}.{topic}", 0)
