"""Topics that are not as we would make them, backlogs, and too few brokers."""

import asyncio
import json
import random
import re
import subprocess
import time
from contextlib import ExitStack
from dataclasses import replace
from math import inf
from types import SimpleNamespace

import msgspec
import pytest
from aiokafka import TopicPartition
from aiokafka.admin import NewPartitions, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.record import MemoryRecords

from launchtree.broker._connection import Connection
from launchtree.broker._record_limits import LEAST_BYTES, settings_of
from launchtree.broker._topics import EVENTS, ensure_topics
from launchtree.producer.transport._kafka import KafkaSink
from launchtree.producer.transport._sender import Sender
from launchtree.producer.transport._sinks import Record
from launchtree.simulation._faults import Fault
from launchtree.simulation._job import timed_frames
from launchtree.simulation._scenario import Scenario
from launchtree.stream._ownership import Owned
from launchtree.wire._encoding import encode_compact, encode_readable
from launchtree.wire._events import Communication, Execution, Launch, Task
from launchtree.wire._waited import waited_ns
from tests.components import wait_until
from tests.components.kafka import Kafka
from tests.core.making import collective, frame, ran
from tests.core.test_backlog import JOBS, logs_of, one_by_one, undisturbed
from tests.serving import Service, launchtree
from tests.stream.topics import Topics

DEFAULT_LIMIT = {"max.message.bytes": "1048588"}


def one_large_tree(name):
    """In frames that are each well under Kafka's default limit. `name(n)` is a task's."""
    frames = [frame(n, [Task(7, 10, 0, 3, t, name=name(t)) for t in range(500 * n, 500 * n + 500)]) for n in range(6)]
    rest = [Communication(7, 5, 20), Launch(7, 0, 30, "launch"), *(Execution(0, 3, t, 40, 50) for t in range(3000))]
    return [*frames, frame(6, rest), frame(7, [*collective(100, 9000), ran(9000, 200, 300)])]


def tasks_of_trees(topics):
    trees = {tree["id"]: tree for record in topics.read("trees") for tree in json.loads(record.value)["trees"]}
    return sorted(sum(len(each["tasks"]) for each in tree["communications"]) for tree in trees.values())


def random_name(number):
    return random.Random(number).randbytes(500).hex()


@pytest.mark.parametrize(
    ("name", "published"), [(random_name, [1]), (lambda _: "k" * 1000, [1, 3000])], ids=["lost", "packs"]
)
def test_a_large_tree_is_skipped_if_it_cannot_fit_kafkas_default_limit(replica, topics, name, published):
    topics.create(DEFAULT_LIMIT)
    service = replica()
    topics.send(*one_large_tree(name))
    wait_until(lambda: tasks_of_trees(topics) == published)
    assert service.total("launchtree_dropped_total", reason="tree_too_large") == 2 - len(published)
    assert "WARNING" not in service.log


def packs_with_zstd_only(number):
    return random.Random(number).randbytes(220).hex()


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_large_tree_is_skipped_if_the_topics_own_codec_cannot_make_it_fit(replica, topics, prefix, on_kafka, when):
    repacking = DEFAULT_LIMIT | {"compression.type": "lz4"}
    topics.create(repacking if when == "before" else DEFAULT_LIMIT)
    service = replica()
    changed = ConfigResource(ConfigResourceType.TOPIC, f"{prefix}.trees", repacking)
    topics.administer(lambda admin: admin.alter_configs([changed]))
    warning = f"{prefix}.trees has max.message.bytes=1048588, so a record that is larger uncompressed"
    wait_until(lambda: warning in launchtree("doctor", *on_kafka).stdout)
    topics.send(*one_large_tree(packs_with_zstd_only))
    wait_until(lambda: tasks_of_trees(topics) == [1])
    wait_until(lambda: service.total("launchtree_dropped_total", reason="tree_too_large") == 1)
    assert service.log.count("refused a record as too large") == (when == "after")


