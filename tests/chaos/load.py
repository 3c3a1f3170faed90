"""Sends the jobs in real time and never drops a frame, and reads all that the service publishes."""

import asyncio
import heapq
import json
import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

import msgspec
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.errors import KafkaError
from aiokafka.partitioner import DefaultPartitioner

from launchtree.broker._connection import Connection
from launchtree.producer.transport._kafka import KafkaSink
from launchtree.producer.transport._sender import Sender
from launchtree.producer.transport._sinks import Record
from launchtree.wire._encoding import encode_compact
from tests.chaos.jobs import GRAPH, MOVING, PARTITIONS, streams


class Sent(NamedTuple):
    due_ns: int
    partition: int
    packed: bytes


@dataclass(frozen=True, slots=True)
class _JobRecord(Record):
    job: str = ""


class _PartitionSink(KafkaSink):
    def __init__(self, connection, partition, delayed):
        super().__init__(connection)
        self._partition, self._delayed = partition, delayed

    def send(self, records):
        super().send(records)
        for record in records:
            if (delay_ns := (time.monotonic() - record.made_at) * 1e9) > 10**9:
                self._delayed[record.job].append((time.time_ns() - delay_ns, delay_ns))

    def _partition_of(self, key, partitions, available):
        if self._partition not in partitions:
            raise LookupError("the partition is not known here yet")
        return self._partition


class _Batch(msgspec.Struct):
    trees: list[msgspec.Raw]


class _Tree(msgspec.Struct):
    id: str
    job: str
    rank: int
    thread: int
    device_begin_ns: int | None


class Load(threading.Thread):
    def __init__(self, brokers, prefix, seed):
        super().__init__(daemon=True)
        self.sent = []
        self.delayed = defaultdict(list)
        """By job: the due time and the delay of each frame that Kafka took more than a second late."""
        self.trees = defaultdict(set)
        """By job and id, the different copies that were published."""
        self.copies = 0
        self.findings = []
        self.replayed_ns = [0] * PARTITIONS
        """For each partition, when the latest replay ran whose tree has been published."""
        self.partitions = PARTITIONS
        self.ending, self.ended, self.closing, self.holding = (threading.Event() for _ in range(4))
        self._brokers, self._prefix, self._seed = brokers, prefix, seed
        self._partition_of = {}
        self._unconfirmed = set()
        self._senders = {}

    def run(self):
        async def both():
            self._loop = asyncio.get_running_loop()
            patient = {"enable_idempotence": True, "request_timeout_ms": 600_000, "max_batch_size": 2**23}
            self._producer = AIOKafkaProducer(bootstrap_servers=self._brokers, max_request_size=2**24, **patient)
            async with self._producer:
                await asyncio.gather(self._send_jobs(), self._read())

        asyncio.run(both())

    def close(self):
        """Before the brokers go."""
        self.closing.set()
        if self.is_alive():
            self.join(30)
        for sender in self._senders.values():
            sender.stop(1)

    def send(self, frames):
        """More frames, now. They count as part of the load."""

        async def send():
            for each in frames:
                await self._send(each)

        asyncio.run_coroutine_threadsafe(send(), self._loop).result(120)

    def is_confirmed(self):
        return not self._unconfirmed and all(sender.drain(0) for sender in list(self._senders.values()))

    async def _send_jobs(self):
        """With our publisher's own transport. A sender serves the sources that have one rank and one partition."""
        merged = heapq.merge(*streams(time.time_ns(), self._seed, self.ending.is_set), key=itemgetter(0))
        for due_ns, each, partition in merged:
            await asyncio.sleep((due_ns - time.time_ns()) / 1e9)
            while self.holding.is_set() and not self.closing.is_set():
                await asyncio.sleep(0.05)
            if self.closing.is_set():
                return
            key, packed, partition = self._note_sent(due_ns, each, partition)
            if (partition, each.rank) not in self._senders:
                sink = _PartitionSink(Connection(self._brokers, self._prefix), partition, self.delayed)
                self._senders[partition, each.rank] = Sender(sink, live=True)
            made_at = time.monotonic() - (time.time_ns() - due_ns) / 1e9
            self._senders[partition, each.rank].put(_JobRecord(key, packed, 1, made_at, each.job))
        while not (self.is_confirmed() or self.closing.is_set()):
            await asyncio.sleep(0.05)
        self.ended.set()

    async def _send(self, each):
        key, packed, partition = self._note_sent(time.time_ns(), each, None)
        while partition not in await self._producer.partitions_for(f"{self._prefix}.events"):
            await self._producer.client.force_metadata_update()
        delivery = await self._producer.send(f"{self._prefix}.events", packed, key, partition)
        self._unconfirmed.add(delivery)
        delivery.add_done_callback(self._unconfirmed.remove)

    def _note_sent(self, due_ns, each, partition):
        key, packed = each.source.encode(), encode_compact(each)
        if partition is None:
            partition = DefaultPartitioner()(key, range(self.partitions), ())
            if not each.job.startswith(MOVING):  # as our publisher does
                partition = self._partition_of.setdefault(key, partition)
        self.sent.append(Sent(due_ns, partition, packed))
        return key, packed, partition

    async def _read(self):
        async with AIOKafkaConsumer(bootstrap_servers=self._brokers, auto_offset_reset="earliest") as consumer:
            topics = [f"{self._prefix}.trees", f"{self._prefix}.findings"]
            consumer.assign([TopicPartition(topic, number) for topic in topics for number in range(PARTITIONS)])
            while not self.closing.is_set():
                with suppress(KafkaError):
                    for partition, records in (await consumer.getmany(timeout_ms=100, max_records=50)).items():
                        for record in records:
                            if partition.topic == topics[0]:
                                self._note_trees(record.value)
                            else:
                                self.findings.append(json.loads(record.value))

    def _note_trees(self, value):
        for raw in msgspec.json.decode(value, type=_Batch).trees:
            tree = msgspec.json.decode(raw, type=_Tree)
            self.trees[tree.job, tree.id].add(bytes(raw))
            self.copies += 1
            if tree.job == GRAPH and tree.thread == 1:
                self.replayed_ns[tree.rank] = max(self.replayed_ns[tree.rank], tree.device_begin_ns or 0)
