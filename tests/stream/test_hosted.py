"""A broker that hangs up on a request of over 1 MB and on an idle connection, as Azure Event Hubs does."""

import asyncio
import random
import time
from collections import Counter
from itertools import product
from types import SimpleNamespace

import pytest
from aiokafka.errors import KafkaConnectionError, NodeNotReadyError
from aiokafka.protocol.produce import ProduceRequest
from msgspec.structs import replace

from launchtree.broker._connection import Connection
from launchtree.broker._record_limits import RecordLimits
from launchtree.broker._requests import new_producer
from launchtree.broker._topics import TREES, connected
from launchtree.producer.transport._kafka import KafkaSink
from launchtree.producer.transport._replay import send_frames
from launchtree.producer.transport._sender import Sender
from launchtree.producer.transport._sinks import DeliveryError, Record
from launchtree.stream._history_log import HistoryLog
from launchtree.stream._outbox import Outbox
from launchtree.wire._encoding import encode_compact
from launchtree.wire._events import Task
from tests.components import wait_until
from tests.components.kafka import Kafka
from tests.conftest import _require_kafka
from tests.core.making import collective, frame, ran
from tests.stream.test_trouble import DEFAULT_LIMIT, one_large_tree, random_name, tasks_of_trees

IDLE_SECONDS = 2
PARTITIONS = range(6)


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    _require_kafka()
    limits = {"socket.request.max.bytes": 1_046_528, "connections.max.idle.ms": IDLE_SECONDS * 1000}
    with Kafka(tmp_path_factory.mktemp("kafka"), limits) as broker:
        yield broker


@pytest.fixture
def connection(kafka, prefix):
    return Connection(kafka.brokers, prefix)


def noise(seed, size):
    return random.Random(str(seed)).randbytes(size)


def noisy_frame(seq, tasks):
    """It packs to about 520 bytes a task."""
    return frame(seq, [Task(7, 10, 0, 3, n, name=random_name(seq * tasks + n)) for n in range(tasks)])


def test_full_batches_for_many_partitions_arrive_once_and_in_order(topics, connection):
    topics.create(DEFAULT_LIMIT, len(PARTITIONS))

    async def send():
        outbox = Outbox(connection, RecordLimits(connection))
        async with connected(outbox.producer, connection):
            for turn, partition in product(range(4), PARTITIONS):
                await outbox.send(TREES, str(turn), noise((turn, partition), 400_000), partition)
            await outbox.flush()

    asyncio.run(asyncio.wait_for(send(), 15))
    for partition in PARTITIONS:
        assert [record.key for record in topics.read("trees", partition)] == [b"0", b"1", b"2", b"3"]


def test_outages_are_not_taken_for_the_refusal_of_a_large_record(topics, connection):
    topics.create({})
    failures = [KafkaConnectionError(), NodeNotReadyError()] * 6

    async def send():
        producer = new_producer(connection, enable_idempotence=True, retry_backoff_ms=1)
        usual = producer.client.send

        async def fail_at_first(node, request, **options):
            if failures and isinstance(request, ProduceRequest):
                raise failures.pop()
            return await usual(node, request, **options)

        producer.client.send = fail_at_first
        async with connected(producer, connection):
            await producer.send_and_wait(connection.name("trees"), noise(0, 1_020_000))

    asyncio.run(asyncio.wait_for(send(), 15))
    assert (len(topics.read("trees")), failures) == (1, [])


def test_a_burst_of_history_arrives(topics, connection):
    topics.create(DEFAULT_LIMIT, len(PARTITIONS))
    bursts, stop = [{}, {key: noise(key, 40_000) for key in range(100)}], asyncio.Event()

    def take_unsent(_):
        if not bursts:
            stop.set()
        return bursts.pop() if bursts else {}

    history = SimpleNamespace(take_unsent=take_unsent, read=lambda *_: None, send_again=bursts.append)
    log = HistoryLog(connection, SimpleNamespace(history=history, settings=SimpleNamespace(partitions=1)))
    asyncio.run(asyncio.wait_for(log.run(stop), 15))
    assert sum(len(topics.read("history", partition)) for partition in PARTITIONS) == 100


def test_a_replay_of_many_sources_arrives(topics, connection, monkeypatch):
    monkeypatch.setenv("LAUNCHTREE_COMPRESSION", "none")
    topics.create(DEFAULT_LIMIT, len(PARTITIONS))
    send_frames([replace(noisy_frame(0, 100), source=f"node/{n}") for n in range(40)], connection=connection)
    assert len({record.key for partition in PARTITIONS for record in topics.read("events", partition)}) == 40


def test_a_tree_that_fits_its_topic_but_no_request_is_skipped_and_counted(replica, topics):
    service = replica()
    topics.send(*one_large_tree(random_name))
    wait_until(lambda: service.total("launchtree_dropped_total", reason="tree_too_large") == 1)
    wait_until(lambda: tasks_of_trees(topics) == [1])
    assert service.log.count("refused a record as too large") == 1
    assert "hang up on a request of" in service.log


@pytest.mark.parametrize(("limit", "size"), [({}, 1_100_000), ({"max.message.bytes": "100000"}, 200_000)])
def test_a_publisher_counts_a_frame_that_is_too_large_and_sends_those_around_it(topics, connection, limit, size):
    topics.create(limit)
    sender = Sender(KafkaSink(connection), live=True)
    for value in (b"first", b"second", noise(0, size), b"third", b"fourth"):
        sender.put(Record(b"node/0", value, events=1))
    assert sender.drain(15)
    sender.stop(5)
    assert sender.lost == Counter(rejected=1)
    assert list(dict.fromkeys(each.value for each in topics.read("events"))) == b"first second third fourth".split()


def test_a_replay_names_the_frame_that_no_request_can_hold(topics, connection):
    topics.create({})
    large = noisy_frame(1, 3000)
    with pytest.raises(DeliveryError, match=f"a frame of {len(encode_compact(large))} bytes is too large"):
        send_frames([frame(0), large], connection=connection)


def test_a_quiet_sender_and_a_replica_lose_nothing_when_idle_connections_are_closed(replica, topics, connection):
    service, sender = replica(), Sender(KafkaSink(connection), live=True)
    for seq in range(2):
        time.sleep(seq * (IDLE_SECONDS + 1))
        events = [*collective(1000 * seq, seq), ran(seq, 1000 * seq + 200, 1000 * seq + 300)]
        sender.put(Record(b"node/0", encode_compact(frame(seq, events)), len(events)))
        assert sender.drain(15)
    sender.stop(5)
    wait_until(lambda: tasks_of_trees(topics) == [1, 1])
    assert sender.lost == Counter()
    assert service.stop() == 0
    assert topics.committed("events")[0] == 2
    assert "WARNING" not in service.log


def test_clients_close_an_idle_connection_before_azure_drops_it(connection):
    assert connection.client_options()["connections_max_idle_ms"] < 240_000