def test_compacted_topics_stop_nothing_and_fail_the_doctor(replica, topics, on_kafka):
    topics.create({"cleanup.policy": "compact"})
    service = replica()
    topics.write("events", [(b"", b"no frame")])
    topics.send(*halves_of_a_slow_job()[0])
    wait_until(lambda: service.findings() and topics.read("rejected") and topics.committed("progress")[0])
    assert "starting again" not in service.log
    said = launchtree("doctor", *on_kafka, check=False)
    assert (said.returncode, said.stdout.count("can go unread")) == (1, 2)


def test_a_limit_that_is_lowered_under_a_running_replica_is_learnt(replica, topics, prefix):
    service = replica()
    lowered = ConfigResource(ConfigResourceType.TOPIC, f"{prefix}.trees", DEFAULT_LIMIT)
    topics.administer(lambda admin: admin.alter_configs([lowered]))
    wait_until(
        lambda: (
            "max.message.bytes=1048588" in launchtree("doctor", "--brokers", topics.brokers, "--prefix", prefix).stdout
        )
    )
    topics.send(*one_large_tree(random_name))
    wait_until(lambda: tasks_of_trees(topics) == [1])
    wait_until(lambda: service.total("launchtree_dropped_total", reason="tree_too_large") == 1)
    assert service.log.count("refused a record as too large") == 1


def test_the_doctor_fails_a_limit_that_the_service_cannot_work_with(topics, on_kafka):
    topics.create({"max.message.bytes": "100000"})
    said = launchtree("doctor", *on_kafka, "--wait-seconds", 0.1, check=False).stdout
    assert said.count(f"needs at least {LEAST_BYTES}") == 7


@pytest.mark.parametrize("left", [3, 0])
def test_records_that_pass_retention_unread_are_logged_and_counted(replica, topics, prefix, left):
    first = replica()
    topics.send(frame(0), frame(1))
    wait_until(lambda: first.total("launchtree_frames_total") == 2)
    assert first.stop() == 0
    topics.send(*(frame(seq) for seq in range(2, 12)))
    gone = {TopicPartition(f"{prefix}.events", 0): RecordsToDelete(before_offset=12 - left)}
    topics.administer(lambda admin: admin.delete_records(gone))
    second = replica()
    wait_until(lambda: second.total("launchtree_expired_records_total") == 10 - left)
    topics.send(frame(12))
    wait_until(lambda: second.total("launchtree_frames_total") == left + 1)
    assert second.total("launchtree_expired_records_total") == 10 - left
    assert f"{10 - left} records of {prefix}.events[0] passed the topic's retention unread" in second.log


def test_a_transactions_markers_are_not_taken_for_lost_records(replica, topics, kcat, prefix):
    service = replica()
    for seq in range(2):
        command = [kcat, "-b", topics.brokers, "-P", "-t", f"{prefix}.events", "-X", f"transactional.id={prefix}"]
        subprocess.run(command, input=encode_readable(frame(seq)), check=True, timeout=60)
    wait_until(lambda: service.total("launchtree_frames_total") == 2)
    assert [record.offset for record in topics.read("events")] == [0, 2]
    assert service.total("launchtree_expired_records_total") == 0


def test_a_replica_with_a_backlog_says_how_far_behind_it_is(replica, topics, prefix):
    topics.create({"message.timestamp.type": "CreateTime"})
    costly = encode_compact(frame(0, [Launch(7, n, n, "launch") for n in range(100_000)]))
    hour_ago_ms = int(time.time() - 3600) * 1000
    topics.write(
        "events", [(b"node/0", costly)] * 200, at_ms=hour_ago_ms, compression_type="zstd", max_request_size=2**24
    )
    service = replica()
    said = wait_until(
        lambda: re.fullmatch(rf"ready, but behind by (\d+) s on {prefix}.events\n", service.request("/readyz")[1])
    )
    assert int(said[1]) >= 3600
    assert service.total("launchtree_consumer_lag_seconds", topic=f"{prefix}.events") >= 3600
    assert "This replica is behind by" in service.request("/")[1]
    wait_until(lambda: service.request("/readyz") == (200, "ready\n"))
    assert service.total("launchtree_consumer_lag_seconds", topic=f"{prefix}.events") == 0


