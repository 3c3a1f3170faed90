"""The plain design: aiokafka, one event per record, `Histogram.observe`. Arguments: BROKERS PREFIX.

Its state is in memory only, and it publishes nothing. An empty record ends its source.
"""

import asyncio
import sys
from collections import defaultdict

import msgspec
from aiokafka import AIOKafkaConsumer
from prometheus_client import Histogram

from tests.benchmarks.peers.counts import Counts
from tests.benchmarks.peers.join import Event, State, close, device_span, join

LAUNCH, QUEUE, DEVICE = (Histogram(f"{name}_seconds", name, ["op"]) for name in ("launch", "queue", "device"))


async def main(brokers, prefix):
    counts, states, decode = Counts(), defaultdict(State), msgspec.msgpack.Decoder(Event).decode

    def finish(tree):
        counts.trees += 1
        op, (begin_ns, end_ns) = tree.info.op, device_span(tree)
        LAUNCH.labels(op).observe((tree.launch.end_ns - tree.launch.begin_ns) / 1e9)
        if begin_ns is not None:
            QUEUE.labels(op).observe((begin_ns - tree.communications[0][1][0].time_ns) / 1e9)
            DEVICE.labels(op).observe((end_ns - begin_ns) / 1e9)

    async with AIOKafkaConsumer(
        f"{prefix}.events",
        bootstrap_servers=brokers,
        group_id=prefix,
        auto_offset_reset="earliest",
        session_timeout_ms=120_000,
        fetch_max_wait_ms=100,
    ) as consumer:
        while True:
            for records in (await consumer.getmany(timeout_ms=100)).values():
                for record in records:
                    if record.value:
                        join(states[record.key], (decode(record.value),), (), finish)
                        counts.events += 1
                    else:
                        close(states.pop(record.key, State()), finish)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
