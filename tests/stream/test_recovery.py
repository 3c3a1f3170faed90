import http.client
import json
import signal
import subprocess
import sys
import time
from contextlib import closing

import msgspec
import pytest
from msgspec.structs import replace

from launchtree.broker._topics import MAX_RECORD_BYTES
from launchtree.core._stage1 import Stage1
from launchtree.core.measure._tallies import Tallies
from launchtree.simulation._faults import parse_fault
from launchtree.simulation._job import timed_frames
from launchtree.simulation._scenario import Scenario
from launchtree.wire._events import Launch
from launchtree.wire._summaries import Forwarded
from tests.components import free_port, wait_until
from tests.core.making import SECOND, collective, frame, ran
from tests.serving import environment

LAG = "launchtree_consumer_lag_records"
CACHE = "launchtree_cache_entries"


def wait_for_checkpoints(topics):
    for topic in ("events", "progress"):
        end = len(topics.read(topic))
        wait_until(lambda topic=topic, end=end: topics.committed(topic)[0] >= end)


def device_spans(topics):
    trees = [tree for record in topics.read("trees") for tree in json.loads(record.value)["trees"]]
    return sorted((tree["rank"], tree["device_begin_ns"], tree["device_end_ns"]) for tree in trees)


def test_half_built_trees_and_graphs_survive_a_kill_and_nothing_before_the_checkpoint_is_read(replica, topics):
    first = replica()
    topics.send(
        frame(0, [*collective(0, 1), *collective(10, (9, 1), aging=False)]), frame(1, [ran(1, 20, 30, stream=9)])
    )
    wait_for_checkpoints(topics)
    first.process.kill()
    topics.send(frame(2, [ran(1, 40, 50), ran(1, 60, 70, stream=9)]))
    second = replica()
    wait_for_checkpoints(topics)
    assert device_spans(topics) == [(0, 20, 30), (0, 40, 50), (0, 60, 70)]
    assert second.total("launchtree_frames_total") == 1
    assert second.total("launchtree_dropped_total") == 0


def test_an_open_finding_survives_a_kill_and_resolves_under_its_id(replica, topics):
    timed = list(timed_frames(Scenario(4, 6, (parse_fault("hang:2:start=3,seconds=30"),))))
    first = replica()
    topics.send(*(each for at, each in timed if at < 20 * SECOND))
    (opened,) = wait_until(first.findings)
    wait_for_checkpoints(topics)
    first.process.kill()
    second = replica()
    assert second.total("launchtree_finding_info", id=opened["id"]) == 1
    topics.send(*(each for at, each in timed if at >= 20 * SECOND))
    wait_until(lambda: second.findings(resolution="recovered"))
    assert [(f["id"], f["opened_ns"]) for f in second.findings()] == [(opened["id"], opened["opened_ns"])]
    assert second.total("launchtree_findings_total") == 0


def test_a_state_larger_than_any_record_is_handed_over(replica, topics):
    count = 20_000
    events = [event for task in range(count) for event in collective(10 * task, task)]
    events = [replace(event, name="n" * 1000) if type(event) is Launch else event for event in events]
    first = replica("--no-publish-trees", checkpoint=600, session=10)
    topics.send(*(frame(seq, events[6000 * seq : 6000 * (seq + 1)]) for seq in range(10)))
    wait_until(lambda: first.total(CACHE, cache="waiting_trees") == count)
    assert first.stop() == 0
    assert sum(map(len, topics.checkpoint_records().values())) > MAX_RECORD_BYTES
    second = replica("--no-publish-trees", session=10)
    topics.send(frame(10, [ran(task, SECOND + task, SECOND + task + 1) for task in range(count)]))
    wait_until(lambda: second.total("launchtree_trees_total") == count)
    assert second.total("launchtree_frames_total") == 1