def test_a_producers_fast_clock_hides_no_lag():
    owned, now_ms = Owned(None, None, None, 0, None, 0, 0), time.time_ns() // 10**6
    for at_ms in (now_ms - 60_000, now_ms + 1_800_000, now_ms - 50_000):
        owned.note_work(SimpleNamespace(timestamp=at_ms), 0)
    assert owned.reached_ms == now_ms - 50_000


def test_a_first_start_waits_for_enough_brokers(own_kafka, prefix):
    kafka = own_kafka({"default.replication.factor": 3})
    service = Service("--brokers", kafka.brokers, "--prefix", prefix, "--connect-seconds", 0.1)
    with ExitStack() as stack:
        stack.push(service)
        wait_until(lambda: "until more brokers are up" in service.log)
        time.sleep(1.5)
        assert service.status("/readyz") == 503
        Topics(kafka.brokers, prefix).create({})
        service.wait_ready()


def test_a_topic_is_created_without_the_settings_that_kafka_refuses(kafka, prefix, topics, caplog):
    asyncio.run(ensure_topics(Connection(kafka.brokers, prefix), [replace(EVENTS, retention_ms=-5)], partitions=1))
    (settings,) = topics.administer(lambda admin: settings_of(admin, [f"{prefix}.events"])).values()
    assert [key for key, value in EVENTS.settings.items() if settings[key] != value] == ["retention.ms"]
    assert "without retention.ms=-5, which Kafka refuses" in caplog.text


@pytest.mark.parametrize(("name", "number"), [("none", 0), ("gzip", 1)])
def test_everything_is_written_with_the_chosen_codec(kafka, prefix, on_kafka, replica, name, number):
    service = replica("--compression", name)
    launchtree("simulate", "--ranks", 2, "--steps", 2, *on_kafka, LAUNCHTREE_COMPRESSION=name)
    assert f"with compression {name}" in launchtree("doctor", *on_kafka, "--compression", name).stdout
    assert service.stop() == 0
    for topic in ("events", "trees", "progress", "checkpoints", "history"):
        (log,) = (kafka.folder / "data" / f"{prefix}.{topic}-0").glob("*.log")
        batches, codecs = MemoryRecords(log.read_bytes()), set()
        while batches.has_next():
            codecs.add(batches.next_batch().compression_type)
        assert codecs - {0} == {number} - {0}, topic


def test_replicas_with_different_thresholds_warn_and_a_change_to_all_does_not(replica, topics):
    first = replica("--hang-seconds", 20, partitions=2, checkpoint=100)
    wait_until(lambda: topics.read("progress"))
    first.process.kill()
    second = replica()
    topics.send(frame(0))
    wait_until(lambda: second.json("/v1/jobs"))
    assert "another replica" not in second.log
    third = replica("--hang-seconds", 30)
    wait_until(lambda: "another replica has --hang-seconds 30 (here 10)" in second.log)
    wait_until(lambda: "another replica has --hang-seconds 10 (here 30)" in third.log)


