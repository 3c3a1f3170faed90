"""What other jobs, clients and administrators can do. Each returns once the service has recovered."""

import itertools
import socket
import time
from contextlib import ExitStack, contextmanager

from aiokafka import TopicPartition
from aiokafka.admin import NewPartitions, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from msgspec.structs import replace

from launchtree.broker._topics import EVENTS, TREES
from launchtree.stream._settings import MAX_BATCH_BYTES
from launchtree.wire._encoding import encode_compact
from launchtree.wire._events import Launch
from tests.chaos.jobs import PARTITIONS
from tests.components import wait_until
from tests.core.making import collective, frame, ran
from tests.stream.test_trouble import DEFAULT_LIMIT, one_large_tree, random_name

_LARGE = {"max_request_size": 4 * MAX_BATCH_BYTES, "compression_type": "zstd"}
_numbers = itertools.count()


def _short_job(name, seq=0, ended="exit"):
    events = [*collective(100 * seq, seq), ran(seq, 100 * seq + 50, 100 * seq + 60)]
    return frame(seq, events, job=name, source=name, world_size=1, ended=ended)


def _all_open_findings_are_exported(cluster):
    open_ids = {finding["id"] for finding in cluster.replicas[0].findings(resolution=None)}
    return open_ids <= {s.labels["id"] for each in cluster.replicas for s in each.samples("launchtree_finding_info")}


def sweep(cluster):
    number = next(_numbers)
    cluster.load.send(_short_job(f"sweep-{number}-{each}") for each in range(1000))
    cluster.recover("sweep")
    wait_until(lambda: _all_open_findings_are_exported(cluster))


def crowd(cluster):
    """500 running jobs, and scrapes that nobody waits for."""
    number = next(_numbers)
    names = [f"crowd-{number}-{each}" for each in range(500)]
    cluster.load.send(_short_job(name, ended=None) for name in names)
    for replica in cluster.replicas * 10:
        with _connection_to(replica) as connection:
            connection.sendall(b"GET /metrics HTTP/1.1\r\nHost: test\r\n\r\n")
    cluster.recover("500 jobs")
    cluster.load.send(_short_job(name, 1) for name in names)


def idle_connections(cluster):
    with ExitStack() as stack:
        for replica in cluster.replicas * 200:
            stack.enter_context(_connection_to(replica)).sendall(b"GET /metr")
        cluster.recover("idle connections")


def _connection_to(replica):
    host, port = replica.address.split(":")
    return socket.create_connection((host, int(port)))


def _flood(cluster, kind, value, count, **options):
    """Copies of one frame, which makes no tree. It ends its source, and the others are repeats."""
    began_ns, partition = time.time_ns(), cluster.rng.randrange(PARTITIONS)
    cluster.topics.write("events", [(b"noisy", value)] * count, partition, **options)
    cluster.recover(kind, began_ns)


def _noise(events):
    return encode_compact(frame(0, events, job=f"noisy-{next(_numbers)}", source="noisy", world_size=1, ended="exit"))


def large_frames(cluster):
    """160 of 15 MB, which pack well."""
    value = _noise([Launch(7, n, n, f"{n:1000}") for n in range(15_000)])
    _flood(cluster, "large frames", value, 160, **_LARGE)


def large_batches(cluster):
    """Over a partition's share of a fetch, even when packed."""
    _flood(cluster, "large batches", _noise([Launch(7, n, n, random_name(n)) for n in range(2000)]), 10, **_LARGE)


def overload(cluster):
    """One partition falls far behind the others."""
    _flood(cluster, "overload", _noise([Launch(7, n, n, "launch") for n in range(100_000)]), 600, **_LARGE)


def batch_past_the_limit(cluster):
    _flood(cluster, "batch past the limit", bytes(2 * MAX_BATCH_BYTES), 1, **_LARGE)


def default_record_limit(cluster):
    """The trees topic has Kafka's default limit from now on, and a tree comes that cannot fit."""
    lowered = ConfigResource(ConfigResourceType.TOPIC, f"{cluster.prefix}.trees", TREES.settings | DEFAULT_LIMIT)
    cluster.topics.administer(lambda admin: admin.alter_configs([lowered]))
    cluster.recover("record limit")  # All brokers know of it by then.
    cluster.unpublishable.add(name := f"large-{next(_numbers)}")
    frames = one_large_tree(random_name)[:-1]
    cluster.load.send(replace(each, job=name, source=name, world_size=1) for each in frames)
    cluster.load.send([frame(len(frames), job=name, source=name, world_size=1, ended="exit")])
    cluster.recover("record limit")


def add_partition(cluster):
    count = cluster.load.partitions + 1
    cluster.topics.administer(lambda admin: admin.create_partitions({f"{cluster.prefix}.events": NewPartitions(count)}))
    cluster.load.partitions = count
    cluster.recover("added partition")


@contextmanager
def _nothing_unread(cluster):
    """Frames that Kafka removes unread are lost to any service, so the jobs hold theirs back meanwhile."""
    cluster.load.holding.set()
    wait_until(cluster.load.is_confirmed, 90)
    wait_until(lambda: _is_committed(cluster), 90)
    yield
    cluster.load.holding.clear()


def _is_committed(cluster):
    committed = cluster.topics.administer(lambda admin: admin.list_consumer_group_offsets(f"{cluster.prefix}.stage1"))
    ends = cluster.topics.end_offsets("events", cluster.load.partitions)
    return all(not end or (at in committed and committed[at].offset == end) for at, end in ends.items())


def recreate_events(cluster):
    name, topics = f"{cluster.prefix}.events", cluster.topics
    new = NewTopic(name, cluster.load.partitions, len(cluster.kafka.nodes), topic_configs=EVENTS.settings)
    with _nothing_unread(cluster):
        topics.administer(lambda admin: admin.delete_topics([name]))
        topics.administer(lambda admin: admin.create_topics([new]))
    cluster.recover("events created anew")


def delete_topic(cluster):
    """The replicas make it again."""
    cluster.topics.administer(lambda admin: admin.delete_topics([f"{cluster.prefix}.rejected"]))
    wait_until(lambda: all(replica.status("/readyz") == 503 for replica in cluster.replicas))
    cluster.recover("deleted topic")


def retention(cluster):
    """Records of no job pass it while no replica runs."""
    with _nothing_unread(cluster):
        while cluster.replicas:
            cluster.take().process.kill()
        last = cluster.topics.write("events", [(b"noisy", _noise([]))] * 5)[-1]
        gone = {TopicPartition(f"{cluster.prefix}.events", 0): RecordsToDelete(before_offset=last + 1)}
        cluster.topics.administer(lambda admin: admin.delete_records(gone))
    cluster.start_replica()
    cluster.start_replica()
    cluster.recover("retention")
    assert cluster.total("expired_records_total") >= 5
