"""Real jobs that hang and recover, or only save a checkpoint, while the service cannot follow them."""

import time
from contextlib import ExitStack, contextmanager

import pytest

from launchtree.wire._decoding import decode_frame
from launchtree.wire._encoding import encode_compact
from launchtree.wire._events import Launch
from launchtree.wire._frames import WITNESS
from tests.components import wait_until
from tests.core.making import frame
from tests.incidents.cases import flags
from tests.incidents.launching import Job, Plan
from tests.serving import Service
from tests.stream.topics import Topics

pytestmark = pytest.mark.long
HANG_SECONDS = 3
PARTITIONS = 12
PLANS = {
    "hangs": {"fault": "sleep", "ranks": 4},
    "saves": {"place": "checkpoint", "ranks": 2, "rank": 0},
}


@contextmanager
def running_jobs(folder, on_kafka, step, after):
    with ExitStack() as stack:
        jobs = []
        for name, own in PLANS.items():
            (folder / name).mkdir()
            plan = Plan(
                str(folder / name), steps=step + after, step=step, step_seconds=0.15, pause=2 * HANG_SECONDS, **own
            )
            jobs.append(stack.enter_context(Job(name, plan, on_kafka)))
        yield jobs


def check_findings(service):
    wait_until(lambda: [row["state"] for row in service.json("/v1/jobs")].count("finished") == 3, 90)
    found = [(f["job"], f["kind"], f["cause"], f["ranks"], f["resolution"]) for f in service.findings()]
    assert [each for each in found if each[1] != "straggler"] == [("hangs", "hang", "not_entered", [1], "recovered")]


def costly_frame():
    events = [Launch(7, n, n, "launch") for n in range(100_000)]
    return b"noisy", encode_compact(frame(0, events, job="noisy", source="noisy", world_size=1, ended="exit"))


def test_a_hang_that_has_ended_is_found_behind_an_uneven_backlog(torch, kafka, prefix, tmp_path):
    on_kafka, topics = ["--brokers", kafka.brokers, "--prefix", prefix], Topics(kafka.brokers, prefix)
    topics.create({}, PARTITIONS)
    with running_jobs(tmp_path, on_kafka, step=4, after=6) as (hangs, saves):
        hangs.marked("struck")
        (partition,) = {n for n in range(PARTITIONS) for record in topics.read("events", n) if is_of_culprit(record)}
        topics.write("events", [costly_frame()] * 40, partition, compression_type="zstd", max_request_size=2**24)
        assert hangs.statuses() == saves.statuses() == [0]
    with Service(*on_kafka, *flags(HANG_SECONDS)) as service:
        check_findings(service)


def is_of_culprit(record):
    each = decode_frame(record.value)[0]
    return (each.job, each.rank) == ("hangs", 1) and bool(each.progress) and WITNESS not in each.capabilities


def test_a_hang_that_ends_within_an_outage_of_kafka_is_found(torch, own_kafka, prefix, tmp_path):
    kafka = own_kafka()
    on_kafka = ["--brokers", kafka.brokers, "--prefix", prefix]
    with Service(*on_kafka, *flags(HANG_SECONDS), "--partitions", 3) as service:
        Topics(kafka.brokers, prefix).write("events", [costly_frame()], max_request_size=2**24)
        with running_jobs(tmp_path, on_kafka, step=30, after=120) as (hangs, saves):
            wait_until(lambda: sum(row["steps"] > 2 for row in service.json("/v1/jobs")) == 2, 120)
            kafka.kill()
            struck = hangs.marked("struck")
            wait_until(lambda: time.time() > struck + HANG_SECONDS)  # It takes the broker longer than that to start.
            kafka.start()
            assert hangs.statuses() == saves.statuses() == [0]
        check_findings(service)


def test_a_hang_is_found_in_a_job_that_began_in_an_outage_of_kafka(torch, own_kafka, prefix, tmp_path):
    kafka = own_kafka()
    on_kafka = ["--brokers", kafka.brokers, "--prefix", prefix]
    with Service(*on_kafka, *flags(HANG_SECONDS), "--partitions", 3) as service:
        Topics(kafka.brokers, prefix).write("events", [costly_frame()], max_request_size=2**24)
        wait_until(lambda: service.json("/v1/jobs"))
        kafka.kill()
        with running_jobs(tmp_path, on_kafka, step=10, after=200) as (hangs, saves):
            struck = hangs.marked("struck")
            wait_until(lambda: time.time() > struck + 2 * HANG_SECONDS)
            kafka.start()
            assert hangs.statuses() == saves.statuses() == [0]
        check_findings(service)