def halves_of_a_slow_job():
    """Its straggler is named in the first, and recovers in the second."""
    frames = [one for _, one in timed_frames(Scenario(4, 80, (Fault("host", 2, start=3, end=38),)))]
    return frames[: len(frames) * 2 // 5], frames[len(frames) * 2 // 5 :]


def check_that_it_went_on(service, topics):
    (opened,) = service.findings()
    wait_until(lambda: service.findings(id=opened["id"], resolution="recovered"))
    wait_until(lambda: [row["state"] for row in service.json("/v1/jobs")] == ["finished"])
    assert len(service.findings()) == 1
    assert service.stop() == 0
    trees = {json.dumps(tree) for record in topics.read("trees") for tree in json.loads(record.value)["trees"]}
    assert len({json.loads(tree)["id"] for tree in trees}) == len(trees) > 300


def test_when_partitions_are_added_ids_stay_unique_and_findings_resolve(replica, topics, prefix):
    service, (before, after) = replica(), halves_of_a_slow_job()
    topics.send(*before)
    wait_until(service.findings)
    topics.administer(lambda admin: admin.create_partitions({f"{prefix}.events": NewPartitions(2)}))
    wait_until(lambda: len(service.samples("launchtree_consumer_lag_records", topic=f"{prefix}.events")) == 2)
    topics.send(*after, partition=1)
    check_that_it_went_on(service, topics)


@pytest.mark.parametrize("topic", ["events", "findings", "progress", "checkpoints"])
def test_a_deleted_topic_is_missed_and_made_again(replica, topics, prefix, topic):
    service, (before, after) = replica("--connect-seconds", 2), halves_of_a_slow_job()
    topics.send(*before)
    wait_until(service.findings)
    topics.administer(lambda admin: admin.delete_topics([f"{prefix}.{topic}"]))
    said = f"topic {prefix}.{topic} has been deleted"
    wait_until(lambda: (reply := service.request("/readyz"))[0] == 503 and f"{said}, and is created" in reply[1])
    service.wait_ready()
    assert said in service.log
    topics.send(*after)
    if topic != "checkpoints":
        check_that_it_went_on(service, topics)
    else:  # The open finding went with the state, and is found again under a new id.
        wait_until(lambda: service.findings(kind="straggler", ranks=[2], resolution="recovered"))
        wait_until(lambda: "finished" in [row["state"] for row in service.json("/v1/jobs")])
        assert service.total("launchtree_findings_open") == 0
        assert service.stop() == 0


def test_a_topic_that_is_deleted_and_at_once_created_is_read_from_its_beginning(replica, topics, prefix):
    service, (before, after) = replica(), halves_of_a_slow_job()
    topics.send(*before)
    wait_until(service.findings)
    topics.administer(lambda admin: admin.delete_topics([f"{prefix}.events"]))
    topics.create({})
    wait_until(lambda: "has been created anew" in service.log or "has been deleted" in service.log)
    topics.send(*after)
    check_that_it_went_on(service, topics)


@pytest.mark.parametrize("topic", ["progress", "checkpoints"])
def test_a_topic_that_comes_back_with_fewer_partitions_stops_nothing(replica, topics, prefix, topic):
    service, (before, after) = replica(partitions=3), halves_of_a_slow_job()
    topics.send(*before, partition=2)
    wait_until(lambda: service.findings() and topics.read("checkpoints", 2))
    topics.administer(lambda admin: admin.delete_topics([f"{prefix}.{topic}"]))
    topics.create({})
    wait_until(lambda: "starting again" in service.log)
    topics.send(*after, partition=2)
    wait_until(lambda: "finished" in [row["state"] for row in service.json("/v1/jobs")], 30)
    assert "with 1 of its 3 partitions" in service.log or "has been deleted" in service.log
    assert service.stop() == 0


def test_neither_the_service_nor_a_publisher_has_the_brokers_create_a_deleted_topic(own_kafka, prefix):
    kafka = own_kafka({"auto.create.topics.enable": "true"})
    topics, names = Topics(kafka.brokers, prefix), [f"{prefix}.events", f"{prefix}.progress"]
    with Service("--brokers", kafka.brokers, "--prefix", prefix, "--partitions", 2, "--connect-seconds", 2) as service:
        sender = Sender(KafkaSink(Connection(kafka.brokers, prefix)), live=True)
        sender.put(record := Record(b"node/0", encode_compact(frame(0)), 0))
        assert sender.drain(30)
        topics.administer(lambda admin: admin.delete_topics(names))
        wait_until(lambda: "has been deleted" in service.log)
        sender.put(record)
        assert sender.drain(60)
        sender.stop(5)
        service.wait_ready()
        assert [len(each["partitions"]) for each in topics.administer(lambda a: a.describe_topics(names))] == [2, 2]


def delete_and_create(topics, prefix, name):
    topics.administer(lambda admin: admin.delete_topics([f"{prefix}.{name}"]))
    wait_until(lambda: topics.committed(name) == (0, None))
    topics.create({})


def launches(seq):
    return frame(seq, [*collective(100 * seq, seq), ran(seq, 100 * seq + 50, 100 * seq + 60)])


def tree_ids(topics):
    return [tree["id"] for record in topics.read("trees") for tree in json.loads(record.value)["trees"]]


def test_a_captured_graph_outlasts_the_events_topic_and_no_id_is_given_twice(replica, topics, prefix):
    first = replica(checkpoint=1000)
    topics.send(frame(0, collective(0, (9, 1), thread=1, aging=False)), launches(1))
    wait_until(lambda: len(tree_ids(topics)) == 1)
    assert first.stop() == 0
    second = replica(checkpoint=1000)
    topics.send(launches(2))
    wait_until(lambda: len(tree_ids(topics)) == 2)
    second.process.kill()
    delete_and_create(topics, prefix, "events")
    topics.send(launches(3), frame(4, [ran(1, 500, 505, stream=9)]))
    third = replica()
    wait_until(lambda: len(set(tree_ids(topics))) == 4)
    assert "going on from its last checkpoint" in third.log


def test_state_outlasts_the_events_topic_although_another_partition_has_been_committed_since(replica, topics, prefix):
    first = replica(partitions=2)
    topics.send(frame(0, collective(0, (9, 1), thread=1, aging=False)), launches(1), partition=1)
    wait_until(lambda: topics.read("trees") or topics.read("trees", 1))
    assert first.stop() == 0
    topics.administer(lambda admin: admin.delete_topics([f"{prefix}.events"]))
    wait_until(lambda: topics.committed("events") == (0, None))
    topics.create({}, partitions=2)
    topics.commit("events", 0, "")
    topics.send(frame(2, [ran(1, 500, 505, stream=9)]), partition=1)
    second = replica()
    wait_until(lambda: second.total("launchtree_trees_total") == 1)


def test_deleting_the_group_alone_has_its_topic_read_afresh(replica, topics, prefix):
    first = replica()
    topics.send(launches(0))
    wait_until(lambda: tree_ids(topics))
    assert first.stop() == 0
    command = ("--bootstrap-server", topics.brokers, "--delete", "--group", f"{prefix}.stage1")
    Kafka.tool("org.apache.kafka.tools.consumer.group.ConsumerGroupCommand", *command)
    replica()
    wait_until(lambda: len(tree_ids(topics)) == 2)


def test_a_publisher_keeps_its_partition_when_more_are_added(topics, prefix):
    topics.create({})
    sink = KafkaSink(Connection(topics.brokers, prefix))
    records = [Record(f"node/{rank}".encode(), b"frame", 0) for rank in range(20)]
    sink.send(records)
    sink.close()
    topics.administer(lambda admin: admin.create_partitions({f"{prefix}.events": NewPartitions(2)}))
    assert topics.read("events", 1) == []
    sink.send(records)
    sink.close()
    assert len(topics.read("events")) == 40


def test_a_publisher_says_how_long_a_frame_waited(topics, prefix):
    topics.create({})
    sink = KafkaSink(Connection(topics.brokers, prefix))
    sink.send([Record(b"node/0", b"frame", 0, time.monotonic() - 3600), Record(b"node/0", b"frame", 0, inf)])
    sink.close()
    assert [round(waited_ns(record.headers) / 3600e9, 1) for record in topics.read("events")] == [1, 0]


@pytest.mark.parametrize("value", [None, b"", b"-1", b"1.5", b"soon", b"9" * 5000])
def test_a_wait_that_is_no_number_counts_as_none(value):
    assert waited_ns([("other", b"7"), ("waited_ms", value)]) == 0


def test_summaries_that_do_not_fit_the_buffer_are_read_again(replica, topics):
    topics.create({})
    forwarded = [
        each if isinstance(each, bytes) else msgspec.msgpack.encode(each) for each in one_by_one(logs_of(*JOBS))
    ]
    topics.write("progress", [(None, each) for each in forwarded])
    service = replica("--buffer-mebibytes", 97)
    wait_until(lambda: {finding["id"] for finding in service.findings()} == undisturbed().found.keys())
    assert service.total("launchtree_rereads_total") > 0
    assert "does not fit --buffer-mebibytes" in service.log