def test_what_has_ended_leaves_only_a_small_record(replica, topics):
    def left(stage):
        return {key: value for key, value in topics.checkpoint_records().items() if key.startswith(stage)}

    replica()
    info = {"op": "all_reduce", "group": "world", "group_size": 2, "seq": 0}
    waiting = [event for task in range(1, 200) for event in collective(10 * task, task, info=info | {"seq": task})]
    finished = [ran(task, 5000 + task, 5001 + task) for task in range(1, 100)]
    topics.send(frame(0, waiting + finished, world_size=2))
    wait_for_checkpoints(topics)
    running = topics.checkpoint_records()
    assert all(sum(map(len, left(stage).values())) > 3000 for stage in (b"stage1", b"stage2"))
    topics.send(frame(1, world_size=2, ended="exit"), frame(0, rank=1, world_size=2, ended="exit"))
    wait_until(lambda: running.keys().isdisjoint(topics.checkpoint_records()))
    wait_until(lambda: sum(map(len, left(b"stage1").values())) < 500 and sum(map(len, left(b"stage2").values())) < 3000)


def test_an_unreadable_piece_costs_its_source_alone(replica, topics):
    first = replica()
    topics.send(*(frame(0, collective(0, 1), rank=rank) for rank in (0, 1)))
    wait_for_checkpoints(topics)
    assert first.stop() == 0
    offset, place = topics.committed("events")
    records = [(key, value) for key, value in topics.checkpoint_records().items() if key.startswith(b"stage1")]
    damaged = [(key, value[:-9] if key.endswith(b"/0/0") else value) for key, value in records]
    offsets = topics.write("checkpoints", damaged)
    topics.commit("events", offset, msgspec.json.encode(replace(place, first=offsets[0], last=offsets[-1])).decode())
    second = replica()
    topics.send(*(frame(1, [ran(1, 10, 20)], rank=rank) for rank in (0, 1)))
    wait_for_checkpoints(topics)
    assert device_spans(topics) == [(1, 10, 20)]
    assert second.total("launchtree_dropped_total", reason="unreadable_checkpoint") == 1
    (line,) = [line for line in second.log.splitlines() if "cannot read" in line]
    assert "error" in line.lower() and "source node/0 of job job" in line


def test_a_replaced_owner_cannot_commit_or_overwrite_even_when_its_successor_has_left(replica, topics):
    paused = replica(checkpoint=600)
    topics.send(frame(0, collective(0, 1)))
    wait_until(lambda: paused.total("launchtree_frames_total"))
    paused.process.send_signal(signal.SIGSTOP)
    successor = replica()
    topics.send(frame(1, collective(10, 2)))
    wait_for_checkpoints(topics)
    assert successor.stop() == 0
    committed = topics.committed("events")
    saved = {key: value for key, value in topics.checkpoint_records().items() if key.startswith(b"stage1")}
    paused.process.send_signal(signal.SIGCONT)
    paused.wait_ready()
    assert topics.committed("events") == committed
    assert saved.items() <= topics.checkpoint_records().items()
    assert "events was not committed" in paused.log
    topics.send(frame(2, [ran(1, 20, 30), ran(2, 40, 50)]))
    wait_until(lambda: device_spans(topics) == [(0, 20, 30), (0, 40, 50)])


def test_gauges_follow_their_partitions_also_straight_after_a_pause(replica, topics):
    def sums(*replicas):
        gauges = [(CACHE, {"cache": "sources"}), ("launchtree_ranks_expected", {})]
        return [sum(each.total(name, **labels) for each in replicas) for name, labels in gauges]

    one = replica(partitions=2)
    for rank in (0, 1):
        topics.send(frame(0, rank=rank, world_size=2), partition=rank)
    wait_until(lambda: sums(one) == [2, 2])
    other = replica(partitions=2)
    wait_until(lambda: len(one.samples(LAG)) == len(other.samples(LAG)) == 2)
    assert sums(one, other) == [2, 2]
    one.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: sums(other) == [2, 2] and len(other.samples(LAG)) == 4)
    # The scrape waits in the socket, so it is answered before any heartbeat is.
    with closing(http.client.HTTPConnection(one.address, timeout=30)) as scrape:
        scrape.request("GET", "/metrics")
        one.process.send_signal(signal.SIGCONT)
        lines = scrape.getresponse().read().decode().splitlines()
    assert not [line for line in lines if line.startswith((LAG, "launchtree_ranks_", "launchtree_rank_info"))]
    assert {float(line.split()[-1]) for line in lines if line.startswith(CACHE)} == {0}
    wait_until(lambda: len(one.samples(LAG)) == 2 and sums(one, other) == [2, 2])


