"""Sends the jobs in real time and never drops a frame, and reads all that the service publishes."""

import asyncio
import heapq
import json
import threading
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import msgspec
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.errors import KafkaError
from aiokafka.partitioner import DefaultPartitioner

from launchtree.wire._encoding import encode_compact
from tests.chaos.jobs import GRAPH, MOVING, PARTITIONS, streams


class Sent(NamedTuple):
    due_ns: int
    partition: int
    packed: bytes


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
        self.began_in_outage = set()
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

    def send(self, frames):
        """More frames, now. They count as part of the load."""

        async def send():
            for each in frames:
                await self._send(time.time_ns(), each, None)

        asyncio.run_coroutine_threadsafe(send(), self._loop).result(120)

    def is_confirmed(self):
        return not self._unconfirmed

    async def _send_jobs(self):
        merged = heapq.merge(*streams(time.time_ns(), self._seed, self.ending.is_set), key=itemgetter(0))
        for due_ns, each, partition in merged:
            await asyncio.sleep((due_ns - time.time_ns()) / 1e9)
            while self.holding.is_set() and not self.closing.is_set():
                await asyncio.sleep(0.05)
            if self.closing.is_set():
                return
            await self._send(due_ns, each, partition)
        await asyncio.gather(*self._unconfirmed)
        self.ended.set()

    async def _send(self, due_ns, each, partition):
        key, packed = each.source.encode(), encode_compact(each)
        if partition is None:
            partition = DefaultPartitioner()(key, range(self.partitions), ())
            if not each.job.startswith(MOVING):  # as our publisher does
                partition = self._partition_of.setdefault(key, partition)
        while partition not in await self._producer.partitions_for(f"{self._prefix}.events"):
            await self._producer.client.force_metadata_update()
        delivery = await self._producer.send(f"{self._prefix}.events", packed, key, partition)
        self.sent.append(Sent(due_ns, partition, packed))
        self._unconfirmed.add(delivery)
        delivery.add_done_callback(partial(self._confirm, each.job, each.seq, due_ns))

    def _confirm(self, job, seq, due_ns, delivery):
        if (delay_ns := delivery.result().timestamp * 10**6 - due_ns) > 10**9:
            self.delayed[job].append((due_ns, delay_ns))
        if seq == 0 and delay_ns > 5 * 10**9:
            self.began_in_outage.add(job)
        self._unconfirmed.remove(delivery)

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
