"""However stage 1 gets through a backlog, stage 2 finds what it finds when both keep up."""

import random
from functools import cache
from heapq import merge

import pytest
from msgspec.structs import replace

from launchtree.core._backlog import Backlog
from launchtree.core._stage1 import Stage1
from launchtree.core._stage2 import Stage2
from launchtree.core.measure._tallies import Tallies
from launchtree.simulation._faults import Fault
from launchtree.wire._decoding import decode_forwarded
from launchtree.wire._encoding import encode_summaries
from launchtree.wire._summaries import Forwarded
from tests.core.making import SECOND
from tests.core.reading import Reader
from tests.core.stages import START, job

PARTITIONS = 3
JOBS = {
    "hang": (Fault("hang", 1, start=20, seconds=13),),
    "pause": (Fault("hang", 1, start=20, seconds=8),),
    "silent": (Fault("silent", 2, start=20, seconds=15),),
    "transfer": (Fault("transfer", 0, start=20, seconds=14),),
    "straggler": (Fault("host", 2, start=3, end=38),),
    "crash": (Fault("exception", 3, start=30, restart=5),),
    "healthy": (),
}


@cache
def frames_of(name):
    return [(START + int(at), one) for at, one in job(*JOBS[name], steps=70, job=name)]


@cache
def logs_of(*names, partition_of=lambda one: one.rank % PARTITIONS):
    """For each partition, what stage 1 forwards each half second: packed records, and then the watermark."""
    timed = list(merge(*map(frames_of, names), key=lambda pair: pair[0]))
    logs = []
    for partition in range(PARTITIONS):
        stage, log = Stage1(Tallies(), trees=False), []
        own = [(at, one) for at, one in reversed(timed) if partition_of(one) == partition]
        for now in range(START, timed[-1][0] + 100 * SECOND, SECOND // 2):
            while own and own[-1][0] <= now:
                at, one = own.pop()
                stage.consume(one, {}, at)
            log.append(
                ([encode_summaries(name, partition, each) for name, each in stage.take_summaries().items()], now)
            )
        logs.append(log)
    return logs


def topic_of(logs, turns):
    """In each turn, a partition gets so many half seconds further."""
    records, places = [], [0] * len(logs)
    for partition, count in turns:
        if part := logs[partition][places[partition] : places[partition] + count]:
            places[partition] += count
            records += [packed for each, _ in part for packed in each]
            records.append(Forwarded(1, watermarks={partition: part[-1][1]}, partitions=len(logs)))
    return records


def keeping_up(logs):
    return topic_of(logs, [(partition, 1) for _ in logs[0] for partition in range(len(logs))])


def one_by_one(logs):
    return topic_of(logs, [(partition, 50) for partition in range(len(logs)) for _ in logs[0]])


def at_random(seed):
    def topic(logs):
        rng = random.Random(seed)
        speeds = [rng.choice([3, 20, 100]) for _ in logs]
        turns = [(each, rng.randint(1, speeds[each])) for _ in logs[0] for each in rng.sample(range(3), 3)]
        return topic_of(logs, turns)

    return topic


@cache
def undisturbed():
    return Reader(keeping_up(logs_of(*JOBS)))


def check_same_as_undisturbed(reader):
    assert reader.verdicts == undisturbed().verdicts
    assert reader.attempts == undisturbed().attempts
    for id, finding in undisturbed().found.items():
        assert reader.found[id].opened_ns == pytest.approx(finding.opened_ns, abs=SECOND)
        assert reader.found[id].resolved_ns == pytest.approx(finding.resolved_ns, abs=SECOND)
    assert reader.tallies.dropped() == undisturbed().tallies.dropped()
    assert not reader.backlog.queues


def test_nothing_waits_while_all_keep_up():
    assert sorted((name, kind) for name, kind, *_ in undisturbed().verdicts.values()) == [
        ("crash", "failure"),
        ("hang", "hang"),
        ("silent", "hang"),
        ("straggler", "straggler"),
        ("transfer", "hang"),
    ]
    assert undisturbed().most_bytes == 0


@pytest.mark.parametrize("order", [one_by_one, *map(at_random, range(3))])
def test_the_findings_are_the_same_in_any_order_of_partitions(order):
    reader = Reader(order(logs_of(*JOBS)))
    check_same_as_undisturbed(reader)
    assert reader.most_bytes > 10**5
    assert reader.most_open_calls <= 2 * undisturbed().most_open_calls


@pytest.mark.parametrize(("order", "most_bytes"), [(one_by_one, 300_000), (at_random(1), 50_000)])
def test_with_little_room_it_reads_again_and_finds_the_same(order, most_bytes):
    reader = Reader(order(logs_of(*JOBS)), most_bytes)
    check_same_as_undisturbed(reader)
    assert reader.rereads > 2
    assert reader.most_bytes <= most_bytes


def test_it_gets_through_with_no_room_at_all():
    logs = logs_of("hang")
    assert Reader(at_random(0)(logs), 0).verdicts == Reader(keeping_up(logs)).verdicts != {}


@pytest.mark.parametrize("most_bytes", [2**30, 300_000])
def test_a_new_owner_loses_nothing_that_was_waiting(most_bytes):
    topic = at_random(2)(logs_of(*JOBS))
    check_same_as_undisturbed(Reader(topic, most_bytes, crashes=range(50, len(topic), len(topic) // 7)))


def not_in_the_last(one):
    return one.rank % 2 if one.job == "hang" else one.rank % PARTITIONS


@pytest.mark.parametrize("most_bytes", [2**30, 100_000])
def test_a_job_does_not_wait_for_a_partition_that_has_none_of_its_ranks(most_bytes):
    logs = logs_of("hang", "transfer", partition_of=not_in_the_last)
    topic = topic_of(logs, [(2, 4), *((partition, 60) for partition in range(2) for _ in logs[0])])
    reader = Reader(topic, most_bytes)
    assert [(name, resolution) for name, *_, resolution in reader.verdicts.values()] == [("hang", "recovered")]
    assert reader.backlog.queues["transfer"].waiting_ns() < START + 3 * SECOND


def test_a_topic_that_is_created_anew_is_read_from_its_beginning():
    topic, reader = at_random(0)(logs_of("hang")), Reader([])
    for offset, record in enumerate(topic):
        record = decode_forwarded(record) if isinstance(record, bytes) else record
        reader.backlog.consume(record, offset + 1000 if offset < 100 else offset - 100)
        list(reader.backlog.work_off())
    assert [finding.resolution for finding in reader.stage.take_changes()][-1] == "recovered"


def test_partitions_that_the_events_topic_no_longer_has_hold_nothing_up():
    stage = Stage2(Tallies(), {})
    backlog, first = Backlog(stage), Forwarded(1, watermarks={0: START, 1: START}, partitions=2)
    backlog.consume(first, 0)
    backlog.consume(replace(first, watermarks={0: 2 * START}, partitions=1), 1)
    assert stage.watermarks.settled_ns == 2 * START