def test_rejected_records_reach_their_topic_with_the_reason(replica, topics, prefix):
    replica()
    bad = [(b"a", b"not a frame"), (b"b", b'{"version": 2}')]
    topics.write("events", bad)
    wait_for_checkpoints(topics)
    rejected = topics.read("rejected")
    assert [(record.key, record.value) for record in rejected] == bad
    headers = [{name: value.decode() for name, value in record.headers} for record in rejected]
    assert [(each["reason"], each["topic"], each["partition"], each["offset"]) for each in headers] == [
        ("bad_frame", f"{prefix}.events", "0", "0"),
        ("unsupported_version", f"{prefix}.events", "0", "1"),
    ]
    assert "version is 2" in headers[1]["detail"]


@pytest.mark.parametrize(
    ("method", "error", "said"),
    [
        ("fetcher.Fetcher._proc_fetch_request", "RuntimeError('planted')", "died: Runtime"),
        ("group_coordinator.GroupCoordinator._maybe_do_autocommit", "RuntimeError('planted')", "died: Runtime"),
        ("group_coordinator.GroupCoordinator._do_heartbeat", "errors.GroupAuthorizationFailedError()", "Authorization"),
    ],
)
def test_a_dead_consumer_task_or_a_withdrawn_right_ends_the_process(on_kafka, method, error, said):
    program = f"""
from aiokafka import errors
from aiokafka.consumer import fetcher, group_coordinator
from launchtree.cli._main import main
async def fail(*_):
    raise {error}
{method} = fail
main()
"""
    flags = [*on_kafka, "--partitions", "1", "--session-seconds", "2", "--listen", f"127.0.0.1:{free_port()}"]
    command = [sys.executable, "-c", program, "serve", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, env=environment())
    assert done.returncode == 1
    assert said in done.stderr.splitlines()[-1], done.stderr


def test_a_summary_of_another_version_is_counted_and_not_read(replica, topics):
    def forwarded(version, job):
        stage = Stage1(Tallies())
        stage.consume(frame(0, job=job, world_size=2), {}, 0)
        return msgspec.msgpack.encode(Forwarded(version, job, 0, stage.take_summaries()[job]))

    service = replica()
    records = [forwarded(2, "later"), msgspec.msgpack.encode([2, {"another": "shape"}]), b"\x91", forwarded(1, "known")]
    topics.write("progress", [(None, record) for record in records])
    wait_until(lambda: service.samples("launchtree_ranks_expected", training_job="known"))
    assert service.samples("launchtree_ranks_expected", training_job="later") == []
    dropped = {sample.labels["reason"]: sample.value for sample in service.samples("launchtree_dropped_total")}
    assert (dropped["unsupported_version"], dropped["bad_summary"]) == (2, 1)
    assert "its version is 2" in service.log


def test_no_checkpoint_is_taken_while_a_source_is_awaited_after_a_gap(replica, topics):
    """A new owner then meets the same gap, and waits too."""
    first = replica()
    topics.send(*(frame(0, rank=rank, sent_ns=1) for rank in (0, 1)))
    wait_until(lambda: topics.committed("events")[0] == 2)
    assert first.stop() == 0
    sent_at = topics.read("events")[-1].timestamp / 1000
    wait_until(lambda: time.time() > sent_at + 5)
    topics.send(frame(1, sent_ns=2))
    second = replica()
    wait_until(lambda: second.total("launchtree_frames_total") == 1)
    assert second.stop() == 0
    assert topics.committed("events")[0] == 2
